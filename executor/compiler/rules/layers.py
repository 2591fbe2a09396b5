"""Layers: products, convolutions, pooling, recurrence, and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from newir.executor.compiler.eligibility import is_image, takes_float32
from newir.executor.compiler.fusion.ops import filter_of, transposed_filter_of
from newir.executor.compiler.lowering.library import Layer, Pooling
from newir.executor.compiler.lowering.site import Declined, Extents, Site, rule
from newir.executor.compiler.rules.views import with_unit
from newir.ir.core import Operation
from newir.ir.formulas import argument
from newir.ir.rules.windows import windows
from newir.ir.types import F32
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size, ceil_div, maximum
from newir.kernels.windows import Bins, Filter, Taps


class Padding(NamedTuple):
    before: Size
    after: Size


def paddings(extents: Extents, taps: Sequence[Taps], attrs: Mapping[str, Any]) -> list[Padding]:
    """SAME puts the odd pixel last."""
    if attrs["padding_algorithm"] != "SAME":
        fixed = windows([None, None], [1, 1], attrs["strides"], attrs["paddings"], attrs["padding_algorithm"])
        return [Padding(window.before, window.after) for window in fixed]
    found = []
    for extent, window in zip(extents, taps):
        pixels = maximum(extent, 1)
        total = maximum((ceil_div(pixels, window.stride) - 1) * window.stride + window.size - pixels, 0)
        found.append(Padding(total // 2, total - total // 2))
    return found


def positions(site: Site, extent: Size, taps: Taps, padding: Padding, ceil: bool = False) -> Size:
    """How many times a window fits. As in Paddle, one that overhangs by less than its stride fits once."""
    room = extent + padding.before + padding.after - taps.span + (taps.stride - 1 if ceil else 0)
    message = f"a window of {taps.span} does not fit in {{}} with padding {{}}, {{}}"
    site.e.require(sizes.less(-taps.stride, room), message, extent, *padding)
    return (room if taps.stride == 1 else maximum(room, 0) // taps.stride) + 1


def convolved(site: Site, image: Extents, f: Filter, algorithm: str = "gemm") -> Layer:
    site.e.require_equal(image[3], f.channels, "the input's channels and the filter's times the groups")
    pads = paddings(image[1:3], (f.y, f.x), site.attrs)
    counts = [positions(site, *axis) for axis in zip(image[1:3], (f.y, f.x), pads)]
    return Layer(f, algorithm, (image[0], *counts, f.outputs * f.groups), tuple(pad.before for pad in pads))


def _with_channels(x: Buffer, channels: int) -> Buffer:
    """With what a check has shown: a kernel is specialised on them."""
    return x if x.shape[-1] == channels else x.view((*x.shape[:-1], channels), None if x.is_dense else x.strides)


@rule("fused.linear")
def lower_linear(site: Site, x: Buffer, weights: Buffer, *inputs: Buffer) -> Buffer:
    f = filter_of(site.attrs["filter"], site.attrs)
    site.e.require_equal(x.shape[-1], f.inputs, "contracted dimensions")
    fused = site.fused((*x.shape[:-1], f.outputs), inputs)
    site.library.linear(site.e, _with_channels(x, f.inputs), weights, f, fused)
    return fused.out


@rule("fused.conv")
def lower_conv(site: Site, x: Buffer, weights: Buffer, gates: Buffer | None, *inputs: Buffer) -> Buffer:
    f = filter_of(site.attrs["filter"], site.attrs)
    is_pointwise = f.is_pointwise and not any(site.attrs["paddings"])
    if gates and not (is_pointwise and gates.shape == (x.shape[0], 1, 1, x.shape[3])):
        x = site.compute(site.e.broadcast(x.shape, gates.shape), argument(0) * argument(1), x, gates)
        gates = None
    layer = convolved(site, x.shape, f, site.attrs["algorithm"])
    fused = site.fused(layer.shape, inputs)
    site.library.convolution(site.e, _with_channels(x, f.channels), weights, gates, layer, fused)
    return fused.out


@rule("fused.conv_transpose")
def lower_conv_transpose(
    site: Site, x: Buffer, weights: Buffer, output_size: Extents | None, *inputs: Buffer
) -> Buffer:
    e = site.e
    attrs = site.attrs
    f = transposed_filter_of(attrs["filter"], attrs)
    e.require_equal(x.shape[3], f.channels, "the input's channels and the filter's")
    pads = paddings(x.shape[1:3], (f.y, f.x), attrs)
    extents = []
    for axis, (extent, taps, pad) in enumerate(zip(x.shape[1:3], (f.y, f.x), pads)):
        least = (extent - 1) * taps.stride - pad.before - pad.after + taps.span
        usual = least + (attrs["output_padding"] or (0, 0))[axis]
        e.require(sizes.less(0, usual), "the padding leaves no output")
        if output_size:
            wanted = output_size[axis]
            fits = sizes.every([sizes.less(maximum(least - 1, 0), wanted), sizes.less(wanted, least + taps.stride)])
            e.require(fits, "output_size must be from {} to {}, got {}", least, least + taps.stride - 1, wanted)
        extents.append(maximum(output_size[axis], 1) if output_size else usual)
    layer = Layer(f, "gemm", (x.shape[0], *extents, f.outputs * f.groups), tuple(pad.before for pad in pads))
    fused = site.fused(layer.shape, inputs)
    site.library.transposed_convolution(e, _with_channels(x, f.channels), weights, layer, fused)
    return fused.out


def channels_last(site: Site, x: Buffer) -> Buffer:
    return x if site.attrs["data_format"][-1] == "C" else x.moved(1, -1)


def gradient_padding(site: Site, image: Extents, f: Filter, responses: Extents) -> tuple[Size, ...]:
    """Check the shapes of the two images of a convolution's gradient, and give the top and left padding."""
    if site.attrs["transposed"]:
        expected = (image[0], *responses[1:3], f.outputs * f.groups)
        site.e.require_equal(image[3], f.channels, "the image's channels and the filter's")
        before = tuple(pad.before for pad in paddings(responses[1:3], (f.y, f.x), site.attrs))
    else:
        _, _, expected, before = convolved(site, image, f)
    for wanted, own in zip(expected, responses):
        site.e.require_equal(wanted, own, "the convolution's and the given responses")
    return before


def is_image_gradient(op: Operation) -> bool:
    return takes_float32(op) and is_image(op.result)


@rule("pd.conv_filter_grad", accepts=lambda op: is_image_gradient(op) and bool(op.result.tensor.size))
def lower_filter_gradient(site: Site, x: Buffer, dout: Buffer, shape: Extents) -> Buffer:
    """A backward program is given `shape` by its forward one, so only the result's type says it beforehand."""
    known = site.op.result.tensor.dims
    for wanted, given in zip(known, shape):
        site.e.require_equal(wanted or 0, given, "an extent of the filter and that of its gradient")
    f = filter_of(known, site.attrs)
    x, dout = channels_last(site, x), channels_last(site, dout)
    before = gradient_padding(site, x.shape, f, dout.shape)
    dout = site.dense(dout).view((x.shape[0], *dout.shape[1:3], f.outputs * f.groups))
    return site.library.filter_gradient(site.e, _with_channels(x, f.channels), dout, f, before)


@rule("pd.matmul", accepts=takes_float32)
def lower_matmul(site: Site, x: Buffer, y: Buffer) -> Buffer:
    return lower_product(site, x, y, partial(site.library.matmul, site.e))


def lower_product(site: Site, x: Buffer, y: Buffer, multiply: Callable[[Buffer, Buffer, Buffer], None]) -> Buffer:
    """`multiply(out, x, y)` takes batches of matrices. A vector is a row on the left and a column on the right."""
    left = with_unit(x, 0) if x.rank == 1 else x.moved(-1, -2) if site.attrs["transpose_x"] else x
    right = with_unit(y, 1) if y.rank == 1 else y.moved(-1, -2) if site.attrs["transpose_y"] else y
    site.e.require_equal(left.shape[-1], right.shape[-2], "contracted dimensions")
    batch = site.e.broadcast(left.shape[:-2], right.shape[:-2])
    rows, columns = left.shape[-2], right.shape[-1]
    shape = (*batch, *([rows] if x.rank > 1 else []), *([columns] if y.rank > 1 else []))
    out = site.e.empty(shape)
    multiply(out.view((*batch, rows, columns)), left, right)
    return out


def _pooling(site: Site, x: Buffer, kernel_size: Extents) -> tuple[Pooling, Extents]:
    """How it pools, and the shape of the result."""
    attrs = site.attrs
    batch, *extents, channels = x.shape
    is_max = attrs["pooling_type"] == "max"
    site.e.require(sizes.less(0, sizes.product(extents)), "an empty image cannot be pooled")
    if attrs["global_pooling"] or attrs["adaptive"]:
        counts = list(kernel_size) if not attrs["global_pooling"] else extents if attrs["adaptive"] else [1, 1]
        if len(counts) != 2:
            raise Declined
        site.e.require(sizes.less(0, sizes.minimum(*counts)), "the output size must be 2 positive numbers")
        return Pooling(Bins(), Bins(), (0, 0), is_max), (batch, *[maximum(count, 1) for count in counts], channels)
    known = [size for size in kernel_size if isinstance(size, int)]
    if len(known) != 2:
        raise Declined
    taps = [Taps(size, stride) for size, stride in zip(known, attrs["strides"])]
    pads = paddings(tuple(extents), taps, attrs)
    counts = [positions(site, *axis, attrs["ceil_mode"]) for axis in zip(extents, taps, pads)]
    y, across = (Bins(each.size, each.stride, attrs["exclusive"] or is_max) for each in taps)
    return Pooling(y, across, tuple(pad.before for pad in pads), is_max), (batch, *counts, channels)


def _pools_channels_last(op: Operation) -> bool:
    return is_image_gradient(op) and op.attrs["data_format"] == "NHWC" and op.attrs["pooling_type"] != "lp"


@rule("pd.pool2d", accepts=_pools_channels_last)
def lower_pool(site: Site, x: Buffer, kernel_size: Extents) -> Buffer:
    pooling, shape = _pooling(site, x, kernel_size)
    if not pooling.y.size and shape[1:3] == (1, 1):
        return site.library.reduce(site.e, x, [1, 2], "max" if pooling.is_max else "sum", F32, not pooling.is_max)
    if not isinstance(shape[3], int):
        raise Declined
    out = site.e.empty(shape)
    site.library.pool(site.e, out, site.dense(x), pooling)
    return out


@rule("pd.pool_grad", accepts=_pools_channels_last)
def lower_pool_gradient(site: Site, dout: Buffer, x: Buffer, kernel_size: Extents) -> Buffer:
    pooling, shape = _pooling(site, x, kernel_size)
    for wanted, own in zip(shape, dout.shape):
        site.e.require_equal(wanted, own, "the shapes of the result and its gradient")
    dx = site.e.empty(x.shape)
    site.library.unpool(site.e, dx, site.dense(dout), site.dense(x), pooling)
    return dx


@rule("pd.recurrence", accepts=lambda op: takes_float32(op) and bool(op.operand("weight").tensor.size))
def lower_recurrence(
    site: Site, projected: Buffer, weight: Buffer, bias: Buffer, state: list[Buffer], lengths: Buffer | None
) -> tuple[Buffer, list[Buffer]]:
    e = site.e
    steps, batch, _ = projected.shape
    directions, hidden, gates = weight.shape
    expected = [(projected, (steps, batch, directions * gates)), (bias, (directions, gates))]
    expected += [(each, (directions, batch, hidden)) for each in state]
    for operand, shape in [*expected, *([(lengths, (batch,))] if lengths else [])]:
        for wanted, own in zip(shape, operand.shape):
            e.require_equal(wanted, own, "an extent of a recurrent layer's operand and that which the others imply")
    out = e.empty((steps, batch, directions * hidden))
    last = [e.empty((directions, batch, hidden)) for _ in state]
    operands = [site.dense(each) for each in (projected, weight, bias, *state)]
    site.library.recurrence(e, [out, *last], operands, lengths and site.dense(lengths), site.attrs["mode"])
    return out, last
