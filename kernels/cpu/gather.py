"""Make the rows of a GEMM in scratch memory, where they are not simply the pixels of an image."""

from __future__ import annotations

from collections.abc import Iterator

from newir.ir.types import F32
from newir.kernels.cpu.bfloat16 import store_rounded
from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.dots import DOTS, row_pitch, row_words
from newir.kernels.cpu.geometry import Geometry
from newir.kernels.cpu.values import Bool, Index, Int, Pointer, Span
from newir.kernels.windows import Filter

_MOST_UNROLLED = 7  # rows of a window


def _pieces(k: Code, count: int, itemsize: int) -> Iterator[tuple[Index, Span]]:
    """Cover `count` narrow elements with whole vectors. The last may overlap, since few processors can mask bytes."""
    width = min(4 * k.lanes // itemsize, 1 << (count.bit_length() - 1))
    covered = count - count % width
    for offset in range(0, covered, width) if count <= 4 * width else k.range(0, covered, width):
        yield offset, Span(width, width)
    if covered < count:
        yield count - width, Span(width, width)


def _copy(k: Code, source: Pointer, target: Pointer, count: int) -> None:
    if target.dtype == F32:
        k.copy(source, target, count)
        return
    for offset, span in _pieces(k, count, source.dtype.itemsize):
        store_rounded(target + offset, (source + offset).load(span), span)


def _clear(k: Code, target: Pointer, count: int, f: Filter) -> None:
    if target.dtype == F32:
        k.clear(target, count)
        return
    for offset, span in _pieces(k, count, target.dtype.itemsize):
        (target + offset).store(k.constant(DOTS[f.dot].offset, span.width, target.dtype), span)


def copy_pixel(k: Code, source: Pointer, target: Pointer, is_inside: Bool, f: Filter) -> None:
    """One group's channels. A pixel outside the image is padding."""
    for is_present in k.either(is_inside):
        if is_present:
            _copy(k, source, target, f.inputs)
        else:
            _clear(k, target, f.inputs, f)


def _begin_row(k: Code, rows: Pointer, index: Int, f: Filter) -> Pointer:
    """The start of a row, once its unused end is cleared. The weights there are zero, but a NaN would still spread."""
    length = row_words(f) * DOTS[f.dot].depth
    row = rows + index * (row_pitch(f) * DOTS[f.dot].depth)
    if length > f.depth:
        _clear(k, row + f.depth, length - f.depth, f)
    return row


def gather_windows(k: Code, image: Pointer, rows: Pointer, first: Int, count: Int, g: Geometry, f: Filter) -> None:
    """Copy the windows of `count` output pixels into consecutive rows, a line of the output at a time."""
    first_line, first_column = divmod(first, g.out_width)
    line = Variable(first_line)
    column = Variable(first_column)
    done = Variable(k.int(0))
    has_runs = f.x.dilation == 1 and f.groups == 1 and f.x.size > 1  # a row of the window is one run of memory
    for again in k.repeat():
        batch, out_row = divmod(line.value, g.out_height)
        top = out_row * f.y.stride - g.top
        pixels = (g.out_width - column.value).at_most(count - done.value)
        rows_inside = (top >= 0) & (top + (f.y.size - 1) * f.y.dilation < g.height)
        for index in k.range(0, pixels):
            left = (column.value + index) * f.x.stride - g.left
            row = _begin_row(k, rows, done.value + index, f)
            corner = image + ((batch * g.height + top) * g.width + left) * f.channels
            for is_inside in k.either(has_runs and rows_inside & (left >= 0) & (left + f.x.size <= g.width)):
                if is_inside:
                    _copy_runs(k, corner, row, g, f)
                else:
                    _copy_taps(k, corner, row, top, left, g, f)
        done.value += pixels
        line.value += 1
        column.value = k.int(0)
        again.value = done.value < count


def _window_row(corner: Pointer, row: Pointer, ky: Index, g: Geometry, f: Filter) -> tuple[Pointer, Pointer]:
    """Where one row of a window starts in the image, and where in the GEMM's row."""
    source = corner + g.width * ky * (f.y.dilation * f.channels)
    target = row + ky * (f.x.size * f.inputs)
    return source, target


def _copy_runs(k: Code, corner: Pointer, row: Pointer, g: Geometry, f: Filter) -> None:
    """Copy a window that is all inside the image, and whose rows are runs of memory."""
    window_rows = range(f.y.size) if f.y.size <= _MOST_UNROLLED else k.range(0, f.y.size)
    for ky in window_rows:
        source, target = _window_row(corner, row, ky, g, f)
        _copy(k, source, target, f.x.size * f.inputs)


def _copy_taps(k: Code, corner: Pointer, row: Pointer, top: Int, left: Int, g: Geometry, f: Filter) -> None:
    """Copy any window, a pixel at a time."""
    for ky in k.range(0, f.y.size):
        source, target = _window_row(corner, row, ky, g, f)
        has_row = (top + ky * f.y.dilation).within(g.height)
        for kx in k.range(0, f.x.size):
            has_column = (left + kx * f.x.dilation).within(g.width)
            pixel = source + kx * (f.x.dilation * f.channels)
            copy_pixel(k, pixel, target + kx * f.inputs, has_row & has_column, f)


def gather_pixels(k: Code, image: Pointer, rows: Pointer, first: Int, count: Int, f: Filter) -> None:
    """Copy `count` pixels."""
    for index in k.range(0, count):
        _copy(k, image + (first + index) * f.depth, _begin_row(k, rows, index, f), f.depth)


def gather_gated(
    k: Code, image: Pointer, gates: Pointer, rows: Pointer, first: Int, count: Int, g: Geometry, f: Filter
) -> None:
    """Copy `count` pixels, each times its image's vector of gates."""
    depth = f.depth
    pixels = g.height * g.width
    stop = first + count
    for batch in k.range(first // pixels, (stop - 1) // pixels + 1):
        image_start = batch * pixels
        for pixel in k.range(image_start.at_least(first), (image_start + pixels).at_most(stop)):
            row = _begin_row(k, rows, pixel - first, f)
            for channel, span in k.vectors(depth):
                value = (image + pixel * depth + channel).load(span)
                gate = (gates + batch * depth + channel).load(span)
                store_rounded(row + channel, value * gate, span)
