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


def place_values(program: Program, device: str) -> None:
    """Put each value's place in its type, and insert the copies. An input has none if only the caller knows it."""
    placer = _Placer(program, device)
    for op in list(program.walk()):
        if op.name != "builtin.combine":
            placer.bring_operands(op)
    for op in list(program.walk()):
        if op.name == "builtin.combine" and not op.is_used:
            op.erase()
    for value, place in placer.places.items():
        value.type = placed(value.type, place)


class _Placer:
    def __init__(self, program: Program, device: str) -> None:
        self._device = device
        self._on_host = host_values(program)
        #: By the value, the place that it was copied to, and the block that the copy is in.
        self._copies: dict[tuple[Value, str, Block | None], Value] = {}
        values = [*program.block.args]
        for op in program.walk():
            values += op.results
            values += [arg for region in op.regions for arg in region.block.args]
        self.places: dict[Value, str | None] = {value: self._home(value) for value in values}
        for op in program.block:
            if op.name in INPUT_OPS:
                self.places[op.result] = self._declared_place(op)

    def _home(self, value: Value) -> str:
        return HOST if value in self._on_host else self._device

    def _declared_place(self, input_op: Operation) -> str | None:
        declared = input_op.attrs.get("place")
        if not declared:
            return None
        return HOST if declared == HOST else self._device

    def bring_operands(self, op: Operation) -> None:
        """Replace each operand that is in the wrong place by a copy."""
        operands = []
        for value, way, place in zip(op.operands, readings(op), self._data_places(op)):
            operands.append(None if value is None else self._as_read(value, op, way, place))
        op.set_operands(operands)

    def _as_read(self, value: Value, user: Operation, way: str, data_place: str | None) -> Value:
        if way == "shape" and not value.producer("builtin.combine"):
            return value
        if way == "host":
            return self._at(HOST, value, user)
        return self._at(data_place or self.places[value] or self._home(value), value, user)

    def _data_places(self, op: Operation) -> Sequence[str | None]:
        """Where the op wants each operand that it reads as data. None is anywhere."""
        owner = op.parent if op.name == "cf.yield" else op
        if owner and owner.regions:  # a loop's values stay in one place, and so do those of two branches
            carried = [self._home(result) for result in owner.results]
            has_condition = owner is op or owner.name == "pd.while"
            return [HOST, *carried] if has_condition else carried
        place: str | None
        if op.results:
            place = self._home(op.result)
        elif op.name in _KEEPERS:
            place = None
        else:
            place = HOST if op.name == "pd.fetch" else self._device
        return [place] * len(op.operands)

    def _at(self, place: str, value: Value, user: Operation) -> Value:
        """The value in this place: itself, a copy that `user` can see already, or a new one."""
        if combine := value.producer("builtin.combine"):
            return self._list_at(place, combine, user)
        source = self.places[value]
        if source == place or value.type == UNDEFINED:
            return value
        before = _copy_point(value, user)
        for op in _enclosing(before):
            if earlier := self._copies.get((value, place, op.block)):
                return earlier
        copy = self._insert(_copy_from(source), [value], value.type, place, before)
        copy.name = value.name
        self._copies[value, place, before.block] = copy
        return copy

    def _list_at(self, place: str, combine: Operation, user: Operation) -> Value:
        """A list's elements may be anywhere, so each moves alone."""
        elements = [self._at(place, element, user) for element in combine.inputs]
        if elements != combine.inputs:
            return self._insert(builtin.combine, elements, combine.result.type, place, user)
        self.places[combine.result] = place
        return combine.result

    def _insert(self, definition: OpDef, operands: list[Value], type_: Type, place: str, before: Operation) -> Value:
        assert before.block is not None
        op = Operation(definition, operands, {}, [type_], location=before.location)
        before.block.insert(op, before)
        self.places[op.result] = place
        return op.result


def _copy_from(source: str | None) -> OpDef:
    if source is None:
        return copies.shadow_feed
    return copies.memcpy_h2d if source == HOST else copies.memcpy_d2h


def _enclosing(op: Operation | None) -> Iterator[Operation]:
    """The op, and then those whose bodies it is in."""
    while op is not None:
        yield op
        op = op.parent


def _copy_point(value: Value, user: Operation) -> Operation:
    """The op before which to copy: as late as can be, but outside loops.

    A fixed value costs nothing until it is read, so its one copy goes where every user can see it.
    """
    point = user
    for op in _enclosing(user):
        if value.fixed or op.name == "pd.while":
            point = op
        if op.block is value.block:
            break
    return point
