"""Text to IR. docs/ir.md has the grammar."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import newir.ir.pickling  # noqa: F401  (declares the ops, and how a program is pickled)
from newir.ir.core import Block, Operation, Program, Region, Value
from newir.ir.inference import infer
from newir.ir.printer import BARE_NAME, FORMAT_VERSION
from newir.ir.schema import OPS
from newir.ir.types import (
    DTYPE_NAMES,
    SIZE,
    UNDEFINED,
    Array,
    ArrayType,
    BufferType,
    ListType,
    TensorType,
    Type,
    compatible,
)
from newir.ir.verifier import verify
from newir.support.errors import LimitError, OpError, ParseError
from newir.support.limits import require_within

T = TypeVar("T")

_CONTEXT = 120  # characters each side of an error
_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
_WORDS = {"none": None, "true": True, "false": False} | _DTYPES
_SPACE = re.compile(r"(?:\s+|//[^\n]*)*")
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_WORD = r"[A-Za-z_][A-Za-z0-9_.]*"
_NUMBER = r"[-+]?(?:inf\b|nan\b|[0-9]{1,400}(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)"


def parse_program(text: str) -> Program:
    """Parse and verify. Result types may be left out; those given must agree with what is inferred."""
    parser = _Parser(text)
    if (version := parser.accept(r"newir +([0-9]{1,9})")) and int(version[1]) > FORMAT_VERSION:
        raise parser.error(f"this text has format {version[1]}, and this release reads up to {FORMAT_VERSION}")
    require_within("ops", sum(1 for _ in re.finditer(r"\w\.\w+\s*\(", text)), "the number of ops in the text")
    if parser.peek(r"\^"):
        raise parser.error("only the body of a loop has arguments")
    try:
        program = Program(parser.block())
    except RecursionError:
        raise parser.error("this is nested too deeply") from None
    parser.expect(r"\Z", "an operation")
    verify(program)
    return program


class _Parser:
    """Recursive descent, straight on the text. Each method below `separated` reads the rule that it is named after."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = self.token_start = 0
        self.values: dict[str, Value] = {}

    def peek(self, pattern: str) -> re.Match[str] | None:
        """Match the next token without consuming it. `accept` consumes it, and `expect` insists on it too."""
        space = _SPACE.match(self.text, self.position)
        assert space is not None
        self.token_start = space.end()
        return re.compile(pattern).match(self.text, self.token_start)

    def accept(self, pattern: str) -> re.Match[str] | None:
        if match := self.peek(pattern):
            self.position = match.end()
        return match

    def expect(self, pattern: str, description: str | None = None) -> re.Match[str]:
        if match := self.accept(pattern):
            return match
        literal = pattern.lstrip("\\")
        raise self.error(f"expected {description or repr(literal)}")

    def error(self, message: str, at: int | None = None) -> ParseError:
        at = self.token_start if at is None else at
        start = self.text.rfind("\n", 0, at) + 1
        line = self.text.count("\n", 0, at) + 1
        place = f"line {line}, column {at - start + 1}"
        before = _shown(self.text[max(start, at - _CONTEXT) : at])
        after = _shown(self.text[at : at + _CONTEXT].split("\n", 1)[0].rstrip())
        return ParseError(f"{place}: {message}\n  {before}{after}\n  {' ' * len(before)}^")

    def separated(self, item: Callable[[], T], closer: str | None = None) -> list[T]:
        """Items with commas between them. With a `closer`, there may be none."""
        if closer and self.accept(closer):
            return []
        items = [item()]
        while self.accept(","):
            items.append(item())
        if closer:
            self.expect(closer)
        return items

    def block(self, depth: int = 0) -> Block:
        require_within("nesting", depth, "the depth of control flow in the text")
        outer = len(self.values)
        args = self.separated(self.argument, r"\)") if self.accept(r"\^\(") else []
        block = Block(type_ for _, type_ in args)
        for (name, _), value in zip(args, block.args):
            self.define(name, value, self.token_start)
        while self.peek(f"%|{_WORD}"):
            block.insert(self.operation(depth))
        while len(self.values) > outer:
            self.values.popitem()
        return block

    def argument(self) -> tuple[str, Type]:
        name = self.name()
        self.expect(":")
        return name, self.type()

    def operation(self, depth: int) -> Operation:
        start = self.token_start
        names = self.separated(self.name) if self.peek("%") else []
        if names:
            self.expect("=")
        if self.peek("kernel<"):
            raise self.error("this is an earlier release's dump at the stage kernel; only text at the stage ir is kept")
        name = self.expect(_WORD, "the name of an op")[0]
        if name not in OPS:
            raise self.error(f"there is no op {name}")
        self.expect(r"\(")
        operands = self.separated(self.operand, r"\)")
        given = self.attributes() if self.accept(rf"\{{(?=\s*{_WORD}\s*=)") else {}
        stated = self.separated(self.type) if self.accept(":") else None
        regions = []
        while self.accept(r"\{"):
            regions.append(Region(self.block(depth + 1)))
            self.expect("}")
            if regions[-1].block.last is None or regions[-1].block.last.name != "cf.yield":
                raise self.error("a region must end in cf.yield")
        try:
            attrs = OPS[name].complete(given)
            types = infer(OPS[name], [None if value is None else value.type for value in operands], attrs, regions)
        except OpError as error:
            raise self.error(f"{name}: {error}", start) from error
        except LimitError as error:
            raise LimitError(str(self.error(f"{name}: {error}", start))) from error
        if len(names) != len(types):
            raise self.error(f"{name} has {len(types)} results, not {len(names)}", start)
        if stated is not None:
            if len(stated) != len(types) or not all(map(compatible, stated, types)):
                raise self.error(f"the operands of {name} imply {', '.join(map(str, types))}", start)
            types = tuple(map(_with_contents, stated, types))
        op = Operation(OPS[name], operands, attrs, types, regions)
        for result_name, result in zip(names, op.results):
            self.define(result_name, result, start)
        return op

    def name(self) -> str:
        text = self.expect(f"%({BARE_NAME}|{_STRING})", "a value, such as %x")[1]
        return self.unquote(text) if text.startswith('"') else text

    def unquote(self, text: str) -> str:
        try:
            return str(json.loads(text))
        except ValueError:
            raise self.error("a bad escape in a string") from None

    def define(self, name: str, value: Value, at: int) -> None:
        if name in self.values:
            raise self.error(f"%{name} is defined twice", at)
        value.name = name
        self.values[name] = value

    def operand(self) -> Value | None:
        if self.accept(r"none\b"):
            return None
        name = self.name()
        if name not in self.values:
            raise self.error(f"%{name} is not defined here")
        return self.values[name]

    def attributes(self) -> dict[str, Any]:
        start = self.token_start
        given = {}
        for name, value in self.separated(self.named_attribute, "}"):
            if name in given:
                raise self.error(f"the attribute {name} is given twice", start)
            given[name] = value
        return given

    def named_attribute(self) -> tuple[str, Any]:
        name = self.expect(_WORD, "the name of an attribute")[0]
        self.expect("=")
        return name, self.attribute()

    def attribute(self) -> Any:
        if match := self.accept(_NUMBER):
            return int(match[0]) if match[0].lstrip("+-").isdigit() else float(match[0])
        if match := self.accept(_STRING):
            return self.unquote(match[0])
        if self.accept(r"\["):
            return tuple(self.separated(self.attribute, r"\]"))
        if match := self.accept(rf"complex\(({_NUMBER}), *({_NUMBER})\)"):
            return complex(float(match[1]), float(match[2]))
        if self.peek("tensor<"):
            return self.array()
        if self.peek(r"\.\.\."):
            raise self.error("these values were left out of the dump; make it again with --full")
        word = self.expect(_WORD, "an attribute's value")[0]
        if word not in _WORDS:
            raise self.error("expected an attribute's value")
        return _WORDS[word]

    def array(self) -> Array:
        start = self.token_start
        type_ = self.tensor()
        self.expect(r"\[")
        items = self.separated(self.attribute, r"\]")
        array = _array_of(items, type_)
        if array is None:
            raise self.error(f"these are not the elements of a {type_}", start)
        return array

    def type(self) -> Type:
        if self.accept(r"undefined\b"):
            return UNDEFINED
        if self.accept(r"size\b(?!\.)"):
            return SIZE
        if self.peek("buffer<"):
            like = self.tensor("buffer")
            if like.dtype is None or like.shape is None:
                raise self.error("a buffer has an element type and a rank")
            return BufferType(like.dtype, like.shape)
        if self.accept("list<"):
            return ListType(None if self.accept(r"\*>") else tuple(self.separated(self.tensor, ">")))
        if self.accept("array<"):
            element = None if self.peek(">") else self.tensor()
            self.expect(">")
            return ArrayType(element)
        return self.tensor()

    def tensor(self, word: str = "tensor") -> TensorType:
        pattern = rf"{word}<(\*x|(?:(?:[0-9]{{1,19}}|\?)x)*)({'|'.join(_DTYPES)}|any)(?:, *([a-z0-9:]+))?>"
        dims, element, place = self.expect(pattern, "a type, such as tensor<?x3xf32>").groups()
        shape = None if dims == "*x" else tuple(None if dim == "?" else int(dim) for dim in dims.split("x")[:-1])
        return TensorType(_DTYPES.get(element), shape, None, place)


def _array_of(items: list[Any], type_: TensorType) -> Array | None:
    """The tensor with these elements, or None if they are not numbers that its type can hold."""
    if type_.dtype is None or type_.size is None or not all(isinstance(item, (int, float)) for item in items):
        return None
    stored = np.zeros(0, type_.dtype).real.dtype  # complex numbers are written as pairs
    widest_integer = "u8" if stored.kind == "u" and min(items, default=0) >= 0 else "i8"
    wide = "f8" if stored.kind == "f" else widest_integer
    try:
        with np.errstate(over="raise"):
            array = np.array(items, wide).astype(stored)
        is_exact = stored.kind == "f" or array.tolist() == items
        return array.view(type_.dtype).reshape(type_.dims) if is_exact else None
    except (ValueError, ArithmeticError, TypeError):
        return None


def _shown(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text.replace("\t", " "))


def _with_contents(stated: Type, inferred: Type) -> Type:
    """The stated type, with the known contents of a small tensor, which text does not show, from the inferred one."""
    if isinstance(stated, TensorType) and isinstance(inferred, TensorType) and stated.shape == inferred.shape:
        return TensorType(stated.dtype, stated.shape, inferred.known, stated.place)
    if isinstance(stated, ListType) and isinstance(inferred, ListType) and stated.elements and inferred.elements:
        return ListType(tuple(map(_with_contents, stated.elements, inferred.elements)))  # type: ignore[arg-type]
    return inferred if stated == SIZE else stated
