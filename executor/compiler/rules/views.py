"""Ops that only change how elements are indexed. They are views, and move nothing unless a kernel needs them dense."""

from __future__ import annotations

from collections.abc import Sequence

from newir.executor.compiler.lowering.site import Declined, Extents, Site, rule
from newir.executor.compiler.rules.elementwise import inverse, new_shape
from newir.ir.rules.shapes import axis_in
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size, equal, product, select


@rule("pd.transpose")
def lower_transpose(site: Site, x: Buffer) -> Buffer:
    return x.transposed(site.attrs["perm"])


@rule("pd.reverse", static=["axis"])
def lower_reverse(site: Site, x: Buffer, axis: tuple[int, ...]) -> Buffer:
    return x.flipped(sorted({axis_in(each, x.rank) for each in axis})[: x.rank])


@rule("pd.flip")
def lower_flip(site: Site, x: Buffer) -> Buffer:
    return lower_reverse(site, x, site.attrs["axis"])


@rule("pd.reshape")
def lower_reshape(site: Site, x: Buffer, target: Extents) -> Buffer:
    e = site.e
    size = x.size
    is_inferred = [equal(extent, -1) for extent in target]
    e.require(sizes.every(sizes.less(-2, extent) for extent in target), "a target shape may hold no number below -1")
    e.require(sizes.less(sum(is_inferred), 2), "a target shape may hold one -1")
    given = [_copied(x, axis, extent) for axis, extent in enumerate(target)]
    given = [sizes.maximum(select(inferred, 1, extent), 0) for inferred, extent in zip(is_inferred, given)]
    rest = product(given)
    e.require(sizes.either(sizes.not_equal(rest, 0), equal(sum(is_inferred), 0)), "an empty tensor leaves -1 open")
    shape = [select(inferred, sizes.floor_divide(size, rest), extent) for inferred, extent in zip(is_inferred, given)]
    if all(inferred != 1 for inferred in is_inferred) and rest != size:
        # An empty tensor may need a 0 to mean 0.
        is_literal = sizes.every([equal(size, 0), sizes.not_equal(rest, 0), equal(sum(is_inferred), 0)])
        shape = [select(is_literal, sizes.maximum(wanted, 0), extent) for wanted, extent in zip(target, shape)]
    e.require(equal(product(shape), size), "cannot reshape {} elements to {}", size, product(shape))
    if sizes.least(size) < 1 and not set(shape) <= set(x.shape):
        e.require_holdable(shape, x.dtype)
    return site.reshaped(x, shape)


def _copied(x: Buffer, axis: int, extent: Size) -> Size:
    """A 0 stands for the extent of `x` at the same position."""
    if axis >= x.rank or extent == 0:
        return x.shape[axis] if axis < x.rank else extent
    own = x.shape[axis]
    is_zero_only_with_own = any(
        sizes.exact_quotient(own * factor, extent) is not None for factor in _factors(extent, own)
    )
    return extent if is_zero_only_with_own else select(equal(extent, 0), own, extent)


def _factors(extent: Size, own: Size) -> list[Size]:
    """What `own` may be multiplied by without its becoming zero."""
    quotient = sizes.exact_quotient(extent, own)
    return [1, quotient] if quotient is not None and sizes.least(quotient) > 0 else [1]


@rule("pd.flatten")
def lower_flatten(site: Site, x: Buffer) -> Buffer:
    start, stop = axis_in(site.attrs["start_axis"], x.rank), axis_in(site.attrs["stop_axis"], x.rank) + 1
    return site.reshaped(x, (*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]))


def without_units(site: Site, x: Buffer, axes: Sequence[int]) -> Buffer:
    """Drop axes that must have size 1."""
    for axis in axes:
        site.e.require_equal(x.shape[axis], 1, f"the size of the dropped axis {axis} and 1")
    return x.transposed([axis for axis in range(x.rank) if axis not in axes])


@rule("pd.squeeze", static=["axis"])
def lower_squeeze(site: Site, x: Buffer, axis: tuple[int, ...]) -> Buffer:
    listed = [axis_in(each, x.rank) for each in axis][: x.rank and None] if axis else range(x.rank)
    dims = site.op.inputs[0].tensor.dims
    return without_units(site, x, [each for each in listed if dims[each] == 1 or (site.attrs["strict"] and axis)])


def with_unit(x: Buffer, axis: int) -> Buffer:
    return x.broadcast((1, *x.shape)).moved(0, axis)


@rule("pd.unsqueeze", static=["axis"])
def lower_unsqueeze(site: Site, x: Buffer, axis: tuple[int, ...]) -> Buffer:
    for each in axis:
        x = with_unit(x, axis_in(each, x.rank + 1))
    return x


def expanded(site: Site, x: Buffer, shape: Sequence[Size]) -> Buffer:
    """Broadcast in one direction only."""
    for own, wanted in zip(x.shape[::-1], shape[::-1]):
        site.e.require(sizes.either(equal(own, wanted), equal(own, 1)), "{} does not broadcast to {}", own, wanted)
    return x.broadcast(shape)


@rule("pd.expand")
def lower_expand(site: Site, x: Buffer, shape: Extents) -> Buffer:
    added = len(shape) - x.rank
    kept = [select(equal(wanted, -1), own, wanted) for own, wanted in zip(x.shape, shape[added:])]
    target = new_shape(site, (*shape[:added], *kept))
    site.e.require_holdable(target, x.dtype)
    return expanded(site, x, target)


@rule("pd.meshgrid")
def lower_meshgrid(site: Site, inputs: list[Buffer]) -> list[Buffer]:
    shape = [each.size for each in inputs]
    site.e.require_holdable(shape, inputs[0].dtype)
    steps = [each.strides[0] if each.rank else 0 for each in inputs]
    return [
        each.view(shape, [step if axis == index else 0 for axis in range(len(shape))])
        for index, (each, step) in enumerate(zip(inputs, steps))
    ]


@rule("pd.tile")
def lower_tile(site: Site, x: Buffer, repeat_times: Extents) -> Buffer:
    rank = max(x.rank, len(repeat_times))
    times = (1,) * (rank - len(repeat_times)) + new_shape(site, repeat_times)
    x = x.broadcast((1,) * (rank - x.rank) + x.shape)
    shape = [count * extent for count, extent in zip(times, x.shape)]
    site.e.require_holdable(shape, x.dtype)
    pairs = [size for pair in zip(times, x.shape) for size in pair]
    return site.reshaped(x.view(pairs, [step for stride in x.strides for step in (0, stride)]), shape)


def _parts(x: Buffer, axis: int, lengths: Sequence[Size]) -> list[Buffer]:
    views = []
    start: Size = 0
    for length in lengths:
        views.append(x.narrowed(axis, start, length))
        start = start + length
    return views


@rule("pd.split", static=["axis"])
def lower_split(site: Site, x: Buffer, sections: Extents, axis: int) -> list[Buffer]:
    if any(sizes.least(section) < 0 for section in sections if section != -1):
        raise Declined  # any of them may be the -1
    rest = x.shape[axis] - sum(section for section in sections if section != -1)
    fits = sizes.less_equal(0, rest) if -1 in sections else equal(rest, 0)
    site.e.require(fits, "cannot split {} into these sections", x.shape[axis])
    return _parts(x, axis, [sizes.maximum(rest, 0) if section == -1 else section for section in sections])


@rule("pd.split_with_num", static=["axis"])
def lower_split_with_num(site: Site, x: Buffer, axis: int) -> list[Buffer]:
    count = site.attrs["num"]
    extent = x.shape[axis]
    site.e.require(equal(extent % count, 0), f"cannot split {{}} into {count} equal parts", extent)
    return _parts(x, axis, [extent // count] * count)


@rule("pd.unstack")
def lower_unstack(site: Site, x: Buffer) -> list[Buffer]:
    axis, count = site.attrs["axis"], len(site.op.result.type.elements)  # type: ignore[union-attr, arg-type]
    site.e.require_equal(x.shape[axis], count, f"the size of axis {axis} and the number of results")
    return [x.picked(axis, index) for index in range(count)]


def _require_same_shape(site: Site, elements: Sequence[Buffer], but_for: int | None = None) -> None:
    for element in elements[1:]:
        for axis, (first, own) in enumerate(zip(elements[0].shape, element.shape)):
            if axis != but_for:
                site.e.require_equal(first, own, f"the dimensions along axis {axis}")


@rule("pd.concat", static=["axis"])
def lower_concat(site: Site, elements: list[Buffer], axis: int) -> Buffer:
    """An element may have been written into its place already."""
    axis %= elements[0].rank
    _require_same_shape(site, elements, but_for=axis)
    lengths = [element.shape[axis] for element in elements]
    shape = list(elements[0].shape)
    shape[axis] = site.e.settled(sum(lengths))
    out = site.out(shape)
    for part, element in zip(_parts(out, axis, lengths), elements):
        if not part.is_same_view(element):
            site.copy(part, element.view(part.shape, element.strides))
    return out


@rule("pd.stack")
def lower_stack(site: Site, elements: list[Buffer]) -> Buffer:
    _require_same_shape(site, elements)
    shape = elements[0].shape
    axis = axis_in(site.attrs["axis"], len(shape) + 1)
    out = site.e.empty((*shape[:axis], len(elements), *shape[axis:]), site.dtype)
    for index, element in enumerate(elements):
        site.copy(out.picked(axis, index), element.view(shape, element.strides))
    return out


@rule("pd.pixel_shuffle", "pd.pixel_unshuffle", "pd.channel_shuffle")
def lower_shuffle(site: Site, x: Buffer) -> Buffer:
    """Split some axes, transpose, and join. The result has its channels last in memory if the operand has."""
    e = site.e
    x = x if site.attrs["data_format"] == "NCHW" else x.moved(-1, 1)
    batch, channels, height, width = x.shape
    side = site.attrs.get("upscale_factor") or site.attrs.get("downscale_factor") or site.attrs["groups"]

    def divided(extent: Size, parts: int) -> Size:
        e.require(equal(extent % parts, 0), f"{{}} cannot be divided by {parts}", extent)
        return extent // parts

    # Each axis of the operand as the axes that it is split into, and each of the result as the positions that it joins.
    split: list[list[Size]]
    if site.op.name == "pd.pixel_shuffle":
        split = [[batch], [divided(channels, side * side), side, side], [height], [width]]
        joined = [[0], [1], [4, 2], [5, 3]]
    elif site.op.name == "pd.pixel_unshuffle":
        split = [[batch], [channels], [divided(height, side), side], [divided(width, side), side]]
        joined = [[0], [1, 3, 5], [2], [4]]
    else:
        split = [[batch], [side, divided(channels, side)], [height], [width]]
        joined = [[0], [2, 1], [3], [4]]
    extents = [extent for group in split for extent in group]
    strides = [stride * product(group[at + 1 :]) for stride, group in zip(x.strides, split) for at in range(len(group))]
    order = [0, 2, 3, 1] if x.strides[1] == 1 else [0, 1, 2, 3]
    source = x.view(extents, strides).transposed([axis for position in order for axis in joined[position]])
    shape = [product(extents[axis] for axis in joined[position]) for position in order]
    out = site.reshaped(source, shape).transposed(inverse(order))
    return out if site.attrs["data_format"] == "NCHW" else out.moved(1, -1)
