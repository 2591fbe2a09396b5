"""Ops that change a tensor's elements at some indices. Of several assignments, the last wins."""

from __future__ import annotations

from collections.abc import Sequence

from newir.executor.compiler.lowering.site import Site, rule
from newir.executor.compiler.rules.indexing import (
    along_axis,
    coordinates,
    has_signed_indices,
    indexed_part,
    position,
    row_index,
)
from newir.executor.compiler.rules.slices import writable
from newir.ir.core import Operation
from newir.ir.formulas import Expression, argument, constant, coordinate
from newir.ir.rules.shapes import axis_in
from newir.ir.types import I64, DType
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.reductions import Reduction, combination
from newir.kernels.sizes import Size

_REDUCTIONS: dict[str, Reduction] = {"add": "sum", "mul": "prod", "multiply": "prod", "amax": "max", "amin": "min"}


def _combining(how: str, dtype: DType) -> Expression:
    return argument(1, dtype) if how == "assign" else combination(_REDUCTIONS[how], dtype)


def _scatter(
    site: Site, out: Buffer, updates: Buffer, index: Buffer, target: Sequence[Expression], how: str, *extents: Size
) -> None:
    """`target` is the position in `out` of each of the updates, `x0`. It reads the index as `x1`, then `extents`."""
    site.library.scatter(site.e, out, updates, [index, *extents], target, _combining(how, out.dtype))


def _require_shape(site: Site, updates: Buffer, shape: Sequence[Size]) -> None:
    for own, wanted in zip(updates.shape, shape):
        site.e.require_equal(wanted, own, "the shapes of the indexed parts and of the updates")


@rule("pd.scatter", accepts=has_signed_indices)
def lower_scatter(site: Site, x: Buffer, index: Buffer, updates: Buffer) -> Buffer:
    """Without `overwrite`, a row becomes the sum of its updates."""
    index = row_index(site, index)
    if not index.rank:
        index = index.broadcast([1])
        updates = updates.broadcast((1, *updates.shape))
    count = index.shape[0]
    message = "there are {} indices, but only {} updates"
    site.e.require(sizes.less_equal(count, updates.shape[0]), message, count, updates.shape[0])
    updates = updates.narrowed(0, 0, count)
    _require_shape(site, updates, (count, *x.shape[1:]))
    row = position(argument(1, index.dtype)[coordinate(0)], argument(2, I64), site.attrs["wrap"])
    target = [row, *coordinates(1, x.rank)]
    out = writable(site, x)
    if not site.attrs["overwrite"]:
        site.library.scatter(site.e, out, updates, [index, x.shape[0]], target, constant(0, x.dtype))
    _scatter(site, out, updates, index, target, "assign" if site.attrs["overwrite"] else "add", x.shape[0])
    return out


@rule("pd.scatter_nd_add", accepts=lambda op: has_signed_indices(op) and op.inputs[1].tensor.dims[-1] is not None)
def lower_scatter_nd_add(site: Site, x: Buffer, index: Buffer, updates: Buffer) -> Buffer:
    shape, target = indexed_part(index, x, 2, site.attrs["wrap"])
    _require_shape(site, updates, shape)
    out = writable(site, x)
    _scatter(site, out, updates, index, target, "add", *x.shape)
    return out


@rule("pd.index_add", accepts=has_signed_indices)
def lower_index_add(site: Site, x: Buffer, index: Buffer, updates: Buffer) -> Buffer:
    axis = axis_in(site.attrs["axis"], x.rank)
    _require_shape(site, updates, (*x.shape[:axis], index.shape[0], *x.shape[axis + 1 :]))
    target = coordinates(0, x.rank)
    target[axis] = position(argument(1, index.dtype)[coordinate(axis)], argument(2, I64), site.attrs["wrap"])
    out = writable(site, x)
    _scatter(site, out, updates, index, target, "add", x.shape[axis])
    return out


def _combines_with_self(op: Operation) -> bool:
    how = op.attrs["reduce"]
    return has_signed_indices(op) and (how == "assign" or (how in _REDUCTIONS and op.attrs["include_self"]))


@rule("pd.put_along_axis", accepts=_combines_with_self)
def lower_put_along_axis(site: Site, x: Buffer, indices: Buffer, values: Buffer) -> Buffer:
    axis = axis_in(site.attrs["axis"], x.rank)
    target = along_axis(site, x, indices, axis, site.attrs["wrap"])
    for wanted, own in zip(indices.shape, values.shape):
        site.e.require(sizes.less_equal(wanted, own), "values of extent {} do not cover indices of {}", own, wanted)
    out = writable(site, x)
    _scatter(
        site, out, values.view(indices.shape, values.strides), indices, target, site.attrs["reduce"], x.shape[axis]
    )
    return out
