"""What the CPU and the GPU share in turning a layer into its `fused.*` op."""

from __future__ import annotations

from typing import Any

from newir.executor.compiler.eligibility import is_float32, is_image
from newir.executor.compiler.fusion.ops import RESIZES
from newir.ir.builder import Builder
from newir.ir.core import Operation
from newir.ir.rewriter import pattern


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


@pattern(*RESIZES)
def resize_takes_an_epilogue(b: Builder, op: Operation) -> Any:
    x, out_size, size_tensor, scale_tensor = op.operands
    if op.attrs["data_format"] != "NHWC" or not is_image(op.result) or op.result.fixed:
        return None
    if not is_float32(op.result.type) or (scale_tensor and scale_tensor.tensor.contents is None):
        return None
    attrs = {**op.attrs, "scale": scale_tensor.tensor.contents} if scale_tensor else dict(op.attrs)
    if size_tensor:
        out_size, attrs["scale"] = b.pack_ints(size_tensor), ()
    declared = op.definition.attributes
    settings = [
        (name, value) for name, value in attrs.items() if value != declared[name].default and name != "data_format"
    ]
    return b.call("fused.resize", x, out_size, method=op.name, settings=settings)
