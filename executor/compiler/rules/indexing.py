"""Ops that read one tensor at the positions that another gives. Each is a formula, which checks the range."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product as cartesian

from newir.executor.compiler.eligibility import is_image
from newir.executor.compiler.lowering.site import Site, rule
from newir.executor.compiler.rules.views import without_units
from newir.ir.core import Operation
from newir.ir.formulas import (
    Expression,
    argument,
    at_most,
    call,
    cast,
    checked,
    clamp,
    coordinate,
    equal,
    rounded,
    where,
)
from newir.ir.rules.shapes import axis_in
from newir.ir.types import F32, I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size


def coordinates(start: int, stop: int) -> list[Expression]:
    return [coordinate(axis) for axis in range(start, stop)]


def position(index: Expression, extent: Expression, wraps: bool) -> Expression:
    """A checked index, counted from the front. A negative one counts from the end if it `wraps`."""
    found = checked(index, -extent if wraps else 0, extent)
    return where(found < 0, found + extent, found) if wraps else found


def has_signed_indices(op: Operation) -> bool:
    """An unsigned one too large for int64 would pass for a negative one."""
    return all(value.tensor.dtype != "uint64" for value in op.inputs)


def row_index(site: Site, index: Buffer) -> Buffer:
    """A scalar or a vector. A column acts as a vector."""
    return without_units(site, index, [1]) if index.rank == 2 else index


@rule("pd.embedding", accepts=has_signed_indices)
def lower_embedding(site: Site, x: Buffer, weight: Buffer) -> Buffer:
    rows, width = weight.shape
    index = cast(argument(0, x.dtype)[coordinate(0)], I64)
    table = argument(1, weight.dtype)
    extent = argument(2, I64)
    if site.attrs["padding_idx"] == -1:
        formula = table[checked(index, 0, extent), coordinate(1)]
    else:  # what is read from outside the table is zero
        is_padding = equal(index, argument(3, I64))
        formula = table[where(is_padding, -1, checked(where(is_padding, 0, index), 0, extent)), coordinate(1)]
    out = site.compute((x.size, width), formula, site.reshaped(x, [x.size]), weight, rows, site.attrs["padding_idx"])
    return out.view((*x.shape, width))


@rule("pd.one_hot", accepts=has_signed_indices)
def lower_one_hot(site: Site, x: Buffer, num_classes: Size) -> Buffer:
    site.e.require(sizes.less_equal(0, num_classes), "the depth cannot be negative, got {}", num_classes)
    depth = sizes.maximum(num_classes, 0)
    index = cast(argument(0, x.dtype)[coordinate(0)], I64)
    if not site.attrs["allow_out_of_range"]:
        site.e.require(sizes.either(sizes.less(0, depth), sizes.equal(x.size, 0)), "no index is below a depth of 0")
        index = checked(index, 0, argument(1, I64))
    out = site.compute((x.size, depth), cast(equal(index, coordinate(1)), F32), site.reshaped(x, [x.size]), depth)
    return out.view((*x.shape, depth))


@rule("pd.gather", accepts=has_signed_indices, static=["axis"])
def lower_gather(site: Site, x: Buffer, index: Buffer, axis: int) -> Buffer:
    index = row_index(site, index)
    axis %= x.rank
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    after = axis + index.rank
    picked = position(argument(1, index.dtype)[tuple(coordinates(axis, after))], argument(2, I64), site.attrs["wrap"])
    formula = argument(0, x.dtype)[(*coordinates(0, axis), picked, *coordinates(after, len(shape)))]
    return site.compute(shape, formula, x, index, x.shape[axis])


def indexed_part(index: Buffer, x: Buffer, first_extent: int, wraps: bool) -> tuple[list[Size], list[Expression]]:
    """For an index, `x1`, whose last axis holds coordinates: the shape of what it picks, and each position in `x`.

    The extents of `x` are the inputs from `first_extent` on.
    """
    *leading, depth = index.shape
    assert isinstance(depth, int)
    shape = [*leading, *x.shape[depth:]]
    given = [argument(1, index.dtype)[(*coordinates(0, len(leading)), axis)] for axis in range(depth)]
    picked = [position(each, argument(first_extent + axis, I64), wraps) for axis, each in enumerate(given)]
    return shape, [*picked, *coordinates(len(leading), len(shape))]


@rule("pd.gather_nd", accepts=has_signed_indices)
def lower_gather_nd(site: Site, x: Buffer, index: Buffer) -> Buffer:
    shape, source = indexed_part(index, x, 2, site.attrs["wrap"])
    return site.compute(shape, argument(0, x.dtype)[tuple(source)], x, index, *x.shape)


def along_axis(site: Site, x: Buffer, indices: Buffer, axis: int, wraps: bool) -> list[Expression]:
    """The position in `x` that each element of the indices, `x1`, stands for. The axis's extent is `x2`."""
    for other, (own, most) in enumerate(zip(indices.shape, x.shape)):
        if other != axis:
            site.e.require(sizes.less_equal(own, most), "indices of extent {} reach outside {}", own, most)
    found = coordinates(0, x.rank)
    found[axis] = position(argument(1, indices.dtype), argument(2, I64), wraps)
    return found


@rule("pd.take_along_axis", "pd.index_sample", accepts=has_signed_indices)
def lower_take_along_axis(site: Site, x: Buffer, indices: Buffer) -> Buffer:
    if site.op.name == "pd.index_sample":
        site.e.require_equal(x.shape[0], indices.shape[0], "the numbers of rows")
    axis = axis_in(site.attrs.get("axis", 1), x.rank)
    source = along_axis(site, x, indices, axis, site.attrs.get("wrap", False))
    return site.compute(indices.shape, argument(0, x.dtype)[tuple(source)], x, indices, x.shape[axis])


@rule("pd.grid_sample", accepts=lambda op: is_image(op.result))
def lower_grid_sample(site: Site, x: Buffer, grid: Buffer) -> Buffer:
    """With the channels last, so that each of a point's pixels is a run of memory."""
    e = site.e
    attrs = site.attrs
    batch, channels, height, width = x.shape
    e.require_equal(batch, grid.shape[0], "the batches of x and grid")
    e.require_equal(grid.shape[3], 2, "the number of coordinates and of spatial axes")
    e.require(sizes.less(0, height * width), "an empty image cannot be sampled")
    image = x.moved(1, -1)
    image = image if image.strides[-1] == 1 else site.dense(image)

    extents = [cast(argument(index, I64), x.dtype) for index in (2, 3)]
    point = [argument(1, x.dtype)[(*coordinates(0, 3), last)] for last in (1, 0)]
    places = [_image_position(*each, attrs["padding_mode"], attrs["align_corners"]) for each in zip(point, extents)]

    def pixel(indices: Sequence[Expression]) -> Expression:
        # Held in range first, since a NaN or a huge float has no integer.
        row, column = (where((at >= 0) & (at < extent), at, -1) for at, extent in zip(indices, extents))
        return argument(0, x.dtype)[coordinate(0), row, column, coordinate(3)]

    if attrs["mode"] == "nearest":
        formula = pixel([_nearest(*each, attrs["ties_away"], attrs["rounds_inward"]) for each in zip(places, extents)])
    else:
        terms = []
        for corner in cartesian((0, 1), repeat=2):
            indices = [call("floor", place) + step for place, step in zip(places, corner)]
            down, across = (1 - abs(place - index) for place, index in zip(places, indices))
            terms.append(pixel(indices) * (down * across))
        formula = sum(terms[1:], terms[0])
    return site.compute((batch, *grid.shape[1:3], channels), formula, image, grid, height, width).moved(-1, 1)


def _image_position(coordinate: Expression, extent: Expression, padding_mode: str, align_corners: bool) -> Expression:
    length, margin = (extent - 1, 0.0) if align_corners else (extent, 0.5)
    place = rounded(coordinate + 1, length / 2) - margin
    if padding_mode == "reflection":
        within = call("fmod", abs(place + margin), 2 * length)
        place = where(length > 0, at_most(within, 2 * length - within) - margin, place)
    return place if padding_mode == "zeros" else clamp(place, 0, extent - 1)


def _nearest(place: Expression, extent: Expression, ties_away: bool, rounds_inward: bool) -> Expression:
    if not rounds_inward:
        place = where((place >= 0) & (place <= extent - 1), place, -1)
    whole = call("trunc", place)
    return whole + call("trunc", 2 * (place - whole)) if ties_away else call("rint", place)
