"""Ops that Paddle 2.6 lacks or cannot run on a CPU, in a legacy file. A saved model has their decompositions."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.schema import OPS
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, Row, handler

#: Of a quantised result, which is refused.
_QUANTISATION = ["quant_round_type", "quant_max_bound", "quant_min_bound"]


def _read_only(op_type: str, to: str = "", outputs: tuple[str, ...] = ("out",), **sources: Any) -> None:
    """A row that is never inverted. Unless `sources` says otherwise, the slots are named after the operands."""

    @handler(op_type, ignore=_QUANTISATION if "quant_scale" in sources else ())
    def translate(b: Builder, op: OpReader) -> Outputs:
        name = f"pd.{to or op_type}"
        slots = {operand: operand for operand in OPS[name].positions}
        return Row(name, slots | sources, outputs)(b, op)


for _name in """bitwise_left_shift bitwise_right_shift binomial copysign embedding_with_scaled_gradient gammaincc
    lu_solve matrix_rank_atol_rtol reduce_as rint standard_gamma std swiglu trunc_divide var""".split():  # noqa: SIM905
    _read_only(_name)

_read_only("baddbmm", outputs=("Out",), input="Input", x="X", y="Y", alpha="Alpha", beta="Beta")
_read_only("fractional_max_pool2d", outputs=("out", "mask"))
_read_only("fractional_max_pool3d", outputs=("out", "mask"))
_read_only(
    "fused_bias_residual_layernorm", outputs=("out", "residual_out", "mean", "variance"), quant_scale="quant_scale"
)
_read_only("fused_rms_norm_quant", outputs=("out", "residual_out"), quant_scale="quant_scale")
_read_only("gammaln", "lgamma")
_read_only("interp_antialias", outputs=("output",))
_read_only("lp_pool2d", kernel_size=Mutable("kernel_size", ["KernelSizeTensor", "KernelSizeTensorList[]"]))
_read_only("median", outputs=("out", "medians"))
_read_only("nansum", axis=Mutable("axis", ["AxisTensor", "AxisTensorList[]"], []))
_read_only("shape64", x="input")
_read_only("svdvals", outputs=("s",))
_read_only("tensor_unfold")
_read_only("view_dtype")


@handler("linear_v2")
def linear_v2(b: Builder, op: OpReader) -> Outputs:
    out = b.matmul(op.input("input"), op.input("weight"), transpose_y=op.attr("transpose_weight", False))
    return {"out": b.add(out, op.input("bias"))}


@handler("masked_fill")
def masked_fill(b: Builder, op: OpReader) -> Outputs:
    x = op.input("x")
    return {"out": b.where(op.input("mask"), b.cast(op.input("value"), dtype=x.tensor.dtype), x)}


@handler("slogdet_v2")
def slogdet_v2(b: Builder, op: OpReader) -> Outputs:
    sign, logarithm = b.elements(b.unbind(b.slogdet(op.input("x")), axis=0))
    return {"sign": sign, "logdet": b.real(logarithm)}


@handler("variance")
def variance(b: Builder, op: OpReader) -> Outputs:
    return {"out": b.var(op.input("x"), axis=op.ints("axis", []), keepdim=op.attr("keepdim", False), correction=0)}


@handler("view_shape")
def view_shape(b: Builder, op: OpReader) -> Outputs:
    return {"out": b.reshape(op.input("input"), op.ints("dims", []))}


@handler("index_select_strided")
def index_select_strided(b: Builder, op: OpReader) -> Outputs:
    return {"out": b.gather(op.input("x"), op.attr("index"), op.attr("axis", 0))}
