"""What the CPU and the GPU share in turning a layer into its `fused.*` op."""

from __future__ import annotations

from typing import Any

from newir.executor.compiler.eligibility import is_float32, is_image
from newir.executor.compiler.fusion.ops import RESIZES
from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.rewriter import pattern
from newir.ir.types import F32, F64, I64, Shape


def is_packable(op: Operation, rank: int) -> bool:
    """Whether it is float32 with channels last, and its weights have this rank and a known size."""
    weights = op.inputs[1].tensor
    is_ready = is_float32(op.result.type) and not op.result.fixed and op.attrs.get("data_format", "NHWC") == "NHWC"
    return is_ready and bool(weights.size) and weights.rank == rank


def window_attrs(op: Operation) -> dict[str, Any]:
    attrs = {name: value for name, value in op.attrs.items() if name != "data_format"}
    if attrs["padding_algorithm"] == "SAME":
        attrs["dilations"] = (1, 1)
    return attrs | {"filter": op.inputs[1].tensor.shape}


def _scales_exactly(scale: float) -> bool:
    """Whether it has so few bits that its product with an extent is never rounded."""
    return (scale * 64).is_integer()


def _scaled_extents(b: Builder, x: Value, known: Shape, attrs: dict[str, Any]) -> Value:
    """The arithmetic of `resized_extents`, as ops."""
    real = F32 if attrs["float32_scale"] else F64
    sizes: list[int | Value] = []
    for axis, (size, scale) in enumerate(zip(known, attrs["scale"] * 2), 1):
        if size is None:
            extent = b.cast(b.gather(b.shape64(x), axis, 0), dtype=real)
            sizes.append(b.cast(b.multiply(extent, b.constant(scale, real)), dtype=I64))
        else:
            sizes.append(size)
    return b.int_array(sizes)


@pattern(*RESIZES)
def resize_takes_an_epilogue(b: Builder, op: Operation) -> Any:
    x, out_size, size_tensor, scale_tensor = op.operands
    assert x is not None
    if op.attrs["data_format"] != "NHWC" or not is_image(op.result) or op.result.fixed:
        return None
    if not is_float32(op.result.type) or (scale_tensor and scale_tensor.tensor.contents is None):
        return None
    attrs = {**op.attrs, "scale": scale_tensor.tensor.contents} if scale_tensor else dict(op.attrs)
    if size_tensor:
        out_size, attrs["scale"] = b.pack_ints(size_tensor), ()
    if not isinstance(op.result.tensor.dims[3], int):
        return None
    if out_size is None and not all(map(_scales_exactly, attrs["scale"])):
        out_size = _scaled_extents(b, x, op.result.tensor.dims[1:3], attrs)
    elif out_size is not None and out_size.tensor.size != 2:
        return None
    declared = op.definition.attributes
    settings = [
        (name, value) for name, value in attrs.items() if value != declared[name].default and name != "data_format"
    ]
    return b.call("fused.resize", x, out_size, method=op.name, settings=settings)
