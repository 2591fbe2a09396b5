"""Merge chains of elementwise ops into one formula, and that into the kernel that feeds it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from newir.executor.compiler.eligibility import is_float32, is_image
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.rules.shapes import with_rank
from newir.ir.schema import OpDef
from newir.kernels.formulas import FORMULAS, Expression, cost, substitute

_MAX_COST, _MAX_INPUTS = 120, 12
_SYNONYMS = {"swish": "silu"}


def _formula_name(definition: OpDef) -> str | None:
    name = definition.name.removeprefix("pd.")
    return found if definition.elementwise and (found := _SYNONYMS.get(name, name)) in FORMULAS else None


def _map(b: Builder, inputs: Sequence[Value], formula: Expression) -> Any:
    distinct = list(dict.fromkeys(inputs))
    return b.call("fused.map", *distinct, formula=substitute(formula, [distinct.index(value) for value in inputs]))


@pattern(lambda definition: _formula_name(definition) is not None)
def elementwise_is_a_formula(b: Builder, op: Operation) -> Any:
    """Its arguments are the op's operands, then its attributes. Those known on the host become literals."""
    inputs: list[Value] = []
    arguments: list[Expression] = []
    for slot, value in zip(op.definition.operands, op.inputs):
        if slot.kind.host and value.tensor.item is None:
            return None
        arguments.append(float(value.tensor.item) if slot.kind.host else len(inputs))
        inputs += [] if slot.kind.host else [value]
    if op.result.fixed or not all(is_float32(value.type) for value in (*inputs, op.result)):
        return None
    if op.name == "pd.gelu":
        return _map(b, inputs, ("gelu_tanh" if op.attrs["approximate"] else "gelu", 0))
    return _map(b, inputs, (_formula_name(op.definition), *arguments, *op.attrs.values()))


@pattern("pd.add_n")
def add_n_is_a_formula(b: Builder, op: Operation) -> Any:
    """Where the shapes are known to be equal, since a formula would broadcast them."""
    combine, shape = op.inputs[0].producer("builtin.combine"), op.result.tensor.shape
    if not combine or op.result.fixed or not is_float32(op.result.type) or len(combine.inputs) > _MAX_INPUTS:
        return None
    if shape is None or None in shape or any(value.tensor.shape != shape for value in combine.inputs):
        return None
    formula: Expression = 0
    for index in range(1, len(combine.inputs)):
        formula = ("add", formula, index)
    return _map(b, combine.inputs, formula)


def _absorbable(op: Operation, value: Value) -> Operation | None:
    """The producer of `value`, if only `op` needs it, and computing it inside `op` repeats no work."""
    producer, own, result = value.producer(), value.tensor.shape, op.result.tensor.shape
    if producer is None or "formula" not in producer.attrs or len(value.users) > 1 or producer.block is not op.block:
        return None
    if own is not None and result is not None and any(a == 1 != b for a, b in zip(with_rank(own, len(result)), result)):
        return None
    return producer if len(op.inputs) + len(producer.inputs) <= _MAX_INPUTS else None


def _merged(op: Operation, value: Value, inner: Expression, inputs: list[Any]) -> Expression | None:
    """The formula of `op` with `inner` in place of `value`. `inputs`, those of `inner`, gains the others."""
    inputs += [other for other in op.inputs if other is not value and other not in inputs]
    formula = substitute(op.attrs["formula"], [inner if each is value else inputs.index(each) for each in op.inputs])
    return formula if cost(formula) <= _MAX_COST else None


@pattern("fused.map")
def fuse_epilogue(b: Builder, op: Operation) -> Any:
    """A formula of a layer's result runs while that is in registers."""
    for value in op.inputs:
        if (layer := _absorbable(op, value)) and layer.name != "fused.map":
            own = len(layer.definition.operands) - 1
            inputs = [None, *layer.operands[own:]]
            if formula := _merged(op, value, layer.attrs["formula"], inputs):
                b.location = layer.location
                return b.call(layer.name, *layer.operands[:own], *inputs[1:], **{**layer.attrs, "formula": formula})
    return None


@pattern("fused.map")
def fuse_chain(b: Builder, op: Operation) -> Any:
    for value in op.inputs:
        if (inner := _absorbable(op, value)) and inner.name == "fused.map":
            inputs = inner.inputs
            if formula := _merged(op, value, inner.attrs["formula"], inputs):
                return _map(b, inputs, formula)
    return None


@pattern("fused.conv")
def fuse_gates(b: Builder, op: Operation) -> Any:
    """A 1x1 convolution applies the gates of a squeeze-and-excite block as it reads its input."""
    x, weights, gates, *sides = op.operands
    product = x.producer("fused.map") if x and len(x.users) == 1 and x not in sides else None
    if gates or not product or product.attrs["formula"] not in (("multiply", 0, 1), ("multiply", 1, 0)):
        return None
    if op.attrs["filter"][2:] != (1, 1) or op.attrs["strides"] != (1, 1) or op.attrs["groups"] != 1:
        return None
    for image, factor in (product.inputs, product.inputs[::-1]):
        if is_image(image) and (factor.tensor.shape or ())[1:] == (1, 1, op.attrs["filter"][1]):
            return b.call("fused.conv", image, weights, factor, *sides, **op.attrs)
    return None


def fuse_elementwise(program: Program) -> None:
    apply_patterns(program, [elementwise_is_a_formula, add_n_is_a_formula, fuse_epilogue, fuse_chain, fuse_gates])


@pattern("fused.map")
def recompute_number(b: Builder, op: Operation) -> Any:
    """On a GPU, a launch costs more than working out one number in every thread. An optimizer's update has several."""
    for value in op.inputs:
        inner = value.producer("fused.map") if value.tensor.size == 1 else None
        if inner and inner.block is op.block and len(op.inputs) + len(inner.inputs) <= _MAX_INPUTS:
            inputs = inner.inputs
            if formula := _merged(op, value, inner.attrs["formula"], inputs):
                return _map(b, inputs, formula)
    return None


def fuse_numbers(program: Program) -> None:
    apply_patterns(program, [recompute_number])
