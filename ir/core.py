"""The structure of the IR: values, operations, blocks, regions and programs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from newir.ir.location import Location as Location
from newir.ir.types import TensorType, Type
from newir.support.errors import OpError

if TYPE_CHECKING:
    from newir.ir.schema import OpDef


class Origin(NamedTuple):
    """The op that one of the kernel dialect stands for. Like a location, it serves messages and tools, and has no text.

    operands:  what its lowering rule received, in terms of symbolic sizes.
    result:    the symbolic shape of its first result, once that is known.
    variables: the value of each variable of those sizes, by its number.
    """

    op: Operation
    operands: list[Any]
    result: list[Any]
    variables: Sequence[Value]


class Value:
    """A result of an operation or an argument of a block. `name` is only a hint for the printer.

    `fixed` says that the value is the same in every run: pure ops make it from constants and frozen parameters.
    """

    __slots__ = ("fixed", "name", "owner", "type", "users")

    def __init__(self, type_: Type, owner: Operation | Block, name: str | None = None) -> None:
        self.type = type_
        self.owner = owner
        self.name = name
        self.fixed = False
        #: Each user, in order, and the positions among its operands at which it reads the value.
        self.users: dict[Operation, list[int]] = {}

    @property
    def tensor(self) -> TensorType:
        """The type of a value that is a tensor."""
        if not isinstance(self.type, TensorType):
            raise OpError(f"expected a tensor, got {self.type}")
        return self.type

    @property
    def block(self) -> Block | None:
        """The block that defines it."""
        return self.owner.block if isinstance(self.owner, Operation) else self.owner

    def producer(self, *names: str) -> Operation | None:
        """The operation that makes this value, if it is one of those named (any, if none is)."""
        op = self.owner
        return op if isinstance(op, Operation) and (not names or op.name in names) else None

    def replace_uses_with(self, other: Value) -> None:
        changed = list(self.users)
        for user in changed:
            for position in self.users.pop(user):
                user.operands[position] = other
                other.users.setdefault(user, []).append(position)
        if other.fixed != self.fixed:
            propagate_fixed(changed)

    def __repr__(self) -> str:
        return f"<Value %{self.name or ''}: {self.type}>"


class Operation:
    """One use of a declared op. An optional operand that is left out is None."""

    __slots__ = (
        "attrs",
        "block",
        "definition",
        "location",
        "name",
        "next",
        "operands",
        "origin",
        "previous",
        "regions",
        "results",
    )

    def __init__(
        self,
        definition: OpDef,
        operands: Sequence[Value | None],
        attrs: Mapping[str, Any],
        types: Iterable[Type],
        regions: Sequence[Region] = (),
        location: Location | None = None,
    ) -> None:
        self.definition = definition
        self.name = definition.name
        self.attrs = attrs
        self.results = tuple([Value(type_, self) for type_ in types])
        self.regions = tuple(regions)
        self.location = location
        self.origin: Origin | None = None
        self.block: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        self.operands: list[Value | None] = [*operands]
        self._add_uses()
        for region in regions:
            region.owner = self
        if definition.pure:
            self.update_fixed()

    def update_fixed(self) -> bool:
        """Work out again whether its results are `fixed`. Returns whether that changed anything."""
        fixed = self.definition.pure and not self.regions
        for operand in reversed(self.operands):  # passes work from the first, so the last is the likeliest to vary
            if operand is not None and not operand.fixed:
                fixed = False
                break
        changed = bool(self.results) and self.results[0].fixed != fixed
        for result in self.results:
            result.fixed = fixed
        return changed

    def set_operands(self, operands: Iterable[Value | None]) -> None:
        for operand in self.operands:
            if operand is not None:
                operand.users.pop(self, None)
        self.operands = list(operands)
        self._add_uses()

    def _add_uses(self) -> None:
        for position, operand in enumerate(self.operands):
            if operand is not None:
                operand.users.setdefault(self, []).append(position)

    @property
    def inputs(self) -> list[Value]:
        """The operands that are present."""
        return [*filter(None, self.operands)]

    @property
    def result(self) -> Value:
        """The first result."""
        return self.results[0]

    @property
    def is_used(self) -> bool:
        results = self.results
        return bool(results[0].users) if len(results) == 1 else any(result.users for result in results)

    @property
    def is_fixed(self) -> bool:
        """Whether it has results, and they are the same in every run."""
        return bool(self.results) and self.results[0].fixed

    @property
    def short_name(self) -> str:
        """Its name without the dialect, such as `conv2d`."""
        return self.name.rpartition(".")[2]

    @property
    def parent(self) -> Operation | None:
        """The operation whose body it is in."""
        return self.block.region.owner if self.block and self.block.region else None

    def optional(self, name: str) -> Value | None:
        return self.operands[self.definition.positions[name]]

    def operand(self, name: str) -> Value:
        value = self.optional(name)
        assert value is not None, f"{self.name} has no {name}"
        return value

    def walk(self) -> Iterator[Operation]:
        """This operation, then those nested in it."""
        yield self
        for region in self.regions:
            yield from region.block.walk()

    def erase(self) -> None:
        assert self.block is not None and not self.is_used
        for op in self.walk() if self.regions else (self,):
            op.set_operands(())
        self.block.remove(self)

    def __repr__(self) -> str:
        return f"<Operation {self.name}>"


def propagate_fixed(pending: list[Operation]) -> None:
    """Work out again whether the results of these ops are fixed, and then those of whatever that affects."""
    while pending:
        op = pending.pop()
        if op.update_fixed():
            pending += [user for result in op.results for user in result.users]


class Block:
    """Operations in order, as a linked list."""

    __slots__ = ("args", "first", "last", "region")

    def __init__(self, arg_types: Iterable[Type] = ()) -> None:
        self.args = [Value(type_, self) for type_ in arg_types]
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.region: Region | None = None

    def __iter__(self) -> Iterator[Operation]:
        """The operations in order.

        The loop's body may erase the current operation or earlier ones, and insert before it.
        """
        op = self.first
        while op is not None:
            following = op.next
            yield op
            op = following

    def walk(self) -> Iterator[Operation]:
        """Every operation at any depth, each before those nested in it."""
        op = self.first
        while op is not None:
            following = op.next
            yield op
            for region in op.regions:
                yield from region.block.walk()
            op = following

    @property
    def yielded(self) -> list[Value]:
        """What the block of a region hands back."""
        assert self.last is not None and self.last.name == "cf.yield"
        return self.last.inputs

    def insert(self, op: Operation, before: Operation | None = None) -> None:
        """Put `op` before another operation, or at the end."""
        op.block = self
        self._link(self.last if before is None else before.previous, op)
        self._link(op, before)

    def remove(self, op: Operation) -> None:
        self._link(op.previous, op.next)
        op.block = op.previous = op.next = None

    def _link(self, earlier: Operation | None, later: Operation | None) -> None:
        if earlier is None:
            self.first = later
        else:
            earlier.next = later
        if later is None:
            self.last = earlier
        else:
            later.previous = earlier

    def clone(self, copies: dict[Value, Value]) -> Block:
        """A deep copy. `copies` maps the outer values that it uses to their stand-ins, and gains its own."""
        block = Block(arg.type for arg in self.args)
        _pair(self.args, block.args, copies)
        for op in self:
            operands = [None if operand is None else copies.get(operand, operand) for operand in op.operands]
            regions = [Region(region.block.clone(copies)) for region in op.regions]
            copy = Operation(op.definition, operands, op.attrs, [r.type for r in op.results], regions, op.location)
            copy.origin = op.origin
            block.insert(copy)
            _pair(op.results, copy.results, copies)
        return block


def _pair(originals: Sequence[Value], clones: Sequence[Value], copies: dict[Value, Value]) -> None:
    for original, clone in zip(originals, clones):
        clone.name = original.name
        copies[original] = clone


class Region:
    """A body of an operation. Control flow is structured, so it is one block, which may use outer values."""

    __slots__ = ("block", "owner")

    def __init__(self, block: Block) -> None:
        self.block = block
        self.owner: Operation | None = None
        block.region = self


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """An input or output of a program. None stands for what is not known before the run."""

    name: str
    dtype: Any
    shape: tuple[int | None, ...] | None


class Program:
    """A whole program. Its inputs are its `pd.data` operations, and its outputs its `pd.fetch` operations."""

    __slots__ = ("block", "source")

    def __init__(self, block: Block | None = None, source: Program | None = None) -> None:
        self.block = Block() if block is None else block
        #: The program that passes or lowering made this one from.
        self.source = source

    def walk(self) -> Iterator[Operation]:
        return self.block.walk()

    def clone(self) -> Program:
        return Program(self.block.clone({}), self.source)

    @property
    def input_ops(self) -> list[Operation]:
        return [op for op in self.block if op.name == "pd.data"]

    @property
    def output_ops(self) -> list[Operation]:
        """The fetches by column or, in a program with none, the shadow outputs in order."""
        fetches = sorted((op for op in self.block if op.name == "pd.fetch"), key=lambda op: op.attrs["col"])
        return fetches or [op for op in self.block if op.name == "builtin.shadow_output"]

    @property
    def inputs(self) -> list[TensorSpec]:
        return [_spec(op, op.result) for op in self.input_ops]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [_spec(op, op.inputs[0]) for op in self.output_ops]

    def __str__(self) -> str:
        from newir.ir.printer import print_program

        return print_program(self)


def _spec(op: Operation, value: Value) -> TensorSpec:
    if isinstance(value.type, TensorType):
        return TensorSpec(op.attrs["name"], value.type.dtype, value.type.shape)
    return TensorSpec(op.attrs["name"], None, None)
