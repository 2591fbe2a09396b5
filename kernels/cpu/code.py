"""Write one LLVM function with Python's own loops and `with` blocks, so that a kernel reads like its algorithm."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from newir.ir.types import F32, I32, DType
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Bool, Index, Int, Pointer, Span, T, Term, Vec, element_type, literal

Case = TypeVar("Case", bound=int)


class Variable(Generic[T]):
    """A value that changes in a loop or a branch. It ends up in a register."""

    def __init__(self, initial: T) -> None:
        self._like = initial
        self._slot = initial.code.allocate(initial.type)
        self.value = initial

    @property
    def value(self) -> T:
        return self._like.like(f"load {self._like.type}, {self._slot}")

    @value.setter
    def value(self, value: T) -> None:
        value.code.emit(f"store {value}, {self._slot}")


def spans(count: int, lanes: int) -> list[tuple[int, Span]]:
    """The offsets and vectors that cover `count` elements. A short tail gets a narrower vector."""
    found = [(offset, Span(lanes, lanes)) for offset in range(0, count - lanes + 1, lanes)]
    if tail := count % lanes:
        found.append((count - tail, Span(max(4, 1 << (tail - 1).bit_length()), tail)))
    return found


class Code:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.lanes = target.lanes
        self.whole = Span(target.lanes, target.lanes)
        self._entry: list[str] = []
        self._body: list[str] = []
        self._declarations: dict[str, str] = {}
        self._numbers = itertools.count()

    def finish(self, symbol: str, *parameters: Term, is_internal: bool = False) -> str:
        """The text of a function that returns nothing. The compiler defines the attributes `#0`."""
        bits = self.lanes * 32
        attributes = f'#0 nounwind "no-builtins" "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        linkage = "internal " if is_internal else ""
        head = f"define {linkage}void @{symbol}({', '.join(map(str, parameters))}) {attributes} {{"
        return "\n".join([*self._declarations.values(), head, *self._entry, *self._body, "ret void", "}"])

    # Instructions

    def emit(self, instruction: str) -> None:
        self._body.append(instruction)

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._body.append(f"{name} = {instruction}")
        return name

    def call(self, result: str, function: str, *arguments: Term | str) -> str:
        """The text of a call to an intrinsic, or to the C library."""
        types = [each.type if isinstance(each, Term) else each.split()[0] for each in arguments]
        self._declarations[function] = f"declare {result} @{function}({', '.join(types)})"
        return f"call {result} @{function}({', '.join(map(str, arguments))})"

    def allocate(self, type_: str) -> Pointer:
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"{name} = alloca {type_}, align 64")
        return Pointer(self, name)

    # Values

    def int(self, value: Index) -> Int:
        return value if isinstance(value, Int) else Int(self, "i64", f"{value:d}")

    def constant(self, value: Any, width: builtins.int, dtype: DType = F32) -> Vec:
        return Vec(self, dtype, width, f"splat ({element_type(dtype)} {literal(value, dtype)})")

    def splat(self, dtype: DType, name: str, width: builtins.int) -> Vec:
        blank = Vec(self, dtype, width, "poison")
        first = blank.like(f"insertelement {blank}, {element_type(dtype)} {name}, i32 0")
        return first.shuffle([0] * width)

    def lane_numbers(self, width: builtins.int, dtype: DType) -> Vec:
        numbers = ", ".join(f"{element_type(dtype)} {lane}" for lane in builtins.range(width))
        return Vec(self, dtype, width, f"<{numbers}>")

    def mask(self, span: Span) -> Bool:
        type_ = f"<{span.width} x i1>"
        lanes = builtins.range(span.width)
        if not isinstance(span.active, Int):
            return Bool(self, type_, f"<{', '.join(f'i1 {builtins.int(lane < span.active)}' for lane in lanes)}>")
        return self.lane_numbers(span.width, I32) < span.active.at_most(span.width).vector(span.width, I32)

    # Control flow

    def _labels(self, count: builtins.int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in builtins.range(count)]

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Int]:
        """A loop: the body of the Python `for` is written once, and runs many times."""
        if not (isinstance(start, Int) or isinstance(stop, Int) or isinstance(step, Int)) and stop - start <= step:
            if stop > start:
                yield self.int(start)
            return
        body, after = self._labels(2)
        counter = Variable(self.int(start))
        self.emit(f"br {self.int(start) < stop}, label %{body}, label %{after}\n{body}:")
        yield (index := counter.value)
        counter.value = following = index + step
        self.emit(f"br {following < stop}, label %{body}, label %{after}\n{after}:")

    @contextmanager
    def when(self, condition: Bool) -> Iterator[None]:
        body, after = self._labels(2)
        self.emit(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    def either(self, condition: Bool | bool) -> Iterator[bool]:
        """Both sides of a branch: the body is written twice, for True and for False, and one of them runs."""
        if isinstance(condition, bool):
            yield condition
            return
        yes, no, after = self._labels(3)
        self.emit(f"br {condition}, label %{yes}, label %{no}\n{yes}:")
        yield True
        self.emit(f"br label %{after}\n{no}:")
        yield False
        self.emit(f"br label %{after}\n{after}:")

    def cases(self, value: Int, cases: Iterable[Case]) -> Iterator[Case]:
        """A switch: the body is written for each case, and the one that equals the value runs."""
        labels = {case: self._labels(1)[0] for case in cases}
        (after,) = self._labels(1)
        table = " ".join(f"i64 {builtins.int(case)}, label %{label}" for case, label in labels.items())
        self.emit(f"switch {value}, label %{after} [{table}]")
        for case, label in labels.items():
            self.emit(f"{label}:")
            yield case
            self.emit(f"br label %{after}")
        self.emit(f"{after}:")

    def leave(self) -> None:
        """Return from the function."""
        self.emit(f"ret void\n{self._labels(1)[0]}:")

    def repeat(self) -> Iterator[Variable[Bool]]:
        """A loop that runs once, and again for as long as its body leaves the variable true."""
        body, after = self._labels(2)
        self.emit(f"br label %{body}\n{body}:")
        yield (again := Variable(Bool(self, "i1", "true")))
        self.emit(f"br {again.value}, label %{body}, label %{after}\n{after}:")

    def loop_while(self, condition: Callable[[], Bool]) -> Iterator[None]:
        """A loop that tests before each trip."""
        for again in self.repeat():
            again.value = condition()
            with self.when(again.value):
                yield

    def vectors(self, count: Index) -> Iterator[tuple[Index, Span]]:
        """Cover `count` elements: a loop over whole vectors, then the tail."""
        covered = count - count % self.lanes
        for offset in self.range(0, covered, self.lanes):
            yield offset, self.whole
        if isinstance(count, Int):
            with self.when(count > covered):
                yield covered, Span(self.lanes, count - covered)
        else:
            yield from ((covered, span) for _, span in spans(count % self.lanes, self.lanes))

    def _cover(self, count: Index) -> Iterable[tuple[Index, Span]]:
        """Like `vectors`, with no loop for a few."""
        if isinstance(count, Int) or count > 4 * self.lanes:
            return self.vectors(count)
        return spans(count, self.lanes)

    def copy(self, source: Pointer, target: Pointer, count: Index) -> None:
        for offset, span in self._cover(count):
            (target + offset).store((source + offset).load(span), span)

    def clear(self, target: Pointer, count: Index) -> None:
        for offset, span in self._cover(count):
            (target + offset).store(self.constant(0, span.width, target.dtype), span)

    def zeros(self) -> Pointer:
        """A vector of them, for a load that falls in the padding."""
        place = self.allocate(f"<{self.lanes} x float>")
        self.clear(place, self.lanes)
        return place
