"""Normalisation layers."""

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from newir.ir.rules.adjoints import Gradients, dims_of, reshape_like, scalar_like
from newir.ir.rules.shapes import same_dim, same_shape
from newir.ir.rules.windows import Layout2d, from_channels_first, split_layout, to_channels_first
from newir.ir.runtime.sums import total
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Ints, Tensor, Xp
from newir.ir.types import F32, F64, Array, Dim, TensorType, product
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

NO_STATISTICS = "an empty batch has no statistics"


def _channels(x: TensorType, layout: str, *vectors: TensorType | None) -> Dim:
    """The number of channels, for each of which every vector has an element."""
    if not 2 <= x.rank <= 5:
        raise OpError(f"x must have 2 to 5 dimensions, got {x}")
    channels = split_layout(x.dims, layout)[1]
    for vector in filter(None, vectors):
        require(vector.rank == 1, f"statistics, scale and bias must be vectors, got {vector}")
        channels = same_dim(channels, vector.dims[0], "the channels and the length of each vector")
    return channels


def uses_stored_statistics(attrs: Mapping[str, Any]) -> bool:
    return bool(attrs["use_global_stats"] or (attrs["is_test"] and not attrs["trainable_statistics"]))


def _per_channel(b: "Builder", vector: "Value", like: "Value", layout: str) -> "Value":
    return b.reshape(vector, [-1] + [1] * (like.tensor.rank - 2)) if layout == "NCHW" else vector


def _channel_sums(b: "Builder", x: "Value", layout: str) -> "Value":
    batch, _, pixels = split_layout(range(x.tensor.rank), layout)
    return b.sum(x, [batch, *pixels])


def _standardized_gradient(
    b: "Builder", dnormal: "Value", x: "Value", axes: Ints, epsilon: float
) -> tuple["Value", "Value"]:
    """The gradient of `x`, and `x` standardised. Statistics are found anew, so a forward kernel need not keep them."""
    centred = b.subtract(x, b.mean(x, axes, keepdim=True))
    inverse = b.rsqrt(b.add(b.mean(b.square(centred), axes, keepdim=True), epsilon))
    normal = b.multiply(centred, inverse)
    shift, slope = (b.mean(each, axes, keepdim=True) for each in (dnormal, b.multiply(dnormal, normal)))
    return b.multiply(b.subtract(b.subtract(dnormal, shift), b.multiply(normal, slope)), inverse), normal


@op(
    "pd.batch_norm",
    samples=[
        sample(f32[2, 3, 4, 5], f32[3], f32[3].within(0.1, 2), f32[3], f32[3], is_test=True),
        sample(f64[4, 2, 3], f64[3], f64[3].within(0.1, 2), None, None, data_format="NHWC"),
    ],
)
def batch_norm(
    x: FloatTensor,
    mean: FloatTensor,
    variance: FloatTensor,
    scale: FloatTensor | None,
    bias: FloatTensor | None,
    *,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: Layout2d = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The result, the new running mean and variance, and the mean and inverse deviation that were used."""
    statistic = mean.with_shape([_channels(x, data_format, mean, variance, scale, bias)])
    return x.with_shape(x.dims), statistic, statistic, statistic, statistic


@batch_norm.reference
def _batch_norm_reference(
    xp: Xp, x: Array, mean: Array, variance: Array, scale: Array, bias: Array, **attrs: Any
) -> tuple[Array, ...]:
    axis = 1 if attrs["data_format"] == "NCHW" else -1
    if not uses_stored_statistics(attrs) and x.size == mean.size:  # one value has no spread, so it passes through
        return x, mean, variance, xp.zeros_like(mean), xp.zeros_like(variance)
    x = xp.moveaxis(x, axis, -1)
    centre = mean
    spread = variance
    if not uses_stored_statistics(attrs):
        require(x.size, NO_STATISTICS)
        others = tuple(range(x.ndim - 1))
        momentum = attrs["momentum"]
        centre = x.mean(others, dtype="float64").astype(mean.dtype)
        spread = x.var(others, dtype="float64").astype(mean.dtype)
        mean = momentum * mean + (1 - momentum) * centre
        variance = momentum * variance + (1 - momentum) * spread
    inverse = 1 / xp.sqrt(spread + attrs["epsilon"])
    out = (x - centre) * (inverse if scale is None else inverse * scale)
    return xp.moveaxis(out if bias is None else out + bias, -1, axis), mean, variance, centre, inverse


@batch_norm.gradient_with("out", "mean_out", "variance_out", "saved_mean", "saved_variance")
def _batch_norm_gradient(
    b: "Builder",
    dout: "Value",
    x: "Value",
    scale: "Value | None",
    mean_out: "Value",
    variance_out: "Value",
    saved_mean: "Value",
    saved_variance: "Value",
    **attrs: Any,
) -> Gradients:
    layout = attrs["data_format"]
    is_stored = uses_stored_statistics(attrs)
    spread = functools.partial(_per_channel, b, like=x, layout=layout)
    mean, inverse = (
        (mean_out, b.rsqrt(b.add(variance_out, attrs["epsilon"]))) if is_stored else (saved_mean, saved_variance)
    )
    centred = b.subtract(x, spread(mean))
    factor = spread(inverse if scale is None else b.multiply(inverse, scale))
    dbias = _channel_sums(b, dout, layout)
    dscale = b.multiply(_channel_sums(b, b.multiply(dout, centred), layout), inverse)
    if is_stored:
        return {"x": b.multiply(dout, factor), "scale": dscale, "bias": dbias}
    count = scalar_like(b, b.floor_divide(b.numel(x), b.numel(mean)), x)
    shift, slope = (spread(b.divide(each, count)) for each in (dbias, b.multiply(dscale, inverse)))
    dx = b.multiply(b.subtract(b.subtract(dout, shift), b.multiply(centred, slope)), factor)
    batch, _, extents = split_layout(x.tensor.dims, layout)
    if {batch, *extents} <= {1, None}:  # a single value passed through
        dx = b.where_less(count, 2, dout, dx)
        dbias = b.where_less(count, 2, 0, dbias)
    return {"x": dx, "scale": dscale, "bias": dbias}


@op(
    "pd.layer_norm",
    samples=[sample(f32[2, 3, 4], f32[12], f32[12]), sample(f64[2, 3, 4], None, f64[4], begin_norm_axis=2)],
)
def layer_norm(
    x: FloatTensor,
    scale: FloatTensor | None,
    bias: FloatTensor | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise over all axes from `begin_norm_axis` on. Gives the result, the mean and the variance."""
    require(0 <= begin_norm_axis < x.rank, f"begin_norm_axis {begin_norm_axis} is out of range for {x}")
    for vector in filter(None, (scale, bias)):
        same_dim(vector.size, product(x.dims[begin_norm_axis:]), "the size of scale or bias and the normalised size")
    statistic = x.with_shape(x.dims[:begin_norm_axis])
    return x.with_shape(x.dims), statistic, statistic


@layer_norm.reference
def _layer_norm_reference(
    xp: Xp, x: Array, scale: Array, bias: Array, *, epsilon: float, begin_norm_axis: int
) -> tuple[Array, ...]:
    out, mean, variance = _standardized(xp, x, begin_norm_axis, epsilon)
    return _affine(out, scale, bias, x.shape[begin_norm_axis:]), mean, variance


@layer_norm.gradient
def _layer_norm_gradient(
    b: "Builder", dout: "Value", x: "Value", scale: "Value | None", bias_like: "Value | None", **attrs: Any
) -> Gradients:
    start = attrs["begin_norm_axis"]
    dnormal = dout if scale is None else b.multiply(dout, b.reshape(scale, dims_of(b, x)[start:]))
    dx, normal = _standardized_gradient(b, dnormal, x, tuple(range(start, x.tensor.rank)), attrs["epsilon"])
    return {
        "x": dx,
        "scale": scale and _row_sums(b, b.multiply(dout, normal), start, scale),
        "bias": bias_like and _row_sums(b, dout, start, bias_like),
    }


def _row_sums(b: "Builder", x: "Value", start: int, like: "Value") -> "Value":
    return reshape_like(b, b.sum(x, list(range(start))) if start else x, like)


@op("pd.rms_norm", samples=[sample(f32[2, 3, 4], f32[3, 4], normalized_shape=[3, 4])])
def rms_norm(
    x: FloatTensor, scale: FloatTensor | None, *, normalized_shape: Ints, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor]:
    """Divide by the root mean square over the last axes. Gives the result, and the inverse of that root."""
    require(0 < len(normalized_shape) <= x.rank, f"normalized_shape {list(normalized_shape)} does not fit {x}")
    start = x.rank - len(normalized_shape)
    same_shape([x.dims[start:], normalized_shape, *([scale.dims] if scale else [])], "the normalised shapes")
    return x.with_shape(x.dims), TensorType(F64 if x.dtype == F64 else F32, x.dims[:start])


@rms_norm.reference
def _rms_norm_reference(
    xp: Xp, x: Array, scale: Array, *, normalized_shape: Ints, epsilon: float
) -> tuple[Array, Array]:
    axes = tuple(range(-len(normalized_shape), 0))
    x = x.astype("float32") if x.dtype == "float16" else x
    inverse = 1 / xp.sqrt(total(xp.square(x), axes, keepdims=True) / math.prod(normalized_shape) + epsilon)
    return _affine(x * inverse, scale, None, normalized_shape), inverse.squeeze(axes)


@rms_norm.gradient
def _rms_norm_gradient(
    b: "Builder", dout: "Value", x: "Value", scale: "Value | None", *, normalized_shape: Ints, epsilon: float
) -> Gradients:
    axes = list(range(x.tensor.rank - len(normalized_shape), x.tensor.rank))
    inverse = b.rsqrt(b.add(b.mean(b.square(x), axes, keepdim=True), epsilon))
    normal = b.multiply(x, inverse)
    dnormal = dout if scale is None else b.multiply(dout, scale)
    slope = b.mean(b.multiply(dnormal, normal), axes, keepdim=True)
    return {
        "x": b.multiply(b.subtract(dnormal, b.multiply(normal, slope)), inverse),
        "scale": scale and _row_sums(b, b.multiply(dout, normal), axes[0], scale),
    }


def _standardized(xp: Xp, x: Array, start: int, epsilon: float) -> tuple[Array, Array, Array]:
    """`x` with mean 0 and variance 1 over the axes from `start` on, and the mean and variance that it had."""
    axes = tuple(range(start, x.ndim))
    count = math.prod(x.shape[start:])
    x = x.astype("float32") if x.dtype == "float16" else x
    mean = total(x, axes, keepdims=True) / count
    variance = total(xp.square(x - mean), axes, keepdims=True) / count
    return (x - mean) / xp.sqrt(variance + epsilon), mean.squeeze(axes), variance.squeeze(axes)


def _affine(x: Array, scale: Array | None, bias: Array | None, shape: tuple[int, ...]) -> Array:
    x = x if scale is None else x * scale.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _along_channels(x: Array) -> tuple[int, ...]:
    return (x.shape[1], *[1] * (x.ndim - 2))


@op(
    "pd.group_norm",
    samples=[
        sample(f32[2, 6, 3, 2], f32[6], f32[6], groups=3),
        sample(f64[2, 3, 4], None, f64[4], groups=2, data_format="NHWC"),
    ],
)
def group_norm(
    x: FloatTensor,
    scale: FloatTensor | None,
    bias: FloatTensor | None,
    *,
    epsilon: float = 1e-5,
    groups: int,
    data_format: Layout2d = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise each group of channels of each image. Gives the result, the mean and the variance."""
    channels = _channels(x, data_format, scale, bias)
    require(groups > 0 and (channels or 0) % groups == 0, f"{channels} channels do not make {groups} groups")
    statistic = x.with_shape([x.dims[0], groups])
    return x.with_shape(x.dims), statistic, statistic


@group_norm.reference
def _group_norm_reference(
    xp: Xp, x: Array, scale: Array, bias: Array, *, epsilon: float, groups: int, data_format: str
) -> tuple[Array, ...]:
    x = to_channels_first(xp, x, data_format)
    out, mean, variance = _standardized(xp, x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups), 2, epsilon)
    out = _affine(out.reshape(x.shape), scale, bias, _along_channels(x))
    return from_channels_first(xp, out, data_format), mean, variance


@group_norm.gradient
def _group_norm_gradient(
    b: "Builder", dout: "Value", x: "Value", scale: "Value | None", *, epsilon: float, groups: int, data_format: str
) -> Gradients:
    dnormal = dout if scale is None else b.multiply(dout, _per_channel(b, scale, x, data_format))
    axes: tuple[int, ...]
    if data_format == "NCHW":
        shape = [0, groups, -1]
        axes = (2,)
    else:
        shape = [0] * (x.tensor.rank - 1) + [groups, -1]
        axes = (*range(1, x.tensor.rank - 1), -1)
    found = _standardized_gradient(b, b.reshape(dnormal, shape), b.reshape(x, shape), axes, epsilon)
    dx, normal = (reshape_like(b, each, x) for each in found)
    return {
        "x": dx,
        "scale": _channel_sums(b, b.multiply(dout, normal), data_format),
        "bias": _channel_sums(b, dout, data_format),
    }


@op("pd.instance_norm", samples=[sample(f32[2, 3, 4, 2], f32[3], f32[3]), sample(f64[2, 3, 5], None, None)])
def instance_norm(
    x: FloatTensor, scale: FloatTensor | None, bias: FloatTensor | None, *, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise each channel of each image. Gives the result, and as vectors the mean and the inverse deviation."""
    channels = _channels(x, "NCHW", scale, bias)
    statistic = x.with_shape([product([x.dims[0], channels])])
    return x.with_shape(x.dims), statistic, statistic


@instance_norm.reference
def _instance_norm_reference(xp: Xp, x: Array, scale: Array, bias: Array, *, epsilon: float) -> tuple[Array, ...]:
    out, mean, variance = _standardized(xp, x, 2, epsilon)
    return _affine(out, scale, bias, _along_channels(x)), mean.ravel(), 1 / xp.sqrt(variance.ravel() + epsilon)


@instance_norm.gradient
def _instance_norm_gradient(
    b: "Builder", dout: "Value", x: "Value", scale: "Value | None", *, epsilon: float
) -> Gradients:
    if x.tensor.rank == 2:  # every value is its own mean
        return {"bias": _channel_sums(b, dout, "NCHW")}
    dnormal = dout if scale is None else b.multiply(dout, _per_channel(b, scale, x, "NCHW"))
    dx, normal = _standardized_gradient(b, dnormal, x, tuple(range(2, x.tensor.rank)), epsilon)
    return {
        "x": dx,
        "scale": _channel_sums(b, b.multiply(dout, normal), "NCHW"),
        "bias": _channel_sums(b, dout, "NCHW"),
    }


@op(
    "pd.affine_channel",
    samples=[sample(f32[2, 3, 4, 2], f32[3], f32[3], data_layout="NCHW"), sample(f64[2, 2, 3], f64[3], f64[3])],
)
def affine_channel(
    x: FloatTensor, scale: FloatTensor, bias: FloatTensor, *, data_layout: Literal[Layout2d, "AnyLayout"] = "AnyLayout"
) -> Tensor:
    """Scale and shift each channel. Here, unlike elsewhere, `AnyLayout` has the channels last."""
    _channels(x, "NCHW" if data_layout == "NCHW" else "NHWC", scale, bias)
    return x.with_shape(x.dims)


@affine_channel.decomposition
def _affine_channel_decomposition(
    b: "Builder", x: "Value", scale: "Value", bias: "Value", *, data_layout: str
) -> "Value":
    statistics = (b.full_like(scale, 0), b.full_like(scale, 1))
    layout = "NCHW" if data_layout == "NCHW" else "NHWC"
    out: Value = b.call("pd.batch_norm", x, *statistics, scale, bias, is_test=True, epsilon=0, data_format=layout)[0]
    return out


@affine_channel.gradient
def _affine_channel_gradient(b: "Builder", dout: "Value", x: "Value", scale: "Value", *, data_layout: str) -> Gradients:
    layout = "NCHW" if data_layout == "NCHW" else "NHWC"
    return {
        "x": b.multiply(dout, _per_channel(b, scale, dout, layout)),
        "scale": _channel_sums(b, b.multiply(dout, x), layout),
        "bias": _channel_sums(b, dout, layout),
    }
