"""The values of generated code. An operator on one writes an instruction, and gives its result."""

from __future__ import annotations

import copy
import struct
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from newir.ir.types import BOOL, F32, I64, U8, DType

if TYPE_CHECKING:
    from newir.kernels.cpu.code import Code

LINE = 16  # float32 in a cache line

T = TypeVar("T", bound="Term")


class Term:
    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type_: str, name: str) -> None:
        self.code = code
        self.type = type_
        self.name = name

    def like(self: T, instruction: str) -> T:
        """The result of an instruction that has this one's type."""
        result = copy.copy(self)
        result.name = self.code.assign(instruction)
        return result

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this is known only at run time; use Code.when")


class Bool(Term):
    """One truth value, or one for each lane."""

    def __and__(self, other: Bool) -> Bool:
        return self.like(f"and {self}, {other.name}")

    def __or__(self, other: Bool) -> Bool:
        return self.like(f"or {self}, {other.name}")

    def __invert__(self) -> Bool:
        return self.like(f"xor {self}, {'true' if self.type == 'i1' else 'splat (i1 true)'}")

    def select(self, a: T, b: T) -> T:
        return a.like(f"select {self}, {a}, {b}")

    def bits(self) -> Int:
        """The lanes as the bits of a number, the first lane lowest."""
        narrow = f"i{self.type[1:].split()[0]}"
        packed = self.code.assign(f"bitcast {self} to {narrow}")
        return Int(self.code, "i64", self.code.assign(f"zext {narrow} {packed} to i64"))

    def any(self) -> Bool:
        return self if self.type == "i1" else self.bits() > 0

    def first(self) -> Int:
        """The first lane that is true."""
        return self.bits().trailing_zeros()


class Int(Term):
    """64 bits. Division takes operands that are not negative."""

    def _op(self, opcode: str, a: Index, b: Index) -> Int:
        return self.like(f"{opcode} {self.code.int(a)}, {self.code.int(b).name}")

    def _test(self, predicate: str, other: Index) -> Bool:
        return Bool(self.code, "i1", self.code.assign(f"icmp {predicate} {self}, {self.code.int(other).name}"))

    def __add__(self, other: Index) -> Int:
        return self if isinstance(other, int) and other == 0 else self._op("add nsw", self, other)

    def __mul__(self, other: Index) -> Int:
        return self if isinstance(other, int) and other == 1 else self._op("mul nsw", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Index) -> Int:
        return self._op("sub nsw", self, other)

    def __rsub__(self, other: Index) -> Int:
        return self._op("sub nsw", other, self)

    def __floordiv__(self, other: Index) -> Int:
        return self._op("udiv", self, other)

    def __rfloordiv__(self, other: Index) -> Int:
        return self._op("udiv", other, self)

    def __rmod__(self, other: Index) -> Int:
        return self._op("urem", other, self)

    def __mod__(self, other: Index) -> Int:
        return self._op("urem", self, other)

    def __divmod__(self, other: Index) -> tuple[Int, Int]:
        return self // other, self % other

    def __and__(self, other: Index) -> Int:
        return self._op("and", self, other)

    def trailing_zeros(self) -> Int:
        return self.like(self.code.call("i64", "llvm.cttz.i64", self, "i1 false"))

    def pointer(self, dtype: DType = I64) -> Pointer:
        """To the address that it is."""
        return Pointer(self.code, self.code.assign(f"inttoptr {self} to ptr"), dtype)

    def __lt__(self, other: Index) -> Bool:
        return self._test("slt", other)

    def __le__(self, other: Index) -> Bool:
        return self._test("sle", other)

    def __gt__(self, other: Index) -> Bool:
        return self._test("sgt", other)

    def __ge__(self, other: Index) -> Bool:
        return self._test("sge", other)

    def equals(self, other: Index) -> Bool:
        return self._test("eq", other)

    def within(self, extent: Index) -> Bool:
        """Whether `0 <= self < extent`."""
        return self._test("ult", extent)

    def at_most(self, other: Index) -> Int:
        return (self < other).select(self, self.code.int(other))

    def at_least(self, other: Index) -> Int:
        return (self > other).select(self, self.code.int(other))

    def vector(self, width: int, dtype: DType = I64) -> Vec:
        """The number in every lane."""
        return self.code.splat(I64, self.name, 1).cast(dtype).widened(width)


Index: TypeAlias = Int | int
IndexT = TypeVar("IndexT", Int, int)


def ceil_div(a: IndexT, b: IndexT | int) -> IndexT:
    return (a + (b - 1)) // b


def round_up(a: IndexT, unit: IndexT | int) -> IndexT:
    return ceil_div(a, unit) * unit


def odd_lines(words: int) -> int:
    """Whole cache lines, and an odd number of them, so that rows this far apart do not fall in the same cache sets."""
    return (ceil_div(words, LINE) | 1) * LINE


def element_type(dtype: DType) -> str:
    """In a register. In memory, a bool is a byte."""
    if dtype.kind == "f":
        return "float" if dtype == F32 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def literal(value: Any, dtype: DType) -> str:
    with np.errstate(all="ignore"):
        number = np.asarray(value).astype(dtype).item()
    return "0x" + struct.pack(">d", number).hex() if dtype.kind == "f" else str(int(number))


class Vec(Term):
    """Lanes of one element type. The operators are for floats.

    A product and a sum may be contracted; there is no other fast-math.
    """

    __slots__ = ("dtype", "width")

    def __init__(self, code: Code, dtype: DType, width: int, name: str) -> None:
        super().__init__(code, f"<{width} x {element_type(dtype)}>", name)
        self.dtype = dtype
        self.width = width

    @property
    def suffix(self) -> str:
        """What stands for its type in the name of an intrinsic."""
        return f"v{self.width}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"

    def lift(self, other: Vec | float) -> Vec:
        return other if isinstance(other, Vec) else self.code.constant(other, self.width, self.dtype)

    def binary(self, opcode: str, other: Vec | float) -> Vec:
        return self.like(f"{opcode} {self}, {self.lift(other).name}")

    def convert(self, opcode: str, dtype: DType) -> Vec:
        result = Vec(self.code, dtype, self.width, "")
        return result.like(f"{opcode} {self} to {result.type}")

    def __add__(self, other: Vec | float) -> Vec:
        return self.binary("fadd contract", other)

    def __mul__(self, other: Vec | float) -> Vec:
        return self.binary("fmul contract", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Vec | float) -> Vec:
        return self.binary("fsub contract", other)

    def __rsub__(self, other: float) -> Vec:
        return self.lift(other) - self

    def __truediv__(self, other: Vec | float) -> Vec:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Vec:
        return self.lift(other) / self

    def __neg__(self) -> Vec:
        return self.like(f"fneg {self}")

    def compare(self, relation: str, other: Vec | float) -> Bool:
        """`relation` is lt, le, gt, ge, eq or ne. Only the last holds for NaN."""
        if self.dtype.kind == "f":
            test = f"fcmp {'u' if relation == 'ne' else 'o'}{relation}"
        else:
            test = f"icmp {'' if relation in ('eq', 'ne') else 's' if self.dtype.kind == 'i' else 'u'}{relation}"
        return Bool(self.code, f"<{self.width} x i1>", self.code.assign(f"{test} {self}, {self.lift(other).name}"))

    def __lt__(self, other: Vec | float) -> Bool:
        return self.compare("lt", other)

    def __gt__(self, other: Vec | float) -> Bool:
        return self.compare("gt", other)

    def at_least(self, low: Vec | float) -> Vec:
        """Itself, if either is NaN."""
        return (self < low).select(self.lift(low), self)

    def at_most(self, high: Vec | float) -> Vec:
        return (self > high).select(self.lift(high), self)

    def maximum(self, other: Vec) -> Vec:
        """NaN if either is."""
        return other.compare("ne", other).select(other, self.at_least(other))

    def cast(self, dtype: DType) -> Vec:
        """As in C. A float beyond the range of an integer type gives whatever the processor does."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return Vec(self.code, BOOL, self.width, self.compare("ne", 0).name)
        is_signed = self.dtype.kind == "i"
        if dtype.kind == "f":
            between_floats = "fpext" if dtype.itemsize > self.dtype.itemsize else "fptrunc"
            return self.convert(
                between_floats if self.dtype.kind == "f" else "sitofp" if is_signed else "uitofp", dtype
            )
        if self.dtype.kind == "f":
            wide = np.dtype("uint64" if dtype == np.uint64 else "int32" if np.can_cast(dtype, "int32") else "int64")
            whole = self.convert("fptoui" if wide.kind == "u" else "fptosi", wide)
            return whole.like(f"freeze {whole}").cast(dtype)
        if self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize:
            return self.convert("sext" if is_signed else "zext", dtype)
        return self.convert("trunc" if dtype.itemsize < self.dtype.itemsize else "bitcast", dtype)

    def truth(self) -> Bool:
        """Of lanes of bool."""
        return Bool(self.code, self.type, self.name)

    def lane(self, index: Index) -> Term:
        element = self.code.assign(f"extractelement {self}, {self.code.int(index)}")
        return Term(self.code, element_type(self.dtype), element)

    def integer(self, index: Index = 0) -> Int:
        return Int(self.code, "i64", self.cast(I64).lane(index).name)

    def intrinsic(self, name: str, *others: Vec | float) -> Vec:
        return self.like(self.code.call(self.type, f"llvm.{name}.{self.suffix}", self, *map(self.lift, others)))

    def fma(self, factor: Vec | float, addend: Vec | float) -> Vec:
        return self.intrinsic("fmuladd", factor, addend)

    def shuffle(self, lanes: Sequence[int], other: Vec | None = None) -> Vec:
        """Lanes of `other` are numbered after this one's."""
        picks = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        name = self.code.assign(f"shufflevector {self}, {self if other is None else other}, {picks}")
        return Vec(self.code, self.dtype, len(lanes), name)

    def narrowed(self, width: int) -> Vec:
        return self if width == self.width else self.shuffle(range(width))

    def widened(self, width: int) -> Vec:
        """The first lane in every lane, unless it is that wide already."""
        return self if width == self.width else self.shuffle([0] * width)

    def assembly(self, text: str, *others: Vec) -> Vec:
        """An x86 instruction that updates this register, `$0`, from those of `others`, `$2` on."""
        constraints = ",".join(["=v,0", *"v" * len(others)])
        operands = ", ".join(map(str, (self, *others)))
        return self.like(f'call {self.type} asm "{text}", "{constraints}"({operands}) memory(none)')

    def across(self, combine: Callable[[Vec, Vec], Vec]) -> Vec:
        """Every lane becomes the combination of all of them."""
        total = self
        distance = self.width // 2
        while distance:
            total = combine(total, total.shuffle([lane ^ distance for lane in range(self.width)]))
            distance //= 2
        return total


class Span(NamedTuple):
    """A vector of `width` lanes, of which only the first `active` touch memory."""

    width: int
    active: Index

    @property
    def is_whole(self) -> bool:
        return isinstance(self.active, int) and self.active == self.width


SCALAR = Span(1, 1)


class Pointer(Term):
    """To elements of one type. Indexed, it reads and writes words: int64."""

    __slots__ = ("dtype",)

    def __init__(self, code: Code, name: str, dtype: DType = F32) -> None:
        super().__init__(code, "ptr", name)
        self.dtype = dtype

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.code, self.name, dtype)

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

    def __add__(self, elements: Index) -> Pointer:
        if isinstance(elements, int) and elements == 0:
            return self
        return self.like(f"getelementptr {element_type(self._stored)}, {self}, {self.code.int(elements)}")

    def load(self, span: Span) -> Vec:
        """Lanes outside the span are zero."""
        code = self.code
        alignment = self.dtype.itemsize
        zero = code.constant(0, span.width, self._stored)
        if span.is_whole:
            return zero.like(f"load {zero.type}, {self}, align {alignment}").cast(self.dtype)
        name = f"llvm.masked.load.{zero.suffix}.p0"
        return zero.like(code.call(zero.type, name, self, f"i32 {alignment}", code.mask(span), zero)).cast(self.dtype)

    def gather(self, offsets: Vec, wanted: Bool) -> Vec:
        """The element at each lane's offset, or zero in the lanes that are not wanted. Not for bools."""
        code = self.code
        width = offsets.width
        zero = code.constant(0, width, self.dtype)
        places = code.assign(f"getelementptr {element_type(self.dtype)}, {self}, {offsets}")
        operands = Term(code, f"<{width} x ptr>", places), f"i32 {self.dtype.itemsize}", wanted, zero
        return zero.like(code.call(zero.type, f"llvm.masked.gather.{zero.suffix}.v{width}p0", *operands))

    def broadcast(self, width: int) -> Vec:
        element = self.code.assign(f"load {element_type(self._stored)}, {self}, align {self.dtype.itemsize}")
        return self.code.splat(self._stored, element, width).cast(self.dtype)

    def store(self, value: Vec, span: Span) -> None:
        code = self.code
        alignment = self.dtype.itemsize
        value = value.cast(self.dtype).cast(self._stored)
        if span.is_whole:
            code.emit(f"store {value}, {self}, align {alignment}")
        elif isinstance(span.active, int) and value.dtype.kind != "f":
            # LLVM 22 stores four bytes for a masked store that narrows one lane, and before AVX-512 it has no masks
            # for narrow lanes at all. So the lanes go in pieces of powers of two.
            done = 0
            while done < span.active:
                count = 1 << ((span.active - done).bit_length() - 1)
                code.emit(f"store {value.shuffle(range(done, done + count))}, {self + done}, align {alignment}")
                done += count
        else:
            name = f"llvm.masked.store.{value.suffix}.p0"
            code.emit(code.call("void", name, value, self, f"i32 {alignment}", code.mask(span)))

    def integer(self) -> Int:
        """The element that it points to."""
        return self.load(SCALAR).integer()

    def store_integer(self, value: Index) -> None:
        self.store(self.code.int(value).vector(1), SCALAR)

    def prefetch(self, count: int = 1, *, to_write: bool = False) -> None:
        """`count` elements, into the second-level cache. Any address will do."""
        for offset in range(0, count, LINE * F32.itemsize // self.dtype.itemsize):
            self.code.emit(
                self.code.call("void", "llvm.prefetch.p0", self + offset, f"i32 {int(to_write)}", "i32 2", "i32 1")
            )

    def word(self, index: Index) -> Pointer:
        return self.like(f"getelementptr i64, {self}, {self.code.int(index)}")

    def __getitem__(self, index: Index) -> Int:
        return Int(self.code, "i64", self.code.assign(f"load i64, {self.word(index)}"))

    def __setitem__(self, index: Index, value: Index | Pointer) -> None:
        self.code.emit(f"store {value if isinstance(value, Pointer) else self.code.int(value)}, {self.word(index)}")

    def pointer(self, index: Index, dtype: DType = F32) -> Pointer:
        return self.to(dtype).like(f"load ptr, {self.word(index)}")


class View(NamedTuple):
    """An operand with its shape and its strides."""

    start: Pointer
    shape: Sequence[Int]
    strides: Sequence[Int]

    @property
    def dtype(self) -> DType:
        return self.start.dtype

    @property
    def size(self) -> Int:
        return product_of(self.start.code, self.shape)

    def at(self, *position: Index) -> Pointer:
        """The position may leave out the last axes."""
        place = self.start
        for index, stride in zip(position, self.strides):
            place += stride * index
        return place


def product_of(code: Code, extents: Sequence[Int]) -> Int:
    return reduce(Int.__mul__, extents) if extents else code.int(1)


def coordinates(index: Int, extents: Sequence[Int]) -> list[Int]:
    """Where a flat index over `extents` is."""
    found = []
    for extent in reversed(extents[1:]):
        index, position = divmod(index, extent)
        found.append(position)
    return [index, *reversed(found)] if extents else []
