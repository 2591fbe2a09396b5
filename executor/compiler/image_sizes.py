"""Guess the extents that only a run tells, for choices that are made before any image is seen."""

from __future__ import annotations

from typing import NamedTuple

from newir.ir.core import Operation, Program, Value
from newir.support.locks import cached_property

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
        self._program = program

    @cached_property
    def _guesses(self) -> dict[Value, _Extents]:
        """Made when first asked for, since most passes find nothing to ask about."""
        guesses: dict[Value, _Extents] = {}
        for op in self._program.walk():
            if not op.is_fixed:
                guesses.update(dict.fromkeys(op.results, _guess(op, guesses)))
        return guesses

    def extents(self, image: Value) -> list[int]:
        """The height and the width."""
        known = image.tensor.dims[1:3]
        guessed = self._guesses.get(image, _USUAL_INPUT)
        return [extent or max(round(guess), 1) for extent, guess in zip(known, guessed)]
