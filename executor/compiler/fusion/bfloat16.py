"""Multiply in bfloat16 in the layers that gain from it. Their inputs, sums and results stay float32."""

from __future__ import annotations

from newir.executor.compiler.fusion.cpu_layers import cpu_target
from newir.executor.compiler.fusion.ops import filter_of
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.kernels.cpu.processor import TILES, may_use_tiles
from newir.kernels.cpu.target import Target
from newir.kernels.windows import DotName, Filter

# Rounding a row costs about as much as the instruction saves on one vector of outputs, and a short product is
# mostly its epilogue. These figures are from counts of instructions, and not from timings.
_MIN_OUTPUTS = 32
_MIN_DEPTH = 32
_MIN_OUTPUTS_OVER_WINOGRAD = 24
# Each channel that a depthwise layer gives has a large mean, so rounding it costs 2 to 4 times as much as elsewhere
# (measured in PP-OCRv4's recogniser). Only the deepest products, which gain the most, are worth that.
_MIN_DEPTH_AFTER_DEPTHWISE = 256


def _is_sensitive(op: Operation, f: Filter) -> bool:
    """A convolution of one pixel makes the gates of squeeze-and-excite, where an error scales a whole channel."""
    x = op.inputs[0]
    if op.name == "fused.conv" and (x.tensor.shape or ())[1:3] == (1, 1):
        return True
    before = x.producer("fused.conv")
    return before is not None and before.attrs["algorithm"] == "depthwise" and f.depth < _MIN_DEPTH_AFTER_DEPTHWISE


def _dot_of(target: Target) -> DotName:
    """A target that is not this machine's is taken at its word."""
    runs_here = bool(target.host) and target.has(TILES)
    return "amx" if "amx" in target.extensions and (not runs_here or may_use_tiles()) else "bf16"


def _gains(op: Operation, f: Filter, dot: DotName) -> bool:
    """A depthwise layer waits for memory. Winograd's algorithm saves more than `vdpbf16ps` would, but less than AMX."""
    algorithm = op.attrs.get("algorithm", "gemm")
    if dot == "amx" and algorithm == "winograd":
        return f.outputs >= _MIN_OUTPUTS_OVER_WINOGRAD and f.inputs >= _MIN_DEPTH
    return algorithm == "gemm" and f.outputs >= _MIN_OUTPUTS and f.depth >= _MIN_DEPTH


@pattern("fused.conv", "fused.linear")
def multiply_in_bfloat16(b: Builder, op: Operation) -> Value | None:
    x, weights, *others = op.operands
    pack = weights.producer("fused.pack") if weights and weights.fixed else None
    f = filter_of(op.attrs["filter"], op.attrs)
    if pack is None or f.dot != "f32":
        return None
    dot = _dot_of(cpu_target())
    if not _gains(op, f, dot) or _is_sensitive(op, f):
        return None
    changes = {"dot": dot} | ({"algorithm": "gemm", "tile": (1, 1)} if op.name == "fused.conv" else {})
    narrow = b.create(pack.definition, pack.operands, {**pack.attrs, **changes}).result
    return b.create(op.definition, [x, narrow, *others], {**op.attrs, **changes}).result


def use_bfloat16(program: Program) -> None:
    apply_patterns(program, [multiply_in_bfloat16])
