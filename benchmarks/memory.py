"""Whether memory stays flat over many calls, and over many loads and drops. Linux only.

python benchmarks/memory.py cls/inference.pdmodel 1,3,48,192
"""

import os
import random
from pathlib import Path

from common import feed_for, parser

import newir


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def watch(what, count, function):
    """The collector is left to itself, as in a server, so each quarter has a range."""
    found = []
    for _ in range(count):
        function()
        found.append(resident())
    quarters = [found[part * count // 4 : (part + 1) * count // 4] for part in range(4)]
    print(f"MB over {count:,} {what}, by quarter:", ", ".join(f"{min(q):.1f} to {max(q):.1f}" for q in quarters))


def main():
    options = parser(__doc__)
    options.add_argument("--calls", type=int, default=10_000)
    options.add_argument("--loads", type=int, default=200)
    args = options.parse_args()

    def load():
        return newir.load_model(args.model, options={"threads": args.threads})

    model = load()
    # Many sizes, if the last extent is free.
    widths = range(args.shape[-1], args.shape[-1] + (40 if model.inputs[0].shape[-1] is None else 1))
    feeds = [feed_for(model, [*args.shape[:-1], width]) for width in widths]
    watch(f"calls of {len(feeds)} sizes", args.calls, lambda: model.run(random.choice(feeds)))
    watch("loads, runs and drops", args.loads, lambda: load().run(feeds[0]))


if __name__ == "__main__":
    main()
