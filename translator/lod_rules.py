"""Which input's LoD each output of a legacy op keeps. An output with no rule has none, as in Paddle.

Paddle 1.8 and 2.6 differ here and there. A file that does not record its release gets the rules of both.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.schema import OPS
from newir.ir.types import TensorType
from newir.translator.legacy.program import GRAD
from newir.translator.lod import lod_of, lods_of
from newir.translator.reader import OpReader
from newir.translator.table import TABLE, Row

#: Given an op, the slot whose LoD is kept and an output's value (None if it is not computed), gives the output's LoD.
How: TypeAlias = Callable[[Builder, OpReader, str, "Value | None"], "Value | None"]


class Rule(NamedTuple):
    #: For each output slot, the input slot that it takes after.
    sources: Mapping[str, str]
    how: How
    releases: Sequence[int] = (1, 2, 3)


def _always(b: Builder, op: OpReader, slot: str, out: Value | None) -> Value | None:
    return lod_of(op, slot)


def _if_same_rows(b: Builder, op: OpReader, slot: str, out: Value | None) -> Value | None:
    x = op.inputs(slot)[0]
    lod = lod_of(op, slot)
    if lod is None or out is None or not isinstance(x.type, TensorType) or out.tensor.shape == ():
        return None
    before, after = ((value.tensor.shape or [None])[0] for value in (x, out))
    if before is not None and after is not None:
        return lod if before == after else None
    kept: Value = b.call("lod.if_same_rows", lod, b.shape64(x), b.shape64(out))
    return kept


def _off_the_rows(attribute: str, *tensor_slots: str) -> How:
    """For an op that works along the axes in an attribute: it keeps the LoD unless one of them is the first."""

    def how(b: Builder, op: OpReader, slot: str, out: Value | None) -> Value | None:
        x = op.inputs(slot)[0].type
        axes = op.legacy.attrs.get(attribute, 0)
        axes = [axes] if isinstance(axes, int) else axes
        if not isinstance(x, TensorType):  # a slice of a tensor array gives its own
            return None
        if x.shape is None or not isinstance(axes, list) or any(map(op.names, tensor_slots)):
            return _if_same_rows(b, op, slot, out)
        is_on_rows = not axes or op.legacy.attrs.get("reduce_all") or any(axis in (0, -x.rank) for axis in axes)
        return None if is_on_rows else lod_of(op, slot)

    return how


def _concatenated(b: Builder, op: OpReader, slot: str, out: Value | None) -> Value | None:
    lods = lods_of(op, slot)
    shape = op.inputs(slot)[0].tensor.shape
    if shape is None or op.names("AxisTensor") or op.legacy.attrs.get("axis", 0) not in (0, -len(shape)):
        return _if_same_rows(b, op, slot, out) if shape is None or op.names("AxisTensor") else lods[0]
    joined: Value | None = None if None in lods else b.call("lod.concat", *lods)
    return joined


def _coded_boxes(b: Builder, op: OpReader, slot: str, out: Value | None) -> Value | None:
    attrs = op.legacy.attrs
    by_prior = attrs.get("code_type") == "decode_center_size" and attrs.get("axis") == 1
    return lod_of(op, "PriorBox" if by_prior else slot)


_RULES: dict[str, Rule] = {}


def keeps_lod(op_types: str, how: How = _always, releases: Sequence[int] = (1, 2, 3), **sources: str) -> None:
    """Give a rule to some op types, separated by spaces. By default `Out` takes after `X`."""
    _RULES.update(dict.fromkeys(op_types.split(), Rule(sources or {"Out": "X"}, how, releases)))


keeps_lod(
    """affine_channel assign bce_loss bilinear_tensor_product bitwise_and bitwise_not bitwise_or bitwise_xor bmm brelu
    cast celu clip clip_by_norm cos_sim cross cumprod cumsum dropout elementwise_add elementwise_div
    elementwise_floordiv elementwise_fmax elementwise_fmin elementwise_heaviside elementwise_max elementwise_min
    elementwise_mod elementwise_mul elementwise_pow elementwise_sub elu equal fill_any_like fill_zeros_like
    fill_zeros_like2 flip gelu grad_add greater_equal greater_than hard_shrink hard_sigmoid hard_swish huber_loss
    increment index_add iou_similarity label_smooth leaky_relu lerp less_equal less_than log_softmax logical_and
    logical_not logical_or logical_xor lrn matmul memcpy memcpy_d2h memcpy_h2d minus mish mul mv nearest_interp
    not_equal one_hot one_hot_v2 pad2d pad3d pad_constant_like partial_concat partial_sum pool2d pool3d pow prelu relu6
    rnn_memory_helper roll round scale selu shard_index sigmoid_cross_entropy_with_logits soft_relu softmax softplus
    softshrink squared_l2_distance stanh sum swish temporal_shift thresholded_relu tril_triu where
    add_position_encoding fake_channel_wise_dequantize_max_abs fake_channel_wise_quantize_abs_max
    fake_channel_wise_quantize_dequantize_abs_max fake_dequantize_max_abs fake_quantize_abs_max
    fake_quantize_dequantize_abs_max fake_quantize_dequantize_moving_average_abs_max
    fake_quantize_moving_average_abs_max fake_quantize_range_abs_max moving_average_abs_max_scale hash
    fused_elementwise_add fused_elementwise_div fused_elementwise_mul fused_elementwise_sub fusion_repeated_fc_relu
    fused_matmul"""
)
keeps_lod("abs", releases=[1])
keeps_lod("reverse scatter", releases=[2, 3])
keeps_lod("batch_norm cross_entropy cross_entropy2 cvm data_norm group_norm instance_norm layer_norm", Y="X")
keeps_lod("dequantize_linear quantize_linear", Y="X")
keeps_lod("argsort kthvalue mode top_k top_k_v2", _off_the_rows("axis"), Out="X", Indices="X")
keeps_lod("top_k", Out="X", Indices="X")
keeps_lod("lookup_table lookup_table_v2", Out="Ids")
keeps_lod("addmm fc set_value", Out="Input")
keeps_lod("print", Out="In")
keeps_lod("index_sample", Out="Index")
keeps_lod("put_along_axis", Result="Input")
keeps_lod("softmax_with_cross_entropy", Softmax="Logits", Loss="Logits")
keeps_lod("hinge_loss", Loss="Logits")
keeps_lod("log_loss", Loss="Predicted")
keeps_lod("box_clip", Output="Input")
keeps_lod("box_coder", _coded_boxes, OutputBox="TargetBox")
keeps_lod("conv2d conv3d depthwise_conv2d", releases=[1], Output="Input")

keeps_lod(
    """crop_tensor expand flatten flatten2 flatten_contiguous_range gather_nd index_select pad repeat_interleave reshape
    reshape2 scatter_nd_add squeeze squeeze2 tile unsqueeze unsqueeze2""",
    _if_same_rows,
)
keeps_lod("gather", _if_same_rows, releases=[2, 3])
keeps_lod("stack", _if_same_rows, Y="X")
keeps_lod("concat", _concatenated)
keeps_lod("split", _off_the_rows("axis", "AxisTensor"))
keeps_lod("slice strided_slice", _off_the_rows("axes"), Out="Input")
keeps_lod("reduce_max reduce_mean reduce_min reduce_prod reduce_sum", _off_the_rows("dim"), releases=[1])


def _rule_for(op: OpReader) -> Rule | None:
    if rule := _RULES.get(op.type):
        return rule if op.release in rule.releases or not op.translation.program.version else None
    row = TABLE[op.type].translate if op.type in TABLE else None
    if isinstance(row, Row) and (definition := OPS[row.to]).elementwise:
        first = row.sources.get(definition.operands[0].name)
        return Rule({row.outputs[0]: first}, _always) if isinstance(first, str) else None
    return None


def kept_lods(b: Builder, op: OpReader, slot: str, values: Sequence[Value | None]) -> list[Value | None]:
    """The LoD of each value in an output slot. A gradient has that of its variable."""
    if slot.endswith(GRAD) and len(lods := lods_of(op, slot.removesuffix(GRAD))) == len(values):
        return lods
    if slot == "XShape":  # which stands for X in a gradient op
        return [lod_of(op, "X")] * len(values)
    if slot == "X" + GRAD and op.names("XShape"):
        return [lod_of(op, "XShape")] * len(values)
    if (rule := _rule_for(op)) is None or slot not in rule.sources or not op.names(rule.sources[slot]):
        return [None] * len(values)
    return [rule.how(b, op, rule.sources[slot], value) for value in values]
