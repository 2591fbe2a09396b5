"""What the benchmarks share: the model and its inputs, and a way to compare on a machine that is not quite quiet."""

import argparse
import statistics
import time

import numpy as np

import newir
from newir.tools.arrays import made_up


def parser(description):
    found = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    found.add_argument("model")
    found.add_argument("shape", type=lambda text: [int(dim) for dim in text.split(",")], help="such as 1,3,640,640")
    found.add_argument("--threads", type=int, default=2)
    return found


def feed_for(model, shape):
    """Every input of that rank gets `shape`. The others keep their own, with the same batch."""
    rng, feed = np.random.default_rng(0), {}
    for spec in model.inputs:
        dims = shape if len(spec.shape) == len(shape) else [dim or shape[0] for dim in spec.shape]
        feed[spec.name] = made_up(newir.TensorSpec(spec.name, spec.dtype, tuple(dims)), 1, rng)
    return feed


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(measures, rounds=9, round_seconds=0.3):
    """The median of each function's results. They take turns, so that a slow spell hits them all."""
    samples = [[] for _ in measures]
    for _ in range(rounds):
        for measure, found in zip(measures, samples):
            measure()
            end = time.perf_counter() + round_seconds
            while not found or time.perf_counter() < end:
                found.append(measure())
    return [statistics.median(found) for found in samples]
