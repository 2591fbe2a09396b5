"""Make the rows of a GEMM in scratch memory, where they are not simply the pixels of an image."""

from __future__ import annotations

from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.geometry import Geometry
from newir.kernels.cpu.values import Int, Pointer
from newir.kernels.windows import Filter


def gather_windows(k: Code, image: Pointer, rows: Pointer, first: Int, count: Int, g: Geometry, f: Filter) -> None:
    """Copy the windows of `count` output pixels into consecutive rows."""
    first_line, first_column = divmod(first, g.out_width)
    line = Variable(first_line)
    column = Variable(first_column)
    done = Variable(k.int(0))
    has_runs = f.x.dilation == 1 and f.groups == 1 and f.x.size > 1  # a row of the window is one run of memory
    for again in k.repeat():
        batch, oy = divmod(line.value, g.out_height)
        top = oy * f.y.stride - g.top
        run = (g.out_width - column.value).at_most(count - done.value)
        rows_inside = (top >= 0) & (top + (f.y.size - 1) * f.y.dilation < g.height)
        for index in k.range(0, run):
            left = (column.value + index) * f.x.stride - g.left
            row = rows + (done.value + index) * f.depth
            corner = image + ((batch * g.height + top) * g.width + left) * f.channels
            for is_inside in k.either(has_runs and rows_inside & (left >= 0) & (left + f.x.size <= g.width)):
                for ky in range(f.y.size) if is_inside and f.y.size <= 7 else k.range(0, f.y.size):
                    source = corner + g.width * ky * (f.y.dilation * f.channels)
                    target = row + ky * (f.x.size * f.inputs)
                    if is_inside:
                        k.copy(source, target, f.x.size * f.inputs)
                        continue
                    has_row = (top + ky * f.y.dilation).within(g.height)
                    for kx in k.range(0, f.x.size):
                        for is_present in k.either(has_row & (left + kx * f.x.dilation).within(g.width)):
                            if is_present:
                                k.copy(source + kx * (f.x.dilation * f.channels), target + kx * f.inputs, f.inputs)
                            else:
                                k.clear(target + kx * f.inputs, f.inputs)
        done.value += run
        line.value += 1
        column.value = k.int(0)
        again.value = done.value < count


def gather_gated(
    k: Code, image: Pointer, gates: Pointer, rows: Pointer, first: Int, count: Int, g: Geometry, depth: int
) -> None:
    """Copy `count` pixels, each times its image's vector of gates."""
    pixels = g.height * g.width
    for batch in k.range(first // pixels, (first + count - 1) // pixels + 1):
        for pixel in k.range((batch * pixels).at_least(first), ((batch + 1) * pixels).at_most(first + count)):
            for channel, span in k.vectors(depth):
                gated = (image + pixel * depth + channel).load(span) * (gates + batch * depth + channel).load(span)
                (rows + (pixel - first) * depth + channel).store(gated, span)
