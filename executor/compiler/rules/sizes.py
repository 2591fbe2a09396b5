"""Shape arithmetic. An op on small integer tensors that come from shapes and constants becomes arithmetic on sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from newir.executor.compiler.eligibility import formula_of
from newir.executor.compiler.lowering.site import Site
from newir.executor.compiler.lowering.values import Lowered, Result, Sizes
from newir.executor.dialect import SIZE_TYPES
from newir.ir.core import Value
from newir.ir.formulas import Call, Constant, Expression, Input, nodes
from newir.ir.runtime.expansion import evaluator
from newir.ir.runtime.transfer import HOST
from newir.ir.types import BOOL, I64, MAX_KNOWN, Array, ListType, TensorType, Type
from newir.kernels import sizes
from newir.kernels.sizes import Size
from newir.support.errors import FAILURES

#: Their results are some of their first operand's elements, and their other operands only say which.
_MOVES = frozenset(
    f"pd.{name}"
    for name in """assign concat expand flatten gather reshape reverse slice split split_with_num squeeze stack
    strided_slice tile transpose unsqueeze unstack""".split()  # noqa: SIM905
)
_PRIMITIVES: dict[str, Callable[..., Size]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "negate": lambda a: -a,
    "abs": lambda a: sizes.maximum(a, -a),
    "floor_divide": sizes.floor_divide,
    "modulo": lambda a, b: a - sizes.floor_divide(a, b) * b,
    "min": sizes.minimum,
    "max": sizes.maximum,
    "less": sizes.less,
    "less_equal": sizes.less_equal,
    "equal": sizes.equal,
    "not_equal": sizes.not_equal,
    "where": sizes.select,
}
_LOGIC: dict[str, Callable[..., Size]] = {
    "and": lambda a, b: sizes.every([a, b]),
    "or": sizes.either,
    "xor": sizes.not_equal,
    "not": sizes.negate,
}
_LARGEST_LITERAL = 2**31  # beyond it, arithmetic may be meant to wrap, which that on sizes does not


def as_sizes(site: Site) -> Result:
    """The op's result, if it is sizes."""
    op = site.op
    values = site.values
    if len(op.results) != 1 or not op.inputs or not _can_be_sizes(op.result.type):
        return None
    x = values[op.inputs[0]]
    if op.name in ("pd.shape", "pd.shape64", "pd.numel") and op.inputs[0].tensor.shape is not None:
        values.require_defined(x)
        return Sizes((sizes.product(values.shape(x)),) if op.name == "pd.numel" else values.shape(x))
    if op.name == "builtin.pack_ints" and x.elements:
        return Sizes(tuple(values.items(element, 1)[0] for element in x.elements))
    if any(each.items is None for each in x.elements or [x]):
        return None
    if op.name in _MOVES:
        return _moved(site, x)
    if op.name in ("pd.prod", "pd.sum") and op.result.tensor.size == 1 and op.inputs[1].tensor.contents is not None:
        return Sizes(((sizes.product if op.name == "pd.prod" else sum)(x.items or ()),))
    return _computed(site) if op.definition.element else None


def _can_be_sizes(type_: Type) -> bool:
    if isinstance(type_, ListType):
        return bool(type_.elements) and all(map(_can_be_sizes, type_.elements or ()))
    if not isinstance(type_, TensorType) or type_.dtype is None or type_.place not in (None, HOST):
        return False
    return type_.dtype in SIZE_TYPES and type_.size is not None and type_.size <= MAX_KNOWN and None not in type_.dims


def _known_shape(value: Value) -> list[int]:
    return [dim for dim in value.tensor.dims if dim is not None]


def _moved(site: Site, x: Lowered) -> Result:
    """The op's reference, run on the elements' positions, shows where each goes."""
    op = site.op
    items: list[Size] = []

    def positions(each: Lowered) -> Array:
        start = len(items)
        items.extend(each.items or ())
        return np.arange(start, len(items)).reshape(_known_shape(each.source))

    def picked(found: Array) -> Sizes:
        return Sizes(tuple(items[position] for position in found.ravel().tolist()))

    if any(value.tensor.contents is None for value in op.inputs[1:]):
        return None
    first = [*map(positions, x.elements)] if x.elements else positions(x)
    others = [np.array(each.tensor.contents, I64).reshape(_known_shape(each)) for each in op.inputs[1:]]
    try:
        (found,) = evaluator(op.definition, op.attrs, len(op.operands))([first, *others])
    except FAILURES:  # an error only if the op is reached
        return None
    return [*map(picked, found)] if isinstance(found, list) else picked(found)


def _computed(site: Site) -> Result:
    op = site.op
    elementwise = formula_of(op)
    if elementwise is None or not all(map(_has_form_on_sizes, nodes(elementwise.formula))):
        return None
    columns = []
    for position in elementwise.inputs:
        x = site.values[op.inputs[position]]
        if x.items is None or any(isinstance(item, int) and abs(item) > _LARGEST_LITERAL for item in x.items):
            return None
        spread = np.broadcast_to(np.arange(len(x.items)).reshape(_known_shape(x.source)), _known_shape(op.result))
        columns.append([x.items[index] for index in spread.ravel().tolist()])
    return Sizes(tuple(_evaluated(site, elementwise.formula, row) for row in zip(*columns)))


def _has_form_on_sizes(node: Expression) -> bool:
    if node.dtype not in SIZE_TYPES:
        return False
    if isinstance(node, Constant):
        return abs(int(node.value)) <= _LARGEST_LITERAL
    is_logic = isinstance(node, Call) and node.name in _LOGIC and node.dtype == BOOL
    return not isinstance(node, Call) or is_logic or node.name in _PRIMITIVES or node.name == "cast"


def _evaluated(site: Site, formula: Expression, inputs: Sequence[Size]) -> Size:
    found: dict[Expression, Size] = {}
    for node in nodes(formula):
        arguments = [found[child] for child in node.children]
        match node:
            case Input(index=index):
                found[node] = inputs[index]
            case Constant():
                found[node] = int(node.value)
            case Call(name="cast"):
                found[node] = sizes.not_equal(arguments[0], 0) if node.dtype == BOOL else arguments[0]
            case Call(name=name):
                if name in ("floor_divide", "modulo"):
                    site.e.require(sizes.not_equal(arguments[1], 0), "integer division by zero")
                found[node] = (_LOGIC.get(name) or _PRIMITIVES[name])(*arguments)
    return found[formula]
