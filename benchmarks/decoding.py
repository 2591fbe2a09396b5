"""A decoder's loop, whose cache of keys grows on every trip. Run from the repository's root:

    python -m benchmarks.decoding

A trip's own work grows with the cache. The exit status is 1 if there is a cliff: if from one count of trips to the
next, the time of a trip rises by more than `LIMIT` times what the growth of the cache explains.
"""

import sys
import time
from itertools import pairwise

import numpy as np

import newir

TRIPS = (8, 16, 32, 33, 64, 128, 256, 512, 1024)
LIMIT = 1.3
MODEL = b"""
    %x = pd.data() {name = "x", shape = [1, 64], dtype = f32}
    %w = pd.data() {name = "w", shape = [64, 64], dtype = f32}
    %n = pd.data() {name = "n", shape = [], dtype = i64}
    %zero = builtin.constant() {value = tensor<i64>[0]}
    %go = pd.less_than(%zero, %n)
    %count, %last, %all = pd.while(%go, %zero, %x, %x) {
      ^(%i: tensor<i64>, %state: tensor<1x64xf32>, %cache: tensor<?x64xf32>)
      %query = pd.matmul(%state, %w)
      %scores = pd.matmul(%query, %cache) {transpose_y = true}
      %weights = pd.softmax(%scores) {axis = -1}
      %mixed = pd.matmul(%weights, %cache)
      %new = pd.tanh(%mixed)
      %both = builtin.combine(%cache, %new)
      %longer = pd.concat(%both, %zero)
      %next = pd.increment(%i)
      %again = pd.less_than(%next, %n)
      cf.yield(%again, %next, %new, %longer)
    }
    pd.fetch(%last) {name = "y"}
"""


def seconds_a_trip(model, trips):
    rng = np.random.default_rng(0)
    feed = {"x": rng.standard_normal((1, 64), "float32"), "w": rng.standard_normal((64, 64), "float32"), "n": trips}
    times = []
    for _ in range(30):
        start = time.perf_counter()
        model.run(feed)
        times.append(time.perf_counter() - start)
    return min(times) / trips


def main():
    model = newir.load_model(MODEL)
    costs = {trips: seconds_a_trip(model, trips) for trips in TRIPS}
    print("microseconds a trip:", ", ".join(f"{cost * 1e6:.1f} of {trips}" for trips, cost in costs.items()))
    return int(any(costs[more] / costs[fewer] > LIMIT * more / fewer for fewer, more in pairwise(TRIPS)))


if __name__ == "__main__":
    sys.exit(main())
