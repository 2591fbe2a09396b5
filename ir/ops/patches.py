"""Ops that lay out an image's windows as columns, or put them back. Four paddings are top, left, bottom and right."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from newir.ir.rules.adjoints import Gradients, moved_back
from newir.ir.rules.shapes import same_dim
from newir.ir.rules.windows import Window, padded, taps, windows
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import Ints, Tensor, Xp
from newir.ir.types import Array, Dim, product
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _windows(sizes: Ints, attrs: Mapping[str, Any]) -> list[Window]:
    require(len(attrs["paddings"]) == 4, f"paddings must be 4 numbers, got {list(attrs['paddings'])}")
    top, left, bottom, right = attrs["paddings"]
    return windows([None] * 2, sizes, attrs["strides"], [top, bottom, left, right], "EXPLICIT", attrs.get("dilations"))


def _counts(axes: Sequence[Window], extents: Sequence[Dim]) -> list[Any]:
    return [None if extent is None else window.positions(extent) for window, extent in zip(axes, extents)]


def window_counts(extents: Sequence[int], *, kernels: Ints, **attrs: Any) -> list[int]:
    """How many windows fit down and across an image."""
    return _counts(_windows(kernels, attrs), extents)


def _columns(xp: Xp, x: Array, axes: Sequence[Window]) -> Array:
    """`[batch, channels * window, positions]`."""
    counts = _counts(axes, x.shape[2:])
    source = padded(xp, x, axes, counts)
    patches = xp.stack([source[covered] for _, covered in taps(axes, counts)], 2)
    return patches.reshape(len(x), math.prod(patches.shape[1:3]), math.prod(counts))


_WINDOW = {"kernel_sizes": [2, 3], "strides": [2, 1], "paddings": [1, 0, 2, 1], "dilations": [1, 2]}


@op("pd.unfold", ranks={"x": 4}, samples=[sample(f32[2, 3, 5, 6], **_WINDOW)])
def unfold(x: Tensor, *, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    """`[batch, channels * window, positions]`."""
    batch, channels, *extents = x.dims
    counts = _counts(_windows(kernel_sizes, locals()), extents)
    return x.with_shape([batch, product([channels, *kernel_sizes]), product(counts)])


@unfold.reference
def _unfold_reference(xp: Xp, x: Array, *, kernel_sizes: Ints, **attrs: Any) -> Array:
    return _columns(xp, x, _windows(kernel_sizes, attrs))


unfold.gradient(lambda b, dout, x_like, **attrs: {"x": moved_back(b, dout, x_like, lambda x: b.unfold(x, **attrs))})


@op("pd.im2sequence", ranks={"x": 4}, samples=[sample(f32[2, 3, 5, 4], None, kernels=[2, 3], paddings=[1, 0, 0, 1])])
def im2sequence(
    x: Tensor,
    y: Tensor | None,
    *,
    kernels: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0, 0, 0),
    out_stride: Ints = (1, 1),
) -> Tensor:
    """`[batch * positions, channels * window]`. `out_stride` matters only with `y`."""
    require(y is None, "a size for each image gives sequences of different lengths, as lod.im2sequence does")
    batch, channels, *extents = x.dims
    counts = _counts(_windows(kernels, locals()), extents)
    return x.with_shape([product([batch, *counts]), product([channels, *kernels])])


@im2sequence.reference
def _im2sequence_reference(xp: Xp, x: Array, y: None, *, kernels: Ints, **attrs: Any) -> Array:
    columns = _columns(xp, x, _windows(kernels, attrs))
    batch, features, positions = columns.shape
    return columns.swapaxes(1, 2).reshape(batch * positions, features)


@im2sequence.gradient
def _im2sequence_gradient(b: "Builder", dout: "Value", x_like: "Value", **attrs: Any) -> Gradients:
    return {"x": moved_back(b, dout, x_like, lambda x: b.im2sequence(x, None, **attrs))}


@op("pd.fold", ranks={"x": 3}, samples=[sample(f32[2, 18, 12], output_sizes=[5, 6], **_WINDOW)])
def fold(
    x: Tensor, *, output_sizes: Ints, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Tensor:
    """The transpose of `pd.unfold`: where windows overlap, they add up."""
    require(len(output_sizes) == 2 and min(output_sizes) > 0, "output_sizes must be 2 positive numbers")
    batch, features, positions = x.dims
    counts, area = _counts(_windows(kernel_sizes, locals()), output_sizes), math.prod(kernel_sizes)
    same_dim(positions, product(counts), "the number of columns and of the window's positions")
    require((features or 0) % area == 0, f"columns of {features} do not hold whole windows of {area}")
    return x.with_shape([batch, features and features // area, *output_sizes])


@fold.reference
def _fold_reference(xp: Xp, x: Array, *, output_sizes: Ints, kernel_sizes: Ints, **attrs: Any) -> Array:
    axes = _windows(kernel_sizes, attrs)
    channels = x.shape[1] // math.prod(kernel_sizes)
    counts = _counts(axes, output_sizes)
    patches = x.reshape(len(x), channels, *kernel_sizes, *counts)
    out = padded(xp, xp.zeros((len(x), channels, *output_sizes), x.dtype), axes, counts)
    for (row, column), covered in taps(axes, counts):
        out[covered] += patches[:, :, row, column]
    return out[(..., *(slice(window.before, window.before + size) for window, size in zip(axes, output_sizes)))]


@fold.gradient
def _fold_gradient(b: "Builder", dout: "Value", *, output_sizes: Ints, **attrs: Any) -> Gradients:
    return {"x": b.unfold(dout, **attrs)}
