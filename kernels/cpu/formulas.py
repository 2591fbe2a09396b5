"""Render the primitives of `ir/formulas.py` as LLVM vectors."""

from __future__ import annotations

from collections.abc import Sequence

from newir.ir.formulas import Call, Constant, Expression, Input, nodes, results_of
from newir.ir.types import BOOL, F32, F64
from newir.kernels.cpu import vecmath
from newir.kernels.cpu.kernel import KernelCode
from newir.kernels.cpu.values import Bool, Span, Vec
from newir.kernels.faults import Fault

_FLOAT_OPCODES = {
    "add": "fadd contract",
    "subtract": "fsub contract",
    "multiply": "fmul contract",
    "rounded_product": "fmul",
    "divide": "fdiv",
}
#: They serve bools too.
_INTEGER_OPCODES = {"add": "add", "subtract": "sub", "multiply": "mul", "and": "and", "or": "or", "xor": "xor"}
_RELATIONS = {"less": "lt", "less_equal": "le", "equal": "eq", "not_equal": "ne"}
_INTRINSICS = ("copysign", "floor", "ceil", "trunc", "rint", "sqrt")


def evaluate(k: KernelCode, formula: Expression, inputs: Sequence[Vec], span: Span) -> list[Vec]:
    """Emit an elementwise formula of some vectors, and return its results."""
    values: dict[Expression, Vec] = {}
    for node in nodes(formula):
        if isinstance(node, Input):
            values[node] = inputs[node.index]
        else:
            values[node] = render(k, node, [values[child] for child in node.children], span)
    return [values[result] for result in results_of(formula)]


def render(k: KernelCode, node: Expression, arguments: Sequence[Vec], span: Span) -> Vec:
    """Emit a constant or a call. Lanes outside the span hold anything, and must not fault."""
    if isinstance(node, Constant):
        return k.constant(node.value, span.width, node.dtype)
    assert isinstance(node, Call)
    name = node.name
    x, *others = arguments
    is_float = x.dtype.kind == "f"
    opcodes = _FLOAT_OPCODES if is_float else _INTEGER_OPCODES
    if name in opcodes:
        return x.binary(opcodes[name], others[0])
    if name in _RELATIONS:
        return Vec(k, BOOL, x.width, x.compare(_RELATIONS[name], others[0]).name)
    if name in _INTRINSICS:
        return x.intrinsic(name, *others)
    match name:
        case "cast":
            return x.cast(node.dtype)
        case "where":
            return x.truth().select(*others)
        case "max":
            return x.at_least(others[0])
        case "min":
            return x.at_most(others[0])
        case "negate":
            return -x if is_float else _negated(x)
        case "abs":
            return x.intrinsic("fabs") if is_float else (x < 0).select(_negated(x), x)
        case "not":
            return x.binary("xor", -1)
        case "shift_left":
            return _shifted(x, "shl", others[0])
        case "shift_right":
            return _shifted(x, "ashr" if x.dtype.kind == "i" else "lshr", others[0])
        case "floor_divide" | "modulo":
            quotient, remainder = _divide(k, x, others[0], span)
            return quotient if name == "floor_divide" else remainder
        case "checked":
            return _checked(k, x, others[0], others[1], span)
    if x.dtype == F32 and name in vecmath.FUNCTIONS:
        return vecmath.FUNCTIONS[name](x)
    return _from_library(k, name, arguments)


def _negated(integers: Vec) -> Vec:
    return integers.lift(0).binary("sub", integers)


def _shifted(x: Vec, opcode: str, count: Vec) -> Vec:
    """The count is taken modulo the width, since LLVM leaves a larger one undefined."""
    width = 8 * x.dtype.itemsize
    return x.binary(opcode, count.binary("and", width - 1))


def _active(k: KernelCode, lanes: Bool, span: Span) -> Bool:
    """Those of the lanes that are inside the span."""
    return lanes if span.is_whole else lanes & k.mask(span)


def _checked(k: KernelCode, index: Vec, low: Vec, high: Vec, span: Span) -> Vec:
    """End the run unless `low <= index < high`."""
    outside = _active(k, (index < low) | index.compare("ge", high), span)
    with k.when(outside.any()):
        lane = outside.first()
        k.fail(Fault.INDEX, index.integer(lane), low.integer(lane), high.integer(lane) - 1)
    return index


def _divide(k: KernelCode, x: Vec, y: Vec, span: Span) -> tuple[Vec, Vec]:
    """The quotient, rounded down, and the remainder, which has the sign of `y`."""
    is_zero = y.compare("eq", 0)
    with k.when(_active(k, is_zero, span).any()):
        k.fail(Fault.DIVISION)
    if x.dtype.kind == "u":
        divisor = is_zero.select(y.lift(1), y)
        quotient = x.binary("udiv", divisor)
        return quotient, x.binary("sub", quotient.binary("mul", y))
    negates = y.compare("eq", -1)  # the processor would trap on the least integer over -1
    divisor = (is_zero | negates).select(y.lift(1), y)
    truncated = negates.select(_negated(x), x.binary("sdiv", divisor))
    rest = x.binary("sub", truncated.binary("mul", y))
    signs_differ = rest.binary("xor", y) < 0
    is_too_high = rest.compare("ne", 0) & signs_differ
    quotient = is_too_high.select(truncated.binary("sub", 1), truncated)
    remainder = is_too_high.select(rest.binary("add", y), rest)
    return quotient, remainder


def _from_library(k: KernelCode, name: str, arguments: Sequence[Vec]) -> Vec:
    """Call the C library for each lane."""
    result = arguments[0]
    function = name if result.dtype == F64 else f"{name}f"
    for lane in range(result.width):
        elements = [each.lane(lane) for each in arguments]
        value = elements[0].like(k.call(elements[0].type, function, *elements))
        result = result.like(f"insertelement {result}, {value}, i32 {lane}")
    return result
