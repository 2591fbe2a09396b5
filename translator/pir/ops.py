"""The ops of Paddle 3 that differ from the IR's op of the same name, or have none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.types import F32, I64, DType
from newir.translator.ops.joining import as_paddle_fills
from newir.translator.ops.pooling import leading_windows
from newir.translator.pir.table import Rule, Twin, special, twin, via_legacy
from newir.translator.releases import complex_if_any, rank_above

_PRINTED = [f"print_tensor_{part}" for part in ("name", "type", "shape", "layout", "lod")]

twin("builtin.combine")
twin("builtin.slice")
twin("builtin.shadow_output", rename={"output_name": "name"})
twin("builtin.set_parameter", rename={"parameter_name": "name"})

twin("pd.embedding", ignore=["sparse"])
twin("pd.print", ignore=["first_n", "print_phase", "is_forward", *_PRINTED])
twin("pd.slice", ignore=["infer_flags"])
twin("pd.mish", rename={"lambda": "threshold"})
twin("pd.round", given={"ties": "even"})
for _name in (
    "gather",
    "gather_nd",
    "index_add",
    "index_select",
    "put_along_axis",
    "scatter",
    "scatter_nd_add",
    "take_along_axis",
):
    twin(f"pd.{_name}", given={"wrap": True})

twin("pd.eigvalsh", "pd.eigh", rename={"uplo": "UPLO"}, ignore=["is_test"])
twin("pd.gammaln", "pd.lgamma")
twin("pd.lstsq", given={"full_rank_residuals": True})
twin("pd.variance", "pd.var", given={"correction": 0})
for _name in ("fused_bias_residual_layernorm", "fused_rms_norm_quant"):  # a quantised result is refused
    twin(f"pd.{_name}", ignore=["quant_round_type", "quant_max_bound", "quant_min_bound"])

twin("pd.legacy_reshape", "pd.reshape")
twin("pd.lod_array_length", "pd.array_length")
twin("pd.sync_batch_norm_", "pd.batch_norm")
twin("pd.ones", "pd.full", given={"value": 1})
twin("pd.zeros", "pd.full", given={"value": 0})
twin("pd.ones_like", "pd.full_like", given={"value": 1})
twin("pd.zeros_like", "pd.full_like", given={"value": 0})
twin("pd.fill", "pd.full_like")

# These write over an operand whose value they do not read.
twin("pd.assign_out_", "pd.assign", operands=slice(1))
twin("pd.assign_value_", "pd.assign_value", operands=slice(1, None))
twin("pd.full_", "pd.full", operands=slice(1, None))

# Moves between devices, and hints about memory and order.
for _name in ("memcpy", "memcpy_d2h", "memcpy_h2d", "shadow_feed", "copy_to", "share_data", "assign_array", "depend"):
    twin(f"pd.{_name}", "pd.assign", ignore=["dst_place_type", "blocking"], operands=slice(1))

for _name in ("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter"):
    via_legacy(_name, ["x"], "out")
for _name in ("c_allreduce_sum", "barrier"):
    via_legacy(_name, ["X"])

# What Paddle's inference optimiser writes.
via_legacy("fc", ["Input", "W", "Bias"])
via_legacy("fused_matmul", ["X", "Y", "ResidualData"])
via_legacy("multihead_matmul", ["Input", "W", "Bias", "BiasQK"])
via_legacy("skip_layernorm", ["X", "Y", "Scale", "Bias"])
via_legacy("fused_fc_elementwise_layernorm", ["X", "W", "Y", "Bias0", "Scale", "Bias1"])
for _name in ("fused_conv2d", "fused_conv3d", "fused_conv2d_add_act"):
    via_legacy(_name, ["Input", "Filter", "Bias", "ResidualData"], "Output")
for _name in ("add", "sub", "mul", "div"):
    via_legacy(f"fused_elementwise_{_name}", ["X", "Y"])
for _name in ("fused_softplus", "fused_transpose", "self_dp_attention"):
    via_legacy(_name, ["X"])

via_legacy(
    "chunk_eval",
    ["Inference", "Label", "SeqLength"],
    "Precision Recall F1-Score NumInferChunks NumLabelChunks NumCorrectChunks",
)
via_legacy("crf_decoding", ["Emission", "Transition", "Label", "Length"], "ViterbiPath")
via_legacy("cvm", ["X", "CVM"], "Y")
via_legacy("gru_unit", ["Input", "HiddenPrev", "Weight", "Bias"], "Gate ResetHiddenPrev Hidden")
via_legacy("hash", ["X"])
via_legacy("im2sequence", ["X", "Y"])
via_legacy("row_conv", ["X", "Filter"])

via_legacy("lookup_table", ["W", "Ids"])
via_legacy("mul", ["X", "Y"], name="matmul_with_flatten")
via_legacy("hinge_loss", ["Logits", "Labels"], "Loss")
via_legacy("moving_average_abs_max_scale", ["X", "InAccum", "InState"])
via_legacy("dequantize_log", ["X", "Dict"])
via_legacy("gaussian_inplace", ["x"], "out")
via_legacy("batch_fc", ["Input", "W", "Bias"])
via_legacy("fused_softmax_mask_upper_triangle", ["X"])
via_legacy("c_embedding", ["W", "Ids"])
via_legacy(
    "hierarchical_sigmoid", ["X", "Label", "W", "Bias", "PathTable", "PathCode"], "Out PreOut W_Out", "hsigmoid_loss"
)
via_legacy("identity_loss", ["X"])
via_legacy("index_select_strided", ["x"], "out")
via_legacy("lookup_table_dequant", ["W", "Ids"])
via_legacy("npu_identity", ["x"], "out")
via_legacy("random", ["x"], "out")
via_legacy("slogdet_v2", ["x"], "sign logdet")
via_legacy("tdm_child", ["X", "TreeInfo"], "Child LeafMask")
via_legacy("uniform_random_inplace", ["X"], name="uniform_inplace")
via_legacy("view_shape", ["input"], "out")
via_legacy("linear_v2", ["input", "weight", "bias"], "out")
via_legacy("masked_fill", ["x", "mask", "value"], "out")
via_legacy("seed", [])
via_legacy("uniform_random_batch_size_like", ["Input"])
for _name in ("l1_norm", "rrelu", "soft_relu"):
    via_legacy(_name, ["X"])


def _of_complex_and_real(name: str) -> Rule:
    def translate(b: Builder, x: Value, y: Value, **attrs: Any) -> Value:
        out: Value = Twin(name)(b, *complex_if_any(b, x, y), **attrs)
        return out

    return translate


for _name in (
    "add",
    "subtract",
    "multiply",
    "divide",
    "elementwise_pow",
    "equal",
    "not_equal",
    "matmul",
    "dot",
    "kron",
):
    special(f"pd.{_name}")(_of_complex_and_real(f"pd.{_name}"))


@special("pd.cast")
def cast(b: Builder, x: Value, *, dtype: DType | str) -> Value:
    return b.round_bfloat16(b.cast(x, dtype=F32)) if isinstance(dtype, str) else b.cast(x, dtype=dtype)


@special("pd.transpose")
def transpose(b: Builder, x: Value, *, perm: Sequence[int]) -> Value:
    return b.transpose(x, perm=[axis + len(perm) if axis < 0 else axis for axis in perm])


@special("pd.matrix_rank")
def matrix_rank(b: Builder, x: Value, *, tol: float, use_default_tol: bool = True, hermitian: bool = False) -> Value:
    return rank_above(b, x, None if use_default_tol else tol, hermitian=hermitian)


@special("pd.matrix_rank_tol")
def matrix_rank_tol(
    b: Builder, x: Value, tol: Value, *, use_default_tol: bool = True, hermitian: bool = False
) -> Value:
    return rank_above(b, x, None if use_default_tol else tol, hermitian=hermitian)


@special("pd.fetch")
def _fetch(b: Builder, x: Value, *, name: str, col: int = 0) -> Value:
    b.fetch(x, name=name, col=col)
    return x


@special("pd.full_int_array")
def _full_int_array(b: Builder, *, value: Sequence[int], dtype: DType = I64) -> Value:
    return b.constant(np.array(value, I64), dtype)


@special("pd.legacy_matmul")
def _legacy_matmul(
    b: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1
) -> Value:
    return b.scale(b.matmul(x, y, transpose_x=transpose_x, transpose_y=transpose_y), alpha)


@special("pd.split")
def _split(b: Builder, x: Value, sections: Value, axis: Value) -> Value:
    whole: Value = Twin("pd.split")(b, x, sections, axis)
    if axis.tensor.item is None or axis.tensor.item >= 0:  # the Python API makes every axis so
        return whole
    return b.combine(*as_paddle_fills(b, x, b.elements(whole), axis))


@special("pd.pool2d")
def _pool2d(b: Builder, x: Value, kernel_size: Value, **attrs: Any) -> Value:
    out: Value = Twin("pd.pool2d")(b, x, kernel_size, **attrs)
    if not (pool := out.producer()) or not (pool.attrs["adaptive"] and pool.attrs["pooling_type"] == "max"):
        return out
    pool.erase()
    return leading_windows(b, "pool2d", x, {**pool.attrs, "kernel_size": kernel_size.tensor.items})
