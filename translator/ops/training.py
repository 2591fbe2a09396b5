"""Optimizers, and the gradient ops that are not named after a forward op."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.types import I32
from newir.support.errors import UnsupportedError, require
from newir.translator.legacy.program import VarKind
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer

# `multi_precision` acts only through the input MasterParam, which is refused.
_STEP: dict[str, Any] = {"param": "Param", "grad": "Grad", "learning_rate": "LearningRate"}
_PRECISION = ["multi_precision"]

row("sgd", "pd.sgd_", **_STEP, outputs=["ParamOut"], ignore=_PRECISION)
row("adagrad", "pd.adagrad_", **_STEP, moment="Moment", outputs=["ParamOut", "MomentOut"], ignore=_PRECISION)
row(
    "momentum",
    "pd.momentum_",
    **_STEP,
    velocity="Velocity",
    outputs=["ParamOut", "VelocityOut"],
    ignore=[*_PRECISION, "rescale_grad"],
)
row(
    "rmsprop",
    "pd.rmsprop_",
    **_STEP,
    mean_square="MeanSquare",
    moment="Moment",
    mean_grad="MeanGrad",
    outputs=["ParamOut", "MomentOut", "MeanSquareOut", "MeanGradOut"],
    ignore=_PRECISION,
)


@handler("adam", "adamw", ignore=[*_PRECISION, "min_row_size_to_use_multithread"])
def adam(b: Builder, op: OpReader) -> Outputs:
    state = ["Moment1", "Moment2", "Beta1Pow", "Beta2Pow"]
    tensors = [op.input(slot) for slot in ("Param", "Grad", "LearningRate", *state)]
    grad = op.translation.program.var(op.names("Grad")[0], op.legacy.block)
    is_sparse = grad is not None and grad.kind == VarKind.SELECTED_ROWS
    if op.attr("lazy_mode", False) and is_sparse:
        raise UnsupportedError("newir does not handle lazy_mode with a sparse gradient")
    if op.attr("amsgrad", False) or op.attr("lr_ratio", 1.0) != 1:
        raise UnsupportedError("newir does not handle amsgrad, or an lr_ratio other than 1")
    defaults = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
    numbers = [op.mutable(f"{name.title()}Tensor", attr=name, default=value) for name, value in defaults.items()]
    decay = op.attr("coeff", 0.01) * op.attr("with_decay", False) if op.type == "adamw" else 0.0
    attrs: dict[str, Any] = {"weight_decay": decay, "scale_epsilon": op.release > 1}
    results = [*b.call("pd.adam_", *tensors, *numbers, **attrs)]
    if op.attr("use_global_beta_pow", False):  # other ops advance them, once for all parameters
        results[-2:] = tensors[-2:]
    elif is_sparse:  # Paddle's sparse kernel advances the powers before it reads them
        results[:3] = b.call("pd.adam_", *tensors[:-2], *results[-2:], *numbers, **attrs)[:3]
    return {f"{slot}Out": value for slot, value in zip(("Param", *state), results)}


@handler("select_output")
def select_output(b: Builder, op: OpReader) -> Outputs:
    """The gradient of `select_input`. Paddle leaves the other outputs without a value, which its `sum` takes as 0."""
    x = op.input("X")
    mask = b.cast(op.input("Mask"), dtype=I32)
    require(op.outputs("Out"), "the output Out is missing")
    zeros = b.full_like(x, 0)
    count = len(op.outputs("Out"))
    return {"Out": [b.select_input(mask, *(x if i == at else zeros for i in range(count))) for at in range(count)]}


@handler("stright_throuth_estimator_grad", "straight_through_estimator_grad")
def straight_through(b: Builder, op: OpReader) -> Outputs:
    """Training takes the fake quantizers for the identity, whatever their attributes."""
    for name in op.legacy.attrs:
        op.attr(name)
    return {"X@GRAD": op.input("Out@GRAD")}


@writer("pd.rmsprop_")
def write_rmsprop(b: Builder, op: OpWriter) -> Written:
    """Paddle's kernel works only in place, so it is decomposed."""
    return None
