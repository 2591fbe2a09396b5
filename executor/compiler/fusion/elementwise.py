"""Merge chains of elementwise ops into one formula, and that into the kernel that feeds it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate

from newir.executor.compiler.eligibility import fits_buffer, formula_of, is_float32, is_image
from newir.executor.compiler.fusion.ops import EPILOGUE_TYPES
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.formulas import IDENTITY, Expression, argument, can_fault, cost, substitute
from newir.ir.levels import LEVEL_TYPES
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.rules.shapes import with_rank
from newir.ir.types import MAX_KNOWN, DType, Shape

_MAX_COST = 120  # beyond it, a kernel takes long to compile and spills its registers
_MAX_INPUTS = 12
_DEQUANTIZING_COST = 4  # an offset, two casts and the step
_RESIDUAL_COST = 4  # more would keep the epilogue out of the registers
_PRODUCT_LAYERS = ("fused.conv", "fused.linear")
_LEVEL_WRITERS = (*_PRODUCT_LAYERS, "fused.resize")
_PRODUCTS = (argument(0) * argument(1), argument(1) * argument(0))


def _argument(inputs: Sequence[Value | None], value: Value) -> Expression:
    dtype: DType | None = value.tensor.dtype
    assert dtype is not None
    return argument(inputs.index(value), dtype)


def _map(b: Builder, inputs: Sequence[Value], formula: Expression) -> Value:
    distinct = list(dict.fromkeys(inputs))
    renumbered = substitute(formula, tuple(_argument(distinct, value) for value in inputs))
    result: Value = b.call("fused.map", *distinct, formula=renumbered)
    return result


def _may_be_sizes(value: Value) -> bool:
    type_ = value.tensor
    return type_.kind != "f" and type_.size is not None and type_.size <= MAX_KNOWN


@pattern(lambda definition: definition.element is not None)
def elementwise_is_a_formula(b: Builder, op: Operation) -> Value | None:
    """Arithmetic that may be on sizes stays as it is, so that types still see through it."""
    if op.result.fixed or not all(fits_buffer(value.type) for value in (*op.inputs, op.result)):
        return None
    if all(map(_may_be_sizes, (op.inputs[0], op.result))) or (elementwise := formula_of(op)) is None:
        return None
    slots = op.definition.slots(len(op.operands))
    if any(slots[position].kind.host for position in elementwise.inputs):  # it is one number, whatever its shape
        return None
    return _map(b, [op.inputs[position] for position in elementwise.inputs], elementwise.formula)


@pattern("pd.add_n")
def add_n_is_a_formula(b: Builder, op: Operation) -> Value | None:
    """Where the shapes are known to be equal, since a formula would broadcast them."""
    combine = op.inputs[0].producer("builtin.combine")
    shape = op.result.tensor.shape
    if not combine or op.result.fixed or not is_float32(op.result.type) or len(combine.inputs) > _MAX_INPUTS:
        return None
    if shape is None or None in shape or any(value.tensor.shape != shape for value in combine.inputs):
        return None
    first, *others = map(argument, range(len(combine.inputs)))
    return _map(b, combine.inputs, sum(others, first))


def _is_spread(own: Shape, result: Shape) -> bool:
    """Whether a tensor is known to be broadcast along some axis of the result."""
    return any(a == 1 != b for a, b in zip(with_rank(own, len(result)), result))


def _absorbable(op: Operation, value: Value) -> Operation | None:
    """The producer of `value`, if only `op` needs it, and computing it inside `op` repeats no work."""
    producer = value.producer()
    own = value.tensor.shape
    result = op.result.tensor.shape
    if producer is None or "formula" not in producer.attrs or len(value.users) > 1 or producer.block is not op.block:
        return None
    if own is not None and result is not None and _is_spread(own, result):
        return None
    return producer if len(op.inputs) + len(producer.inputs) <= _MAX_INPUTS else None


def _merged(op: Operation, value: Value, inner: Expression, inputs: list[Value | None]) -> Expression | None:
    """The formula of `op` with `inner` in place of `value`. `inputs`, those of `inner`, gains the others."""
    inputs += [other for other in op.inputs if other is not value and other not in inputs]
    arguments = tuple(inner if each is value else _argument(inputs, each) for each in op.inputs)
    formula = substitute(op.attrs["formula"], arguments)
    return formula if cost(formula) <= _MAX_COST else None


@pattern("fused.map")
def fuse_epilogue(b: Builder, op: Operation) -> Value | None:
    """A formula of a layer's result runs while that is in registers."""
    if not all(is_float32(value.type) for value in (*op.inputs, op.result)) or can_fault(op.attrs["formula"]):
        return None
    return _into_layer(b, op, lambda layer: layer.name != "fused.map")


def _into_layer(b: Builder, op: Operation, accepts: Callable[[Operation], bool]) -> Value | None:
    for value in op.inputs:
        if (layer := _absorbable(op, value)) and accepts(layer):
            own = len(layer.definition.operands) - 1
            inputs = [None, *layer.operands[own:]]
            if (formula := _merged(op, value, layer.attrs["formula"], inputs)) is not None:
                b.location = layer.location
                operands = [*layer.operands[:own], *inputs[1:]]
                return b.rebuild(layer, operands, op.result.type, formula=formula)
    return None


def _absorbing(b: Builder, op: Operation, value: Value, inner: Operation) -> Value | None:
    """The formula `op`, with that of `inner` in place of its result."""
    inputs = list(inner.operands)
    formula = _merged(op, value, inner.attrs["formula"], inputs)
    return None if formula is None else _map(b, [*filter(None, inputs)], formula)


@pattern("fused.map")
def fuse_chain(b: Builder, op: Operation) -> Value | None:
    for value in op.inputs:
        inner = _absorbable(op, value)
        if inner and inner.name == "fused.map" and (merged := _absorbing(b, op, value, inner)):
            return merged
    return None


@pattern("fused.conv")
def fuse_gates(b: Builder, op: Operation) -> Value | None:
    """A 1x1 convolution applies the gates of a squeeze-and-excite block as it reads its input."""
    x, weights, gates, *others = op.operands
    product = x.producer("fused.map") if x and len(x.users) == 1 and x not in others else None
    if gates or not product or product.attrs["formula"] not in _PRODUCTS:
        return None
    if op.attrs["filter"][2:] != (1, 1) or op.attrs["strides"] != (1, 1) or op.attrs["groups"] != 1:
        return None
    for image, factor in (product.inputs, product.inputs[::-1]):
        if is_image(image) and (factor.tensor.shape or ())[1:] == (1, 1, op.attrs["filter"][1]):
            return b.rebuild(op, [image, weights, factor, *others], op.result.type)
    return None


def _computing_input(b: Builder, op: Operation, accepts: Callable[[Operation], bool]) -> Value | None:
    """The op with a formula that itself computes one of its inputs, whose own formula it `accepts`."""
    own = 0 if op.name == "fused.map" else len(op.definition.operands) - 1
    given = [None, *op.operands[own:]] if own else op.operands
    for value in filter(None, given):
        inner = value.producer("fused.map")
        if inner is None or not accepts(inner) or len(given) + len(inner.inputs) > _MAX_INPUTS:
            continue
        inputs = list(dict.fromkeys([*(each for each in given if each is not value), *inner.inputs]))
        recomputed = substitute(inner.attrs["formula"], tuple(_argument(inputs, each) for each in inner.inputs))
        arguments = [recomputed if each is value else _argument(inputs, each) if each else IDENTITY for each in given]
        formula = substitute(op.attrs["formula"], tuple(arguments))
        return b.rebuild(op, [*op.operands[:own], *filter(None, inputs)], formula=formula)
    return None


def _suits_epilogue(value: Value, result: Shape) -> bool:
    """Whether it is one number, a vector of channels, gates, or as large as the result."""
    if value.tensor.shape is None or not is_float32(value.type):
        return False
    own = with_rank(value.tensor.shape, len(result))
    is_vector = set(own[1:-1]) <= {1} and (own[0] == 1 or len(result) == 4) and own[-1] == result[-1]
    return value.tensor.size == 1 or is_vector or not _is_spread(own, result)


@pattern("fused.resize", *_PRODUCT_LAYERS)
def fuse_residual(b: Builder, op: Operation) -> Value | None:
    """A short formula that only an epilogue reads is computed there, as where a pyramid adds a gated level."""
    result = op.result.tensor.shape

    def accepts(inner: Operation) -> bool:
        formula = inner.attrs["formula"]
        is_private = _absorbable(op, inner.result) is inner and len(inner.result.users[op]) == 1
        is_short = cost(formula) <= _RESIDUAL_COST and not can_fault(formula) and is_float32(inner.result.type)
        return is_private and is_short and all(_suits_epilogue(value, result or ()) for value in inner.inputs)

    return _computing_input(b, op, accepts) if result else None


def fuse_elementwise(program: Program) -> None:
    apply_patterns(program, [elementwise_is_a_formula, add_n_is_a_formula, fuse_epilogue, fuse_chain, fuse_gates])
    apply_patterns(program, [fuse_residual])


@pattern("fused.map")
def fuse_requantization(b: Builder, op: Operation) -> Value | None:
    """On the CPU, a layer's epilogue may also read and write levels."""
    if not all(value.tensor.dtype in EPILOGUE_TYPES for value in (*op.inputs, op.result)):
        return None
    return None if can_fault(op.attrs["formula"]) else _into_layer(b, op, lambda layer: layer.name in _LEVEL_WRITERS)


@pattern("fused.map")
def quantize_before_concat(b: Builder, op: Operation) -> Value | None:
    """Each part is quantised by itself, where the layer that makes it can do so, and only levels are joined."""
    joined, *terms = op.inputs
    concat = joined.producer("pd.concat")
    if op.result.tensor.dtype not in LEVEL_TYPES or not concat or len(joined.users) > 1 or not is_image(joined):
        return None
    combine = concat.operand("x").producer("builtin.combine")
    if combine is None or concat.operand("axis").tensor.item not in (3, -1):
        return None
    widths = [part.tensor.dims[3] or 0 if is_image(part) else 0 for part in combine.inputs]
    if 0 in widths or not all(term.fixed and _is_by_channel(term, sum(widths)) for term in terms):
        return None
    parts = []
    for part, start, stop in zip(combine.inputs, accumulate(widths, initial=0), accumulate(widths)):
        own = [term if term.tensor.size == 1 else b.slice(term, [start], [stop], axes=[-1]) for term in terms]
        parts.append(_map(b, [part, *own], op.attrs["formula"]))
    return b.concat(parts, 3)


def _is_by_channel(term: Value, channels: int) -> bool:
    shape = term.tensor.shape
    return shape is not None and len(shape) <= 4 and with_rank(shape, 4) in ((1, 1, 1, 1), (1, 1, 1, channels))


def _is_dequantization(op: Operation) -> bool:
    levels, *steps = op.inputs
    is_small = cost(op.attrs["formula"]) <= _DEQUANTIZING_COST and all(step.tensor.size == 1 for step in steps)
    return is_small and levels.tensor.dtype in LEVEL_TYPES and is_float32(op.result.type)


@pattern("fused.map", *_PRODUCT_LAYERS)
def dequantize_where_used(b: Builder, op: Operation) -> Value | None:
    """Reading levels and scaling them again costs less than writing and reading floats, as for a residual."""
    return _computing_input(b, op, _is_dequantization)


def fuse_levels(program: Program) -> None:
    apply_patterns(program, [quantize_before_concat, fuse_chain, fuse_requantization, dequantize_where_used])


@pattern("fused.map")
def recompute_number(b: Builder, op: Operation) -> Value | None:
    """On a GPU, a launch costs more than working out one number in every thread. An optimizer's update has several."""
    for value in op.inputs:
        inner = value.producer("fused.map") if value.tensor.size == 1 else None
        fits = inner and inner.block is op.block and len(op.inputs) + len(inner.inputs) <= _MAX_INPUTS
        if inner and fits and (merged := _absorbing(b, op, value, inner)):
            return merged
    return None


def fuse_numbers(program: Program) -> None:
    apply_patterns(program, [recompute_number])
