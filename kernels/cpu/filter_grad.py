"""The gradient of a convolution's filter, for any groups. Every size is told at run time."""

from __future__ import annotations

from collections.abc import Sequence

from newir.ir.formulas import constant
from newir.ir.types import F32
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.elementwise import dense, emit_copy, emit_map, reshaped
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.matmul import emit_matmul
from newir.kernels.cpu.reduction import emit_reduce
from newir.kernels.cpu.values import Pointer, View, coordinates, product_of
from newir.kernels.sizes import Size, maximum
from newir.kernels.windows import Filter

_DEPTH = 2048  # pixels in one product, so that its panel stays in cache


@CpuKernel
def tap_sums(k: KernelCode, windows: View, dout: View, out: Pointer) -> None:
    """Each channel of `windows` times that of `dout`, summed along a row. An item is a row and a tap."""
    *outer, width, channels = windows.shape
    for item in k.items(product_of(k, outer), windows.size * 3 // k.lanes):
        image, row, *tap = coordinates(item, outer)
        pixels = windows.at(image, row, *tap)
        gradients = dout.at(image, row)
        for channel, span in k.vectors(channels):
            total = Variable(k.constant(0.0, k.lanes))
            for x in k.range(0, width):
                pixel = (pixels + x * windows.strides[4] + channel).load(span)
                total.value = pixel.fma((gradients + x * channels + channel).load(span), total.value)
            (out + item * channels + channel).store(total.value, span)


def _windows(e: CpuEmitter, x: Buffer, f: Filter, counts: Sequence[Size], before: Sequence[Size]) -> Buffer:
    """`[image, row, column, row of the window, its column, channel]`, as a view of the padded images."""
    batch, *extents, channels = x.shape
    room = [
        maximum((count - 1) * taps.stride + taps.span, start + extent)
        for count, taps, start, extent in zip(counts, (f.y, f.x), before, extents)
    ]
    if room == extents:
        padded = dense(e, x)
    else:
        padded = e.empty((batch, *room, channels))
        emit_map(e, [padded], [], constant(0))
        emit_copy(e, padded.narrowed(1, before[0], extents[0]).narrowed(2, before[1], extents[1]), x)
    image, row, column, _ = padded.view(padded.shape).strides
    strides = image, f.y.stride * row, f.x.stride * column, f.y.dilation * row, f.x.dilation * column, 1
    return padded.view((batch, *counts, f.y.size, f.x.size, channels), strides)


def _images_in_product(batch: Size, pixels: Size) -> Size:
    """A divisor of the batch."""
    if not isinstance(pixels, int):
        return 1
    most = max(_DEPTH // max(pixels, 1), 1)
    if isinstance(batch, int):
        return max(count for count in range(1, most + 1) if batch % count == 0)
    return 1 if most <= 8 else batch


def emit_filter_grad(e: CpuEmitter, x: Buffer, dout: Buffer, f: Filter, before: Sequence[Size]) -> Buffer:
    """Both have channels last, and `before` is the top and left padding. The result is a view."""
    batch, rows, columns, _ = dout.shape
    dout = dense(e, dout)
    windows = _windows(e, x, f, (rows, columns), before)
    if f.inputs == f.outputs == 1:
        sums = e.empty((batch * rows, f.y.size, f.x.size, f.groups))
        e.launch(tap_sums, windows.moved(2, 4), dout, sums)
        return emit_reduce(e, sums, [0], "sum", F32).moved(-1, 0)
    images = _images_in_product(batch, rows * columns)
    parts = batch // images
    depth = images * rows * columns
    grouped = reshaped(e, windows, (*windows.shape[:-1], f.groups, f.inputs)).moved(-2, 3)
    gathered = dense(e, grouped).view((parts, depth, f.groups, f.depth)).moved(1, 2)
    sums = e.empty((parts, f.groups, f.outputs, f.depth))
    emit_matmul(e, sums, dout.view((parts, depth, f.groups, f.outputs)).moved(1, -1), gathered)
    total = sums if parts == 1 else emit_reduce(e, sums, [0], "sum", F32)
    return total.view((f.groups * f.outputs, f.y.size, f.x.size, f.inputs)).moved(-1, 1)
