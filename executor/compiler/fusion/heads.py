"""Fuse chains of ops that have a large intermediate result. A CPU never writes it; a GPU saves passes over it."""

from __future__ import annotations

from typing import NamedTuple

from newir.executor.compiler.eligibility import is_float32
from newir.executor.compiler.fusion.ops import attention
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.formulas import IDENTITY, Expression, argument, can_fault, substitute
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.types import F32, I32, I64

_PRODUCTS = (argument(0) * argument(1), argument(1) * argument(0))
_DEEPEST = 256  # features of a head; beyond it, the scores are small beside the operands, and plain products do better


def _only_source(value: Value, user: Operation, *names: str) -> Operation | None:
    """The op of one of these names that makes `value`, if that is for `user` alone."""
    source = value.producer(*names)
    is_private = len(value.users) == 1 and len(value.users[user]) == 1
    return source if source and is_private and source.block is user.block and not value.fixed else None


class _Scores(NamedTuple):
    """`formula(product, *inputs)`."""

    product: Operation
    inputs: list[Value]
    formula: Expression


def _scores_of(softmax: Operation) -> _Scores | None:
    if product := _only_source(softmax.inputs[0], softmax, "pd.matmul"):
        return _Scores(product, [], IDENTITY)
    adjusting = _only_source(softmax.inputs[0], softmax, "fused.map")
    if adjusting is None or can_fault(adjusting.attrs["formula"]):
        return None
    for value in adjusting.inputs:
        if product := _only_source(value, adjusting, "pd.matmul"):
            inputs = [value, *(other for other in adjusting.inputs if other is not value)]
            arguments = [argument(inputs.index(each), each.tensor.dtype or F32) for each in adjusting.inputs]
            return _Scores(product, inputs[1:], substitute(adjusting.attrs["formula"], tuple(arguments)))
    return None


def _without_scale(scores: _Scores) -> tuple[Value, _Scores]:
    """The queries. A number that multiplies them multiplies the scores instead, which takes no pass of its own."""
    queries = scores.product.inputs[0]
    scaling = _only_source(queries, scores.product, "fused.map")
    if scaling and scaling.attrs["formula"] in _PRODUCTS:
        for plain, factor in (scaling.inputs, scaling.inputs[::-1]):
            if factor.tensor.size == 1 and plain.tensor.shape == queries.tensor.shape:
                scaled = IDENTITY * argument(1 + len(scores.inputs))
                others = [argument(index, each.tensor.dtype or F32) for index, each in enumerate(scores.inputs, 1)]
                formula = substitute(scores.formula, (scaled, *others))
                return plain, _Scores(scores.product, [*scores.inputs, factor], formula)
    return queries, scores


@pattern("pd.matmul")
def products_around_softmax_are_attention(b: Builder, op: Operation) -> Value | None:
    weights, values = op.inputs
    softmax = _only_source(weights, op, "pd.softmax")
    if softmax is None or op.attrs["transpose_x"] or op.attrs["transpose_y"] or weights.tensor.shape is None:
        return None
    scores = _scores_of(softmax)
    if scores is None or softmax.attrs["axis"] not in (-1, weights.tensor.rank - 1):
        return None
    product = scores.product
    matrices = [*product.inputs, values]
    if not all(is_float32(each.type) and len(each.tensor.shape or ()) >= 2 for each in matrices):
        return None
    sizes = product.inputs[0].tensor.dims[-1], values.tensor.dims[-1]
    if product.attrs["transpose_x"] or not all(size and size <= _DEEPEST for size in sizes):
        return None
    keys = product.inputs[1]
    if not product.attrs["transpose_y"]:
        *heads, rows, columns = range(keys.tensor.rank)
        keys = b.transpose(keys, perm=[*heads, columns, rows])
    queries, scores = _without_scale(scores)
    return b.create(attention, [queries, keys, values, *scores.inputs], {"formula": scores.formula}).result


@pattern("pd.argmax")
def resize_feeds_argmax(b: Builder, op: Operation) -> Value | None:
    """At the end of a segmenter, where each class has a channel."""
    x = op.operand("x")
    axis = op.operand("axis").tensor.item
    moved = _only_source(x, op, "pd.transpose")
    resizing = _only_source(moved.inputs[0], moved, "fused.resize") if moved else _only_source(x, op, "fused.resize")
    if resizing is None or resizing.attrs["formula"] is not IDENTITY or axis is None or op.attrs["flatten"]:
        return None
    order = list(moved.attrs["perm"] if moved else range(4))
    if order.pop(axis) != 3 or order != [0, 1, 2] or op.result.tensor.dtype not in (I32, I64):
        return None
    attrs = {name: resizing.attrs[name] for name in ("method", "settings")}
    classes: Value = b.call("fused.resize_argmax", *resizing.operands[:2], dtype=op.result.tensor.dtype, **attrs)
    return b.unsqueeze(classes, [axis % 4]) if op.attrs["keepdims"] else classes


def fuse_attention(program: Program) -> None:
    apply_patterns(program, [products_around_softmax_are_attention])


def fuse_heads(program: Program) -> None:
    apply_patterns(program, [products_around_softmax_are_attention, resize_feeds_argmax])
