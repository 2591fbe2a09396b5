"""Ops that add a border to a tensor. A negative padding takes elements away."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.rules.adjoints import Gradients, moved_back, negated
from newir.ir.rules.shapes import show, total
from newir.ir.rules.windows import join_layout, split_layout
from newir.ir.runtime.portable import scalar, table
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import AnyScalar, IntArray, Ints, Tensor, Xp
from newir.ir.types import Array, Dim, Shape
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def _grown(extents: Shape, pairs: Sequence[Sequence[Dim]]) -> Shape:
    dims = tuple(total([extent, *pair]) for extent, pair in zip(extents, pairs))
    require(all(dim is None or dim >= 0 for dim in dims), f"the paddings take more than there is of {show(extents)}")
    return dims


def _pairs(paddings: Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(zip(paddings[::2], paddings[1::2]))


def _pad_constant(xp: Xp, x: Array, pairs: Sequence[tuple[int, int]], value: float) -> Array:
    out = xp.full([n + max(a, 0) + max(b, 0) for n, (a, b) in zip(x.shape, pairs)], scalar(value, x.dtype))
    out[tuple(slice(max(a, 0), max(a, 0) + n) for n, (a, _) in zip(x.shape, pairs))] = x
    return out[tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(out.shape, pairs))]


@op("pd.pad", samples=[sample(f32[2, 3], 0.5, paddings=[0, 1, 2, 1]), sample(i64[4], 7, paddings=[-1, 2])])
def pad(x: Tensor, pad_value: AnyScalar, *, paddings: Ints) -> Tensor:
    """`paddings` has a pair, before and after, for each axis from the first."""
    require(len(paddings) == 2 * x.rank, f"paddings must be {2 * x.rank} numbers, got {list(paddings)}")
    return x.with_shape(_grown(x.dims, _pairs(paddings)))


@pad.reference
def _pad_reference(xp: Xp, x: Array, pad_value: float, *, paddings: Ints) -> Array:
    return _pad_constant(xp, x, _pairs(paddings), pad_value)


pad.gradient(lambda b, dout, *, paddings: {"x": b.pad(dout, 0, paddings=[-each for each in paddings])})


@op("pd.pad_constant_like", shape_only=["x"], samples=[sample(f32[3, 4], f32[2, 4], pad_value=1.5)])
def pad_constant_like(x: Tensor, y: Tensor, *, pad_value: float = 0.0) -> Tensor:
    """`y`, padded at the end of each axis to the shape of `x`."""
    fits = x.rank == y.rank and all(a is None or b is None or a >= b for a, b in zip(x.dims, y.dims))
    require(fits, f"{show(y.dims)} does not fit in {show(x.dims)}")
    return y.with_shape(x.dims)


@pad_constant_like.reference
def _pad_constant_like_reference(xp: Xp, x: Array, y: Array, *, pad_value: float) -> Array:
    return _pad_constant(xp, y, [(0, a - b) for a, b in zip(x.shape, y.shape)], pad_value)


pad_constant_like.gradient(lambda b, dout, y_like: {"y": b.crop(dout, b.shape64(y_like), [])})


@op(
    "pd.pad3d",
    ranks={"x": 5},
    samples=[
        sample(f32[1, 2, 2, 3, 4], [1, 2, 0, 1, 1, 0], pad_value=-1.5),
        sample(f32[1, 2, 3, 4, 2], [3, 1, 2, 0, 0, 1], mode="reflect", data_format="NDHWC"),
        sample(i64[1, 1, 1, 2, 3], [4, -1, 1, 1, 0, 2], mode="circular"),
    ],
)
def pad3d(
    x: Tensor,
    paddings: IntArray,
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Tensor:
    """`paddings` starts from the last spatial axis: left, right, top, bottom, front, back."""
    require(paddings.size in (6, None), f"paddings must be 6 numbers, got {paddings.size}")
    batch, channels, extents = split_layout(x.dims, data_format)
    pairs = _pairs(paddings.items or [None] * 6)[::-1]
    require(mode == "constant" or 0 not in extents, f"an empty image has nothing to {mode}")
    if mode == "reflect":
        fits = all(n is None or pad is None or pad < n for n, pair in zip(extents, pairs) for pad in pair)
        require(fits, f"reflected paddings must be smaller than {show(extents)}")
    return x.with_shape(join_layout(batch, channels, _grown(extents, pairs), data_format))


@pad3d.reference
def _pad3d_reference(xp: Xp, x: Array, paddings: Ints, *, mode: str, pad_value: float, data_format: str) -> Array:
    pairs = join_layout((0, 0), (0, 0), _pairs(paddings)[::-1], data_format)
    if mode == "constant":
        return _pad_constant(xp, x, pairs, pad_value)
    for axis, (extent, (before, after)) in enumerate(zip(x.shape, pairs)):
        if before or after:
            x = xp.take(x, table(xp, _sources(np.arange(-before, extent + after), extent, mode)), axis)
    return x


@pad3d.gradient
def _pad3d_gradient(
    b: "Builder", dout: "Value", x_like: "Value", paddings: "Value", *, mode: str, data_format: str
) -> Gradients:
    if mode == "constant":
        return {"x": b.pad3d(dout, negated(b, paddings), data_format=data_format)}
    return {"x": moved_back(b, dout, x_like, lambda x: b.pad3d(x, paddings, mode=mode, data_format=data_format))}


def _sources(positions: Array, extent: int, mode: str) -> Array:
    if mode == "reflect":
        return extent - 1 - np.abs(extent - 1 - np.abs(positions))
    return positions % extent if mode == "circular" else np.clip(positions, 0, extent - 1)
