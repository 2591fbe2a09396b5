"""Formulas over broadcast operands, and tensors that are made from nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from newir.executor.compiler.eligibility import formula_of
from newir.executor.compiler.lowering.site import Declined, Extents, Number, Rule, Site, rule
from newir.ir.formulas import Expression, argument, cast, constant, coordinate, where
from newir.ir.runtime.portable import scalar
from newir.ir.types import I64, DType
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.emitter import Operand
from newir.kernels.sizes import Size, Symbol

_MOST_ADDED = 16  # tensors in one launch


def _mapped(site: Site, formula: Expression, inputs: Sequence[Operand]) -> Buffer:
    """If the inputs lie in memory in another order than that of their axes, so does the result."""
    buffers = [each for each in inputs if isinstance(each, Buffer)]
    shape = site.e.broadcast((), *[each.shape for each in buffers])
    out = site.destination(shape)
    order = None if out else _shared_order(buffers, shape)
    if order:
        inputs = [each.broadcast(shape).transposed(order) if isinstance(each, Buffer) else each for each in inputs]
        computed = site.compute([shape[axis] for axis in order], formula, *inputs)
        return computed.transposed(inverse(order))
    out = out or site.e.empty(shape, site.dtype)
    site.library.map(site.e, [out], inputs, formula)
    return out


def _shared_order(buffers: Sequence[Buffer], shape: Extents) -> list[int] | None:
    """The order in memory of those that have the whole shape, if they agree and their last axis is not innermost."""
    whole = [each for each in buffers if each.shape == shape]
    if not whole or whole[0].is_dense:
        return None
    order = whole[0].memory_order()
    last = max(axis for axis, extent in enumerate(shape) if extent != 1)
    agree = order and order[-1] != last and all(each.strides == whole[0].strides for each in whole)
    return order if agree else None


def inverse(perm: Sequence[int]) -> list[int]:
    return [perm.index(axis) for axis in range(len(perm))]


@rule("fused.map")
def lower_map(site: Site, *inputs: Buffer) -> Buffer:
    return _mapped(site, site.attrs["formula"], inputs)


def lower_elementwise(site: Site, *operands: Operand) -> Buffer:
    """For an op that fusion left alone, since it may have been arithmetic on sizes."""
    elementwise = formula_of(site.op)
    assert elementwise is not None
    return _mapped(site, elementwise.formula, [operands[position] for position in elementwise.inputs])


ELEMENTWISE = Rule(lower_elementwise, lambda op: formula_of(op) is not None, ())


@rule("pd.cast_like")
def lower_cast_like(site: Site, x: Buffer, like: Extents) -> Buffer:
    return _mapped(site, cast(argument(0, x.dtype), site.dtype), [x])


@rule("pd.add_n")
def lower_add_n(site: Site, inputs: list[Buffer]) -> Buffer:
    if len({each.shape for each in inputs}) > 1 or len(inputs) > _MOST_ADDED or site.dtype.kind == "b":
        raise Declined  # the reference leaves out those that are empty
    first, *others = (argument(index, site.dtype) for index in range(len(inputs)))
    return _mapped(site, sum(others, first), inputs)


def new_shape(site: Site, extents: Extents) -> Extents:
    """A shape that an operand gives."""
    for extent in extents:
        site.e.require(sizes.less_equal(0, extent), "a shape cannot be negative, got {}", extent)
    return tuple(sizes.maximum(extent, 0) for extent in extents)


def number_as_buffer(site: Site, value: Number, dtype: DType) -> Buffer:
    """Of rank 0."""
    if isinstance(value, (Buffer, Symbol)):
        given = value.dtype if isinstance(value, Buffer) else I64
        return site.compute((), cast(argument(0, given), dtype), value)
    with np.errstate(all="ignore"):
        return site.e.constant(np.asarray(scalar(value, dtype)))


def _filled(site: Site, value: Number, shape: Extents) -> Buffer:
    """One element, seen at every position."""
    site.e.require_holdable(shape, site.dtype)
    return number_as_buffer(site, value, site.dtype).broadcast(shape)


@rule("pd.full_with_tensor")
def lower_full(site: Site, value: Number, shape: Extents) -> Buffer:
    return _filled(site, value, new_shape(site, shape))


@rule("pd.full_like")
def lower_full_like(site: Site, x: Extents, value: Number) -> Buffer:
    return _filled(site, value, x)


@rule("pd.arange", accepts=lambda op: all(value.tensor.size == 1 and value.tensor.kind == "i" for value in op.inputs))
def lower_arange(site: Site, start: Size, end: Size, step: Size) -> Buffer:
    """Of integers. A range of floats adds its step over and over."""
    if site.dtype.kind != "i" or site.dtype.itemsize < 4:
        raise Declined
    site.e.require(sizes.not_equal(step, 0), "the step cannot be 0")
    length = sizes.maximum(-sizes.floor_divide(start - end, step), 0)
    return site.compute([length], cast(argument(0, I64) + coordinate(0) * argument(1, I64), site.dtype), start, step)


@rule("pd.tril", "pd.triu")
def lower_triangle(site: Site, x: Buffer) -> Buffer:
    above = coordinate(x.rank - 1) - coordinate(x.rank - 2)
    diagonal = argument(1, I64)
    is_kept = above <= diagonal if site.op.name == "pd.tril" else above >= diagonal
    return site.compute(x.shape, where(is_kept, argument(0, x.dtype), constant(0, x.dtype)), x, site.attrs["diagonal"])
