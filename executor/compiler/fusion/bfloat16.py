"""Multiply in bfloat16 in the layers that gain from it, and hold their inputs in it. Sums stay float32."""

from __future__ import annotations

from newir.executor.compiler.fusion.cpu_layers import cpu_target
from newir.executor.compiler.fusion.ops import filter_of
from newir.executor.compiler.image_sizes import ImageSizes
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.types import F32, U16
from newir.kernels.cpu.dots import DOTS
from newir.kernels.cpu.gemm import is_staged
from newir.kernels.cpu.minimal_filters import best_tile, estimated_cost
from newir.kernels.cpu.processor import TILES, may_use_tiles
from newir.kernels.cpu.target import Target
from newir.kernels.windows import DotName, Filter

_LAYERS = ("fused.conv", "fused.linear")
_DIRECT = (1, 1)  # the tile of a product that does not use Winograd's algorithm
# Rounding a row costs about as much as the instruction saves on one vector of outputs, and a short product is
# mostly its epilogue. On Zen 5, 16 for both saved at most 5% more of a model's time, for up to 15 times the error.
_MIN_OUTPUTS = 24
_MIN_DEPTH = 24
# Each channel that a depthwise layer gives has a large mean, so rounding it costs 2 to 4 times as much as elsewhere
# (measured in PP-OCRv4's recogniser). Only the deepest products, which gain the most, are worth that.
_MIN_DEPTH_AFTER_DEPTHWISE = 256


def _is_depthwise(conv: Operation) -> bool:
    """Not by its algorithm, which small groups share, although they mix their channels."""
    f = filter_of(conv.attrs["filter"], conv.attrs)
    return f.inputs == 1 and f.groups > 1


def _is_sensitive(op: Operation, f: Filter) -> bool:
    """A convolution of one pixel makes the gates of squeeze-and-excite, where an error scales a whole channel."""
    x = op.inputs[0]
    if op.name == "fused.conv" and (x.tensor.shape or ())[1:3] == (1, 1):
        return True
    before = x.producer("fused.conv")
    return before is not None and _is_depthwise(before) and f.depth < _MIN_DEPTH_AFTER_DEPTHWISE


def _dot_of(target: Target) -> DotName:
    """A target that is not this machine's is taken at its word."""
    runs_here = bool(target.host) and target.has(TILES)
    return "amx" if "amx" in target.extensions and (not runs_here or may_use_tiles()) else "bf16"


def _direct_gains(op: Operation, f: Filter) -> bool:
    """A depthwise layer waits for memory."""
    return op.attrs.get("algorithm", "gemm") == "gemm" and f.depth >= _MIN_DEPTH


def _tile_that_gains(op: Operation, f: Filter, dot: DotName, sizes: ImageSizes) -> tuple[int, int] | None:
    """For a layer that has Winograd's algorithm. Its larger tiles in float32 may do better than any in bfloat16."""
    if f.inputs < _MIN_DEPTH:
        return None
    if dot == "amx":
        return _DIRECT
    work = op.result.tensor.dims[0] or 1, sizes.extents(op.result), cpu_target()
    tile = best_tile(f._replace(dot=dot), *work) or _DIRECT
    return tile if estimated_cost(f._replace(dot=dot, tile=tile), *work) < estimated_cost(f, *work) else None


def _multiply_in_bfloat16(program: Program) -> None:
    sizes = ImageSizes(program)

    @pattern(*_LAYERS)
    def multiply_in_bfloat16(b: Builder, op: Operation) -> Value | None:
        x, weights, *others = op.operands
        pack = weights.producer("fused.pack") if weights and weights.fixed else None
        f = filter_of(op.attrs["filter"], op.attrs)
        if pack is None or f.dot != "f32" or f.outputs < _MIN_OUTPUTS or _is_sensitive(op, f):
            return None
        dot = _dot_of(cpu_target())
        changes: dict[str, object] = {"dot": dot}
        if op.attrs.get("algorithm") == "winograd":
            if (tile := _tile_that_gains(op, f, dot, sizes)) is None:
                return None
            changes |= {"algorithm": "gemm" if tile == _DIRECT else "winograd", "tile": tile}
        elif not _direct_gains(op, f):
            return None
        narrow = b.create(pack.definition, pack.operands, {**pack.attrs, **changes}).result
        return b.create(op.definition, [x, narrow, *others], {**op.attrs, **changes}).result

    apply_patterns(program, [multiply_in_bfloat16])


def _rounds(user: Operation, value: Value) -> bool:
    """Whether it multiplies the value itself in bfloat16, and not its product with gates or Winograd's transform."""
    if user.name not in _LAYERS or user.operands[0] is not value or DOTS[user.attrs["dot"]].row != U16:
        return False
    return user.name == "fused.linear" or (user.attrs["algorithm"] == "gemm" and user.optional("gates") is None)


def _takes_bfloat16(user: Operation, value: Value) -> bool:
    """As what it multiplies, or in its epilogue."""
    if user.name not in _LAYERS:
        return False
    own = user.operands[: len(user.definition.operands) - 1]
    return value not in own[1:] and (own[0] is not value or _rounds(user, value))


@pattern(*_LAYERS)
def hold_in_bfloat16(b: Builder, op: Operation) -> Value | None:
    """A result that a product would round is written rounded, which halves it. A residual then adds the rounded one.

    A product in stages keeps its sums in its result, so that stays float32.
    """
    result = op.result
    if result.tensor.dtype != F32 or result.fixed or is_staged(filter_of(op.attrs["filter"], op.attrs)):
        return None
    if not any(_rounds(user, result) for user in result.users):
        return None
    if not all(_takes_bfloat16(user, result) for user in result.users):
        return None
    return b.rebuild(op, op.operands, result.tensor.with_dtype(U16), narrows=True)


def use_bfloat16(program: Program) -> None:
    _multiply_in_bfloat16(program)
    apply_patterns(program, [hold_in_bfloat16])
