"""Regular parts of a tensor: slices, assignment to one, padding and rolling."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from newir.executor.compiler.lowering.site import Declined, Extents, Number, Site, rule
from newir.executor.compiler.rules.elementwise import inverse, number_as_buffer
from newir.executor.compiler.rules.views import expanded, with_unit, without_units
from newir.executor.dialect import is_counted
from newir.ir.core import Value
from newir.ir.formulas import Expression, argument, clamp, coordinate, where
from newir.ir.ops.slicing import stepped_bounds
from newir.ir.rules.shapes import axes_in, axis_in
from newir.ir.rules.windows import join_layout, split_layout
from newir.ir.types import I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size, equal, maximum, minimum, select

_TO_THE_END = 2**31 - 1  # what Paddle writes for a bound that is left out


def _position(bound: Size, extent: Size) -> Size:
    """As in a Python slice."""
    if isinstance(bound, int) and abs(bound) >= _TO_THE_END and not isinstance(extent, int):
        return extent if bound > 0 else 0
    return select(sizes.less(bound, 0), maximum(minimum(bound, 0) + extent, 0), minimum(maximum(bound, 0), extent))


def _part(site: Site, x: Buffer, starts: Extents, ends: Extents, steps: Extents, decreased: Sequence[int]) -> Buffer:
    """Before any axis is dropped."""
    for axis, start, end, step in zip(axes_in(site.attrs["axes"], x.rank), starts, ends, steps):
        extent = x.shape[axis]
        if not isinstance(step, int) or step == 0:
            raise Declined
        if isinstance(extent, int) and isinstance(start, int) and isinstance(end, int):
            backward = site.attrs.get("backward", "python")
            kept = range(extent)[stepped_bounds(extent, start, end, step, axis in decreased, backward)]
            x = x.narrowed(axis, kept.start if kept else 0, len(kept), kept.step if len(kept) > 1 else 1)
            continue
        if step < 0:
            raise Declined
        is_last = sizes.every([equal(start, -1), equal(end, 0)]) if axis in decreased else 0
        first = _position(start, extent)
        span = maximum(select(is_last, extent, _position(end, extent)) - first, 0)
        step = min(step, _TO_THE_END)
        x = x.narrowed(axis, first, sizes.ceil_div(span, step), step)
    return x


@rule("pd.slice", "pd.strided_slice")
def lower_slice(site: Site, x: Buffer, starts: Extents, ends: Extents, steps: Extents | None = None) -> Buffer:
    decreased = axes_in(site.attrs["decrease_axis"], x.rank)
    return without_units(site, _part(site, x, starts, ends, steps or (1,) * len(starts), decreased), decreased)


def writable(site: Site, x: Buffer) -> Buffer:
    """A dense copy, which is the same memory if nothing else needs that any more."""
    assert isinstance(x.base, Value)
    if site.library.carries_buffers and x.is_dense and x.offset == 0 and is_counted(x.base):
        return site.e.resized(x.view(x.shape), x.shape, x.size)
    return site.values.copied(x)


@rule("pd.set_value_with_tensor")
def lower_set_value(site: Site, x: Buffer, values: Buffer, starts: Extents, ends: Extents, steps: Extents) -> Buffer:
    e = site.e
    decreased = axes_in(site.attrs["decrease_axes"], x.rank)
    bounds = starts, ends, steps, decreased
    _part(site, x, *bounds)  # which may decline, and so comes before the copy
    out = writable(site, x)
    part = _part(site, out, *bounds)
    for axis in decreased:
        e.require(sizes.less(part.shape[axis], 2), f"the decreased axis {axis} has size {{}}", part.shape[axis])
    for is_filled in e.branches(sizes.every(sizes.less(0, extent) for extent in part.shape)):
        if is_filled:
            target = _as_indexed(part, decreased, site.attrs["none_axes"])
            target = target.broadcast((1,) * (values.rank - target.rank) + target.shape)
            site.copy(target, expanded(site, values, target.shape))
    return out


def _as_indexed(part: Buffer, decreased: Sequence[int], new_axes: Sequence[int]) -> Buffer:
    """As Python's indexing gives it: an integer drops an axis, and None puts one before an axis."""
    kept = [axis for axis in range(part.rank) if axis not in decreased]
    view = part.transposed(kept)
    for axis in sorted(new_axes, reverse=True):
        view = with_unit(view, sum(each < axis for each in kept))
    return view


def _remapped(
    site: Site, x: Buffer, shape: Sequence[Size], source: Callable[[int, Expression], Expression], *told: Size
) -> Buffer:
    """`source(axis, coordinate)` says where to read, and may use the sizes `told` as `x1` on.

    The result lies in memory in the order in which `x` does.
    """
    order = x.memory_order() or list(range(x.rank))
    position = tuple(source(axis, coordinate(place)) for place, axis in enumerate(order))
    out = site.compute([shape[axis] for axis in order], argument(0, x.dtype)[position], x.transposed(order), *told)
    return out.transposed(inverse(order))


def _grown(site: Site, x: Buffer, pairs: Sequence[Sequence[Size]]) -> list[Size]:
    shape = [extent + before + after for extent, (before, after) in zip(x.shape, pairs)]
    for extent in shape:
        site.e.require(sizes.less_equal(0, extent), "the paddings take more than there is")
    return [maximum(extent, 0) for extent in shape]


def _padded(site: Site, x: Buffer, pairs: Sequence[Sequence[Size]], value: Number) -> Buffer:
    """Fill the borders, and copy the rest. A negative padding takes elements away."""
    shape = _grown(site, x, pairs)
    order = x.memory_order() or list(range(x.rank))
    out = inner = site.e.empty([shape[axis] for axis in order], x.dtype).transposed(inverse(order))
    filling = number_as_buffer(site, value, x.dtype)
    for axis, (before, after) in enumerate(pairs):
        if before == after == 0:
            continue
        start = minimum(maximum(before, 0), shape[axis])
        skipped = minimum(maximum(-before, 0), x.shape[axis])
        length = maximum(minimum(x.shape[axis] - skipped, shape[axis] - start), 0)
        for border in (
            inner.narrowed(axis, 0, start),
            inner.narrowed(axis, start + length, shape[axis] - start - length),
        ):
            site.copy(border.transposed(order), filling)
        inner = inner.narrowed(axis, start, length)
        x = x.narrowed(axis, skipped, length)
    site.copy(inner.transposed(order), x.transposed(order))
    return out


@rule("pd.pad")
def lower_pad(site: Site, x: Buffer, pad_value: Number) -> Buffer:
    paddings = site.attrs["paddings"]
    return _padded(site, x, list(zip(paddings[::2], paddings[1::2])), pad_value)


@rule("pd.pad3d")
def lower_pad3d(site: Site, x: Buffer, paddings: Extents) -> Buffer:
    mode = site.attrs["mode"]
    none: tuple[Size, Size] = (0, 0)
    pairs = join_layout(none, none, list(zip(paddings[::2], paddings[1::2]))[::-1], site.attrs["data_format"])
    if mode == "constant":
        return _padded(site, x, pairs, site.attrs["pad_value"])
    for axis in split_layout(range(x.rank), site.attrs["data_format"])[2]:
        site.e.require(sizes.less(0, x.shape[axis]), f"an empty image has nothing to {mode}")
        if mode == "reflect":
            fits = sizes.less(maximum(*pairs[axis]), x.shape[axis])
            site.e.require(fits, "reflected paddings must be smaller than {}", x.shape[axis])

    def source(axis: int, position: Expression) -> Expression:
        if pairs[axis] == none:
            return position
        extent = argument(1 + 2 * axis, I64)
        at = position - argument(2 + 2 * axis, I64)
        if mode == "reflect":
            return extent - 1 - abs(extent - 1 - abs(at))
        return at % extent if mode == "circular" else clamp(at, 0, extent - 1)

    told = [size for extent, (before, _) in zip(x.shape, pairs) for size in (extent, before)]
    return _remapped(site, x, _grown(site, x, pairs), source, *told)


@rule("pd.roll")
def lower_roll(site: Site, x: Buffer, shifts: Extents) -> Buffer:
    if not x.rank:
        return x
    rolled = x if site.attrs["axis"] else site.reshaped(x, [x.size])
    totals: list[Size] = [0] * rolled.rank
    for axis, shift in zip(site.attrs["axis"] or [0], shifts):
        totals[axis_in(axis, rolled.rank)] += shift

    def source(axis: int, position: Expression) -> Expression:
        if totals[axis] == 0:
            return position
        at = position - argument(2 + 2 * axis, I64)
        return where(at < 0, at + argument(1 + 2 * axis, I64), at)

    told = [size for extent, total in zip(rolled.shape, totals) for size in (extent, total % maximum(extent, 1))]
    return site.reshaped(_remapped(site, rolled, rolled.shape, source, *told), x.shape)
