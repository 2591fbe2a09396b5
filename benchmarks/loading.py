"""How the time to load and first run grows with a program's length. Run from the repository's root:

    python -m benchmarks.loading

Times are CPU seconds, the best of two. The exit status is 1 if ten times the ops take over twelve times as long.
"""

import gc
import sys
import time

import numpy as np

from tests.control_flow import Flow

SIZES, LIMIT = (5_000, 50_000), 12


def layers(flow, x, condition):
    weight = flow.parameter(np.eye(4, dtype="float32"))
    return flow.op("relu", {"X": flow.op("matmul_v2", {"X": x, "Y": weight})})


def branches(flow, x, condition):
    return flow.cond(condition, lambda: flow.op("relu", {"X": x}), lambda: flow.op("tanh", {"X": x}))


def loops(flow, x, condition):
    with flow.repeat(flow.constant(2)), flow.repeat(flow.constant(2)):
        flow.assign(flow.op("tanh", {"X": x}), x)
    return x


def build(step, size):
    flow = Flow()
    x, condition = flow.feed(np.ones((2, 4), "float32"), shape=[None, 4]), flow.feed(True)
    while flow.op_count < size:
        x = step(flow, x, condition)
    return flow.fetch(x)


def seconds(flow):
    gc.collect()
    start = time.process_time()
    flow.load().run(flow.feeds)
    return time.process_time() - start


def main():
    worst = 0.0
    for step in (layers, branches, loops):
        programs = [build(step, size) for size in SIZES]
        short, long = map(min, zip(*([seconds(program) for program in programs] for _ in range(2))))
        print(f"{step.__name__:9} {SIZES[0]} ops: {short:.3f} s   {SIZES[1]} ops: {long:.3f} s   {long / short:.1f}x")
        worst = max(worst, long / short)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
