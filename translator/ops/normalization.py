"""Normalisation layers."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.ops.normalization import uses_stored_statistics
from newir.support.errors import UnsupportedError
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler, row
from newir.translator.writer import OpWriter, Written, writer, written_as

_AFFINE: dict[str, Any] = {"x": "X", "scale": "Scale", "bias": "Bias"}

row("group_norm", "pd.group_norm", **_AFFINE, data_format="data_layout", outputs=["Y", "Mean", "Variance"])
row("instance_norm", "pd.instance_norm", **_AFFINE, outputs=["Y", "SavedMean", "SavedVariance"])
row("lrn", "pd.lrn", x="X", outputs=["Out", "MidOut"])
row("spectral_norm", "pd.spectral_norm", weight="Weight", u="U", v="V")


@handler("affine_channel")
def affine_channel(b: Builder, op: OpReader) -> Outputs:
    """`AnyLayout` is passed on, since for this op it is not NCHW."""
    layout = op.attr("data_layout", "AnyLayout")
    return {"Out": b.affine_channel(*map(op.input, _AFFINE.values()), data_layout=layout)}


@handler("layer_norm")
def layer_norm(b: Builder, op: OpReader) -> Outputs:
    y, *statistics = b.call(
        "pd.layer_norm",
        *(op.input("X"), op.optional("Scale"), op.optional("Bias")),
        epsilon=op.attr("epsilon", 1e-5),
        begin_norm_axis=op.attr("begin_norm_axis", 1),
    )
    if op.release == 1:
        statistics = [b.reshape(statistic, [-1]) for statistic in statistics]
    return dict(zip(("Y", "Mean", "Variance"), (y, *statistics)))


@handler("batch_norm", "sync_batch_norm")
def batch_norm(b: Builder, op: OpReader) -> dict[str, Value]:
    """Every file names the statistics as outputs too, but in inference they do not change.

    In one process, `sync_batch_norm` has nothing to synchronise.
    """
    mean, variance = op.input("Mean"), op.input("Variance")
    switches = {name: op.attr(name, False) for name in ("is_test", "use_global_stats", "trainable_statistics")}
    y, *statistics = b.call(
        "pd.batch_norm",
        *(op.input("X"), mean, variance, op.optional("Scale"), op.optional("Bias")),
        momentum=op.attr("momentum", 0.9),
        epsilon=op.attr("epsilon", 1e-5),
        data_format=op.layout("data_layout"),
        **switches,
    )
    if uses_stored_statistics(switches):
        statistics[:2] = mean, variance
        op.names("MomentumTensor")  # has no effect then
    return {"Y": y, **dict(zip(("MeanOut", "VarianceOut", "SavedMean", "SavedVariance"), statistics))}


@handler("inplace_abn", ignore=["use_sync_bn"])
def inplace_abn(b: Builder, op: OpReader) -> Outputs:
    """`batch_norm` and then an activation."""
    outputs = batch_norm(b, op)
    activation = op.attr("activation", "")
    alpha = op.attr("alpha", 0.1)
    if activation == "leaky_relu":
        outputs["Y"] = b.leaky_relu(outputs["Y"], negative_slope=alpha)
    elif activation == "elu":
        outputs["Y"] = b.elu(outputs["Y"], alpha=alpha)
    elif activation not in ("", "identity"):
        raise UnsupportedError(f"newir does not handle the activation {activation!r}")
    return outputs


@handler("data_norm", ignore=["epsilon", "summary_decay_rate", "sync_stats", "data_layout", "scale_w", "bias"])
def data_norm(b: Builder, op: OpReader) -> Outputs:
    """Normalise the columns of a matrix by running totals. The ignored attributes concern only their updates."""
    x, count = op.input("X"), op.input("BatchSize")
    means = b.divide(op.input("BatchSum"), count)
    scales = b.sqrt(b.divide(count, op.input("BatchSquareSum")))
    y = b.multiply(b.subtract(x, means), scales)
    is_affine = op.attr("enable_scale_and_shift", False)
    slot_dim = op.attr("slot_dim", -1)
    if is_affine:
        y = b.add(b.multiply(y, op.input("scale_w")), op.input("bias"))
    if slot_dim > 0:  # a slot's first column counts how often it was shown, and one that never was gives zeros
        shows = b.slice(b.reshape(x, [0, -1, slot_dim]), [0], [1], axes=[2])
        slots = b.where_less(b.abs(shows), 1e-7, 0, b.reshape(y, [0, -1, slot_dim]))
        y = b.reshape(slots, [0, -1])
    return {"Y": y, "Means": means, "Scales": scales}


written_as("layer_norm", "pd.layer_norm", **_AFFINE, outputs=["Y", "Mean", "Variance"])
written_as("affine_channel", "pd.affine_channel", **_AFFINE)


@writer("pd.batch_norm")
def write_batch_norm(b: Builder, op: OpWriter) -> Written:
    """Paddle updates the statistics in place, so in training it is given copies."""
    mean, variance = op["mean"], op["variance"]
    if not uses_stored_statistics(op.attrs):
        mean, variance = b.assign(mean), b.assign(variance)
    scale = op.optional("scale") or b.full_like(mean, 1)
    bias = op.optional("bias") or b.full_like(mean, 0)
    return op.form(
        "batch_norm",
        **_AFFINE,
        mean="Mean",
        variance="Variance",
        data_format="data_layout",
        operands={"mean": mean, "variance": variance, "scale": scale, "bias": bias},
        outputs=["Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance"],
    )._replace(in_place={"MeanOut": "Mean", "VarianceOut": "Variance"})


@writer("pd.rms_norm")
def write_rms_norm(b: Builder, op: OpWriter) -> Written:
    x = op["x"]
    scale = op.optional("scale")
    axes = range(-len(op.attrs["normalized_shape"]), 0)
    factor = b.rsqrt(b.add(b.mean(b.square(x), list(axes), keepdim=True), op.attrs["epsilon"]))
    out = b.multiply(x, factor)
    return [out if scale is None else b.multiply(out, scale), b.squeeze(factor, list(axes))]
