"""The gradient of a convolution's filter, for any groups. Every size is told at run time."""

from __future__ import annotations

from collections.abc import Sequence

from newir.ir.formulas import constant
from newir.ir.types import F32
from newir.kernels.buffer import Buffer, dense_strides
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.elementwise import dense, emit_copy, emit_map, reshaped
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.matmul import emit_matmul
from newir.kernels.cpu.reduction import emit_reduce
from newir.kernels.cpu.values import Pointer, View, coordinates, product_of
from newir.kernels.sizes import Size, maximum
from newir.kernels.windows import Filter

_DEPTH = 2048  # pixels in one GEMM, so that its panel stays in cache
_FEW_IMAGES = 8  # if no more than these fit in a GEMM, a batch of unknown size goes an image at a time


@CpuKernel
def tap_sums(k: KernelCode, windows: View, dout: View, out: Pointer) -> None:
    """Multiply each channel of `windows` by that of `dout`, and sum along a row. An item is a row and a tap."""
    *outer, width, channels = windows.shape
    for item in k.items(product_of(k, outer), windows.size * 3 // k.lanes):
        image, row, *tap = coordinates(item, outer)
        pixels = windows.at(image, row, *tap)
        gradients = dout.at(image, row)
        for channel, span in k.vectors(channels):
            total = Variable(k.constant(0.0, k.lanes))
            for x in k.range(0, width):
                pixel = (pixels + x * windows.strides[4] + channel).load(span)
                gradient = (gradients + x * channels + channel).load(span)
                total.value = pixel.fma(gradient, total.value)
            (out + item * channels + channel).store(total.value, span)


def _padded(e: CpuEmitter, x: Buffer, f: Filter, counts: Sequence[Size], before: Sequence[Size]) -> Buffer:
    """The images, dense, with a border of zeros that holds every window. `counts` are the windows along each axis."""
    batch, height, width, channels = x.shape
    top, left = before
    padded_height = maximum((counts[0] - 1) * f.y.stride + f.y.span, top + height)
    padded_width = maximum((counts[1] - 1) * f.x.stride + f.x.span, left + width)
    if (padded_height, padded_width) == (height, width):
        return dense(e, x)
    padded = e.empty((batch, padded_height, padded_width, channels))
    emit_map(e, [padded], [], constant(0))
    emit_copy(e, padded.narrowed(1, top, height).narrowed(2, left, width), x)
    return padded


def _windows(padded: Buffer, f: Filter, counts: Sequence[Size]) -> Buffer:
    """View padded images as `[image, row, column, row of the window, its column, channel]`."""
    batch, _, _, channels = padded.shape
    image, row, column, _ = dense_strides(padded.shape)
    between_windows = (f.y.stride * row, f.x.stride * column)
    between_taps = (f.y.dilation * row, f.x.dilation * column)
    return padded.view((batch, *counts, f.y.size, f.x.size, channels), (image, *between_windows, *between_taps, 1))


def _images_in_gemm(batch: Size, pixels: Size) -> Size:
    """How many images one GEMM takes. It is a divisor of the batch."""
    if not isinstance(pixels, int):
        return 1
    fitting = max(_DEPTH // max(pixels, 1), 1)
    if isinstance(batch, int):
        return max(count for count in range(1, fitting + 1) if batch % count == 0)
    return 1 if fitting <= _FEW_IMAGES else batch


def emit_filter_grad(e: CpuEmitter, x: Buffer, dout: Buffer, f: Filter, before: Sequence[Size]) -> Buffer:
    """The gradient, as a view of the filter's shape.

    `x` and `dout` have their channels last, and `before` is the top and left padding.
    """
    counts = dout.shape[1:3]
    dout = dense(e, dout)
    windows = _windows(_padded(e, x, f, counts, before), f, counts)
    if f.inputs == f.outputs == 1:
        return _depthwise_gradient(e, windows, dout, f)
    return _gradient_by_gemm(e, windows, dout, f)


def _depthwise_gradient(e: CpuEmitter, windows: Buffer, dout: Buffer, f: Filter) -> Buffer:
    batch, rows, _, _ = dout.shape
    row_sums = e.empty((batch * rows, f.y.size, f.x.size, f.groups))
    e.launch(tap_sums, windows.moved(2, 4), dout, row_sums)
    return emit_reduce(e, row_sums, [0], "sum", F32).moved(-1, 0)


def _gradient_by_gemm(e: CpuEmitter, windows: Buffer, dout: Buffer, f: Filter) -> Buffer:
    """For each group and part of the batch, multiply the transpose of `dout` by the windows. Then add the parts."""
    batch, rows, columns, _ = dout.shape
    images = _images_in_gemm(batch, rows * columns)
    parts = batch // images
    pixels = images * rows * columns
    split = reshaped(e, windows, (*windows.shape[:-1], f.groups, f.inputs))
    gathered = dense(e, split.moved(-2, 3))  # the group comes before the taps
    right = gathered.view((parts, pixels, f.groups, f.depth)).moved(1, 2)
    left = dout.view((parts, pixels, f.groups, f.outputs)).moved(1, -1)
    sums = e.empty((parts, f.groups, f.outputs, f.depth))
    emit_matmul(e, sums, left, right)
    total = sums if parts == 1 else emit_reduce(e, sums, [0], "sum", F32)
    return total.view((f.groups * f.outputs, f.y.size, f.x.size, f.inputs)).moved(-1, 1)
