"""Call an op's gradient rule, handing it just what its parameters name."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from newir.ir.builder import Builder
from newir.ir.core import Operation, Value
from newir.ir.rules.adjoints import blank_like, is_complex, sum_to
from newir.ir.schema import OpDef
from newir.ir.types import ArrayType, ListType, TensorType, Type

#: The gradient of a tensor or of a tensor array, or those of a list's tensors. None stands for zeros.
Cotangent: TypeAlias = "Value | list[Value | None] | None"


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
    definition, derivative = op.definition, op.definition.derivative
    assert derivative is not None
    _, *parameters = inspect.signature(derivative.rule).parameters.values()
    operands: dict[str, Any] = dict(zip(definition.positions, op.operands))
    if definition.variadic:
        operands[definition.operands[-1].name] = list(op.operands[len(definition.operands) - 1 :])
    values = dict(zip(derivative.results, op.results)) | operands
    seeds = {f"d{name}": pair for name, pair in zip(derivative.results, zip(op.results, cotangents))}
    if all(seeds[each.name][1] is None for each in parameters if each.name in seeds):
        return
    arguments: dict[str, Any] = {}
    for each in parameters:
        if each.kind is each.VAR_KEYWORD:
            arguments |= op.attrs
        elif each.kind is each.KEYWORD_ONLY:
            arguments[each.name] = op.attrs[each.name]
        elif each.name in values:
            arguments[each.name] = _unpacked(b, values[each.name])
        elif each.name not in seeds:
            like = _unpacked(b, values[each.name.removesuffix("_like")])
            arguments[each.name] = (
                [blank_like(b, x) for x in like] if type(like) is list else like and blank_like(b, like)
            )
        elif seeds[each.name][1] is not None or each.default is each.empty:
            arguments[each.name] = _filled(b, *seeds[each.name])
    tensors = [v for slot, v in zip(definition.slots(len(op.operands)), op.operands) if v and not slot.kind.host]
    for name, gradient in derivative.rule(b, **arguments).items():
        operand = operands[name]
        if operand is None or gradient is None:
            continue
        if isinstance(operand, list):
            yield from zip(operand, gradient, strict=True)
        elif definition.elementwise and len(tensors) > 1:
            yield operand, sum_to(b, gradient, operand, [each for each in tensors if each is not operand])
        else:
            is_list = isinstance(operand.type, ListType) and isinstance(gradient, Value)
            yield operand, [*b.elements(gradient)] if is_list else gradient


def _unpacked(b: Builder, value: Any) -> Any:
    if not (isinstance(value, Value) and isinstance(value.type, ListType)):
        return value
    combine = value.producer("builtin.combine")
    return combine.inputs if combine else b.elements(value)


def _filled(b: Builder, result: Value, cotangent: Cotangent) -> Value | list[Value]:
    if isinstance(cotangent, Value):
        return cotangent
    if not isinstance(result.type, ListType):
        return zeros_like(b, result)
    elements = b.elements(result)
    return [each or zeros_like(b, like) for each, like in zip(cotangent or [None] * len(elements), elements)]
