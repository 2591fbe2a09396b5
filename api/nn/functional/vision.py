"""Resample and rearrange images."""

from __future__ import annotations

from typing import Any

from newir.dygraph import Tensor, apply, ops
from newir.ir.types import F32, I64
from newir.nn.functional.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from newir.support.errors import require
from newir.tensor.arguments import Name, axis_list, choice, int_list, int_operand, per_axis

__all__ = [
    "affine_grid", "channel_shuffle", "fold", "grid_sample", "interpolate", "pixel_shuffle", "pixel_unshuffle",
    "temporal_shift", "unfold", "upsample",
]  # fmt: skip

_RANKS = {"nearest": (2, 3), "linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,), "area": (1, 2, 3)}
_FORMATS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def _rounded_down(extent: Tensor | float) -> Tensor | int:
    return ops.cast(extent, dtype=I64) if isinstance(extent, Tensor) else int(extent)


def interpolate(
    x: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool = False,
    align_mode: int = 0, data_format: str = "NCHW", name: Name = None, *, recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:  # fmt: skip
    mode = choice("mode", mode.lower(), _RANKS)
    rank = x.ndim - 2
    require(rank in _RANKS[mode], f"the mode {mode!r} does not take a {x._type}")
    require((size is None) != (scale_factor is None), "give either size or scale_factor")
    require(not align_corners or mode not in ("nearest", "area"), f"the mode {mode!r} cannot align corners")
    require(not antialias or mode in ("bilinear", "bicubic"), f"the mode {mode!r} cannot antialias")
    is_default = data_format in ("NCHW", None)  # which stands for channels first at every rank
    is_last = not is_default and choice("data_format", data_format.upper(), _FORMATS[rank])[-1] == "C"
    if recompute_scale_factor and scale_factor is not None:
        factors = per_axis(scale_factor, rank, "scale_factor")
        extents = x.shape[1:-1] if is_last else x.shape[2:]
        size = [_rounded_down(extent * factor) for extent, factor in zip(extents, factors)]
    if mode == "area":
        require(size is not None and not is_last, "the mode 'area' takes a size, and the channels first")
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[rank - 1](x, size)
    attrs: dict[str, Any] = {"float32_scale": True, "centre_single": False}  # as Paddle 2.6 reckons
    attrs |= {"align_corners": align_corners, "align_mode": align_mode}
    if size is not None:
        sizes = int_list(size)
        require(len(sizes) == rank, f"size must have {rank} entries, got {size}")
        is_known = not any(isinstance(each, Tensor) for each in sizes)
        attrs |= dict(zip(["out_d", "out_h", "out_w"][-rank:], sizes)) if is_known else {"out_size": sizes}
    elif isinstance(scale_factor, Tensor):
        attrs["scale_tensor"] = ops.reshape(ops.cast(scale_factor, dtype=F32), [-1])
    else:
        attrs["scale"] = per_axis(scale_factor, rank, "scale_factor")
    attrs["data_format"] = "NHWC" if is_last else "NCHW"
    if antialias:
        return ops.interp_antialias(x, interp_method=mode, **attrs)
    return apply(f"pd.{mode}_interp", x, **attrs)


upsample = interpolate


def affine_grid(theta: Tensor, out_shape: Any, align_corners: bool = True, name: Name = None) -> Tensor:
    return ops.affine_grid(theta, int_operand(out_shape), align_corners=align_corners)


def grid_sample(
    x: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True,
    name: Name = None,
) -> Tensor:  # fmt: skip
    attrs = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    return ops.grid_sample(x, grid, **attrs, ties_away=True, rounds_inward=x.ndim == 4)


def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: Name = None) -> Tensor:
    return ops.pixel_shuffle(x, upscale_factor=upscale_factor, data_format=data_format)


def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: Name = None) -> Tensor:
    return ops.pixel_unshuffle(x, downscale_factor=downscale_factor, data_format=data_format)


def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW", name: Name = None) -> Tensor:
    return ops.channel_shuffle(x, groups=groups, data_format=data_format)


def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, name: Name = None, data_format: str = "NCHW"
) -> Tensor:
    return ops.temporal_shift(x, seg_num=seg_num, shift_ratio=shift_ratio, data_format=data_format)


def _patches(paddings: Any, **pairs: Any) -> dict[str, Any]:
    """Four paddings are top, left, bottom and right."""
    sides = axis_list(paddings)
    require(len(sides) in (1, 2, 4), f"paddings must be 1, 2 or 4 numbers, got {paddings}")
    attrs = {name: axis_list(per_axis(given, 2, name)) for name, given in pairs.items()}
    return attrs | {"paddings": sides * (4 // len(sides))}


def unfold(
    x: Tensor, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1, name: Name = None
) -> Tensor:
    return ops.unfold(x, **_patches(paddings, kernel_sizes=kernel_sizes, strides=strides, dilations=dilations))


def fold(
    x: Tensor, output_sizes: Any, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1,
    name: Name = None,
) -> Tensor:  # fmt: skip
    sizes = {"output_sizes": output_sizes, "kernel_sizes": kernel_sizes, "strides": strides, "dilations": dilations}
    return ops.fold(x, **_patches(paddings, **sizes))
