"""Lower branches and loops. What they carry is buffers where its type allows, and otherwise tensors."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from newir.executor import dialect
from newir.executor.compiler.eligibility import fits_buffer, fits_kernels
from newir.executor.compiler.lowering.emitter import ProgramEmitter
from newir.executor.compiler.lowering.library import Library
from newir.executor.compiler.lowering.values import Lowered, TensorArray, Values
from newir.ir.core import Block, Operation, Program, Region, Value
from newir.ir.ops import builtin, control
from newir.ir.types import I64, SIZE, UNDEFINED, ArrayType, BufferType, TensorType, Type
from newir.kernels.buffer import Buffer


class ControlFlow(NamedTuple):
    e: ProgramEmitter[Any]
    values: Values
    library: Library
    #: The tensor arrays that live in the arena.
    arrays: Container[Value]
    lower_block: Callable[[Block], None]

    def lower(self, op: Operation) -> None:
        if op.name == "pd.if":
            self._branch(op)
        else:
            self._loop(op)

    def _branch(self, op: Operation) -> None:
        origin = self.e.origin
        test = self._condition(op.inputs[0])
        types = [self._carriers(result, result.type) for result in op.results]
        regions = []
        for region in op.regions:
            regions.append(Region(Block()))
            with self.e.inside(regions[-1].block):
                self.lower_block(region.block)
                self.e.origin = origin
                self.e.add(control.yield_, self._carried(region.block.yielded, op.results, types))
        branch = self.e.add(dialect.if_, [test], types=_flat(types), regions=regions)
        paths = [region.block.yielded for region in op.regions]
        for result, carriers, *incoming in zip(op.results, _grouped(branch.results, types), *paths):
            self._receive(result, carriers, [self.values[value] for value in incoming])

    def _loop(self, op: Operation) -> None:
        origin = self.e.origin
        source = op.regions[0].block
        test = self._condition(op.inputs[0])
        # A first value that no trip reads need not fit the others' type, if the loop is sure to make a trip.
        is_entered = op.inputs[0].tensor.item is True
        is_ignored = [is_entered and not arg.users and arg not in self.arrays for arg in source.args]
        types = [
            self._carriers(arg, result.type if ignored else arg.type)
            for arg, result, ignored in zip(source.args, op.results, is_ignored)
        ]
        initial: list[Value] = []
        for value, result, carriers, ignored in zip(op.inputs[1:], op.results, types, is_ignored):
            if ignored and isinstance(carriers[0], BufferType):
                initial.append(self.values.undefined(result.tensor))
            elif ignored:
                initial.append(self.e.add(builtin.undefined, types=[UNDEFINED]).result)
            else:
                initial += self._carried([value], [result], [carriers])
        body = Block(_flat(types))
        with self.e.inside(body):
            for arg, received in zip(source.args, _grouped(body.args, types)):
                if arg.users:
                    self._receive(arg, received, None)
            self.lower_block(source)
            self.e.origin = origin
            again = self._condition(source.yielded[0])
            self.e.add(control.yield_, [again, *self._carried(source.yielded[1:], op.results, types)])
        loop = self.e.add(dialect.while_, [test, *initial], types=_flat(types), regions=[Region(body)])
        for result, received in zip(op.results, _grouped(loop.results, types)):
            self._receive(result, received, None)

    def _condition(self, value: Value) -> Value:
        x = self.values[value]
        if not isinstance(value.type, TensorType):
            return self.e.add(dialect.size_items, [self.values.tensor(x)], {"count": 1}, [SIZE]).result
        return self.e.size(self.values.items(x, 1)[0])

    def _carriers(self, value: Value, type_: Type) -> list[Type]:
        """The types of the dialect's values that carry one of the IR's."""
        if value in self.arrays:
            element = element_of(value)
            assert element.dtype is not None
            return [BufferType(element.dtype, (None,)), BufferType(I64, (None, 1 + element.rank))]
        if self.library.carries_buffers and isinstance(type_, TensorType) and fits_buffer(type_):
            assert type_.dtype is not None
            return [BufferType(type_.dtype, type_.dims)]
        return [type_]

    def _carried(self, incoming: Sequence[Value], results: Sequence[Value], types: Sequence[list[Type]]) -> list[Value]:
        carried: list[Value] = []
        for value, result, (carrier, *_) in zip(incoming, results, types):
            x = self.values[value]
            if result in self.arrays:
                assert x.array is not None
                carried += map(self.e.buffer, x.array)
            elif isinstance(carrier, BufferType):
                carried.append(self.values.carried(x, TensorType(carrier.dtype, carrier.shape)))
            else:
                carried.append(self.values.tensor(x))
        return carried

    def _receive(self, value: Value, carriers: Sequence[Value], incoming: Sequence[Lowered] | None) -> None:
        """Define an argument or a result. `incoming` is what each branch gives for it."""
        carriers[0].name = value.name
        x = Lowered(value, self.e.level)
        if value in self.arrays:
            x.array = TensorArray(*(self._buffer(each, ()) for each in carriers))
        elif isinstance(carriers[0].type, BufferType):
            x.buffer = self._buffer(carriers[0], incoming or ())
            x.shape = x.buffer.shape
        else:
            x.tensor = carriers[0]
        is_tensor = isinstance(value.type, TensorType)
        x.may_be_undefined = is_tensor and (incoming is None or any(map(_may_be_undefined, incoming)))
        self.values.define(value, x)

    def _buffer(self, carrier: Value, incoming: Sequence[Lowered]) -> Buffer:
        """An extent that is the same on both branches keeps its symbol."""
        assert isinstance(carrier.type, BufferType)
        shape = []
        for axis, dim in enumerate(carrier.type.shape):
            extents = {None if _may_be_undefined(x) or x.shape is None else x.shape[axis] for x in incoming}
            extent = dim if dim is not None or len(extents) != 1 else extents.pop()
            if extent is None:
                measured = self.e.add(dialect.size_dim, [carrier], {"axis": axis, "optional": True}, [SIZE])
                extent = self.e.variable(measured.result)
            shape.append(extent)
        return self.e.whole(carrier, shape)


def _may_be_undefined(x: Lowered) -> bool:
    return x.may_be_undefined or not isinstance(x.source.type, TensorType)


def _flat(types: Sequence[list[Type]]) -> list[Type]:
    return [type_ for group in types for type_ in group]


def _grouped(values: Sequence[Value], types: Sequence[list[Type]]) -> Iterator[list[Value]]:
    remaining = iter(values)
    return ([next(remaining) for _ in group] for group in types)


def _neighbours(array: Value) -> Iterator[Value]:
    """The values that an array comes from or goes on to."""
    for op in (array.producer() or array.block.region.owner, *array.users):  # type: ignore[union-attr]
        assert op is not None
        owner = op.parent if op.name == "cf.yield" else op
        assert owner is not None
        if not owner.regions:
            yield from (value for value in (*op.inputs, *op.results) if isinstance(value.type, ArrayType))
            continue
        skipped = int(owner.name == "pd.while")  # its condition
        columns = [owner.results, *(region.block.yielded[skipped:] for region in owner.regions)]
        columns += [owner.inputs[1:], owner.regions[0].block.args] if skipped else []
        yield from (value for row in zip(*columns) if array in row for value in row)


def _family(array: Value) -> set[Value]:
    found = {array}
    pending = [array]
    while pending:
        new = [value for value in _neighbours(pending.pop()) if value not in found]
        found.update(new)
        pending += [value for value in new if isinstance(value.type, ArrayType)]
    return found


def _elements(family: set[Value]) -> list[TensorType]:
    return [value.type.element for value in family if isinstance(value.type, ArrayType) and value.type.element]


def element_of(array: Value) -> TensorType:
    """The element type and the rank of what an array in the arena holds, even while it is empty."""
    assert isinstance(array.type, ArrayType)
    return array.type.element or _elements(_family(array))[0]


def arrays_in_arena(program: Program, rules: Container[str]) -> set[Value]:
    """The tensor arrays that Python never needs: all that makes or uses them has a rule, and they hold one rank."""
    chosen: set[Value] = set()
    seen: set[Value] = set()
    for op in program.walk():
        if op.name != "pd.create_array" or op.result in seen:
            continue
        family = _family(op.result)
        seen |= family
        ops = {each for value in family for each in (value.producer(), *value.users) if each}
        plain = [each for each in ops if not each.regions and each.name != "cf.yield"]
        elements = _elements(family)
        is_uniform = all(map(fits_buffer, elements)) and len({(each.dtype, each.rank) for each in elements}) == 1
        if is_uniform and all(each.name in rules and fits_kernels(each) for each in plain):
            chosen |= family if all(isinstance(value.type, ArrayType) for value in family) else set()
    return chosen
