"""Build a program of the kernel dialect from symbolic sizes and views.

A size or a view becomes ops only when something uses it, and then once in each scope.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from newir.executor import dialect
from newir.ir.core import Block, Operation, Origin, Region, Value
from newir.ir.ops import builtin, control, copies
from newir.ir.runtime.transfer import HOST
from newir.ir.schema import OpDef
from newir.ir.types import BOOL, F32, SIZE, Array, BufferType, DType, Shape, SizeType, TensorType, Type
from newir.kernels import sizes
from newir.kernels.buffer import Buffer, dense_strides
from newir.kernels.emitter import Kernel, Operand
from newir.kernels.sizes import Operator, Size, Symbol

TargetT = TypeVar("TargetT")

_HEAVIEST = 200  # a larger expression is computed, and then known only as a variable
_LARGEST = 2**63 - 1
_NO_ATTRIBUTES: Mapping[str, Any] = {}


def static_shape(shape: Sequence[Size]) -> Shape:
    return tuple([extent if isinstance(extent, int) else None for extent in shape])


class Constants(dict[int, Value]):
    """A program's constant sizes. They stand at its start, each once."""

    def __init__(self, block: Block) -> None:
        super().__init__({op.attrs["value"]: op.result for op in block if op.definition is dialect.size_constant})
        self._block = block

    def __missing__(self, number: int) -> Value:
        held = max(min(number, _LARGEST), -_LARGEST)  # what is this large fails a check before it is used
        op = Operation(dialect.size_constant, (), {"value": held}, [SizeType(held)])
        op.result.name = f"c{held}".replace("-", "_")
        assert self._block.first is not None
        self._block.insert(op, self._block.first.next)  # after the target
        self[number] = op.result
        return op.result


class ProgramEmitter(Generic[TargetT]):
    def __init__(self, device: str, target: TargetT, block: Block, constants: Constants | None = None) -> None:
        self.device = device
        self.target = target
        #: What is being lowered, for the ops that are emitted meanwhile.
        self.origin: Origin | None = None
        #: The value of each variable, by its number.
        self.variables: list[Value] = []
        #: The open blocks, the outermost first.
        self.blocks = [block]
        #: If given, ops of the outermost block go before this one.
        self.before: Operation | None = None
        self._constants = Constants(block) if constants is None else constants
        self._remembered: dict[Hashable, Any] = {}
        self._keys: list[list[Hashable]] = [[]]

    # Ops and scopes

    @property
    def level(self) -> int:
        return len(self.blocks) - 1

    def add(
        self,
        definition: OpDef,
        operands: Sequence[Value | None] = (),
        attrs: Mapping[str, Any] = _NO_ATTRIBUTES,
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        level: int = -1,
    ) -> Operation:
        """Append an op to an open block, by default the innermost."""
        op = Operation(definition, operands, attrs, types, regions, self.origin and self.origin.op.location)
        op.origin = self.origin
        block = self.blocks[level]
        block.insert(op, self.before if block is self.blocks[0] else None)
        return op

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        self.blocks.append(block)
        self._keys.append([])
        yield
        self.blocks.pop()
        for key in self._keys.pop():
            del self._remembered[key]

    def recall(self, key: Hashable) -> Any:
        """What was remembered under this key in an open block, or None."""
        return self._remembered.get(key)

    def remember(self, key: Hashable, value: Any) -> None:
        if key not in self._remembered:
            self._remembered[key] = value
            self._keys[-1].append(key)

    # Sizes

    def variable(self, value: Value, least: float = 0) -> Symbol:
        self.variables.append(value)
        return sizes.variable(len(self.variables) - 1, least)

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self._constants[size]
        value: Value | None = self._remembered.get(size)
        if value is None:
            value = self._computed(size)
            self.remember(size, value)
        return value

    def _computed(self, size: Symbol) -> Value:
        if atom := size.atom:
            if atom.operator is Operator.VARIABLE:
                return self.variables[int(sizes.least(atom.operands[0]))]
            return self._arithmetic(atom.operator.name.lower(), *atom.operands)
        *others, (monomial, coefficient) = size.terms
        if others:
            term = sizes.polynomial([(monomial, abs(coefficient))])
            return self._arithmetic("add" if coefficient > 0 else "subtract", sizes.polynomial(others), term)
        if coefficient != 1:
            return self._arithmetic("multiply", sizes.polynomial([(monomial, 1)]), coefficient)
        return self._arithmetic("multiply", *(sizes.polynomial([(part, 1)]) for part in (monomial[:-1], monomial[-1:])))

    def _arithmetic(self, name: str, *operands: Size) -> Value:
        definition = dialect.size_select if name == "select" else dialect.ARITHMETIC[name]
        return self.add(definition, [self.size(each) for each in operands], types=[SIZE]).result

    def settled(self, size: Size) -> Size:
        """The same size with an expression of bounded length, which keeps a long program's lowering linear."""
        if sizes.weight(size) <= _HEAVIEST:
            return size
        if self.recall(("settled", size)) is None:
            self.remember(("settled", size), self.variable(self.size(size), sizes.least(size)))
        found: Size = self.recall(("settled", size))
        return found

    def require(self, condition: Size, message: str, *shown: Size) -> None:
        if condition != 1 and not self.recall(("checked", condition)):
            self.add(dialect.check, [self.size(each) for each in (condition, *shown)], {"message": message})
            self.remember(("checked", condition), True)

    def require_equal(self, a: Size, b: Size, what: str) -> None:
        self.require(sizes.equal(a, b), f"{what} must be equal, got {{}} and {{}}", a, b)

    def require_holdable(self, shape: Sequence[Size], dtype: DType) -> None:
        """For a view that is larger than its memory. An allocation checks itself."""
        if self.recall("limit") is None:
            self.remember("limit", self.variable(self.add(dialect.size_limit, types=[SIZE]).result))
        size = sizes.product(sizes.maximum(extent, 1) for extent in shape) * dtype.itemsize
        self.require(sizes.less_equal(size, self.recall("limit")), "a result of {} bytes is beyond the limit", size)

    def broadcast(self, *shapes: Sequence[Size]) -> tuple[Size, ...]:
        """NumPy's rule."""
        rank = max(map(len, shapes))
        merged: list[Size] = [1] * rank
        for shape in shapes:
            for axis, extent in enumerate(shape, rank - len(shape)):
                if extent != 1 and extent != merged[axis]:
                    merged[axis] = extent if merged[axis] == 1 else self._broadcast_extents(merged[axis], extent)
        return tuple(merged)

    def _broadcast_extents(self, a: Size, b: Size) -> Size:
        """It remembers what each result was made from, so that meeting one of those again makes no new symbol."""
        of_a, of_b = (self.recall(("broadcast", each)) or {each} for each in (a, b))
        if of_a <= of_b or of_b <= of_a:
            return b if of_a <= of_b else a
        if sizes.equal(b, 1) == 0:
            a, b = b, a
        result = self.settled(sizes.select(sizes.equal(a, 1), b, a))
        self.require(sizes.either(sizes.equal(b, result), sizes.equal(b, 1)), "{} and {} do not broadcast", a, b)
        self.remember(("broadcast", result), of_a | of_b | {result})
        return result

    # Buffers

    def new_buffer(
        self,
        definition: OpDef,
        operands: Sequence[Value],
        shape: Sequence[Size],
        dtype: DType,
        attrs: Mapping[str, Any] = _NO_ATTRIBUTES,
    ) -> Buffer:
        """From an op whose last operands are the extents of its dense result."""
        extents = [self.size(extent) for extent in shape]
        op = self.add(definition, [*operands, *extents], attrs, [BufferType(dtype, static_shape(shape))])
        return self.whole(op.result, shape)

    def whole(self, value: Value, shape: Sequence[Size]) -> Buffer:
        """The view of all of a dense buffer."""
        assert isinstance(value.type, BufferType)
        buffer = Buffer(value, value.type.dtype, shape)
        self._remembered[_key(buffer)] = value  # for as long as the value itself is in scope
        return buffer

    def empty(self, shape: Sequence[Size], dtype: DType = F32) -> Buffer:
        return self.new_buffer(dialect.alloc, (), shape, dtype, {"dtype": dtype})

    def resized(self, x: Buffer, shape: Sequence[Size], kept: Size) -> Buffer:
        """A buffer that may be written, and starts with `kept` elements of `x`. That is dense, and in the arena."""
        return self.new_buffer(dialect.resize, [self.buffer(x), self.size(kept)], shape, x.dtype)

    def constant(self, array: Array) -> Buffer:
        key = ("constant", array.dtype, array.shape, array.tobytes())
        if key not in self._remembered:
            type_ = TensorType(array.dtype, array.shape)
            value = self.add(builtin.constant, (), builtin.constant.complete({"value": array}), [type_], level=0).result
            if self.device != HOST:
                placed = TensorType(array.dtype, array.shape, place=self.device)
                value = self.add(copies.memcpy_h2d, [value], types=[placed], level=0).result
            operands = [value, *map(self.size, array.shape)]
            imported = self.add(dialect.import_, operands, {"optional": False}, [BufferType(*key[1:3])], level=0)
            self._remembered[key] = self.whole(imported.result, array.shape)
        found: Buffer = self._remembered[key]
        return found

    def buffer(self, x: Buffer) -> Value:
        key = _key(x)
        value: Value | None = self._remembered.get(key)
        if value is None:
            assert isinstance(x.base, Value)
            operands = [x.base, *map(self.size, (x.offset, *x.shape, *x.strides))]
            value = self.add(dialect.view, operands, types=[BufferType(x.dtype, static_shape(x.shape))]).result
            self.remember(key, value)
        return value

    def load(self, element: Buffer) -> Size:
        value = self.add(dialect.load, [self.buffer(element)], types=[SIZE]).result
        return self.variable(value, 0 if element.dtype == BOOL else -math.inf)

    def store(self, x: Buffer, items: Sequence[Size]) -> None:
        self.add(dialect.store, [self.buffer(x), *map(self.size, items)])

    # Launches and control flow

    def launch(self, kernel: Kernel, *operands: Operand, per_image: bool = False, **settings: object) -> None:
        values = [self.buffer(each) if isinstance(each, Buffer) else self.size(each) for each in operands]
        attrs = {"kernel": kernel.name, "per_image": per_image}
        attrs |= {name: settings[name] if name in settings else kernel.defaults[name] for name in kernel.settings}
        self.add(dialect.launch, values, attrs)

    def branches(self, condition: Size) -> Iterator[bool]:
        if isinstance(condition, int):
            yield bool(condition)
            return
        test = self.size(condition)
        blocks = Block(), Block()
        for block, holds in zip(blocks, (True, False)):
            with self.inside(block):
                yield holds
                self.add(control.yield_)
        self.add(dialect.if_, [test], regions=[Region(block) for block in blocks])

    def range(self, stop: Size, step: Size = 1) -> Iterator[Size]:
        """A loop from 0: the body of the Python `for` is emitted once."""
        operands = [self.size(sizes.less(0, stop)), self.size(0)]
        body = Block([SIZE])
        with self.inside(body):
            index = self.variable(body.args[0])
            yield index
            self.add(control.yield_, [self.size(sizes.less(index + step, stop)), self.size(index + step)])
        self.add(dialect.while_, operands, types=[SIZE], regions=[Region(body)])


def _key(x: Buffer) -> Hashable:
    return x.base, x.offset, x.shape, None if x.strides == dense_strides(x.shape) else x.strides
