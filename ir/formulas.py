"""Formulas: typed expressions that say how to compute one element of a tensor.

An elementwise op declares its formula beside its reference, fusion composes formulas, and each back end renders the
few primitives here. Operators and the functions below build expressions; a Python number takes the type of the
expression beside it. Equal expressions are one object, so a formula is a DAG and `is` compares two of them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from newir.ir.types import BOOL, DTYPE_NAMES, F32, I64, DType
from newir.support.errors import OpError, require

#: What generated kernels can hold. A tensor of any other type stays with the references.
ELEMENT_TYPES = frozenset(dtype for dtype in DTYPE_NAMES if dtype.kind != "c" and dtype != np.float16)


@dataclass(frozen=True, eq=False)
class Expression:
    dtype: DType

    @property
    def children(self) -> tuple[Expression, ...]:
        return ()

    def __add__(self, other: Operand) -> Expression:
        return call("add", self, other)

    def __radd__(self, other: Operand) -> Expression:
        return call("add", other, self)

    def __sub__(self, other: Operand) -> Expression:
        return call("subtract", self, other)

    def __rsub__(self, other: Operand) -> Expression:
        return call("subtract", other, self)

    def __mul__(self, other: Operand) -> Expression:
        return call("multiply", self, other)

    def __rmul__(self, other: Operand) -> Expression:
        return call("multiply", other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return call("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Expression:
        return call("divide", other, self)

    def __floordiv__(self, other: Operand) -> Expression:
        return call("floor_divide", self, other)

    def __mod__(self, other: Operand) -> Expression:
        return call("modulo", self, other)

    def __neg__(self) -> Expression:
        return call("negate", self)

    def __lt__(self, other: Operand) -> Expression:
        return call("less", self, other)

    def __le__(self, other: Operand) -> Expression:
        return call("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expression:
        return call("less", other, self)

    def __ge__(self, other: Operand) -> Expression:
        return call("less_equal", other, self)

    def __and__(self, other: Operand) -> Expression:
        return call("and", self, other)

    def __or__(self, other: Operand) -> Expression:
        return call("or", self, other)

    def __xor__(self, other: Operand) -> Expression:
        return call("xor", self, other)

    def __invert__(self) -> Expression:
        return call("not", self)

    def __abs__(self) -> Expression:
        return call("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula has a value only when it runs; use where()")

    def __repr__(self) -> str:
        return _text(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _node, (type(self), *vars(self).values())


@dataclass(frozen=True, eq=False, repr=False)
class Input(Expression):
    """The element of an input at the position that is being computed. Written `x0`, or `x0.i64` if not float32."""

    index: int

    def __getitem__(self, position: Operand | tuple[Operand, ...]) -> Expression:
        """The input's element at another position, or zero if that is outside it."""
        indices = position if isinstance(position, tuple) else (position,)
        return _node(Read, self.dtype, self.index, tuple(cast(_lifted(each, I64), I64) for each in indices))


@dataclass(frozen=True, eq=False, repr=False)
class Read(Expression):
    index: int
    position: tuple[Expression, ...]

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.position


@dataclass(frozen=True, eq=False, repr=False)
class Coordinate(Expression):
    """Along one axis, the position that is being computed. Written `i0`."""

    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Expression):
    bits: bytes  # so that 0.0 and -0.0 are different constants

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


@dataclass(frozen=True, eq=False, repr=False)
class Call(Expression):
    """A primitive, or `cast`, or `results`: the several results of one kernel."""

    name: str
    arguments: tuple[Expression, ...]

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.arguments


Operand: TypeAlias = Expression | int | float
Node = TypeVar("Node", bound=Expression)

_interned: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()


def _node(kind: type[Node], *fields: Any) -> Node:
    key = (kind, *fields)
    node: Node | None = _interned.get(key)
    if node is None:
        node = _interned[key] = kind(*fields)
    return node


class Primitive(NamedTuple):
    """
    kinds:  NumPy's letters for the types that its arguments may have. They all have the same one.
    cost:   roughly, in instructions.
    faults: whether it can end the run.
    """

    arity: int
    kinds: str
    cost: int = 1
    gives_bool: bool = False
    faults: bool = False


#: The C library's functions of these names. A back end may have faster forms of its own.
LIBRARY = "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 sin sinh tan tanh"
PRIMITIVES = {
    **dict.fromkeys(["add", "subtract", "multiply"], Primitive(2, "fiu")),
    "rounded_product": Primitive(2, "f"),
    "divide": Primitive(2, "f", 4),
    # As in Python, but a divisor of zero is a fault.
    **dict.fromkeys(["floor_divide", "modulo"], Primitive(2, "iu", 40, faults=True)),
    **dict.fromkeys(["negate", "abs"], Primitive(1, "fiu")),
    **dict.fromkeys(["less", "less_equal", "equal", "not_equal"], Primitive(2, "bfiu", gives_bool=True)),
    **dict.fromkeys(["and", "or", "xor"], Primitive(2, "biu")),
    "not": Primitive(1, "biu"),
    # The count is taken modulo the width. A right shift keeps the sign of a signed type.
    **dict.fromkeys(["shift_left", "shift_right"], Primitive(2, "iu")),
    # If either is NaN, they give the first.
    **dict.fromkeys(["min", "max"], Primitive(2, "fiu")),
    "where": Primitive(3, "bfiu"),
    "checked": Primitive(3, "i", 3, faults=True),
    "copysign": Primitive(2, "f"),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint"], Primitive(1, "f")),
    "sqrt": Primitive(1, "f", 4),
    **dict.fromkeys(LIBRARY.split(), Primitive(1, "f", 18)),
    **dict.fromkeys(["atan2", "fmod", "nextafter", "pow"], Primitive(2, "f", 40)),
}


def argument(index: int, dtype: DType = F32) -> Input:
    return _node(Input, dtype, index)


def coordinate(axis: int) -> Expression:
    return _node(Coordinate, I64, axis)


def constant(value: Any, dtype: DType = F32) -> Expression:
    """The number is cast as an array's element would be."""
    with np.errstate(all="ignore"):
        return _node(Constant, dtype, np.asarray(value).astype(dtype).tobytes())


def _lifted(operand: Operand, dtype: DType) -> Expression:
    return operand if isinstance(operand, Expression) else constant(operand, dtype)


def call(name: str, *operands: Operand) -> Expression:
    primitive = PRIMITIVES[name]
    require(len(operands) == primitive.arity, f"{name} takes {primitive.arity} arguments, got {len(operands)}")
    conditions = (cast(_lifted(operands[0], BOOL), BOOL),) if name == "where" else ()
    values = operands[len(conditions) :]
    dtypes = {each.dtype for each in values if isinstance(each, Expression)} or {F32}
    dtype = dtypes.pop()
    if dtypes or dtype.kind not in primitive.kinds:
        raise OpError(f"{name} is not defined for {' and '.join(sorted(map(str, (dtype, *dtypes))))}")
    arguments = (*conditions, *(_lifted(each, dtype) for each in values))
    return _node(Call, BOOL if primitive.gives_bool else dtype, name, arguments)


def cast(x: Expression, dtype: DType) -> Expression:
    if x.dtype == dtype:
        return x
    return constant(x.value, dtype) if isinstance(x, Constant) else _node(Call, dtype, "cast", (x,))


def where(condition: Operand, x: Operand, y: Operand) -> Expression:
    return call("where", condition, x, y)


def equal(x: Operand, y: Operand) -> Expression:
    return call("equal", x, y)


def differ(x: Operand, y: Operand) -> Expression:
    return call("not_equal", x, y)


def is_nan(x: Expression) -> Expression:
    return differ(x, x)


def at_least(x: Operand, low: Operand) -> Expression:
    return call("max", x, low)


def at_most(x: Operand, high: Operand) -> Expression:
    return call("min", x, high)


def clamp(x: Operand, low: Operand, high: Operand) -> Expression:
    return at_most(at_least(x, low), high)


def rounded(x: Expression, factor: Operand) -> Expression:
    """A product that is not contracted with a later sum, for where its last bit decides something."""
    return call("rounded_product", x, factor)


def logistic(x: Expression) -> Expression:
    return 1 / (1 + call("exp", -x))


def checked(index: Expression, low: Operand, high: Operand) -> Expression:
    """An index, as int64. The run ends in an error unless `low <= index < high`."""
    return call("checked", cast(index, I64), low, high)


def results(*formulas: Expression) -> Expression:
    """One formula that gives several results."""
    return formulas[0] if len(formulas) == 1 else _node(Call, formulas[0].dtype, "results", formulas)


def results_of(formula: Expression) -> tuple[Expression, ...]:
    return formula.arguments if isinstance(formula, Call) and formula.name == "results" else (formula,)


#: The formula of a plain copy of float32, and the epilogue of a layer that has none.
IDENTITY = argument(0)


@lru_cache(maxsize=4096)
def nodes(formula: Expression) -> tuple[Expression, ...]:
    """Every expression that the results need, once, after those that it uses."""
    found: dict[Expression, None] = {}

    def visit(node: Expression) -> None:
        if node not in found:
            for child in node.children:
                visit(child)
            found[node] = None

    for result in results_of(formula):
        visit(result)
    return tuple(found)


@lru_cache(maxsize=4096)
def cost(formula: Expression) -> int:
    """An estimate of how many instructions a formula takes for one element."""
    calls = [node.name for node in nodes(formula) if isinstance(node, Call)]
    reads = sum(isinstance(node, Read) for node in nodes(formula))
    return 4 * reads + sum(PRIMITIVES[name].cost if name in PRIMITIVES else 1 for name in calls)


@lru_cache(maxsize=4096)
def inputs_of(formula: Expression) -> frozenset[tuple[int, DType]]:
    """The number and the type of each input that it reads."""
    return frozenset((node.index, node.dtype) for node in nodes(formula) if isinstance(node, (Input, Read)))


@lru_cache(maxsize=4096)
def is_indexed(formula: Expression) -> bool:
    """Whether it depends on the position that is being computed, beyond its inputs' elements there."""
    return any(isinstance(node, (Read, Coordinate)) for node in nodes(formula))


def can_fault(formula: Expression) -> bool:
    names = {node.name for node in nodes(formula) if isinstance(node, Call)}
    return any(PRIMITIVES[name].faults for name in names & PRIMITIVES.keys())


@lru_cache(maxsize=4096)
def substitute(formula: Expression, inputs: tuple[Expression, ...]) -> Expression:
    """An elementwise formula with these expressions in place of its inputs."""
    new: dict[Expression, Expression] = {}
    for node in nodes(formula):
        if isinstance(node, Call):
            new[node] = _node(Call, node.dtype, node.name, tuple(new[each] for each in node.arguments))
        else:
            new[node] = inputs[node.index] if isinstance(node, Input) else node
    return results(*(new[result] for result in results_of(formula)))


# The text of a formula is a line of Python, such as `t0 = x0 + x1; t0 * max(t0, 0.0)`. See `formula_parser`.

_INFIX = {
    "multiply": ("*", 6),
    "divide": ("/", 6),
    "floor_divide": ("//", 6),
    "modulo": ("%", 6),
    "add": ("+", 5),
    "subtract": ("-", 5),
    "and": ("&", 4),
    "xor": ("^", 3),
    "or": ("|", 2),
    "less": ("<", 1),
    "less_equal": ("<=", 1),
    "equal": ("==", 1),
    "not_equal": ("!=", 1),
}
_ATOM = 7  # the precedence of what needs no brackets


@lru_cache(maxsize=1024)
def _text(formula: Expression) -> str:
    uses = Counter(child for node in nodes(formula) for child in node.children)
    uses.update(results_of(formula))
    texts: dict[Expression, tuple[str, int]] = {}
    statements: list[str] = []
    for node in nodes(formula):
        texts[node] = _node_text(node, [texts[child] for child in node.children])
        if uses[node] > 1 and node.children:
            statements.append(f"t{len(statements)} = {texts[node][0]}")
            texts[node] = f"t{len(statements) - 1}", _ATOM
    return "; ".join([*statements, ", ".join(texts[result][0] for result in results_of(formula))])


def _node_text(node: Expression, children: Sequence[tuple[str, int]]) -> tuple[str, int]:
    """The text of one expression, and its precedence."""
    type_name = DTYPE_NAMES[node.dtype]
    listed = ", ".join(text for text, _ in children)

    def bracketed(position: int, least: int) -> str:
        text, precedence = children[position]
        return text if precedence >= least else f"({text})"

    match node:
        case Coordinate(axis=axis):
            return f"i{axis}", _ATOM
        case Constant():
            number = str(int(node.value) if node.dtype == BOOL else node.value)
            return (number if node.dtype == F32 else f"{type_name}({number})"), _ATOM
        case Input(index=index) | Read(index=index):
            name = f"x{index}" if node.dtype == F32 else f"x{index}.{type_name}"
            return (name if isinstance(node, Input) else f"{name}[{listed or '()'}]"), _ATOM
        case Call(name=name) if name in _INFIX:
            symbol, precedence = _INFIX[name]
            left = bracketed(0, precedence + PRIMITIVES[name].gives_bool)  # Python would chain comparisons
            return f"{left} {symbol} {bracketed(1, precedence + 1)}", precedence
        case Call(name="not"):
            return f"~{bracketed(0, _ATOM)}", _ATOM
        case Call(name="negate") if not isinstance(node.arguments[0], Constant):
            return f"-{bracketed(0, _ATOM)}", _ATOM
    assert isinstance(node, Call)
    return f"{type_name if node.name == 'cast' else node.name}({listed})", _ATOM
