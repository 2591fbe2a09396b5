"""Convolutions. Filters are `[out, in / groups, *window]`; transposed ones are `[in, out / groups, *window]`."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.shapes import same_dim, same_dtype
from newir.ir.rules.windows import (
    Layout2d,
    Layout3d,
    Padding,
    Window,
    from_channels_first,
    join_layout,
    padded,
    split_layout,
    taps,
    to_channels_first,
    windows,
)
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import OPS, op
from newir.ir.signature import FloatTensor, IntArray, Ints, Tensor, Xp
from newir.ir.types import Array, Dim, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def conv_windows(extents: Sequence[Dim], sizes: Sequence[Dim], attrs: Mapping[str, Any]) -> list[Window]:
    known = [1 if size is None else size for size in sizes]
    return windows(extents, known, attrs["strides"], attrs["paddings"], attrs["padding_algorithm"], attrs["dilations"])


def conv_type(x: TensorType, filter: TensorType, attrs: Mapping[str, Any]) -> TensorType:
    batch, channels, extents = split_layout(x.dims, attrs["data_format"])
    outputs, inputs, *sizes = filter.dims
    groups = attrs["groups"]
    require(groups > 0 and (outputs or 0) % groups == 0, f"{outputs} filters do not make {groups} groups")
    same_dim(channels, inputs and inputs * groups, "the input's channels and the filter's times the groups")
    counts = [
        None if extent is None or size is None else window.positions(extent)
        for extent, size, window in zip(extents, sizes, conv_windows(extents, sizes, attrs))
    ]
    return TensorType(same_dtype(x, filter), join_layout(batch, outputs, counts, attrs["data_format"]))


def convolve(xp: Xp, x: Array, filter: Array, **attrs: Any) -> Array:
    """One matrix product for each offset in the window."""
    x = to_channels_first(xp, x, attrs["data_format"])
    groups = attrs["groups"]
    axes = conv_windows(x.shape[2:], filter.shape[2:], attrs)
    counts = [window.positions(extent) for window, extent in zip(axes, x.shape[2:])]
    source = padded(xp, x, axes, counts)
    outputs, inputs = filter.shape[:2]
    pixels = math.prod(counts)
    out = xp.zeros((len(x), groups, outputs // groups, pixels), x.dtype)
    for offset, covered in taps(axes, counts):
        weights = xp.ascontiguousarray(filter[(..., *offset)]).reshape(groups, outputs // groups, inputs)
        patch = source[covered].reshape(len(x), groups, inputs, pixels)
        out += weights * patch if inputs == 1 else weights @ patch
    return from_channels_first(xp, out.reshape(len(x), outputs, *counts), attrs["data_format"])


def _conv2d(
    input: FloatTensor,
    filter: FloatTensor,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: Layout2d = "NCHW",
) -> Tensor:
    """Four paddings are top, bottom, left and right."""
    return conv_type(input, filter, locals())


_RANKS = {"input": 4, "x": 4, "filter": 4}
op(
    "pd.conv2d",
    ranks=_RANKS,
    samples=[
        sample(f32[2, 3, 7, 6], f32[4, 3, 3, 2], strides=[2, 1], paddings=[1, 0, 2, 1], dilations=[1, 2]),
        sample(f64[1, 5, 6, 4], f64[6, 2, 2, 2], groups=2, padding_algorithm="SAME", data_format="NHWC"),
        sample(f32[1, 2, 1, 2], f32[3, 2, 1, 3], strides=[3, 2], paddings=[1, 0]),
        sample(f32[2, 6, 5, 3], f32[4, 3, 3, 2], strides=[2, 3], padding_algorithm="SAME", data_format="NHWC"),
    ],
)(_conv2d).reference(convolve)
op("pd.depthwise_conv2d", ranks=_RANKS, samples=[sample(f32[1, 3, 5, 5], f32[6, 1, 3, 3], groups=3, paddings=[1, 1])])(
    _conv2d
).reference(convolve)


@op(
    "pd.conv3d",
    ranks={"input": 5, "filter": 5},
    samples=[sample(f32[1, 4, 3, 5, 4], f32[2, 2, 2, 3, 1], strides=[1, 2, 1], paddings=[1, 0, 1], groups=2)],
)
def conv3d(
    input: FloatTensor,
    filter: FloatTensor,
    *,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1, 1),
    data_format: Layout3d = "NCDHW",
) -> Tensor:
    return conv_type(input, filter, locals())


conv3d.reference(convolve)


def _convolution_gradient(b: "Builder", dout: "Value", input: "Value", filter: "Value", **attrs: Any) -> Gradients:
    return {
        "input": _as_transposed(b, dout, filter, input, attrs)
        or b.conv_image_grad(filter, dout, b.shape64(input), **attrs),
        "filter": _as_convolution(b, dout, input, filter, attrs)
        or b.conv_filter_grad(input, dout, b.shape64(filter), **attrs),
    }


def _as_convolution(b: "Builder", dout: "Value", x: "Value", like: "Value", attrs: Mapping[str, Any]) -> "Value | None":
    """The filter's gradient as a `pd.conv2d` of `x` by `dout`, with the batch for channels, if sizes are known."""
    layout = attrs["data_format"]
    sizes = like.tensor.dims[2:]
    extents = split_layout(x.tensor.dims, layout)[2]
    if len(extents) != 2 or attrs["groups"] != 1 or not all((*x.tensor.dims, *like.tensor.dims)):
        return None
    axes = conv_windows(extents, sizes, attrs)
    if any((n or 0) + w.before + w.after < w.span for n, w in zip(extents, axes)):
        return None
    swap = [1, 0, 2, 3] if layout == "NCHW" else [3, 0, 1, 2]
    unread = [((n or 0) + w.before + w.after - w.span) % w.stride for n, w in zip(extents, axes)]
    paddings = [pad for w, spare in zip(axes, unread) for pad in (w.before, max(w.after - spare, 0))]
    window = {"strides": [w.dilation for w in axes], "dilations": [w.stride for w in axes], "paddings": paddings}
    sums = b.conv2d(b.transpose(x, perm=swap), b.transpose(dout, perm=swap), **window)
    return b.transpose(b.slice(sums, [0, 0], sizes, axes=[2, 3]), perm=[1, 0, 2, 3])


def _as_transposed(
    b: "Builder", dout: "Value", filter: "Value", like: "Value", attrs: Mapping[str, Any]
) -> "Value | None":
    """The input's gradient as a `pd.conv2d_transpose`, if that is sure to take this geometry."""
    extents = split_layout(like.tensor.dims, attrs["data_format"])[2]
    sizes = filter.tensor.dims[2:]
    if len(extents) != 2 or None in (*extents, *sizes):
        return None
    axes = conv_windows(extents, sizes, attrs)
    if any((n or 0) < w.stride or (n or 0) + w.before + w.after < w.span for n, w in zip(extents, axes)):
        return None
    paddings = [pad for w in axes for pad in (w.before, w.after)]
    dilations = [w.dilation for w in axes]
    explicit = {"paddings": paddings, "dilations": dilations, "padding_algorithm": "EXPLICIT"}
    return b.conv2d_transpose(dout, filter, extents, **{**attrs, **explicit})


for _name in ("pd.conv2d", "pd.depthwise_conv2d", "pd.conv3d"):
    OPS[_name].gradient(_convolution_gradient)


def transposed_extents(
    extents: Sequence[Dim], sizes: Sequence[Dim], wanted: Sequence[Dim] | None, attrs: Mapping[str, Any]
) -> list[Dim]:
    """Several output sizes convolve to one input size. `wanted`, or else `output_padding`, chooses among them."""
    extras = attrs["output_padding"] or (0,) * len(extents)
    require(len(extras) == len(extents), f"output_padding must be {len(extents)} numbers, got {list(extras)}")
    require(not wanted or len(wanted) == len(extents), f"output_size must be {len(extents)} numbers, got {wanted}")
    found: list[Dim] = []
    for axis, (extent, size, w) in enumerate(zip(extents, sizes, conv_windows(extents, sizes, attrs))):
        require(
            0 <= extras[axis] < max(w.stride, w.dilation), "output_padding must be below the stride or the dilation"
        )
        least = None if extent is None or size is None else (extent - 1) * w.stride - w.before - w.after + w.span
        require(least is None or least + extras[axis] > 0, "the padding leaves no output")
        if wanted and (chosen := wanted[axis]) is not None:
            fits = chosen > 0 and (least is None or least <= chosen < least + w.stride)
            require(fits, f"output_size must be from {least} to {(least or 0) + w.stride - 1}, got {chosen}")
        found.append(wanted[axis] if wanted else None if least is None or wanted is None else least + extras[axis])
    return found


def conv_transpose_type(
    x: TensorType, filter: TensorType, wanted: Sequence[Dim] | None, attrs: Mapping[str, Any]
) -> TensorType:
    batch, channels, extents = split_layout(x.dims, attrs["data_format"])
    inputs, outputs, *sizes = filter.dims
    groups = attrs["groups"]
    inputs = same_dim(channels, inputs, "the input's channels and the filter's")
    require(groups > 0 and (inputs or 0) % groups == 0, f"{inputs} channels do not make {groups} groups")
    shape = join_layout(
        batch, outputs and outputs * groups, transposed_extents(extents, sizes, wanted, attrs), attrs["data_format"]
    )
    return TensorType(same_dtype(x, filter), shape)


def convolve_transposed(xp: Xp, x: Array, filter: Array, output_size: Ints | None = None, **attrs: Any) -> Array:
    """Each input pixel adds its filter to the output."""
    x = to_channels_first(xp, x, attrs["data_format"])
    groups = attrs["groups"]
    inputs, outputs = filter.shape[:2]
    counts = x.shape[2:]
    axes = conv_windows(counts, filter.shape[2:], attrs)
    extents = [extent or 0 for extent in transposed_extents(counts, filter.shape[2:], output_size or (), attrs)]
    room = [max((n - 1) * w.stride + w.span, w.before + extent) for n, w, extent in zip(counts, axes, extents)]
    out = xp.zeros((len(x), groups * outputs, *room), x.dtype)
    pixels = x.reshape(len(x), groups, inputs // groups, math.prod(counts))
    for offset, covered in taps(axes, counts):
        weights = filter[(..., *offset)].reshape(groups, inputs // groups, outputs).swapaxes(1, 2)
        out[covered] += (xp.ascontiguousarray(weights) @ pixels).reshape(len(x), groups * outputs, *counts)
    kept = out[(..., *(slice(w.before, w.before + extent) for w, extent in zip(axes, extents)))]
    return from_channels_first(xp, kept, attrs["data_format"])


@op(
    "pd.conv2d_transpose",
    ranks=_RANKS,
    samples=[
        sample(f32[1, 4, 3, 5], f32[4, 3, 3, 2], None, strides=[2, 2], paddings=[1, 0], output_padding=[1, 0]),
        sample(f32[2, 3, 3, 4], f32[4, 1, 2, 2], [7, 6], strides=[2, 2], groups=2, data_format="NHWC"),
        sample(f32[1, 2, 3, 4], f32[2, 3, 3, 3], None, strides=[2, 2], padding_algorithm="SAME"),
    ],
)
def conv2d_transpose(
    x: FloatTensor,
    filter: FloatTensor,
    output_size: IntArray | None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    output_padding: Ints = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1),
    data_format: Layout2d = "NCHW",
) -> Tensor:
    return conv_transpose_type(x, filter, () if output_size is None else output_size.items, locals())


conv2d_transpose.reference(convolve_transposed)


depthwise_conv2d_transpose = op(
    "pd.depthwise_conv2d_transpose",
    ranks=_RANKS,
    samples=[sample(f32[1, 3, 2, 3], f32[3, 1, 4, 4], None, strides=[2, 2], paddings=[1, 1], groups=3)],
)(conv2d_transpose.rule)


@depthwise_conv2d_transpose.decomposition
def _depthwise_conv2d_transpose_decomposition(b: "Builder", *operands: "Value | None", **attrs: Any) -> "Value":
    return b.conv2d_transpose(*operands, **attrs)


@op(
    "pd.conv3d_transpose",
    ranks={"x": 5, "filter": 5},
    samples=[sample(f32[1, 2, 2, 3, 2], f32[2, 3, 2, 2, 3], strides=[2, 1, 2], output_size=[5, 4, 5])],
)
def conv3d_transpose(
    x: FloatTensor,
    filter: FloatTensor,
    *,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1, 1),
    data_format: Literal[Layout2d, "NCDHW"] = "NCHW",
) -> Tensor:
    """Channels last is spelt `NHWC`. Paddle takes `NDHWC` for channels first, so that is refused."""
    return conv_transpose_type(x, filter, output_size, locals())


conv3d_transpose.reference(convolve_transposed)


@conv2d_transpose.gradient
@conv3d_transpose.gradient
def _conv_transpose_gradient(b: "Builder", dout: "Value", x: "Value", filter: "Value", **attrs: Any) -> Gradients:
    """Here the result is the image that the windows slide over, and `x` has a pixel for each of their positions."""
    shared = {name: value for name, value in attrs.items() if name not in ("output_padding", "output_size")}
    is_plain = attrs["padding_algorithm"] != "SAME" and all(map(int.__lt__, attrs["output_padding"], attrs["strides"]))
    if x.tensor.rank == 4 and is_plain:
        dx = b.conv2d(dout, filter, **shared)
    else:
        dx = b.conv_responses_grad(dout, filter, b.shape64(x), transposed=True, **shared)
    return {"x": dx, "filter": b.conv_filter_grad(dout, x, b.shape64(filter), transposed=True, **shared)}
