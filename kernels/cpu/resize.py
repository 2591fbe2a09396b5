"""Interpolation of NHWC images. A table for each axis gives each output position's sources and their weights."""

from __future__ import annotations

from collections.abc import Sequence

from newir.kernels.cpu.epilogue import Epilogue, Output
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.values import Pointer, Vec, View, ceil_div


def _blend(values: Sequence[Vec], weights: Pointer) -> Vec:
    if len(values) == 1:
        return values[0]
    total = values[0] * weights.broadcast(values[0].width)
    for tap, value in enumerate(values[1:], 1):
        total = value.fma((weights + tap).broadcast(value.width), total)
    return total


@CpuKernel
def resize(
    k: KernelCode,
    image: View,
    out: View,
    ys: Pointer,
    y_weights: Pointer,
    xs: Pointer,
    x_weights: Pointer,
    *inputs: Pointer,
    channels: int,
    taps: int,
    epilogue: Epilogue,
    stride: int,
) -> None:
    """The image is dense, and each table is `[positions, taps]`. An item is a row of the result."""
    batch, out_height, out_width, _ = out.shape
    result = Output(k, out.start, inputs, epilogue, channels, stride)
    lines = batch * out_height
    for line in k.items(lines, lines * out_width * (ceil_div(channels, k.lanes) * (3 + taps * taps))):
        index, oy = divmod(line, out_height)
        rows = [image.at(index, ys[oy * taps + tap]) for tap in range(taps)]
        for ox in k.range(0, out_width):
            columns = [xs[ox * taps + tap] * channels for tap in range(taps)]
            for channel, span in k.vectors(channels):
                across = [
                    _blend([(row + at + channel).load(span) for at in columns], x_weights + ox * taps) for row in rows
                ]
                result.at(line * out_width + ox, channel).write(_blend(across, y_weights + oy * taps), span)
