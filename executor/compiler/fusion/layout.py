"""Channels last. Each image op is wrapped in transposes, which then sink through the program until they cancel."""

from __future__ import annotations

from collections.abc import Sequence

from newir.executor.compiler.eligibility import is_float32, is_image
from newir.executor.compiler.fusion.affine import CONVOLUTIONS
from newir.executor.compiler.fusion.ops import RESIZES
from newir.executor.runtime.failures import CHANNELS_LAST, TO_FIRST, TO_LAST
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.ops.reduction import reduced_axes
from newir.ir.passes.canonicalize import merge_transposes, slice_of_combine
from newir.ir.rewriter import apply_patterns, pattern


def _channels_last_source(value: Value) -> Value | None:
    """The NHWC tensor that `value` is the NCHW transpose of."""
    op = value.producer("pd.transpose")
    return op.operand("x") if op and op.attrs["perm"] == TO_FIRST and not value.fixed else None


def _to_last(b: Builder, value: Value) -> Value:
    if source := _channels_last_source(value):
        return source
    if (type_ := value.tensor).size == 1:
        return value
    return b.transpose(value if type_.rank == 4 else b.unsqueeze(value, [0] * (4 - type_.rank)), perm=TO_LAST)


def _to_first(b: Builder, value: Value, op: Operation) -> Value:
    """`value` is the result of `op` with channels last."""
    return b.transpose(_named_after(op.result, value), perm=TO_FIRST)


def _named_after(original: Value, with_channels_last: Value) -> Value:
    with_channels_last.name = original.name and original.name + CHANNELS_LAST
    return with_channels_last


def _can_follow(values: Sequence[Value]) -> bool:
    shapes = [value.tensor.shape for value in values]
    return any(map(_channels_last_source, values)) and all(shape is not None and len(shape) <= 4 for shape in shapes)


@pattern(*CONVOLUTIONS, "pd.pool2d", *RESIZES)
def image_op_takes_channels_last(b: Builder, op: Operation) -> Value | None:
    x, *rest = op.operands
    assert x is not None
    if op.attrs["data_format"] != "NCHW" or x.fixed or not is_float32(x.type) or not is_image(op.result):
        return None
    image = _channels_last_source(x) or _named_after(x, b.transpose(x, perm=TO_LAST))
    return _to_first(b, b.rebuild(op, [image, *rest], data_format="NHWC"), op)


@pattern(lambda definition: definition.elementwise and definition.single)
def sink_through_elementwise(b: Builder, op: Operation) -> Value | None:
    slots = op.definition.slots(len(op.operands))
    data = [value for slot, value in zip(slots, op.operands) if value and not slot.kind.host]
    if not _can_follow(data):
        return None
    operands = [
        _to_last(b, value) if value and not slot.kind.host else value for slot, value in zip(slots, op.operands)
    ]
    return _to_first(b, b.rebuild(op, operands), op)


@pattern("pd.concat")
def sink_through_concat(b: Builder, op: Operation) -> Value | None:
    combine = op.operand("x").producer("builtin.combine")
    axis = op.operand("axis").tensor.item
    if combine is None or axis is None or not _can_follow(combine.inputs):
        return None
    return _to_first(b, b.concat([_to_last(b, each) for each in combine.inputs], TO_FIRST[axis]), op)


@pattern("pd.split", "pd.split_with_num")
def sink_through_split(b: Builder, op: Operation) -> Value | None:
    source = _channels_last_source(op.operand("x"))
    axis = op.operand("axis").tensor.item
    if source is None or axis is None or not is_float32(op.result.type):
        return None
    parts = b.call(op.name, source, *op.operands[1:-1], TO_FIRST[axis], **op.attrs)
    return b.combine(*[b.transpose(part, perm=TO_FIRST) for part in b.elements(parts)])


@pattern("pd.slice")
def sink_through_slice(b: Builder, op: Operation) -> Value | None:
    x, starts, ends = op.inputs
    source = _channels_last_source(x)
    if source is None or op.attrs["decrease_axis"]:
        return None
    return _to_first(b, b.slice(source, starts, ends, axes=[TO_FIRST[axis] for axis in op.attrs["axes"]]), op)


@pattern("pd.mean", "pd.sum", "pd.max", "pd.min")
def sink_through_reduction(b: Builder, op: Operation) -> Value | None:
    """Over the pixels and maybe the batch, or over the channels if it keeps that axis."""
    source = _channels_last_source(op.operand("x"))
    axes = op.operand("axis").tensor.contents
    axes = reduced_axes(axes or (), 4)
    if source is None or not (axes in ((2, 3), (0, 2, 3)) or (axes == (1,) and op.attrs["keepdim"])):
        return None
    total: Value = b.call(op.name, source, [TO_FIRST[axis] for axis in axes], **op.attrs)
    return _to_first(b, total, op) if op.attrs["keepdim"] else total


@pattern("pd.add_n")
def sink_through_add_n(b: Builder, op: Operation) -> Value | None:
    combine = op.inputs[0].producer("builtin.combine")
    if combine is None or not _can_follow(combine.inputs) or any(each.tensor.rank != 4 for each in combine.inputs):
        return None
    return _to_first(b, b.add_n([_to_last(b, each) for each in combine.inputs]), op)


@pattern("pd.pool_grad")
def pool_grad_takes_channels_last(b: Builder, op: Operation) -> Value | None:
    dout, x, kernel_size = op.inputs
    if op.attrs["data_format"] != "NCHW" or not is_float32(x.type) or not is_image(x):
        return None
    images = [_channels_last_source(each) or b.transpose(each, perm=TO_LAST) for each in (dout, x)]
    return _to_first(b, b.pool_grad(*images, kernel_size, **{**op.attrs, "data_format": "NHWC"}), op)


PATTERNS = [
    image_op_takes_channels_last,
    sink_through_elementwise,
    sink_through_concat,
    sink_through_split,
    sink_through_slice,
    sink_through_reduction,
    sink_through_add_n,
    pool_grad_takes_channels_last,
]


def channels_last(program: Program) -> None:
    apply_patterns(program, [*PATTERNS, merge_transposes, slice_of_combine])
