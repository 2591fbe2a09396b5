"""Interpolation to another size. Every method is separable: it weighs a few source pixels along one axis at a time."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.windows import Layout2d, from_channels_first, join_layout, split_layout, to_channels_first
from newir.ir.runtime import portable
from newir.ir.samples import Sample, f32, f64, i64, sample, u8
from newir.ir.schema import op
from newir.ir.signature import Floats, FloatTensor, IntArray, Ints, Tensor, TensorList, Xp
from newir.ir.types import U8, Array, Dim
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


class Table(NamedTuple):
    """Along one axis, output pixel i is the sum of `weights[i] * x[sources[i]]`."""

    sources: Array  # int64 [out, taps], all within the input
    weights: Array  # float32 [out, taps]; with one tap, all ones

    @property
    def taps(self) -> int:
        return len(self.sources.T)


def resize_tables(
    name: str,
    extents: Sequence[int],
    out_size: Ints | None,
    size_tensor: Sequence[Array] | None,
    scale_tensor: Array | None,
    attrs: Mapping[str, Any],
) -> list[Table]:
    """The table of each spatial axis for the op `name`, given its operands as its reference receives them."""
    scales = attrs["scale"] if scale_tensor is None else scale_tensor.ravel().tolist()
    if size_tensor:
        out_size = tuple(each.item() for each in size_tensor)
        scales = ()
    sizes = [size or 0 for size in resized_extents(extents, out_size, scales, attrs)]
    if sizes == list(extents):
        return [_copying(np.arange(size)) for size in sizes]
    factors = _per_axis(scales, len(sizes)) if scales and not attrs["ratio_from_sizes"] else [None] * len(sizes)
    return [_table(name, *axis, attrs) for axis in zip(extents, sizes, factors)]


def _per_axis(scales: Sequence[float], count: int) -> list[Any]:
    valid = len(scales) in (1, count) and all(0 < scale < 2**31 for scale in scales)
    require(valid, f"the scale must be 1 or {count} positive numbers, got {list(scales)}")
    return list(scales) * (count // len(scales))


def resized_extents(
    extents: Sequence[Dim], sizes: Sequence[Dim] | None, scales: Sequence[float], attrs: Mapping[str, Any]
) -> Sequence[Dim]:
    """Given sizes win over scales, and scales over the `out_*` attributes."""
    if sizes is None and scales:
        real = np.float32 if attrs["float32_scale"] else np.float64
        sizes = [n and int(real(n) * real(scale)) for n, scale in zip(extents, _per_axis(scales, len(extents)))]
    elif sizes is None:
        sizes = [attrs["out_d"], attrs["out_h"], attrs["out_w"]][-len(extents) :]
    valid = len(sizes) == len(extents) and 0 not in extents and all(size is None or size > 0 for size in sizes)
    require(valid, f"cannot resize {list(extents)} to {list(sizes)}")
    return sizes


def _ratio(extent: int, size: int, scale: float | None, attrs: Mapping[str, Any]) -> np.float32:
    """The step in the input for one in the output. Its rounding to float32 decides which pixel is the nearest."""
    if size == 1 and (attrs["align_corners"] or not attrs["centre_single"]):
        return np.float32(0)
    if attrs["align_corners"]:
        return np.float32((extent - 1) / (size - 1))
    return np.float32(extent / size if scale is None else 1 / scale)


def _table(name: str, extent: int, size: int, scale: float | None, attrs: Mapping[str, Any]) -> Table:
    ratio = _ratio(extent, size, scale, attrs)
    steps = np.arange(size, dtype="float32")
    corners = attrs["align_corners"]
    if name == "pd.nearest_interp":
        return _copying(np.minimum((ratio * steps).astype("float64") + 0.5 * corners, extent - 1).astype("int64"))
    is_cubic = attrs["interp_method"] == "bicubic"
    if name == "pd.interp_antialias":
        return _averaging(extent, ratio * (steps + 0.5), max(float(ratio), 1), is_cubic)
    by_centres = not corners and (is_cubic or attrs["align_mode"] == 0)
    positions = ratio * (steps + 0.5) - 0.5 if by_centres else ratio * steps
    positions = positions if is_cubic else np.maximum(positions, 0)
    offsets = np.arange(-1, 3) if is_cubic else np.arange(2)
    left = np.floor(positions)[:, None]
    distances = np.abs(positions[:, None] - left - offsets)
    weights = _cubic(distances, -0.75) if is_cubic else 1 - distances
    return Table(np.clip(left.astype("int64") + offsets, 0, extent - 1), weights.astype("float32"))


def _copying(sources: Array) -> Table:
    return Table(sources[:, None], np.ones((len(sources), 1), "float32"))


def _averaging(extent: int, centres: Array, stretch: float, is_cubic: bool) -> Table:
    """The filter is stretched to cover all the pixels that one output pixel stands for, and ends with the image."""
    reach = (2 if is_cubic else 1) * stretch
    sources = np.floor(centres - reach + 0.5).astype("int64")[:, None] + np.arange(2 * math.ceil(reach) + 1)
    distances = np.abs(sources + 0.5 - centres[:, None]) / stretch
    weights = _cubic(np.minimum(distances, 2), -0.5) if is_cubic else np.maximum(1 - distances, 0)
    weights *= (sources >= 0) & (sources < extent)
    sums = weights.sum(1, keepdims=True)
    return Table(np.clip(sources, 0, extent - 1), (weights / np.where(sums, sums, 1)).astype("float32"))


def _cubic(distance: Array, slope: float) -> Array:
    """Keys's convolution kernel."""
    near = (distance - 1) * ((slope + 2) * distance**2 - distance - 1)
    return np.where(distance <= 1, near, slope * (distance - 1) * (distance - 2) ** 2)


def _term(xp: Xp, x: Array, table: Table, tap: int, axis: int) -> Array:
    taken = xp.take(x, portable.table(xp, table.sources[:, tap]), axis)
    weights = table.weights[:, tap]
    return taken if table.taps == 1 else taken * portable.table(xp, weights).reshape(-1, *[1] * (x.ndim - axis - 1))


def _resampled(xp: Xp, x: Array, tables: Sequence[Table]) -> Array:
    for axis, table in enumerate(tables, 2):
        x = functools.reduce(xp.add, (_term(xp, x, table, tap, axis) for tap in range(table.taps)))
    return x


def _averaged(xp: Xp, x: Array, tables: Sequence[Table]) -> Array:
    """For antialiasing, whose short rows are filled up with weights of zero. An infinity there must not count."""
    for axis, table in enumerate(tables, 2):
        counts = portable.table(xp, table.weights.T != 0).reshape(table.taps, -1, *[1] * (x.ndim - axis - 1))
        terms = (xp.where(counts[tap], _term(xp, x, table, tap, axis), 0) for tap in range(table.taps))
        x = functools.reduce(xp.add, terms)
    return x


def _resampled_by_corners(xp: Xp, x: Array, tables: Sequence[Table]) -> Array:
    """For bytes. Truncation makes the last bit of the sum count, so its terms are added in Paddle's order."""
    corners = list(itertools.product(*(range(table.taps) for table in tables)))
    out = 0
    for corner in sorted(corners, key=lambda taps: taps[::-1] if len(tables) == 2 else taps):
        term = x
        for axis, (table, tap) in enumerate(zip(tables, corner), 2):
            term = _term(xp, term, table, tap, axis)
        out = out + term
    return out


def _declare(name: str, methods: Sequence[str], ranks: Ints, *samples: Sample) -> None:
    @op(name, on_host=["size_tensor", "scale_tensor"], samples=samples)
    def interpolate(
        x: Tensor,
        out_size: IntArray | None,
        size_tensor: TensorList | None,
        scale_tensor: FloatTensor | None,
        *,
        data_format: Layout2d = "NCHW",
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        scale: Floats = (),
        interp_method: str = methods[0],
        align_corners: bool = True,
        align_mode: Literal[0, 1] = 1,
        float32_scale: bool = False,
        ratio_from_sizes: bool = False,
        centre_single: bool = name in ("pd.linear_interp", "pd.trilinear_interp", "pd.interp_antialias"),
    ) -> Tensor:
        """Without `align_corners`, `align_mode` 0 lines up the pixels' centres, and 1 their first edges.

        float32_scale:    an extent times its scale is rounded to float32 before it is truncated.
        ratio_from_sizes: a scale gives only the size; the step through the input is the ratio of the sizes.
        centre_single:    an axis resized to one pixel keeps that step. Otherwise its step is 0.
        """
        require(interp_method in methods, f"interp_method must be {' or '.join(methods)}, got {interp_method!r}")
        require(x.rank in ranks, f"x must have {' or '.join(map(str, ranks))} dimensions, got {x}")
        weighable = x.kind == "f" or (x.dtype == U8 and name.endswith("linear_interp"))
        require(weighable or interp_method == "nearest", f"x cannot be a tensor of {x.dtype}")
        batch, channels, extents = split_layout(x.dims, data_format)
        unknown = [None] * len(extents)
        if size_tensor:
            require(all(each.kind == "i" and each.size in (1, None) for each in size_tensor), "a size is one integer")
            sizes: Sequence[Dim] | None = [each.item for each in size_tensor]
        elif out_size is not None:
            sizes = unknown if out_size.items is None else out_size.items
        else:
            sizes = unknown if scale_tensor is not None and scale_tensor.contents is None else None
        scales = scale if scale_tensor is None else scale_tensor.contents or ()
        return x.with_shape(
            join_layout(batch, channels, resized_extents(extents, sizes, scales, locals()), data_format)
        )

    @interpolate.reference
    def reference(
        xp: Xp, x: Array, out_size: Ints | None, sizes: list[Array] | None, scales: Array, **attrs: Any
    ) -> Array:
        x = to_channels_first(xp, x, attrs["data_format"])
        tables = resize_tables(name, x.shape[2:], out_size, sizes, scales, attrs)
        resample = (
            _resampled_by_corners if x.dtype == U8 else _averaged if name == "pd.interp_antialias" else _resampled
        )
        return from_channels_first(xp, resample(xp, x, tables), attrs["data_format"])

    @interpolate.gradient
    def gradient(
        b: "Builder", dout: "Value", x_like: "Value", out_size: Any, size_tensor: Any, scale_tensor: Any, **attrs: Any
    ) -> Gradients:
        sizes = out_size, size_tensor, scale_tensor
        return {"x": b.interp_grad(dout, b.shape64(x_like), *sizes, method=name, settings=list(attrs.items()))}


_declare(
    "pd.nearest_interp",
    ["nearest"],
    (4, 5),
    sample(f32[1, 2, 3, 4], None, None, None, scale=[2.0, 1.5], align_corners=False),
    sample(f32[1, 3, 4, 2], [5, 3], None, None, data_format="NHWC"),
    sample(i64[1, 2, 2, 3, 2], None, None, None, out_d=3, out_h=2, out_w=4),
)
_declare(
    "pd.linear_interp",
    ["linear"],
    (3,),
    sample(f32[2, 3, 5], None, None, None, out_w=8, align_corners=False, align_mode=0),
)
_declare(
    "pd.bilinear_interp",
    ["bilinear"],
    (4,),
    sample(f32[2, 3, 4, 5], None, None, None, scale=[2.0, 0.7], align_corners=False, align_mode=0),
    sample(f32[1, 2, 4, 5], [4, 5], None, None),
    sample(u8[1, 2, 4, 5].within(0, 256), [7, 6], None, None),
    sample(f64[1, 3, 4, 2], None, [i64[1].within(2, 9), i64[()].within(2, 9)], None, data_format="NHWC"),
)
_declare(
    "pd.trilinear_interp",
    ["trilinear"],
    (5,),
    sample(f32[1, 2, 2, 3, 4], None, None, f32[1].within(1, 2), align_corners=False),
)
_declare("pd.bicubic_interp", ["bicubic"], (4,), sample(f32[1, 2, 4, 5], [7, 3], None, None, align_corners=False))
_declare(
    "pd.interp_antialias",
    ["bilinear", "bicubic"],
    (4,),
    sample(f32[1, 2, 9, 5], [4, 7], None, None, align_corners=False),
    sample(f32[1, 2, 9, 5], [4, 1], None, None, interp_method="bicubic"),
)
