"""Choose Winograd's algorithm, and a tile, for the convolutions where a cost model says that it pays.

Weights are packed for one tile before any image is seen, so an extent that only the run tells has to be guessed. A
wrong guess costs some speed, and changes nothing else.
"""

from __future__ import annotations

from typing import NamedTuple

from newir.executor.compiler.eligibility import is_image
from newir.executor.compiler.fusion.cpu_layers import cpu_target
from newir.executor.compiler.fusion.ops import filter_of
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.kernels.cpu.minimal_filters import best_tile
from newir.kernels.cpu.repacking import can_repack

_TRAINING_BATCH = 16  # if the weights change; otherwise the guess is 1
_JOINING = ("builtin.combine", "fused.map", "fused.resize")  # their result is as large as their largest operand


class _Extents(NamedTuple):
    height: float
    width: float


_USUAL_INPUT = _Extents(448, 448)  # between a classifier's 224 and a detector's 640 or more


def _guess(op: Operation, guesses: dict[Value, _Extents]) -> _Extents:
    """The size of the image that an op's results are, or that they describe, from those of its operands."""
    operands = op.inputs if op.name in _JOINING else op.inputs[:1]
    height, width = max((guesses[value] for value in operands if value in guesses), default=_USUAL_INPUT)
    ignores_strides = op.attrs.get("adaptive") or op.attrs.get("global_pooling")
    if op.name in ("fused.conv", "pd.pool2d") and not ignores_strides:
        return _Extents(height / op.attrs["strides"][0], width / op.attrs["strides"][1])
    if op.name == "fused.conv_transpose":
        return _Extents(height * op.attrs["strides"][0], width * op.attrs["strides"][1])
    if op.name == "pd.pixel_shuffle" or (op.name == "fused.resize" and op.operands[1] is None):
        return _Extents(2 * height, 2 * width)
    return _Extents(height, width)


class ImageSizes:
    """How large each image of a program is, or is likely to be."""

    def __init__(self, program: Program) -> None:
        self._guesses: dict[Value, _Extents] = {}
        for op in program.walk():
            if not op.is_fixed:
                self._guesses.update(dict.fromkeys(op.results, _guess(op, self._guesses)))

    def extents(self, image: Value) -> list[int]:
        """The height and the width."""
        known = image.tensor.dims[1:3]
        return [extent or max(round(guess), 1) for extent, guess in zip(known, self._guesses[image])]


def use_winograd(program: Program) -> None:
    sizes = ImageSizes(program)

    @pattern("fused.conv")
    def convolve_by_tiles(b: Builder, op: Operation) -> Value | None:
        pack = op.inputs[1].producer("fused.pack")
        if pack is None or op.attrs["algorithm"] != "gemm" or not is_image(op.result):
            return None
        f = filter_of(op.attrs["filter"], op.attrs)
        batch = op.result.tensor.dims[0] or (1 if pack.result.fixed else _TRAINING_BATCH)
        tile = best_tile(f, batch, sizes.extents(op.result), cpu_target())
        if tile is None or not (pack.result.fixed or can_repack(f._replace(tile=tile), "winograd")):
            return None
        weights = b.rebuild(pack, pack.operands, algorithm="winograd", tile=tile)
        operands = [op.operands[0], weights, *op.operands[2:]]
        return b.rebuild(op, operands, op.result.type, algorithm="winograd", tile=tile)

    apply_patterns(program, [convolve_by_tiles])
