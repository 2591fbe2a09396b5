"""Convolution with too few outputs to fill a vector. Vectors run along the inputs, and their lanes are summed last."""

from __future__ import annotations

from newir.kernels.cpu.code import Variable
from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.tile import lane_sums
from newir.kernels.cpu.values import Int, Pointer, Span, View, ceil_div, coordinates, round_up
from newir.kernels.windows import Filter

MOST_OUTPUTS = 4
_MOST_PIXELS = 8  # of a tile; each has an address in a register
_COLUMNS = 256  # of one item


@CpuKernel
def narrow(
    k: KernelCode,
    image: View,
    weights: Pointer,
    out: View,
    top: Int,
    left: Int,
    *inputs: Pointer,
    f: Filter,
    epilogue: Epilogue,
    stride: int,
) -> None:
    """The weights are `[row, column, vector of inputs, output, lane]`. An item is a run of one row of the result."""
    _, height, width, _ = image.shape
    batch, out_height, out_width, _ = out.shape
    pixels = min(_MOST_PIXELS, (k.target.registers - f.outputs - 1) // f.outputs)
    tap_size = round_up(f.inputs, k.lanes) * f.outputs
    result = Output(k, out.start, inputs, epilogue, f.outputs, stride)
    finished = k.allocate(f"[{round_up(pixels * f.outputs, k.lanes)} x float]")
    zeros = k.scratch
    runs = ceil_div(out_width, _COLUMNS)
    cycles = batch * out_height * out_width * (f.y.size * f.x.size * tap_size // k.lanes + 10)
    for item in k.items(batch * out_height * runs, cycles, scratch=f.inputs):
        with k.when(item.equals(k.begin)):
            k.clear(zeros, f.inputs)
        index, oy, run = coordinates(item, [batch, out_height, runs])
        end = ((run + 1) * _COLUMNS).at_most(out_width)
        for ox in k.range(run * _COLUMNS, end, pixels):
            sums = [[Variable(k.constant(0.0, k.lanes)) for _ in range(f.outputs)] for _ in range(pixels)]
            for ky in k.range(0, f.y.size):
                y = oy * f.y.stride + ky * f.y.dilation - top
                with k.when(y.within(height)):
                    for kx in k.range(0, f.x.size):
                        xs = [(ox + pixel) * f.x.stride + kx * f.x.dilation - left for pixel in range(pixels)]
                        sources = [x.within(width).select(image.at(index, y, x), zeros) for x in xs]
                        tap = weights + (ky * f.x.size + kx) * tap_size
                        for channel, span in k.vectors(f.inputs):
                            line = tap + channel * f.outputs
                            factors = [(line + output * k.lanes).load(k.whole) for output in range(f.outputs)]
                            for source, totals in zip(sources, sums):
                                x = (source + channel).load(Span(k.lanes, span.active))
                                for factor, total in zip(factors, totals):
                                    total.value = x.fma(factor, total.value)
            vectors = [total.value for totals in sums for total in totals]
            for number, vector in enumerate(lane_sums(vectors, k.lanes)):
                (finished + number * k.lanes).store(vector, k.whole)
            span = Span(MOST_OUTPUTS, f.outputs)
            for pixel in k.range(0, (end - ox).at_most(pixels)):
                place = result.at((index * out_height + oy) * out_width + ox + pixel, 0)
                place.write((finished + pixel * f.outputs).load(span), span)
