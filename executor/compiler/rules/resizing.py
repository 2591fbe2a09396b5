"""Interpolation. Formulas make the tables of `ir/ops/resizing.py`, and a kernel blends the pixels that those name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from newir.executor.compiler.fusion.ops import resize_attrs
from newir.executor.compiler.lowering.site import Extents, Site, rule
from newir.ir.formulas import (
    Expression,
    argument,
    at_least,
    at_most,
    call,
    cast,
    clamp,
    constant,
    coordinate,
    equal,
    results,
    rounded,
    where,
)
from newir.ir.ops.resizing import resized_extents
from newir.ir.types import F32, F64, I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
_CUBIC_SLOPE = -0.75


class Resizing(NamedTuple):
    """Along the two axes of an image. A scale is None where a size is given."""

    extents: Sequence[Size]
    wanted: Sequence[Size]
    scales: Sequence[float | None]
    is_same: Size


def resized(site: Site, x: Buffer, out_size: Extents | None) -> Resizing:
    """Work out the result's extents, and check them."""
    attrs = resize_attrs(site.attrs)
    extents = x.shape[1:3]
    scales = list(attrs["scale"]) * (2 // len(attrs["scale"])) if attrs["scale"] else [None, None]
    given = attrs["out_h"], attrs["out_w"]
    wanted = list(out_size or [_scaled(*axis, attrs) for axis in zip(extents, scales, given)])
    is_valid = sizes.every(sizes.less(0, size) for size in (*extents, *wanted))
    site.e.require(is_valid, "cannot resize [{}, {}] to [{}, {}]", *extents, *wanted)
    is_same = sizes.every(map(sizes.equal, extents, wanted))
    wanted = [sizes.maximum(size, 1) if sizes.least(size) < 0 else size for size in wanted]
    return Resizing(extents, wanted, scales, is_same)


def tables_of(site: Site, resizing: Resizing) -> list[Buffer]:
    """The sources and the weights of the rows, and then of the columns."""
    attrs = resize_attrs(site.attrs)
    tables: list[Buffer] = []
    for extent, size, scale in zip(resizing.extents, resizing.wanted, resizing.scales):
        formula = _table(None if attrs["ratio_from_sizes"] else scale, attrs)
        tables += site.compute_all((size, _TAPS[attrs["interp_method"]]), formula, extent, size)
    return tables


@rule("fused.resize")
def lower_resize(site: Site, x: Buffer, out_size: Extents | None, *inputs: Buffer) -> Buffer:
    resizing = resized(site, x, out_size)
    shape = (x.shape[0], *resizing.wanted, x.shape[3])
    fused = site.fused(shape, inputs)
    for copies in site.e.branches(resizing.is_same):
        if copies:
            site.library.map(site.e, [fused.out], [x.view(shape, x.strides), *inputs], fused.formula)
        else:
            site.library.resize(site.e, site.dense(x), tables_of(site, resizing), fused)
    return fused.out


def _scaled(extent: Size, scale: float | None, given: int, attrs: Mapping[str, Any]) -> Size:
    """Fusion leaves a scale for the run only if no rounding comes into it."""
    if scale is None:
        return given
    if isinstance(extent, int):
        return (resized_extents([extent], None, [scale], attrs)[0] or 0) if extent else 0
    numerator, denominator = scale.as_integer_ratio()
    return extent * numerator // denominator


def _table(scale: float | None, attrs: Mapping[str, Any]) -> Expression:
    """The source and the weight of each tap of each position. The inputs are the two extents, before and after."""
    extent, size = argument(0, I64), argument(1, I64)
    corners, method = attrs["align_corners"], attrs["interp_method"]
    if corners:
        ratio = cast(cast(extent - 1, F64) / cast(size - 1, F64), F32)
    else:
        ratio = cast(cast(extent, F64) / cast(size, F64), F32) if scale is None else constant(1 / scale)
    if corners or not attrs["centre_single"]:
        ratio = where(equal(size, 1), 0, ratio)
    step = cast(coordinate(0), F32)
    if method == "nearest":
        nearest = at_most(cast(ratio * step, F64) + 0.5 * corners, cast(extent - 1, F64))
        return results(cast(nearest, I64), constant(1))
    is_cubic = method == "bicubic"
    by_centres = not corners and (is_cubic or attrs["align_mode"] == 0)
    position = rounded(ratio, step + 0.5) - 0.5 if by_centres else rounded(ratio, step)
    position = position if is_cubic else at_least(position, 0)
    left = call("floor", position)
    offset = coordinate(1) - int(is_cubic)
    distance = abs(position - left - cast(offset, F32))
    source = cast(at_most(left, cast(extent + 2, F32)), I64) + offset
    return results(clamp(source, 0, extent - 1), _cubic(distance) if is_cubic else 1 - distance)


def _cubic(distance: Expression) -> Expression:
    """Keys's convolution kernel."""
    near = (distance - 1) * ((_CUBIC_SLOPE + 2) * distance * distance - distance - 1)
    return where(distance <= 1, near, _CUBIC_SLOPE * (distance - 1) * (distance - 2) * (distance - 2))
