"""Convolutions."""

from __future__ import annotations

from typing import Any

from newir.dygraph import Tensor, apply, ops
from newir.nn.functional.windows import Geometry
from newir.support.errors import require
from newir.tensor.arguments import Name, axis_list

__all__ = ["conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"]


def _convolve(
    op: str, at: Geometry, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, /,
    **attrs: Any,
) -> Tensor:  # fmt: skip
    attrs = {"data_format": at.op_format, **attrs, **at.padding(padding)}
    attrs |= {"strides": at.sizes(stride, "stride"), "dilations": at.sizes(dilation, "dilation")}
    out = apply(op, at.widened(x), ops.unsqueeze(weight, [2]) if at.rank == 1 else weight, **attrs)
    if bias is not None:
        out = ops.add(out, bias if at.is_last else ops.reshape(bias, [1, -1] + [1] * at.op_rank))
    return at.narrowed(out)


def _transposed(at: Geometry, *operands: Any, groups: int, output_padding: Any, output_size: Any) -> Tensor:
    attrs: dict[str, Any] = {"groups": groups}
    extra = axis_list(at.sizes(output_padding, "output_padding", 0))
    if output_size is not None:
        require(not any(extra), "give output_padding or output_size, and not both")
        attrs["output_size"] = at.sizes(output_size, "output_size")
    elif any(extra):
        attrs["output_padding"] = extra
    data_format = "NHWC" if at.is_last else "NCHW"  # also for three axes
    return _convolve(f"pd.conv{at.op_rank}d_transpose", at, *operands, **attrs, data_format=data_format)


def conv1d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int = 1, data_format: str = "NCL", name: Name = None,
) -> Tensor:  # fmt: skip
    return _convolve("pd.conv2d", Geometry(1, data_format), x, weight, bias, stride, padding, dilation, groups=groups)


def conv2d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int = 1, data_format: str = "NCHW", name: Name = None,
) -> Tensor:  # fmt: skip
    return _convolve("pd.conv2d", Geometry(2, data_format), x, weight, bias, stride, padding, dilation, groups=groups)


def conv3d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1,
    groups: int = 1, data_format: str = "NCDHW", name: Name = None,
) -> Tensor:  # fmt: skip
    return _convolve("pd.conv3d", Geometry(3, data_format), x, weight, bias, stride, padding, dilation, groups=groups)


def conv1d_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0,
    groups: int = 1, dilation: Any = 1, output_size: Any = None, data_format: str = "NCL", name: Name = None,
) -> Tensor:  # fmt: skip
    operands = Geometry(1, data_format), x, weight, bias, stride, padding, dilation
    return _transposed(*operands, groups=groups, output_padding=output_padding, output_size=output_size)


def conv2d_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0,
    dilation: Any = 1, groups: int = 1, output_size: Any = None, data_format: str = "NCHW", name: Name = None,
) -> Tensor:  # fmt: skip
    operands = Geometry(2, data_format), x, weight, bias, stride, padding, dilation
    return _transposed(*operands, groups=groups, output_padding=output_padding, output_size=output_size)


def conv3d_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, padding: Any = 0, output_padding: Any = 0,
    groups: int = 1, dilation: Any = 1, output_size: Any = None, data_format: str = "NCDHW", name: Name = None,
) -> Tensor:  # fmt: skip
    operands = Geometry(3, data_format), x, weight, bias, stride, padding, dilation
    return _transposed(*operands, groups=groups, output_padding=output_padding, output_size=output_size)
