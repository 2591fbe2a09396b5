"""Render the primitives of `ir/formulas.py` as CUDA statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from newir.ir.formulas import Call, Constant, Coordinate, Expression, Input, Read, nodes, results_of
from newir.ir.types import BOOL, F32, F64, DType

_TYPE_NAMES = {BOOL: "bool", F32: "float", F64: "double"}
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_TEMPLATES = {
    "divide": "{0} / {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "where": "{0} ? {1} : {2}",
    # Not `fmaxf` and `fminf`, which drop a NaN.
    "max": "{0} < {1} ? {1} : {0}",
    "min": "{0} > {1} ? {1} : {0}",
    "cast": "{0}",
    "floor_divide": "floor_divide({0}, {1}, fault)",
    "modulo": "Bits({0}) - Bits(floor_divide({0}, {1}, fault)) * Bits({1})",
    "checked": "checked({0}, {1}, {2}, fault)",
}
_OF_FLOATS = {"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "negate": "-{0}"}
#: Signed overflow is undefined in C++, so integers are added as unsigned ones.
_OF_INTEGERS = {
    "add": "Bits({0}) + Bits({1})",
    "subtract": "Bits({0}) - Bits({1})",
    "multiply": "Bits({0}) * Bits({1})",
    "negate": "0 - Bits({0})",
    "abs": "{0} < 0 ? 0 - Bits({0}) : Bits({0})",
    "not": "~{0}",
    "shift_left": "Bits({0}) << ({1} & (8 * sizeof({0}) - 1))",
    "shift_right": "{0} >> ({1} & (8 * sizeof({0}) - 1))",
}

#: What the statements may call. Those that can fault need an argument `fault`.
HELPERS = """
typedef unsigned long long Bits;

template <class T> __device__ inline T floor_divide(T x, T y, long long* fault) {
  if (y == 0) {
    report(fault, DIVISION_FAULT);
    return 0;
  }
  if constexpr (T(-1) > T(1)) return x / y;
  else return y == -1 ? T(0 - Bits(x)) : T(x / y - (x % y != 0 && (x < 0) != (y < 0)));
}

// It gives even a bad index back, so whatever uses that must stay inside its array by itself.
__device__ inline long long checked(long long index, long long low, long long high, long long* fault) {
  if (index < low || index >= high) report(fault, INDEX_FAULT, index, low, high - 1);
  return index;
}
"""


def c_type(dtype: DType) -> str:
    if dtype in _TYPE_NAMES:
        return _TYPE_NAMES[dtype]
    signedness = "signed" if dtype.kind == "i" else "unsigned"
    return f"{signedness} {_INTEGERS[dtype.itemsize]}"


def _literal(node: Constant) -> str:
    if node.dtype.kind != "f":
        number = int(node.value)
        # A literal has no sign, and the least integer has no opposite.
        return f"{number}ull" if number >= 0 else f"{number + 1}ll - 1"
    if np.isfinite(node.value):
        return f"{float(node.value):.8e}f" if node.dtype == F32 else f"{float(node.value):.17e}"
    return f"__int_as_float({np.float32(node.value).view(np.int32)})"


def _call(node: Call, arguments: Sequence[str]) -> str:
    dtype = node.arguments[-1].dtype
    if node.name == "not" and dtype == BOOL:
        return f"!{arguments[0]}"
    if node.name == "abs" and dtype.kind == "u":
        return arguments[0]
    if node.name == "cast" and dtype.kind == "f" and node.dtype.kind in "iu" and node.dtype != np.uint64:
        return f"(long long){arguments[0]}"  # and then it wraps, as on the host
    of_kind = _OF_FLOATS if dtype.kind == "f" else _OF_INTEGERS
    template = _TEMPLATES.get(node.name) or of_kind.get(node.name)
    if template:
        return template.format(*arguments)
    return f"{_library_function(node.name, dtype)}({', '.join(arguments)})"


def _library_function(primitive: str, dtype: DType) -> str:
    if primitive == "rounded_product":
        return "__dmul_rn" if dtype == F64 else "__fmul_rn"
    of_doubles = "fabs" if primitive == "abs" else primitive
    return of_doubles if dtype == F64 else f"{of_doubles}f"


def statements(
    formula: Expression, element: Callable[[int], str], read: Callable[[int, Sequence[str]], str] | None = None
) -> tuple[list[str], list[str]]:
    """The lines that compute a formula, and the variable of each result. Coordinates are the variables `i0` on.

    `element(index)` is the text of an input's element, and `read(index, position)` that of one at another position.
    """
    names: dict[Expression, str] = {}
    lines = []
    for node in nodes(formula):
        arguments = [names[child] for child in node.children]
        match node:
            case Input(index=index):
                text = element(index)
            case Coordinate(axis=axis):
                text = f"i{axis}"
            case Read(index=index):
                assert read is not None
                text = read(index, arguments)
            case Constant():
                text = _literal(node)
            case _:
                assert isinstance(node, Call)
                text = _call(node, arguments)
        names[node] = f"t{len(names)}"
        lines.append(f"const {c_type(node.dtype)} {names[node]} = {text};")
    return lines, [names[result] for result in results_of(formula)]


@lru_cache(maxsize=1024)
def render(formula: Expression, inputs: tuple[str, ...], *targets: str) -> tuple[str, ...]:
    """Statements that assign the results of an elementwise formula of the expressions `inputs` to `targets`."""
    lines, results = statements(formula, inputs.__getitem__)
    return (*lines, *(f"{target} = {result};" for target, result in zip(targets, results)))


@lru_cache(maxsize=1024)
def device_function(name: str, formula: Expression, parameters: tuple[DType, ...]) -> str:
    """A statement that defines an elementwise formula as a lambda, whose parameters have these types."""
    declared = ", ".join(f"{c_type(dtype)} x{index}" for index, dtype in enumerate(parameters))
    lines, (result,) = statements(formula, lambda index: f"x{index}")
    return f"const auto {name} = []({declared}) {{ {' '.join(lines)} return {result}; }};"
