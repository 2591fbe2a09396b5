"""Ops that put elements in order, or pick them by rank. Of equals the first wins, and NaN sorts last."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.shapes import axis_in, known_axis, with_dim, without
from newir.ir.runtime.portable import accumulate
from newir.ir.samples import f32, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import Scalar, Tensor, Xp
from newir.ir.types import I32, I64, Array, DType, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_LONG = 512  # elements left out, from which a call for each row costs less than sorting them


def _declare_arg_extreme(name: str, without_nan: Callable[[Xp, Array], Array]) -> None:
    """NaN is passed over."""
    samples = [sample(f32[3, 4], -1), sample(i64[2, 3], 0, keepdims=True, flatten=True, dtype=I32), sample(f32[()], 0)]

    @op(f"pd.{name}", samples=samples)
    def rule(x: Tensor, axis: Scalar, *, keepdims: bool = False, flatten: bool = False, dtype: DType = I64) -> Tensor:
        require(dtype.kind in "iu", f"positions cannot be of {dtype}")
        if flatten:
            require(x.size != 0, "an empty tensor has no extreme")
            return TensorType(dtype, (1,) * x.rank * keepdims)
        x = x.with_shape(x.dims or (1,))
        if (along := known_axis(axis, x.rank)) is None:
            return TensorType(dtype, (None,) * (x.rank - (not keepdims)))
        require(x.dims[along] != 0, f"axis {along} is empty, so it has no extreme")
        return TensorType(dtype, with_dim(x.dims, along, 1) if keepdims else without(x.dims, along))

    @rule.reference
    def reference(xp: Xp, x: Array, axis: int, *, keepdims: bool, flatten: bool, dtype: DType) -> Array:
        x = without_nan(xp, x) if x.dtype.kind == "f" else x
        return getattr(xp, name)(x if flatten else xp.atleast_1d(x), None if flatten else axis, keepdims=keepdims)


_declare_arg_extreme("argmax", lambda xp, x: xp.fmax(x, -xp.inf))
_declare_arg_extreme("argmin", lambda xp, x: xp.fmin(x, xp.inf))


def _order(xp: Xp, x: Array, axis: int, descending: bool) -> Array:
    if xp is not np and x.dtype.kind == "f":  # a card may sort by bits, and put a NaN with its sign set first
        x = xp.where(xp.isnan(x), xp.nan, x)
    if not descending:
        return xp.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)


def _ranked(x: TensorType, axis: int, keepdim: bool) -> tuple[TensorType, TensorType]:
    """One value and one position along an axis."""
    along = axis_in(axis, x.rank)
    dims = with_dim(x.dims, along, 1) if keepdim and x.rank else without(x.dims, along)
    return x.with_shape(dims), TensorType(I64, dims)


def _pick(xp: Xp, x: Array, picked: Array, axis: int, keepdim: bool) -> tuple[Array, Array]:
    values = xp.take_along_axis(x, picked, axis)
    return (values, picked) if keepdim else (values.squeeze(axis), picked.squeeze(axis))


def picked_gradient(b: "Builder", dout: "Value", x_like: "Value", indices: "Value", *, axis: int) -> Gradients:
    """Of the elements at `indices` along an axis, which they may have dropped."""
    if x_like.tensor.rank == 0:
        return {"x": dout}
    if indices.tensor.rank < x_like.tensor.rank:
        dout = b.unsqueeze(dout, [axis])
        indices = b.unsqueeze(indices, [axis])
    return {"x": b.put_along_axis(b.full_like(x_like, 0), indices, dout, axis=axis, reduce="add")}


@op("pd.argsort", samples=[sample(f32[3, 4]), sample(i64[5, 2], axis=0, descending=True), sample(f32[()])])
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values and their positions. The sort is stable even if `stable` does not ask for it."""
    axis_in(axis, x.rank)
    return x.with_shape(x.shape), x.with_dtype(I64)


@argsort.reference
def _argsort_reference(xp: Xp, x: Array, *, axis: int, descending: bool, stable: bool) -> tuple[Array, Array]:
    return _pick(xp, x, _order(xp, x, axis, descending), axis, True) if x.ndim else (x, 0)


@op("pd.kthvalue", samples=[sample(f32[3, 4], k=2), sample(i32[5, 2], k=5, axis=0, keepdim=True), sample(f32[()])])
def kthvalue(x: Tensor, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The k-th smallest value, counted from 1, and its position."""
    extent = x.dims[axis_in(axis, x.rank)] if x.rank else 1
    require(k >= 1 and (extent is None or k <= extent), f"k must be from 1 to the size of axis {axis}, got {k} for {x}")
    return _ranked(x, axis, keepdim)


@kthvalue.reference
def _kthvalue_reference(xp: Xp, x: Array, *, k: int, axis: int, keepdim: bool) -> tuple[Array, Array]:
    if x.ndim == 0:
        return x, 0
    return _pick(xp, x, xp.take(_order(xp, x, axis, False), xp.arange(k - 1, k), axis), axis, keepdim)


@op("pd.mode", samples=[sample(i64[3, 8]), sample(f32[4, 2], axis=0, keepdim=True), sample(f32[()])])
def mode(x: Tensor, *, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest of the most frequent values, and its last position."""
    require(x.rank == 0 or x.dims[axis_in(axis, x.rank)] != 0, f"axis {axis} is empty, so it has no mode")
    return _ranked(x, axis, keepdim)


@mode.reference
def _mode_reference(xp: Xp, x: Array, *, axis: int, keepdim: bool) -> tuple[Array, Array]:
    if x.ndim == 0:
        return x, 0
    rows = xp.moveaxis(x, axis, -1)
    values, order = _pick(xp, rows, _order(xp, rows, -1, False), -1, True)
    steps = xp.arange(rows.shape[-1])
    run_starts = accumulate(xp, xp.maximum, xp.where(values != xp.roll(values, 1, -1), steps, 0))
    picked = xp.take_along_axis(order, xp.argmax(steps - run_starts, -1, keepdims=True), -1)
    return _pick(xp, x, xp.moveaxis(picked, -1, axis), axis, keepdim)


def _leading(xp: Xp, row: Array, k: int, largest: bool) -> Array:
    """The first `k` of the order of a long row, found without sorting all of it."""
    rank = len(row) - k if largest else k - 1
    bound = xp.partition(row, rank)[rank]
    candidates = xp.flatnonzero(~(row < bound if largest else row > bound))  # negated, to keep NaN
    return candidates[_order(xp, row[candidates], 0, largest)[:k]]


@op("pd.topk", samples=[sample(f32[3, 9], 2), sample(i32[4, 2], 3, axis=0, largest=False), sample(f32[()], 1)])
def topk(x: Tensor, k: Scalar, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """The values and their positions. They are in order even if `sorted` does not ask for it."""
    along = axis_in(axis, x.rank)
    extent = x.dims[along] if x.rank else 1
    valid = k.kind in "iu?" and (k.item is None or (k.item >= 0 and (extent is None or k.item <= extent)))
    require(valid, f"k must be an integer from 0 to the size of axis {along}, got {k.item} for {x}")
    dims = with_dim(x.dims, along, k.item) if x.rank else ()
    return x.with_shape(dims), TensorType(I64, dims)


@topk.reference
def _topk_reference(xp: Xp, x: Array, k: int, *, axis: int, largest: bool, sorted: bool) -> tuple[Array, Array]:
    if x.ndim == 0:
        return x, 0
    if xp is np and x.size and 0 < k < x.shape[axis] - _LONG:  # a card sorts sooner than it answers for each row
        picked = xp.apply_along_axis(lambda row: _leading(xp, row, k, largest), axis, x)
    else:
        picked = xp.take(_order(xp, x, axis, largest), xp.arange(k), axis)
    return _pick(xp, x, picked, axis, True)


for _op in (argsort, kthvalue, mode, topk):
    _op.gradient_with("out", "indices")(picked_gradient)
