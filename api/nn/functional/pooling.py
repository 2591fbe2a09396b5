"""Pooling. With `return_mask`, a maximum comes with its flat position in its channel."""

from __future__ import annotations

import math
from typing import Any

from newir.dygraph import Tensor, apply
from newir.nn.functional.windows import Geometry
from newir.support.errors import require
from newir.tensor.arguments import Name, axis_list, is_list, refuse

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d",
    "max_unpool2d",
]  # fmt: skip


def _pool(at: Geometry, x: Tensor, kind: str, size: list[Any], return_mask: bool = False, **attrs: Any) -> Any:
    attrs = {"strides": [1] * at.op_rank, **at.padding(0), **attrs}
    if not return_mask:
        op = f"pd.pool{at.op_rank}d"
        return at.narrowed(
            apply(op, at.widened(x), kernel_size=size, pooling_type=kind, data_format=at.op_format, **attrs)
        )
    is_plain = attrs.pop("padding_algorithm") != "SAME" and len(attrs["paddings"]) == at.op_rank and not at.is_last
    refuse(not is_plain, "return_mask with the channels last, or with padding that is uneven or SAME")
    results = apply(f"pd.max_pool{at.op_rank}d_with_index", at.widened(x), kernel_size=axis_list(size), **attrs)
    return tuple(map(at.narrowed, results))


def _sliding(at: Geometry, x: Tensor, kind: str, kernel_size: Any, stride: Any, padding: Any, **attrs: Any) -> Any:
    size = at.sizes(kernel_size, "kernel_size")
    strides = axis_list(size if stride is None else at.sizes(stride, "stride"))
    require(not (attrs["ceil_mode"] and str(padding).upper() == "VALID"), "VALID padding cannot have ceil_mode")
    return _pool(at, x, kind, size, strides=strides, **at.padding(padding), **attrs)


def _average(at: Geometry, x: Tensor, kernel_size: Any, *window: Any, divisor: float | None, **attrs: Any) -> Any:
    out = _sliding(at, x, "avg", kernel_size, *window, **attrs)
    require(divisor is None or divisor > 0, f"divisor_override must be positive, got {divisor}")
    return out if divisor is None else out * (math.prod(at.sizes(kernel_size, "kernel_size")) / divisor)


def _adaptive(at: Geometry, x: Tensor, kind: str, output_size: Any, return_mask: bool = False) -> Any:
    """None keeps an extent."""
    if is_list(output_size) and len(output_size) == at.rank and any(size is None for size in output_size):
        output_size = [extent if size is None else size for size, extent in zip(output_size, at.extents(x))]
    return _pool(at, x, kind, at.sizes(output_size, "output_size"), return_mask, adaptive=True)


def avg_pool1d(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, exclusive: bool = True, ceil_mode: bool = False,
    name: Name = None,
) -> Any:  # fmt: skip
    return _sliding(
        Geometry(1, "NCL"), x, "avg", kernel_size, stride, padding, exclusive=exclusive, ceil_mode=ceil_mode
    )


def avg_pool2d(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False, exclusive: bool = True,
    divisor_override: float | None = None, data_format: str = "NCHW", name: Name = None,
) -> Any:  # fmt: skip
    window = Geometry(2, data_format), x, kernel_size, stride, padding
    return _average(*window, divisor=divisor_override, exclusive=exclusive, ceil_mode=ceil_mode)


def avg_pool3d(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False, exclusive: bool = True,
    divisor_override: float | None = None, data_format: str = "NCDHW", name: Name = None,
) -> Any:  # fmt: skip
    window = Geometry(3, data_format), x, kernel_size, stride, padding
    return _average(*window, divisor=divisor_override, exclusive=exclusive, ceil_mode=ceil_mode)


def max_pool1d(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, return_mask: bool = False,
    ceil_mode: bool = False, name: Name = None,
) -> Any:  # fmt: skip
    at = Geometry(1, "NCL")
    return _sliding(at, x, "max", kernel_size, stride, padding, return_mask=return_mask, ceil_mode=ceil_mode)


def max_pool2d(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, return_mask: bool = False,
    ceil_mode: bool = False, data_format: str = "NCHW", name: Name = None,
) -> Any:  # fmt: skip
    at = Geometry(2, data_format)
    return _sliding(at, x, "max", kernel_size, stride, padding, return_mask=return_mask, ceil_mode=ceil_mode)


def max_pool3d(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, return_mask: bool = False,
    ceil_mode: bool = False, data_format: str = "NCDHW", name: Name = None,
) -> Any:  # fmt: skip
    at = Geometry(3, data_format)
    return _sliding(at, x, "max", kernel_size, stride, padding, return_mask=return_mask, ceil_mode=ceil_mode)


def adaptive_avg_pool1d(x: Tensor, output_size: Any, name: Name = None) -> Any:
    return _adaptive(Geometry(1, "NCL"), x, "avg", output_size)


def adaptive_avg_pool2d(x: Tensor, output_size: Any, data_format: str = "NCHW", name: Name = None) -> Any:
    return _adaptive(Geometry(2, data_format), x, "avg", output_size)


def adaptive_avg_pool3d(x: Tensor, output_size: Any, data_format: str = "NCDHW", name: Name = None) -> Any:
    return _adaptive(Geometry(3, data_format), x, "avg", output_size)


def adaptive_max_pool1d(x: Tensor, output_size: Any, return_mask: bool = False, name: Name = None) -> Any:
    return _adaptive(Geometry(1, "NCL"), x, "max", output_size, return_mask)


def adaptive_max_pool2d(x: Tensor, output_size: Any, return_mask: bool = False, name: Name = None) -> Any:
    return _adaptive(Geometry(2, "NCHW"), x, "max", output_size, return_mask)


def adaptive_max_pool3d(x: Tensor, output_size: Any, return_mask: bool = False, name: Name = None) -> Any:
    return _adaptive(Geometry(3, "NCDHW"), x, "max", output_size, return_mask)


def max_unpool2d(
    x: Tensor, indices: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, data_format: str = "NCHW",
    output_size: Any = None, name: Name = None,
) -> Any:  # fmt: skip
    """Zeros, with each maximum back at the position that `return_mask` gave."""
    at = Geometry(2, data_format)
    size = at.sizes(kernel_size, "kernel_size")
    pads = at.sizes(padding, "padding")
    strides = size if stride is None else at.sizes(stride, "stride")
    least = [
        (extent - 1) * step + span - 2 * pad for extent, step, span, pad in zip(at.extents(x), strides, size, pads)
    ]
    extents = least if output_size is None else output_size[-2:]
    return apply("pd.unpool", x, indices, extents, ksize=size, strides=strides, padding=pads, data_format=data_format)
