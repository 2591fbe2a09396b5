"""Call an op's gradient rule, handing it just what its parameters name."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.rules.adjoints import blank_like, is_complex, sum_to
from newir.ir.schema import OpDef
from newir.ir.types import ArrayType, ListType, TensorType, Type

#: The gradient of a tensor or of a tensor array, or those of a list's tensors. None stands for zeros.
Cotangent: TypeAlias = "Value | list[Value | None] | None"

#: What a rule is given for an operand or a result. None is an optional operand that was left out.
_Argument: TypeAlias = Value | list[Value] | None


def is_differentiable(type_: Type) -> bool:
    if isinstance(type_, ListType):
        return type_.elements is None or any(map(is_differentiable, type_.elements))
    if isinstance(type_, ArrayType):
        return type_.element is not None and is_differentiable(type_.element)
    return isinstance(type_, TensorType) and type_.kind in "fc?"


def is_constant(definition: OpDef) -> bool:
    """Whether the op was declared with `no_gradient`."""
    return definition.derivative is not None and definition.derivative.rule.__code__.co_argcount == 1


def zeros_like(b: Builder, value: Value) -> Value:
    return b.create_array() if isinstance(value.type, ArrayType) else b.full_like(blank_like(b, value), 0)


def apply_rule(b: Builder, op: Operation, cotangents: Sequence[Cotangent]) -> Iterator[tuple[Value, Cotangent]]:
    """Each operand that the rule gives a gradient for, with that gradient."""
    # Rules are written for the conjugates of complex gradients. See `newir.ir.rules.adjoints`.
    for operand, gradient in _apply_rule(b, op, [_conjugated(b, each) for each in cotangents]):
        yield operand, _conjugated(b, gradient)


def _conjugated(b: Builder, cotangent: Cotangent) -> Cotangent:
    if isinstance(cotangent, list):
        return [b.conj(each) if each and is_complex(each) else each for each in cotangent]
    return b.conj(cotangent) if cotangent and is_complex(cotangent) else cotangent


def _apply_rule(b: Builder, op: Operation, cotangents: Sequence[Cotangent]) -> Iterator[tuple[Value, Cotangent]]:
    definition = op.definition
    assert definition.derivative is not None
    operands: dict[str, _Argument] = dict(zip(definition.positions, op.operands))
    if definition.variadic:
        rest = op.operands[len(definition.operands) - 1 :]
        operands[definition.operands[-1].name] = [value for value in rest if value is not None]
    arguments = _rule_arguments(b, op, operands, cotangents)
    if arguments is None:
        return
    slots = definition.slots(len(op.operands))
    tensors = [value for slot, value in zip(slots, op.operands) if value is not None and not slot.kind.host]
    for name, gradient in definition.derivative.rule(b, **arguments).items():
        operand = operands[name]
        if operand is None or gradient is None:
            continue
        if isinstance(operand, list):
            yield from zip(operand, gradient, strict=True)
        elif definition.elementwise and len(tensors) > 1:  # undo the broadcast
            others = [each for each in tensors if each is not operand]
            yield operand, sum_to(b, gradient, operand, others)
        elif isinstance(operand.type, ListType) and isinstance(gradient, Value):
            yield operand, [*b.elements(gradient)]
        else:
            yield operand, gradient


def _rule_arguments(
    b: Builder, op: Operation, operands: dict[str, _Argument], cotangents: Sequence[Cotangent]
) -> dict[str, object] | None:
    """The keyword arguments of the op's rule, or None if there is none of the gradients that it takes.

    A parameter's name says what it is: an operand or a result `x`, the gradient `dx` of a result, or `x_like`, which
    has only the shape and the element type of `x`. Keyword-only parameters are attributes.
    """
    derivative = op.definition.derivative
    assert derivative is not None
    _builder, *parameters = inspect.signature(derivative.rule).parameters.values()
    results = dict(zip(derivative.results, op.results))
    values = results | operands
    seeds = {f"d{name}": cotangent for name, cotangent in zip(results, cotangents)}
    if all(seeds.get(parameter.name) is None for parameter in parameters):
        return None
    arguments: dict[str, object] = {}
    for parameter in parameters:
        name = parameter.name
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments |= op.attrs
        elif parameter.kind is parameter.KEYWORD_ONLY:
            arguments[name] = op.attrs[name]
        elif name in values:
            arguments[name] = _unpacked(b, values[name])
        elif name not in seeds:
            arguments[name] = _blanks_like(b, _unpacked(b, values[name.removesuffix("_like")]))
        elif seeds[name] is not None or parameter.default is parameter.empty:
            arguments[name] = _filled(b, results[name.removeprefix("d")], seeds[name])
    return arguments


def _blanks_like(b: Builder, like: _Argument) -> _Argument:
    if isinstance(like, list):
        return [blank_like(b, each) for each in like]
    return None if like is None else blank_like(b, like)


def _unpacked(b: Builder, value: _Argument) -> _Argument:
    """Turn a value of list type into a Python list of its elements."""
    if not (isinstance(value, Value) and isinstance(value.type, ListType)):
        return value
    combine = value.producer("builtin.combine")
    return combine.inputs if combine else b.elements(value)


def _filled(b: Builder, result: Value, cotangent: Cotangent) -> Value | list[Value]:
    """The gradient of a result, with zeros wherever it has none."""
    if isinstance(cotangent, Value):
        return cotangent
    if not isinstance(result.type, ListType):
        return zeros_like(b, result)
    elements = b.elements(result)
    return [each or zeros_like(b, like) for each, like in zip(cotangent or [None] * len(elements), elements)]
