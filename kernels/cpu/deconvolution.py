"""Transposed convolution, in one of two ways, neither of which multiplies a pixel by a tap that is not there.

If the window is a whole number of strides, it is a plain convolution that computes each phase of the stride as channels
of its own. Otherwise one GEMM multiplies every pixel by every tap, and each result sums the terms that reach it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from newir.kernels.buffer import Buffer
from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.convolution import emit_convolution
from newir.kernels.cpu.elementwise import copied, dense, emit_map, reshaped
from newir.kernels.cpu.epilogue import Epilogue, Output, destinations
from newir.kernels.cpu.gemm import multiply_panels
from newir.kernels.cpu.kernel import CpuEmitter, CpuKernel, KernelCode
from newir.kernels.cpu.tile import filter_tiling, is_streamed, row_tiles
from newir.kernels.cpu.values import Int, Pointer, Span, View, ceil_div
from newir.kernels.emitter import Fused
from newir.kernels.sizes import Size
from newir.kernels.sizes import ceil_div as ceil_size
from newir.kernels.windows import Filter, Taps

_MOST_SHUFFLED = 16  # elements of one pixel's phases


def phases(f: Filter) -> tuple[int, int]:
    """How many results along each axis one position of the plain convolution computes."""
    return (f.y.stride, f.x.stride) if _is_whole_strides(f) else (f.y.size, f.x.size)


def plain_filter(f: Filter) -> Filter:
    """That of the plain convolution. Its output channels are `[group, row phase, column phase, channel]`."""
    rows, columns = phases(f)
    return Filter(f.inputs, f.outputs * rows * columns, f.groups, Taps(f.y.size // rows), Taps(f.x.size // columns))


def _is_whole_strides(f: Filter) -> bool:
    return all(taps.size % taps.stride == 0 and (taps.dilation == 1 or taps.size == 1) for taps in (f.y, f.x))


@CpuKernel
def overlap_add(
    k: KernelCode,
    terms: View,
    out: View,
    top: Int,
    left: Int,
    *inputs: Pointer,
    f: Filter,
    epilogue: Epilogue,
    stride: int,
) -> None:
    """`terms` has each input pixel times each tap. An item is a row of the result."""
    batch, out_height, out_width, _ = out.shape
    result = Output(k, out.start, inputs, epilogue, f.groups * f.outputs, stride)

    def sources(position: Int, taps: Taps, extent: Int) -> Iterator[tuple[Int, Int]]:
        """Each tap that reaches a position of the result, and the input position that it comes from."""
        is_dense = taps.dilation == 1
        for tap in k.range(position % taps.stride if is_dense else 0, taps.size, taps.stride if is_dense else 1):
            start = position - tap * taps.dilation
            with k.when(start.within(extent * taps.stride) & (start % taps.stride).equals(0)):
                yield tap, start // taps.stride

    cycles = terms.size // f.outputs * (ceil_div(f.outputs, k.lanes) * 6)
    for line in k.items(batch * out_height, cycles):
        image, y = divmod(line, out_height)
        for x in k.range(0, out_width):
            for group in k.range(0, f.groups):
                for channel, span in k.vectors(f.outputs):
                    total = Variable(k.constant(0.0, span.width))
                    for tap_y, row in sources(y + top, f.y, terms.shape[1]):
                        for tap_x, column in sources(x + left, f.x, terms.shape[2]):
                            tap = (group * f.y.size + tap_y) * f.x.size + tap_x
                            total.value += (terms.at(image, row, column) + tap * f.outputs + channel).load(span)
                    result.at(line * out_width + x, group * f.outputs + channel).write(total.value, span)


@CpuKernel
def upsample(
    k: KernelCode, image: View, weights: Pointer, out: Pointer, *inputs: Pointer, f: Filter, epilogue: Epilogue
) -> None:
    """Where the window is the stride. An item is a row of the image, and each row phase of it is a GEMM of its own.

    A row of that GEMM's result is the column phases of one pixel, which lie in `out` as they are computed.
    """
    batch, height, width, _ = image.shape
    plain = plain_filter(f)
    layout = filter_tiling(plain, k.target)
    run = f.x.stride * f.outputs
    panels = run // layout.width
    result = Output(k, out, inputs, epilogue, run, run)
    cycles = batch * height * width * ((f.inputs + 4) * ceil_div(plain.outputs, k.lanes))
    for line in k.items(batch * height, cycles):
        pixels = image.start + line * width * f.inputs
        for phase in k.range(0, f.y.stride):
            corner = result.at((line * f.y.stride + phase) * width, phase * -run)  # its panels do not start at 0
            own = phase * panels, (phase + 1) * panels
            multiply_panels(k, pixels, width, weights, own, corner, plain, None, layout.rows)


@CpuKernel
def spread_phases(k: KernelCode, image: View, out: Pointer, *, run: int, rows: int) -> None:
    """Each pixel has a `run` of elements for each of `rows` rows of the result. Both are dense, and an item is a row.

    The runs are shorter than a vector, so it shuffles those of several pixels together.
    """
    batch, height, width, _ = image.shape
    for line in k.items(batch * height, image.size * 4 // k.lanes):
        for column, pixels in row_tiles(k, width, k.lanes // 2, ()):
            count = pixels * run
            elements = (image.start + (line * width + column) * (rows * run)).load(Span(rows * count, rows * count))
            for row in range(rows):
                picked = elements.shuffle([(index // run * rows + row) * run + index % run for index in range(count)])
                (out + ((line * rows + row) * width + column) * run).store(picked, Span(count, count))


def _can_upsample(e: CpuEmitter, f: Filter) -> bool:
    """Each row phase must be whole panels, and the weights stay in cache from one row to the next."""
    plain = plain_filter(f)
    is_whole_panels = f.x.stride * f.outputs % filter_tiling(plain, e.target).width == 0
    is_small = not is_streamed(plain.depth * plain.outputs, e.target)
    return plain.is_pointwise and is_whole_panels and is_small


def _emit_upsample(e: CpuEmitter, x: Buffer, weights: Buffer, f: Filter, shape: Sequence[Size], fused: Fused) -> None:
    x = dense(e, x)
    for out, inputs, epilogue, _ in destinations(e, shape, fused):
        phased = [
            copied(e, each.view((f.x.stride, f.outputs), (0, 1))) if extent == "channel" else each
            for each, extent in zip(inputs, epilogue.inputs)
        ]
        e.launch(upsample, x, weights, out, *phased, per_image=True, f=f, epilogue=epilogue)


def emit_transposed_convolution(
    e: CpuEmitter, x: Buffer, weights: Buffer, f: Filter, shape: Sequence[Size], before: Sequence[Size], fused: Fused
) -> None:
    """`weights` is the packed `plain_filter`, `shape` that of its own result, and `before` what is cropped."""
    plain = plain_filter(f)
    is_uncropped = tuple(shape[1:3]) == (x.shape[1] * f.y.stride, x.shape[2] * f.x.stride) and tuple(before) == (0, 0)
    if _is_whole_strides(f) and _can_upsample(e, f) and is_uncropped and fused.out.is_dense:
        _emit_upsample(e, x, weights, f, shape, fused)
        return
    if _is_whole_strides(f):
        _emit_by_phases(e, x, weights, f, shape, before, fused)
        return
    terms = e.empty((*x.shape[:3], plain.groups * plain.outputs))
    emit_convolution(e, x, weights, plain, "gemm", terms.shape, (0, 0), Fused(terms))
    for out, inputs, epilogue, stride in destinations(e, shape, fused):
        e.launch(overlap_add, terms, out, *before, *inputs, per_image=True, f=f, epilogue=epilogue, stride=stride)


def _emit_by_phases(
    e: CpuEmitter, x: Buffer, weights: Buffer, f: Filter, shape: Sequence[Size], before: Sequence[Size], fused: Fused
) -> None:
    """Convolve, spread the phases over the pixels, and crop."""
    plain = plain_filter(f)
    batch, height, width, channels = shape
    rows = ceil_size(before[0] + height, f.y.stride)
    columns = ceil_size(before[1] + width, f.x.stride)
    phased = e.empty((batch, rows, columns, plain.groups * plain.outputs))
    emit_convolution(e, x, weights, plain, "gemm", phased.shape, (plain.y.size - 1, plain.x.size - 1), Fused(phased))

    spread = phased.view((batch, rows, columns, f.groups, f.y.stride, f.x.stride, f.outputs))
    spread = spread.transposed((0, 1, 4, 2, 5, 3, 6))
    uncropped = (batch, rows * f.y.stride, columns * f.x.stride, channels)
    fills_vectors = f.outputs * f.x.stride >= e.target.lanes
    if fills_vectors and fused.out.shape == uncropped == tuple(shape):
        views = [each.broadcast(uncropped).reshaped(spread.shape) for each in (fused.out, *fused.inputs)]
        if None not in views:
            out, *inputs = filter(None, views)
            emit_map(e, [out], [spread, *inputs], fused.formula)
            return
    if f.groups == 1 and f.y.stride > 1 and plain.outputs <= _MOST_SHUFFLED:
        image = e.empty(uncropped)
        e.launch(spread_phases, phased, image, per_image=True, run=f.x.stride * f.outputs, rows=f.y.stride)
    else:
        image = reshaped(e, spread, uncropped)
    cropped = image.narrowed(1, before[0], height).narrowed(2, before[1], width)
    emit_map(e, [fused.out], [cropped, *fused.inputs], fused.formula)
