"""Text to a formula. The text is parsed as a line of Python, and is never run as one."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from newir.ir.formulas import ELEMENT_TYPES, Expression, Input, argument, call, cast, constant, coordinate, results
from newir.ir.types import DTYPE_NAMES
from newir.support.errors import OpError

_TYPES = {DTYPE_NAMES[dtype]: dtype for dtype in ELEMENT_TYPES}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "modulo",
    ast.USub: "negate",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Invert: "not",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}


def parse_formula(text: str) -> Expression:
    """The formula that a text stands for."""
    names: dict[str, Expression] = {}
    try:
        *definitions, last = ast.parse(text).body
        for statement in definitions:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    names[name] = _parsed(value, names)
                case _:
                    raise SyntaxError
        if not isinstance(last, ast.Expr):
            raise SyntaxError
        listed = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
        return results(*(_parsed(each, names) for each in listed))
    except (SyntaxError, ValueError, LookupError, OverflowError, RecursionError, MemoryError):
        raise OpError(f"{text[:200]!r} is not a formula") from None


def _number(tree: ast.expr) -> int | float | None:
    match tree:
        case ast.Constant(value=int() | float() as value):
            return value
        case ast.Name(id="inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand) if (magnitude := _number(operand)) is not None:
            return -magnitude
    return None


def _parsed(tree: ast.expr, names: dict[str, Expression]) -> Expression:
    def parsed(trees: Iterable[ast.expr]) -> list[Expression]:
        return [_parsed(each, names) for each in trees]

    if (number := _number(tree)) is not None:
        return constant(number)
    match tree:
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.Name(id=name) if name[0] in "xi":
            return argument(int(name[1:])) if name[0] == "x" else coordinate(int(name[1:]))
        case ast.Attribute(value=ast.Name(id=name), attr=type_name) if name[0] == "x":
            return argument(int(name[1:]), _TYPES[type_name])
        case ast.Subscript(value=value, slice=position) if isinstance(source := _parsed(value, names), Input):
            return source[tuple(parsed(position.elts if isinstance(position, ast.Tuple) else [position]))]
        case ast.BinOp(left=left, op=operator, right=right):
            return call(_OPERATORS[type(operator)], *parsed([left, right]))
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            return call(_OPERATORS[type(comparison)], *parsed([left, right]))
        case ast.UnaryOp(op=sign, operand=operand):
            return call(_OPERATORS[type(sign)], *parsed([operand]))
        case ast.Call(func=ast.Name(id=name), args=[operand], keywords=[]) if name in _TYPES:
            number = _number(operand)
            return cast(_parsed(operand, names), _TYPES[name]) if number is None else constant(number, _TYPES[name])
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
            return call(name, *parsed(operands))
    raise SyntaxError
