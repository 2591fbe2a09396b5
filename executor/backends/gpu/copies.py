"""Give each value of a GPU program its place, and copy it to wherever else it is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from newir.executor.backends.gpu.placement import host_values, readings
from newir.ir.core import Block, Operation, Program, Value
from newir.ir.ops import builtin, copies
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.runtime.transfer import HOST
from newir.ir.schema import OpDef
from newir.ir.types import UNDEFINED, Type, placed

#: They keep what they are given, wherever it is.
_KEEPERS = ("builtin.set_parameter", "builtin.shadow_output", "cf.yield")


def place_values(program: Program, device: str) -> dict[Value, str | None]:
    """Edits the program. The place of an input is None if only the caller knows it."""
    placer = _Placer(program, device)
    for op in list(program.walk()):
        if op.name != "builtin.combine":
            placer.bring_operands(op)
    for op in list(program.walk()):
        if op.name == "builtin.combine" and not op.is_used:
            op.erase()
    for value, place in placer.places.items():
        value.type = placed(value.type, place)
    return placer.places


class _Placer:
    def __init__(self, program: Program, device: str) -> None:
        self._device, self._on_host = device, host_values(program)
        self._copies: dict[tuple[Value, str, Block | None], Value] = {}
        values = [value for op in program.walk() for value in op.results]
        values += [arg for op in program.walk() for region in op.regions for arg in region.block.args]
        self.places: dict[Value, str | None] = {value: self._home(value) for value in (*program.block.args, *values)}
        for op in program.block:
            if op.name in INPUT_OPS:
                declared = op.attrs.get("place")
                self.places[op.result] = declared and (HOST if declared == HOST else device)

    def _home(self, value: Value) -> str:
        return HOST if value in self._on_host else self._device

    def bring_operands(self, op: Operation) -> None:
        wanted = zip(op.operands, readings(op), self._data_places(op))
        op.set_operands([value and self._read(value, op, way, place) for value, way, place in wanted])

    def _read(self, value: Value, op: Operation, way: str, place: str | None) -> Value:
        if way == "shape" and not value.producer("builtin.combine"):
            return value
        return self._at(HOST if way == "host" else place or self.places[value] or self._home(value), value, op)

    def _data_places(self, op: Operation) -> Sequence[str | None]:
        """Where the op wants each operand that it reads as data. None is anywhere."""
        owner = op.parent if op.name == "cf.yield" else op
        if owner and owner.regions:  # a loop's values stay in one place, and so do those of two branches
            conditions = [HOST] * (owner.name == "pd.while" or owner is op)
            return [*conditions, *map(self._home, owner.results)]
        if op.results:
            return [self._home(op.result)] * len(op.operands)
        return [None if op.name in _KEEPERS else HOST if op.name == "pd.fetch" else self._device] * len(op.operands)

    def _at(self, place: str, value: Value, user: Operation) -> Value:
        if combine := value.producer("builtin.combine"):  # its elements may be anywhere, so each moves alone
            elements = [self._at(place, element, user) for element in combine.inputs]
            if elements != combine.inputs:
                return self._made(builtin.combine, elements, value.type, place, user)
            self.places[value] = place
            return value
        if (source := self.places[value]) == place or value.type == UNDEFINED:
            return value
        before = _copy_point(value, user)
        for op in _enclosing(before):
            if found := self._copies.get((value, place, op.block)):
                return found
        copy = copies.shadow_feed if source is None else copies.memcpy_h2d if source == HOST else copies.memcpy_d2h
        found = self._copies[value, place, before.block] = self._made(copy, [value], value.type, place, before)
        found.name = value.name
        return found

    def _made(self, definition: OpDef, operands: list[Value], type_: Type, place: str, before: Operation) -> Value:
        assert before.block is not None
        op = Operation(definition, operands, {}, [type_], location=before.location)
        before.block.insert(op, before)
        self.places[op.result] = place
        return op.result


def _enclosing(op: Operation | None) -> Iterator[Operation]:
    """The op, and then those whose bodies it is in."""
    while op is not None:
        yield op
        op = op.parent


def _copy_point(value: Value, user: Operation) -> Operation:
    """As late as can be, but outside loops. A fixed value costs nothing until it is read, so all share one copy."""
    point = user
    for op in _enclosing(user):
        if value.fixed or op.name == "pd.while":
            point = op
        if op.block is value.block:
            break
    return point
