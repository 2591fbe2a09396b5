"""The CPU's rules for tensor arrays. An array is two buffers, and appending to an unshared one copies nothing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from newir.executor.backends.cpu.library import cpu_rule
from newir.executor.compiler.lowering.control import element_of
from newir.executor.compiler.lowering.site import Extents, Site
from newir.executor.compiler.lowering.values import Sizes, TensorArray
from newir.executor.compiler.rules.searches import running_sum
from newir.ir.formulas import argument, cast, constant
from newir.ir.rules.shapes import axis_in
from newir.ir.types import I32, I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size, maximum, product, select
from newir.support.limits import LIMITS

_NEVER_WRITTEN = -1  # where such a place starts


class _Place(NamedTuple):
    start: Size
    shape: Extents


def _place(site: Site, array: TensorArray, index: Size) -> _Place:
    """`index` is that of a row of the table."""
    row = array.table.picked(0, index)
    assert isinstance(row.shape[0], int)
    start, *extents = (site.e.load(row.picked(0, column)) for column in range(row.shape[0]))
    return _Place(start, tuple(maximum(extent, 0) for extent in extents))


def _element(site: Site, array: TensorArray, index: Size) -> Buffer:
    length = array.table.shape[0]
    is_inside = sizes.every([sizes.less_equal(0, index), sizes.less(index, length)])
    site.e.require(is_inside, "a tensor array of length {} has no element {}", length, index)
    start, shape = _place(site, array, index)
    site.e.require(sizes.less_equal(0, start), "element {} of the tensor array was never written", index)
    return array.elements.view(shape, offset=start)


@cpu_rule("pd.create_array")
def lower_create(site: Site) -> TensorArray:
    element = element_of(site.op.result)
    assert element.dtype is not None
    return TensorArray(site.e.empty([0], element.dtype), site.e.empty((0, 1 + element.rank), I64))


@cpu_rule("pd.array_length")
def lower_length(site: Site, array: TensorArray) -> Sizes:
    return Sizes(array.table.shape[:1])


@cpu_rule("pd.array_write_")
def lower_write(site: Site, array: TensorArray, x: Buffer, index: Size) -> TensorArray:
    """An element goes at the end of the others, unless it replaces one of its own size."""
    e = site.e
    length, columns = array.table.shape
    e.require(sizes.less_equal(0, index), "the index cannot be negative, got {}", index)
    e.require(
        sizes.less_equal(index - length, LIMITS["ops"]), "{} places of a tensor array are skipped", index - length
    )
    table = e.resized(array.table, (maximum(length, index + 1), columns), array.table.size)
    site.library.map(e, [table.narrowed(0, length, table.shape[0] - length)], [], constant(_NEVER_WRITTEN, I64))
    old = _place(site, TensorArray(array.elements, table), index)
    replaces = sizes.every([sizes.less_equal(0, old.start), sizes.equal(product(old.shape), x.size)])
    used = array.elements.shape[0]
    start = select(replaces, old.start, used)
    elements = e.resized(array.elements, [select(replaces, used, used + x.size)], used)
    site.copy(elements.view(x.shape, offset=start), x)
    e.store(table.picked(0, index), [start, *x.shape])
    return TensorArray(elements, table)


@cpu_rule("pd.array_read")
def lower_read(site: Site, array: TensorArray, index: Size) -> Buffer:
    """A copy, since a view would keep the next write from reusing the array."""
    return site.values.copied(_element(site, array, index))


@cpu_rule("pd.slice_array_dense")
def lower_pick(site: Site, array: TensorArray, starts: Extents) -> Buffer:
    (start,) = starts
    from_end = maximum(sizes.minimum(start, 0) + array.table.shape[0], 0)
    return lower_read(site, array, select(sizes.less(start, 0), from_end, start))


@cpu_rule("pd.array_to_tensor")
def lower_join(site: Site, array: TensorArray) -> tuple[Buffer, Buffer]:
    e = site.e
    stacks = site.attrs["use_stack"]
    length = array.table.shape[0]
    e.require(sizes.less(0, length), "the tensor array is empty")
    first = _element(site, array, 0)
    axis = axis_in(site.attrs["axis"], first.rank + stacks)
    own_axis = site.attrs["axis"]
    if -first.rank <= own_axis < first.rank:
        extents = array.table.picked(1, 1 + own_axis % first.rank)
    else:
        extents = e.constant(np.ones((), I64)).broadcast([length])
    if stacks:
        shape = [*first.shape[:axis], length, *first.shape[axis:]]
    else:
        starts = running_sum(site, extents, 0, exclusive=True)
        total = e.load(starts.picked(0, length - 1)) + e.load(extents.picked(0, length - 1))
        shape = [*first.shape[:axis], maximum(total, 0), *first.shape[axis + 1 :]]
    out = e.empty(shape, first.dtype)
    for index in e.range(length):  # every element is checked before any is copied, since `total` counts on that
        for other, (own, wanted) in enumerate(zip(_element(site, array, index).shape, first.shape)):
            if stacks or other != axis:
                e.require_equal(wanted, own, "the shapes of a tensor array's elements")
    for index in e.range(length):
        start, shape_of_element = _place(site, array, index)
        if stacks:
            part = out.narrowed(axis, index, 1)
        else:
            part = out.narrowed(axis, e.load(starts.picked(0, index)), shape_of_element[axis])
        site.copy(part, array.elements.view(part.shape, offset=start))
    return out, site.compute([length], cast(argument(0, I64), I32), extents)
