"""Word the error of an op that has failed, in the user's own names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from newir.ir.core import Operation, Origin, Program, Value
from newir.ir.inference import infer
from newir.ir.runtime.reference import type_of
from newir.ir.runtime.transfer import is_on_gpu
from newir.ir.types import Array, ListType, TensorType, Type
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size, Symbol, evaluate
from newir.support.errors import FAILURES, LimitError, OpError
from newir.support.limits import out_of_memory

#: Ends the name of a variable that passes have laid out with its channels last.
CHANNELS_LAST = "@nhwc"
TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def failure(op: Operation, operands: Sequence[Any], cause: Exception) -> OpError | LimitError:
    """`operands` are run-time values or types."""
    cause = out_of_memory(cause) if isinstance(cause, MemoryError) else cause
    lines = [f"{op.location or op.name}: {cause}", *(op.location.details() if op.location else ())]
    for value, operand in zip(op.operands, operands):
        if value is not None and value.name:
            lines.append(_line(value.name, operand if isinstance(operand, Type) else type_of(operand)))
    return (LimitError if isinstance(cause, LimitError) else OpError)("\n".join(lines))


def _line(name: str, type_: Type) -> str:
    if isinstance(type_, TensorType) and name.endswith(CHANNELS_LAST) and len(type_.shape or ()) == 4:
        return _line(name.removesuffix(CHANNELS_LAST), type_.with_shape(type_.dims[axis] for axis in TO_FIRST))
    return f"  {name!r}: {type_}"


def real_size(origin: Origin, size_of: Callable[[Value], int], size: Size) -> int:
    """The value that a symbolic size has in a run, which `size_of` looks into."""
    return evaluate(size, lambda number: size_of(origin.variables[number]))


def real_types(origin: Origin, size_of: Callable[[Value], int]) -> list[Type | None]:
    """Those that the operands of the op that was lowered have in a run."""

    def real(operand: Any, type_: Type) -> Type:
        if isinstance(type_, ListType) and isinstance(operand, list):
            return ListType(tuple(map(real, operand, type_.elements or ())))  # type: ignore[arg-type]
        if not isinstance(type_, TensorType) or isinstance(operand, (float, list)):
            return type_
        if isinstance(operand, Buffer):
            return type_.with_shape(real_size(origin, size_of, extent) for extent in operand.shape)
        items = [operand] if isinstance(operand, (int, Symbol)) else operand
        known = tuple(real_size(origin, size_of, item) if isinstance(item, Symbol) else item for item in items)
        return TensorType(type_.dtype, type_.shape, known)

    op = origin.op
    return [
        None if value is None else value.type if slot.name in op.definition.shape_only else real(operand, value.type)
        for slot, value, operand in zip(op.definition.slots(len(op.operands)), op.operands, origin.operands)
    ]


class ShapeFailure(Exception):
    """A check of the kernel dialect has failed. `error` words it as well as the lowered op can."""

    def __init__(self, op: Operation, size_of: Callable[[Value], int], cause: Exception) -> None:
        """`cause` serves if the type rule of the op that was lowered finds nothing wrong with the real shapes."""
        self.op = op.origin.op if op.origin else op
        types = real_types(op.origin, size_of) if op.origin and op.origin.operands else []
        try:
            if types:
                self.op.definition.infer(types, self.op.attrs)
        except FAILURES as error:
            cause = error
        self.error = failure(self.op, types, cause)

    def as_translated(self, program: Program, feeds: Mapping[str, Array]) -> OpError | LimitError:
        """The error as the program before any pass gives it, with the user's layout, if its types show the fault."""
        while program.source:
            program = program.source
        culprits = {each.position for each in self.op.location.origins} if self.op.location else set()
        types: dict[Value, Type] = {}
        for op in program.block:
            given = [None if value is None else types.get(value, value.type) for value in op.operands]
            try:
                if op.name == "pd.data":
                    feed = feeds[op.attrs["name"]]
                    types[op.result] = type_of(feed, contents=not is_on_gpu(feed))
                elif not op.regions:
                    types.update(zip(op.results, infer(op.definition, given, op.attrs)))
            except FAILURES as error:
                if op.location and op.location.position in culprits:
                    return failure(op, given, error)
        return self.error
