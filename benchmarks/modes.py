"""What each mode gains and costs, and how the default bears more threads and processes than cores.

python benchmarks/modes.py cls/inference.pdmodel 1,3,48,192 --step 1
"""

import itertools
import multiprocessing
import time
from functools import partial

from common import feed_for, medians, parser, seconds

import newir
from newir.executor.options import MODES
from newir.kernels.cpu.system import usable_cores
from newir.tools.timing import time_calls

GAP = 0.005  # between the requests of a server that is not saturated
SIZES = 64


def caller(args, **options):
    model = newir.load_model(args.model, options={"threads": args.threads} | options)
    call = partial(model.run, feed_for(model, args.shape))
    call()
    return call


def cycler(args, mode):
    """Each call takes the next of `SIZES` widths, as in reading lines of text."""
    model = newir.load_model(args.model, options={"threads": args.threads, "mode": mode})
    *outer, width = args.shape
    feeds = [feed_for(model, [*outer, width + extra * args.step]) for extra in range(SIZES if args.step else 1)]
    for feed in feeds:
        model.run(feed)
    turns = itertools.cycle(feeds)
    return lambda: model.run(next(turns))


def after_a_gap(call):
    time.sleep(GAP)
    return seconds(call)


def idle_seconds(call):
    time.sleep(0.5)
    call()
    start = time.process_time()
    time.sleep(1)
    return time.process_time() - start


def throughput(args, start):
    call = caller(args)
    start.wait()
    return time_calls(call, 3).calls_per_s


def main():
    options = parser(__doc__)
    options.add_argument("--step", type=int, default=0, help="between the widths that take turns, if the width is free")
    args = options.parse_args()
    calls = [caller(args, mode=mode) for mode in MODES]
    steady = medians([partial(seconds, call) for call in calls])
    spaced = medians([partial(after_a_gap, call) for call in calls])
    cycling = medians([partial(seconds, cycler(args, mode)) for mode in MODES])
    print(f"| mode | ms, back to back | {GAP * 1e3:g} ms apart | {SIZES} widths in turn | CPU in the next second |")
    for mode, *figures in zip(MODES, steady, spaced, cycling, map(idle_seconds, calls)):
        print(f"| {mode} |", " | ".join(f"{figure * 1e3:.2f}" for figure in figures), "|")

    crowd = 4 * usable_cores()
    usual, crowded = medians([partial(seconds, call) for call in (calls[0], caller(args, threads=crowd))])
    print(f"{crowd} threads take {crowded / usual:.2f} times as long as {args.threads}")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(crowd) as pool:
        total = sum(pool.starmap(throughput, [(args, manager.Barrier(crowd))] * crowd, 1))
    print(f"{crowd} processes together make {total * usual:.2f} times the calls of one")


if __name__ == "__main__":
    main()
