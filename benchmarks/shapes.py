"""What changing shapes cost: compiles, memory and first calls over many image sizes, and a batch of 8.

python benchmarks/shapes.py det/inference.pdmodel 1,3,640,640 --step 32

The exit status is 1 if the median first call at a new size takes over 1.3 times its second.
"""

import sys
from functools import partial

import numpy as np
from common import feed_for, medians, parser, seconds

import newir
from newir.kernels.cpu import jit
from newir.tools.timing import peak_memory

LIMIT = 1.3


def main():
    options = parser(__doc__)
    options.add_argument("--step", type=int, default=1, help="sizes are multiples of this")
    options.add_argument("--count", type=int, default=1000)
    args = options.parse_args()
    model = newir.load_model(args.model, options={"threads": args.threads})

    # Each free extent goes from a third of the given one up to what it takes to make enough different sizes.
    free = [axis for axis, dim in enumerate(model.inputs[0].shape) if axis and dim is None]
    span = int(np.ceil(args.count ** (1 / len(free))))
    shapes = np.tile(args.shape, (args.count, 1))
    picks = np.random.default_rng(0).choice(span ** len(free), args.count, replace=False)
    for axis, steps in zip(free, np.unravel_index(picks, [span] * len(free))):
        shapes[:, axis] = (args.shape[axis] // 3 // args.step + steps) * args.step
    print(f"{args.count} sizes from {shapes.min(0).tolist()} to {shapes.max(0).tolist()}")

    ratios, kernels, memory = [], [], []
    for shape in shapes.tolist():
        call = partial(model.run, feed_for(model, shape))
        ratios.append(seconds(call) / seconds(call))
        kernels.append(len(jit._loaded))
        memory.append(peak_memory() / 2**20)
    compiling = [index + 1 for index in range(1, args.count) if kernels[index] > kernels[index - 1]]
    print(f"kernels: {kernels[0]} for the first size, {kernels[-1]} for all; sizes that added some: {compiling}")
    print(
        "peak MB after",
        ", ".join(f"{n} sizes: {memory[n - 1]:.0f}" for n in (args.count // 10, args.count // 2, args.count)),
    )
    print("first call over second:", ", ".join(f"p{p} {np.percentile(ratios, p):.2f}" for p in (50, 90, 99)))

    calls = [partial(model.run, feed_for(model, [batch, *args.shape[1:]])) for batch in (1, 8)]
    one, eight = medians([partial(seconds, call) for call in calls])
    print(f"ms for each image: {one * 1e3:.2f} alone, {eight / 8 * 1e3:.2f} in a batch of 8")
    return int(np.median(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
