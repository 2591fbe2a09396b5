"""The windows of images that are padded to one size, as sequences of different lengths."""

from typing import Any

import numpy as np

from newir.ir.ops.patches import im2sequence, window_counts
from newir.ir.rules.sequences import lod_type, offsets_of, packed
from newir.ir.rules.shapes import same_shape
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import Ints, Tensor, Xp
from newir.ir.types import Array
from newir.support.errors import require


@op(
    "lod.im2sequence",
    ranks={"x": 4, "sizes": 2},
    host=True,
    samples=[sample(f32[2, 3, 4, 6], np.array([[8, 9], [5, 12]], "f4"), kernels=[2, 2], out_stride=[2, 2])],
)
def ragged_im2sequence(
    x: Tensor,
    sizes: Tensor,
    *,
    kernels: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0, 0, 0),
    out_stride: Ints = (1, 1),
) -> tuple[Tensor, Tensor]:
    """`pd.im2sequence` over each image's own height and width, which are `sizes` over `out_stride`, and the LoD.

    As in Paddle, a single image is taken whole.
    """
    same_shape([sizes.dims, (x.dims[0], 2)], "the shape of the sizes and (images, 2)")
    require(len(out_stride) == 2 and min(out_stride) > 0, "out_stride must be 2 positive numbers")
    _, width = im2sequence.rule(x, None, kernels=kernels, strides=strides, paddings=paddings).dims
    return x.with_shape((None, width)), lod_type(1)


@ragged_im2sequence.reference
def _ragged_im2sequence(xp: Xp, x: Array, sizes: Array, *, out_stride: Ints, **window: Any) -> tuple[Array, Array]:
    assert im2sequence.compute is not None
    rows = im2sequence.compute(np, x, None, **window)
    grids = rows.reshape(len(x), *window_counts(x.shape[2:], **window), rows.shape[1])
    extents = np.ceil(np.trunc(sizes) / out_stride) if len(x) > 1 else np.tile(x.shape[2:], (len(x), 1))
    require(((extents > 0) & (extents <= x.shape[2:])).all(), "an image's size is not within that of the tensor")
    counts = [window_counts(extent, **window) for extent in extents.astype(int).tolist()]
    parts = [grid[:height, :width].reshape(-1, rows.shape[1]) for grid, (height, width) in zip(grids, counts)]
    return np.concatenate([rows[:0], *parts]), packed([offsets_of([len(part) for part in parts])])
