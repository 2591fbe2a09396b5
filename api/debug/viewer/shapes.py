"""Shapes as a reader wants them: `N × 96 × H/8 × W/8`, where the IR's type says only `?x96x?x?`.

The IR has no symbolic sizes, so they are found by experiment. Types are inferred once with a trial value for each free
size of the inputs, and then once more for each with its value doubled. An extent that doubles too is a multiple of it.
"""  # noqa: RUF002

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction

from newir.executor.runtime.failures import CHANNELS_LAST, TO_FIRST
from newir.ir.core import Operation, Program, Value
from newir.ir.inference import infer
from newir.ir.types import F32, Array, ListType, Shape, TensorType, Type
from newir.support.errors import FAILURES

TIMES = "\N{MULTIPLICATION SIGN}"
#: The trial values. That of the other sizes is a multiple of any stride that a network is likely to have.
_BATCH = 2
_OTHER = 256


class Shapes:
    """The shapes of a program's values: the real ones for `feeds`, or else in terms of the inputs' free sizes."""

    def __init__(self, program: Program, feeds: Mapping[str, Array] | None) -> None:
        self._trial: dict[str, int] = {}
        self._doubled: dict[str, dict[Value, Type]] = {}
        self._is_real = feeds is not None
        if feeds is not None:
            self._types = _inferred(program, {op: feeds[op.attrs["name"]].shape for op in program.input_ops})
            return
        declared = {op: _symbolic(op.result.type) for op in program.input_ops}
        symbols = sorted({size for shape in declared.values() for size in shape or () if isinstance(size, str)})
        self._trial = {symbol: _BATCH if symbol == "N" else _OTHER for symbol in symbols}

        def trial(values: Mapping[str, int]) -> dict[Value, Type]:
            shapes = {op: shape for op, shape in declared.items() if shape is not None}
            filled = {op: [values[s] if isinstance(s, str) else s for s in shape] for op, shape in shapes.items()}
            return _inferred(program, {op: tuple(shape) for op, shape in filled.items()})

        self._types = trial(self._trial) if symbols else {}
        self._doubled = {symbol: trial(self._trial | {symbol: 2 * self._trial[symbol]}) for symbol in symbols}

    def text(self, value: Value) -> str:
        """In the file's layout. The element type is left out if it is float32."""
        declared = value.type
        if isinstance(declared, ListType):
            return "a list" if declared.elements is None else f"a list of {len(declared.elements)}"
        if not isinstance(declared, TensorType):
            return "no value" if str(declared) == "undefined" else f"{str(declared).partition('<')[0]} of tensors"
        shape = _shape(self._types.get(value)) if declared.shape is None else declared.shape
        if shape is None:
            sizes = "any shape"
        else:
            extents = [self._extent(value, axis, len(shape)) for axis in range(len(shape))]
            if (value.name or "").endswith(CHANNELS_LAST) and len(extents) == len(TO_FIRST):
                extents = [extents[axis] for axis in TO_FIRST]
            sizes = f" {TIMES} ".join(extents) or "scalar"
        return sizes if declared.dtype is None or declared.dtype == F32 else f"{sizes}, {declared.dtype.name}"

    def _extent(self, value: Value, axis: int, rank: int) -> str:
        def extent_in(type_: Type | None) -> int | None:
            shape = _shape(type_)
            return shape[axis] if shape is not None and len(shape) == rank else None

        if (declared := extent_in(value.type)) is not None:
            return str(declared)
        found = extent_in(self._types.get(value))
        if self._is_real:
            return "?" if found is None else str(found)
        doubled = {symbol: extent_in(types.get(value)) for symbol, types in self._doubled.items()}
        if not found or not set(doubled.values()) <= {found, 2 * found}:
            return "?"
        factors = [symbol for symbol, extent in doubled.items() if extent != found]
        if not factors:
            return str(found)
        ratio = Fraction(found, math.prod(self._trial[symbol] for symbol in factors))
        text = "\N{MIDDLE DOT}".join(factors)
        text = text if ratio.numerator == 1 else f"{ratio.numerator}{text}"
        return text if ratio.denominator == 1 else f"{text}/{ratio.denominator}"


def _shape(type_: Type | None) -> Shape | None:
    return type_.shape if isinstance(type_, TensorType) else None


def _symbolic(type_: Type) -> list[int | str] | None:
    """An input's shape with a letter for each free size. Inputs share the letter of an axis."""
    shape = _shape(type_)
    if shape is None:
        return None
    is_channels_last = len(shape) == 4 and shape[3] is not None and shape[1] is None
    letters = {4: "NHWC" if is_channels_last else "NCHW", 5: "NCDHW"}.get(len(shape), "NLM")
    letter = dict(enumerate(letters))
    return [letter.get(axis, f"D{axis}") if size is None else size for axis, size in enumerate(shape)]


def _inferred(program: Program, shapes: Mapping[Operation, Shape]) -> dict[Value, Type]:
    """The types that follow from these shapes of the inputs. Where a rule fails, its results keep their own."""
    types: dict[Value, Type] = {}
    for op in program.walk():
        if op in shapes and isinstance(op.result.type, TensorType):
            types[op.result] = op.result.type.with_shape(shapes[op])
        elif not op.regions and any(value in types for value in op.inputs):
            operands = [None if value is None else types.get(value, value.type) for value in op.operands]
            with suppress(*FAILURES):
                types.update(zip(op.results, infer(op.definition, operands, op.attrs)))
    return types
