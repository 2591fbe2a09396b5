"""Encode a program of the kernel dialect for the native interpreter. What that cannot do becomes steps in Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from newir.executor import dialect
from newir.executor.backends.cpu import boundary
from newir.executor.backends.cpu.encoded import Encoded, Recipe, Slots, Weight
from newir.executor.backends.cpu.launches import signature
from newir.executor.backends.protocol import Settings
from newir.executor.runtime.body import grouped, last_uses
from newir.executor.runtime.frame import Step
from newir.executor.runtime.size_steps import size_step
from newir.executor.runtime.steps import tensor_step
from newir.executor.runtime.traffic import grouping
from newir.ir.core import Block, Operation, Value
from newir.ir.types import BufferType, SizeType
from newir.kernels.cpu.bytecode import Argument, Opcode, Register
from newir.support.errors import OpError

if TYPE_CHECKING:
    from newir.executor.runtime.probe import Probe

_ARITHMETIC = {definition.name: Opcode[name.upper()] for name, definition in dialect.ARITHMETIC.items()}
_NO_BUFFER = -1


@dataclass
class _Encoder:
    settings: Settings
    #: These become the fields of `Encoded`.
    registers: list[int]
    code: list[int] = field(default_factory=list)
    first: list[Recipe] = field(default_factory=list)
    steps: dict[int, list[Recipe]] = field(default_factory=dict)
    weights: list[Weight] = field(default_factory=list)
    late_weights: dict[int, Weight] = field(default_factory=dict)
    ops: dict[int, Operation] = field(default_factory=dict)
    register_of: dict[Value, int] = field(default_factory=dict)

    buffers: dict[Value, Slots] = field(default_factory=dict)
    constants: dict[int, int] = field(default_factory=dict)
    #: Products of registers, for the strides of dense buffers. Each open region has its own.
    products: list[dict[tuple[int, int], int]] = field(default_factory=lambda: [{}])
    waiting: list[Recipe] = field(default_factory=list)

    # Registers and instructions

    def register(self, value: int = 0) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def constant(self, value: int) -> int:
        if value not in self.constants:
            self.constants[value] = self.register(value)
        return self.constants[value]

    def size(self, value: Value) -> int:
        if value not in self.register_of:
            self.register_of[value] = self.register()
        return self.register_of[value]

    def sizes(self, values: Iterable[Value]) -> list[int]:
        return [self.register_of[value] for value in values]

    def here(self) -> int:
        """The place of the next instruction, after any call to Python that is due."""
        if self.waiting and self.code:
            self.steps[len(self.code)] = self.waiting
            self.code.append(Opcode.CALL_HOST)
        else:
            self.first.extend(self.waiting)
        self.waiting = []
        return len(self.code)

    def emit(self, op: Operation | None, *words: int) -> int:
        place = self.here() if self.waiting else len(self.code)
        self.code.extend(words)
        if op is not None:
            self.ops[place] = op
        return place

    def counted(self, extents: list[int]) -> Slots:
        block = self.register()
        return Slots(block, self.register(), extents)

    def strides(self, x: Slots) -> list[int]:
        if x.strides is not None:
            return x.strides
        strides = [self.constant(1)]
        for extent in x.extents[:0:-1]:
            strides.append(self._product(extent, strides[-1]))
        return strides[::-1][: len(x.extents)]

    def _product(self, a: int, b: int) -> int:
        known_a, known_b = self.registers[a], self.registers[b]
        if self.constants.get(known_b) == b and known_b == 1:
            return a
        if self.constants.get(known_b) == b and self.constants.get(known_a) == a:
            return self.constant(min(known_a * known_b, 2**63 - 1))
        for scope in self.products:
            if (a, b) in scope:
                return scope[a, b]
        result = self.products[-1][a, b] = self.register()
        self.emit(None, Opcode.MULTIPLY, result, a, b)
        return result

    # Blocks

    def block(self, block: Block) -> None:
        """All but its yield. A tensor is released when Python next runs after its last use."""
        ops = [op for op in block if not op.is_fixed and op.name != "cf.yield"]
        groups = [[op] for op in ops] if self.settings.probe else grouped(ops, _kind)
        dead: list[Value] = []
        for group, finished in zip(groups, last_uses(block, groups)):
            step = self.encode(group)
            if step and self.settings.probe:
                step = partial(_followed, self.settings.probe, step, group[0])
            if step and dead:
                self.waiting.append(partial(boundary.releasing, dead))
                dead = []
            dead += [value for value in finished if not isinstance(value.type, BufferType)]
            if step:
                self.waiting.append(step)
        if dead and self.waiting and block.region:
            self.waiting.append(partial(boundary.releasing, dead))

    def encode(self, ops: Sequence[Operation]) -> Recipe | None:
        """Emit the instructions of some ops of one kind, or else say how to make the step in which Python runs them."""
        op = ops[0]
        if native := _NATIVE.get(op.name):
            native(self, op)
            return _idling if op.name == "kernel.launch" and self.settings.probe else None
        if op.name in _ARITHMETIC:
            self.emit(op, _ARITHMETIC[op.name], self.size(op.result), *self.sizes(op.inputs))
            return None
        if op.name in ("size.dim", "size.is_defined") and op.inputs[0] in self.buffers:
            x = self.buffers[op.inputs[0]]
            if op.name == "size.dim":
                self.register_of[op.result] = x.extents[op.attrs["axis"]]
            else:
                self.emit(op, Opcode.NOT_EQUAL, self.size(op.result), x.address, self.constant(0))
            return None
        if op.name.startswith("size."):
            for value in op.results:
                if isinstance(value.type, SizeType):
                    self.size(value)
            return partial(size_step, op, boundary.store_size)
        if op.name == "mem.import":
            return self._imports(ops)
        if op.name == "mem.empty":
            return partial(
                boundary.allocating, [(each, self.sizes(each.inputs)) for each in ops], self.settings.recycles
            )
        if op.name == "mem.export":
            return partial(boundary.exporting, op, self.buffers[op.inputs[0]])
        if op.regions or op.name.startswith(dialect.DIALECTS):
            raise OpError(f"the CPU's interpreter cannot run {op.name}")
        group = grouping(op)
        return partial(group, ops) if group else partial(tensor_step, op)

    def _imports(self, ops: Sequence[Operation]) -> Recipe | None:
        imports = [(op, Slots(None, self.register(), self.sizes(op.inputs[1:]))) for op in ops]
        self.buffers.update({op.result: slots for op, slots in imports})
        if not ops[0].inputs[0].fixed:
            return partial(boundary.importing, imports)
        for op, slots in imports:
            if op.parent is None:
                self.weights.append(Weight(op, slots.address))
            else:
                self.late_weights[self.emit(op, Opcode.CALL_HOST_UNLESS, slots.address)] = Weight(op, slots.address)
        return None

    # The ops that are instructions

    def size_constant(self, op: Operation) -> None:
        self.register_of[op.result] = self.constant(op.attrs["value"])

    def size_limit(self, op: Operation) -> None:
        self.register_of[op.result] = Register.TENSOR_LIMIT

    def size_threads(self, op: Operation) -> None:
        self.register_of[op.result] = Register.ARGUMENTS + Argument.THREADS

    def select(self, op: Operation) -> None:
        self.emit(op, Opcode.SELECT, self.size(op.result), *self.sizes(op.inputs))

    def check(self, op: Operation) -> None:
        self.emit(op, Opcode.CHECK, self.register_of[op.inputs[0]])

    def allocate(self, op: Operation) -> None:
        is_resize = op.name == "mem.resize"
        old = self._block_of(op.inputs[0]) if is_resize else _NO_BUFFER
        kept = self.register_of[op.inputs[1]] if is_resize else _NO_BUFFER
        extents = self.sizes(op.inputs[2:] if is_resize else op.inputs)
        x = self.buffers[op.result] = self.counted(extents)
        self.emit(op, Opcode.ALLOCATE, x.address - 1, old, kept, _element_bytes(op.result), len(extents), *extents)

    def undefined(self, op: Operation) -> None:
        self.buffers[op.result] = self.counted(self.sizes(op.inputs))

    def _at(self, address: int, offset: int, element_bytes: int) -> int:
        if offset == self.constants.get(0):
            return address
        result = self.register()
        self.emit(None, Opcode.ADDRESS, result, address, offset, element_bytes)
        return result

    def view(self, op: Operation) -> None:
        base = self.buffers[op.inputs[0]]
        offset, *sizes = self.sizes(op.inputs[1:])
        address = self._at(base.address, offset, _element_bytes(op.result))
        self.buffers[op.result] = Slots(base.block, address, sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :])

    def _block_of(self, buffer: Value) -> int:
        block = self.buffers[buffer].block
        if block is None:
            raise OpError("a tensor's memory is not in the arena, so no reference to it can be taken over")
        return block

    def count(self, op: Operation) -> None:
        self.emit(None, Opcode.FREE if op.name == "mem.free" else Opcode.RETAIN, self._block_of(op.inputs[0]))

    def load(self, op: Operation) -> None:
        (x,) = op.inputs
        self.emit(None, Opcode.LOAD, self.size(op.result), self.buffers[x].address, _element_bytes(x))

    def store(self, op: Operation) -> None:
        x, *items = op.inputs
        for index, item in enumerate(self.sizes(items)):
            address = self._at(self.buffers[x].address, self.constant(index), _element_bytes(x))
            self.emit(None, Opcode.STORE, address, item, _element_bytes(x))

    def launch(self, op: Operation) -> None:
        arguments: list[int] = []
        for value, (dtype, rank) in zip(op.inputs, signature(op)):
            if dtype is None:
                arguments.append(self.register_of[value])
                continue
            x = self.buffers[value]
            arguments.append(x.address)
            if rank:
                arguments += x.extents + self.strides(x)
        self.emit(op, Opcode.LAUNCH, 0, len(arguments), *arguments)

    # Control flow

    def _variables(self, values: Sequence[Value]) -> list[int]:
        """Registers for values that control flow carries, in the order in which `_carried` lists them."""
        for value in values:
            if isinstance(value.type, BufferType):
                dims = value.type.shape
                extents = [self.register() for _ in dims]
                self.buffers[value] = self.counted(extents)
            elif isinstance(value.type, SizeType):
                self.size(value)
        return self._carried(values)

    def _carried(self, values: Sequence[Value]) -> list[int]:
        registers: list[int] = []
        for value in values:
            if isinstance(value.type, BufferType):
                registers += [self._block_of(value), self.buffers[value].address, *self.buffers[value].extents]
            elif isinstance(value.type, SizeType):
                registers.append(self.register_of[value])
        return registers

    def _assign(self, targets: Sequence[Value], registers: Sequence[int], sources: Sequence[Value]) -> None:
        """All at once, since a source may be another's target."""
        tensors = [pair for pair in zip(targets, sources) if not isinstance(pair[0].type, (SizeType, BufferType))]
        if tensors:
            self.waiting.append(partial(boundary.assigning, *zip(*tensors)))
        moves = [(target, source) for target, source in zip(registers, self._carried(sources)) if target != source]
        overwritten = {target for target, _ in moves}
        saved = {source: self.register() for _, source in moves if source in overwritten}
        for target, source in [
            *((copy, source) for source, copy in saved.items()),
            *((t, saved.get(s, s)) for t, s in moves),
        ]:
            self.emit(None, Opcode.MOVE, target, source)

    def _region(self, block: Block, targets: Sequence[Value], registers: Sequence[int]) -> None:
        self.products.append({})
        self.block(block)
        self._assign(targets, registers, block.yielded)
        self.products.pop()

    def branch(self, op: Operation) -> None:
        results = self._variables(op.results)
        test = self.emit(None, Opcode.JUMP_UNLESS, 0, self.register_of[op.inputs[0]])
        self._region(op.regions[0].block, op.results, results)
        jump = self.emit(None, Opcode.JUMP, 0)
        self.code[test + 1] = self.here()
        self._region(op.regions[1].block, op.results, results)
        self.code[jump + 1] = self.here()

    def loop(self, op: Operation) -> None:
        """The results are the body's arguments, as the last trip left them."""
        body = op.regions[0].block
        condition = Value(op.inputs[0].type, op)
        variables = [condition, *body.args]
        registers = self._variables(variables)
        self._assign(variables, registers, op.inputs)
        test = self.emit(None, Opcode.JUMP_UNLESS, 0, registers[0])
        self._region(body, variables, registers)
        self.emit(None, Opcode.JUMP, test)
        self.code[test + 1] = self.here()
        self._assign(op.results, self._variables(op.results), body.args)


_NATIVE: dict[str, Callable[[_Encoder, Operation], None]] = {
    "kernel.target": lambda encoder, op: None,
    "kernel.launch": _Encoder.launch,
    "kernel.check": _Encoder.check,
    "kernel.if": _Encoder.branch,
    "kernel.while": _Encoder.loop,
    "size.constant": _Encoder.size_constant,
    "size.limit": _Encoder.size_limit,
    "size.threads": _Encoder.size_threads,
    "size.select": _Encoder.select,
    "mem.alloc": _Encoder.allocate,
    "mem.resize": _Encoder.allocate,
    "mem.undefined": _Encoder.undefined,
    "mem.view": _Encoder.view,
    "mem.retain": _Encoder.count,
    "mem.free": _Encoder.count,
    "mem.load": _Encoder.load,
    "mem.store": _Encoder.store,
}


def encode(block: Block, settings: Settings) -> Encoded:
    launches = [op for op in block.walk() if op.name == "kernel.launch"]
    room = max((sum(1 + 2 * _rank(value) for value in op.inputs) for op in launches), default=0)
    e = _Encoder(settings, [0] * (Register.ARGUMENTS + Argument.FIRST_OPERAND + room))
    e.block(block)
    if e.code:
        e.code.append(Opcode.RETURN)
    return Encoded(e.code, e.registers, e.first, e.waiting, e.steps, e.weights, e.late_weights, e.ops, e.register_of)


def _kind(op: Operation) -> object:
    """Ops of one kind share a step."""
    if op.name == "mem.import":
        return op.name, op.inputs[0].fixed
    return op.name if op.name == "mem.empty" else grouping(op)


def _rank(value: Value) -> int:
    return len(value.type.shape) if isinstance(value.type, BufferType) else 0


def _element_bytes(buffer: Value) -> int:
    assert isinstance(buffer.type, BufferType)
    return buffer.type.dtype.itemsize


def _followed(probe: Probe, recipe: Recipe, op: Operation) -> Step:
    return probe.following(recipe(), op)


def _idling() -> Step:
    return lambda frame: None
