"""What lowering knows of each value of the IR, and how one form of it is made from another.

A tensor may be sizes, a buffer, or an array that Python holds. This is the one analysis of sizes: a small integer
tensor is sizes just when it comes from shapes and constants, through ops that `rules/sizes.py` can follow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from newir.executor import dialect
from newir.executor.compiler.lowering.emitter import ProgramEmitter, static_shape
from newir.executor.compiler.lowering.library import Library
from newir.ir.core import Block, Operation, Origin, Region, Value
from newir.ir.formulas import argument, cast
from newir.ir.ops import builtin, control
from newir.ir.runtime.transfer import HOST
from newir.ir.types import I64, SIZE, BufferType, ListType, TensorType
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size

NO_VALUE = "a variable has no value on the path that this run took"


class Sizes(NamedTuple):
    """The elements of a small tensor, whose type has its shape."""

    items: tuple[Size, ...]


class TensorArray(NamedTuple):
    """A tensor array in the arena. `table` has a row for each place: where in `elements` it starts, then its shape."""

    elements: Buffer
    table: Buffer


@dataclass(eq=False)
class Lowered:
    """One value of the IR. `level` is the depth of the block that defines it, and of each form that is filled in."""

    source: Value
    level: int
    tensor: Value | None = None
    buffer: Buffer | None = None
    items: tuple[Size, ...] | None = None
    elements: list[Lowered] | None = None
    array: TensorArray | None = None
    shape: tuple[Size, ...] | None = None
    may_be_undefined: bool = False


#: What a rule gives for one result. None is for one that nothing uses.
Result: TypeAlias = Buffer | Sizes | TensorArray | Lowered | list["Result"] | None


class Values:
    def __init__(self, e: ProgramEmitter[Any], library: Library) -> None:
        self._e = e
        self._library = library
        self._lowered: dict[Value, Lowered] = {}

    def __getitem__(self, value: Value) -> Lowered:
        return self._lowered[value]

    def define(self, value: Value, result: Result) -> None:
        self._lowered[value] = self._described(value, result)

    def _described(self, value: Value, result: Result) -> Lowered:
        if isinstance(result, Lowered):
            return result
        lowered = Lowered(value, self._e.level)
        if isinstance(result, Buffer):
            lowered.buffer = self._with_static_extents(result, value.tensor)
            lowered.shape = lowered.buffer.shape
        elif isinstance(result, Sizes):
            lowered.items = tuple(map(self._e.settled, result.items))
        elif isinstance(result, TensorArray):
            lowered.array = result
        elif result is not None:
            lowered.elements = [self._described(*pair) for pair in zip(_element_values(value), result, strict=True)]
        elif isinstance(type_ := value.type, TensorType) and type_.dtype in dialect.SIZE_TYPES and type_.contents:
            lowered.items = tuple(map(int, type_.contents)) if _is_on_host(type_) else None
        return lowered

    def _with_static_extents(self, x: Buffer, type_: TensorType) -> Buffer:
        """What a type says of an extent holds for every user, so it is checked here."""
        for extent, declared in zip(x.shape, type_.dims, strict=True):
            if declared is not None and extent != declared:
                self._e.require_equal(extent, declared, "an extent and that of its type")
        shape = [self._e.settled(own) if declared is None else declared for own, declared in zip(x.shape, type_.dims)]
        if tuple(shape) == x.shape and sizes.weight(x.offset) == 0:
            return x
        strides = None if x.is_dense else [*map(self._e.settled, x.strides)]
        return Buffer(x.base, x.dtype, shape, strides, self._e.settled(x.offset))

    # As an array that Python holds

    def tensor(self, x: Lowered) -> Value:
        if x.tensor is not None:
            return x.tensor
        if x.source.fixed and x.elements is None:
            return self._constant(x)
        if (found := self._e.recall((x, "tensor"))) is None:
            found = self._exported(x)
            found.name = x.source.name
            self._e.remember((x, "tensor"), found)
        value: Value = found
        return value

    def _exported(self, x: Lowered) -> Value:
        e = self._e
        type_ = x.source.type
        if x.elements is not None:
            return e.add(builtin.combine, [self.tensor(each) for each in x.elements], types=[type_]).result
        assert isinstance(type_, TensorType)
        if x.items is not None:
            attrs = {"shape": type_.shape, "dtype": type_.dtype}
            return e.add(dialect.size_tensor, [*map(e.size, x.items)], attrs, [type_]).result
        assert x.buffer is not None
        dense = x.buffer if x.buffer.is_dense else self.copied(x.buffer)
        return e.add(dialect.export, [e.buffer(dense.view(dense.shape))], types=[type_]).result

    def _constant(self, wanted: Lowered) -> Value:
        """Copy the ops that compute a fixed value. Those that only give sizes are never asked for."""
        pending = [wanted]
        while pending:
            op = pending[-1].source.producer()
            assert op is not None
            if missing := [self[value] for value in op.inputs if self[value].tensor is None]:
                pending += missing
                continue
            x = pending.pop()
            if x.tensor is None:
                self.call_reference(op, [value and self[value].tensor for value in op.operands], x.level)
        assert wanted.tensor is not None
        return wanted.tensor

    def call_reference(self, op: Operation, operands: Sequence[Value | None], level: int = -1) -> None:
        """Keep an op as it is. Its results have been defined."""
        call = self._e.add(op.definition, operands, op.attrs, [value.type for value in op.results], level=level)
        call.location = op.location
        call.origin = Origin(op, [], [], self._e.variables)
        for value, result in zip(op.results, call.results):
            result.name = value.name
            self[value].tensor = result

    def elements(self, x: Lowered) -> list[Lowered]:
        """Of a list whose type says how many it has."""
        if x.elements is None:
            whole = self.tensor(x)
            x.elements = []
            for index, value in enumerate(_element_values(x.source)):
                part = self._e.add(builtin.element, [whole], {"index": index}, [value.type], level=x.level).result
                x.elements.append(Lowered(value, x.level, tensor=part))
        return x.elements

    # As sizes

    def shape(self, x: Lowered, rank: int | None = None) -> tuple[Size, ...]:
        """`rank` is for a tensor whose type does not say. Importing it checks that."""
        type_ = x.source.tensor
        if x.shape is None:
            dims = (None,) * (rank or 0) if type_.shape is None else type_.shape
            shape = tuple(self._extent(x, axis) if dim is None else dim for axis, dim in enumerate(dims))
            if type_.shape is None:
                return shape
            x.shape = shape
        return x.shape

    def _extent(self, x: Lowered, axis: int) -> Size:
        level = self._e.level if x.source.tensor.shape is None else x.level
        attrs = {"axis": axis, "optional": x.may_be_undefined}
        return self._e.variable(self._e.add(dialect.size_dim, [self.tensor(x)], attrs, [SIZE], level=level).result)

    def items(self, x: Lowered, count: int) -> tuple[Size, ...]:
        """The elements of an integer or bool tensor, which must have this many."""
        if x.items is not None:
            return x.items
        if (found := self._e.recall((x, "items"))) is None:
            found = self._loaded(x, count)
            self._e.remember((x, "items"), found)
        items: tuple[Size, ...] = found
        return items

    def _loaded(self, x: Lowered, count: int) -> tuple[Size, ...]:
        e = self._e
        if x.buffer is None or e.device != HOST:
            op = e.add(dialect.size_items, [self.tensor(x)], {"count": count}, [SIZE] * count)
            return tuple(e.variable(each, 0 if x.source.tensor.kind == "b" else -math.inf) for each in op.results)
        self.require_defined(x)
        source = x.buffer
        e.require(sizes.equal(source.size, count), f"expected {count} elements here, got {{}}", source.size)
        if source.dtype not in dialect.SIZE_TYPES or not source.is_dense:
            source = e.empty(source.shape, I64)
            self._library.map(e, [source], [x.buffer], cast(argument(0, x.buffer.dtype), I64))
        return tuple(e.load(source.view([], offset=index)) for index in range(count))

    # As a buffer

    def require_defined(self, x: Lowered) -> None:
        """Before an op uses it."""
        if not x.may_be_undefined:
            return
        if x.level == self._e.level and x.buffer is None and x.shape is None:
            x.may_be_undefined = False  # what reads the tensor from here on is the one to complain
            return
        self._e.require(self._is_defined(x), NO_VALUE)

    def _is_defined(self, x: Lowered) -> Size:
        if (found := self._e.recall((x, "defined"))) is None:
            held = x.buffer.base if x.buffer else x.tensor
            assert isinstance(held, Value)
            found = self._e.variable(self._e.add(dialect.is_defined, [held], types=[SIZE]).result)
            self._e.remember((x, "defined"), found)
        condition: Size = found
        return condition

    def buffer(self, x: Lowered, rank: int | None = None) -> Buffer:
        """A tensor is imported in the block that defines it, and so outside any loop. A weight is, where it is used."""
        if x.buffer is not None:
            return x.buffer
        e = self._e
        type_ = x.source.tensor
        if (found := e.recall((x, "buffer", rank))) is not None:
            remembered: Buffer = found
            return remembered
        assert type_.dtype is not None
        shape = self.shape(x, rank)
        if x.items is not None and x.tensor is None and not x.source.fixed:
            buffer = e.empty(shape, type_.dtype)
            e.store(buffer, x.items)
        else:
            tensor = self.tensor(x)
            is_local = tensor.fixed or type_.shape is None or x.tensor is None
            types = [BufferType(type_.dtype, static_shape(shape))]
            attrs = {"optional": x.may_be_undefined}
            op = e.add(dialect.import_, [tensor, *map(e.size, shape)], attrs, types, level=-1 if is_local else x.level)
            buffer = e.whole(op.result, shape)
            if not is_local:
                x.buffer = buffer
        e.remember((x, "buffer", rank), buffer)
        return buffer

    def copied(self, x: Buffer) -> Buffer:
        out = self._e.empty(x.shape, x.dtype)
        self._library.map(self._e, [out], [x], argument(0, x.dtype))
        return out

    def in_arena(self, x: Buffer) -> Buffer:
        """Dense, and such that an op can take over a reference to it."""
        assert isinstance(x.base, Value)
        is_ready = x.is_dense and x.offset == 0 and dialect.is_counted(x.base)
        return x.view(x.shape) if is_ready else self.copied(x)

    def carried(self, x: Lowered, like: TensorType) -> Value:
        """The buffer in which control flow carries a tensor of this type, whether or not it has a value."""
        e = self._e
        if not isinstance(x.source.type, TensorType):
            return self.undefined(like)
        buffer = self.buffer(x)
        assert isinstance(buffer.base, Value)
        if not x.may_be_undefined or dialect.is_counted(buffer.base):
            return e.buffer(self.in_arena(buffer))
        test = e.size(self._is_defined(x))
        blocks = Block(), Block()
        for block in blocks:
            with e.inside(block):
                e.add(control.yield_, [e.buffer(self.copied(buffer)) if block is blocks[0] else self.undefined(like)])
        assert like.dtype is not None
        regions = [Region(block) for block in blocks]
        return e.add(dialect.if_, [test], types=[BufferType(like.dtype, like.dims)], regions=regions).result

    def undefined(self, like: TensorType) -> Value:
        assert like.dtype is not None
        shape = [dim or 0 for dim in like.dims]
        return self._e.buffer(self._e.new_buffer(dialect.undefined, (), shape, like.dtype, {"dtype": like.dtype}))


def _is_on_host(type_: TensorType) -> bool:
    return type_.place in (None, HOST)


def _element_values(value: Value) -> list[Value]:
    """Stand-ins for the tensors in a list, which have no values of their own in the IR."""
    assert isinstance(value.type, ListType) and value.type.elements is not None
    return [Value(element, value.owner) for element in value.type.elements]
