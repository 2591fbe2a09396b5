"""On the CPU, give each convolution, and each product with a weight, its algorithm and its packed filter."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from newir.executor.compiler.eligibility import is_image
from newir.executor.compiler.fusion.layers import is_packable, resize_takes_an_epilogue, window_attrs
from newir.executor.compiler.fusion.ops import filter_of, transposed_filter_of
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.ops.convolution import conv_windows
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.rules.windows import Window
from newir.kernels.cpu.convolution import Algorithm, algorithms
from newir.kernels.cpu.deconvolution import phases, plain_filter
from newir.kernels.cpu.repacking import can_repack
from newir.kernels.cpu.target import Target, current_target
from newir.kernels.windows import DotName

# Weights that change are packed on every run, which has to pay for itself.
_MIN_WEIGHTS = 64 * 64
_MIN_ROWS = 64


def cpu_target() -> Target:
    target = current_target()
    assert target is not None
    return target


def usual_algorithm(attrs: Mapping[str, Any]) -> Algorithm:
    return algorithms(filter_of(attrs["filter"], attrs), cpu_target())[0]


def packed(b: Builder, filter: Value, algorithm: str = "gemm", groups: int = 1, dot: DotName = "f32") -> Any:
    return b.call("fused.pack", filter, algorithm=algorithm, target=cpu_target().name, groups=groups, dot=dot)


def _taps_on_image(window: Window, extent: int | None) -> range:
    """Without those at either end that see only padding at every position. At least one stays."""
    if extent is None:
        return range(window.size)
    last_start = (window.positions(extent) - 1) * window.stride - window.before
    first = min(max(-(last_start // window.dilation), 0), window.before // window.dilation, window.size - 1)
    beyond = window.size - 1 - (extent - 1 + window.before) // window.dilation
    return range(first, max(window.size - max(min(beyond, window.after // window.dilation), 0), first + 1))


@pattern("pd.conv2d", "pd.depthwise_conv2d")
def drop_taps_outside(b: Builder, op: Operation) -> Value | None:
    """On a map of one row, as at the end of a text recogniser, only the middle row of a filter meets a pixel."""
    x, filter = op.inputs
    if not is_packable(op, 4) or not filter.fixed or not is_image(x):
        return None
    extents = x.tensor.dims[1:3]
    sizes = filter.tensor.dims[2:]
    if op.attrs["padding_algorithm"] != "EXPLICIT" or not any(op.attrs["paddings"]) or 0 in extents:
        return None
    windows = conv_windows(extents, sizes, op.attrs)
    kept = [*map(_taps_on_image, windows, extents)]
    if [*map(len, kept)] == [*sizes]:
        return None
    paddings = []
    for window, taps in zip(windows, kept):
        paddings.append(window.before - taps.start * window.dilation)
        paddings.append(window.after - (window.size - taps.stop) * window.dilation)
    part = b.slice(filter, [taps.start for taps in kept], [taps.stop for taps in kept], axes=[2, 3])
    return b.rebuild(op, [x, part], paddings=paddings)


@pattern("pd.conv2d", "pd.depthwise_conv2d")
def pack_convolution(b: Builder, op: Operation) -> Any:
    if not is_packable(op, 4):
        return None
    x, filter = op.inputs
    attrs = window_attrs(op)
    algorithm = usual_algorithm(attrs)
    if not filter.fixed and not can_repack(filter_of(attrs["filter"], attrs), algorithm):
        algorithm = "gemm"
    return b.call("fused.conv", x, packed(b, filter, algorithm, attrs["groups"]), None, algorithm=algorithm, **attrs)


@pattern("pd.conv2d_transpose")
def pack_transposed_convolution(b: Builder, op: Operation) -> Any:
    if not is_packable(op, 4):
        return None
    x, filter, output_size = op.operands
    attrs = window_attrs(op)
    f = transposed_filter_of(attrs["filter"], attrs)
    plain = plain_filter(f)
    rows, columns = phases(f)
    # Tap `t * phases + p` of an axis is phase `p`'s tap `t`, counted from the far end of its plain window.
    split = b.reshape(filter, [f.groups, f.inputs, f.outputs, plain.y.size, rows, plain.x.size, columns])
    ordered = b.transpose(b.reverse(split, [3, 5]), perm=[0, 4, 6, 2, 1, 3, 5])
    weights = b.reshape(ordered, [f.groups * plain.outputs, f.inputs, plain.y.size, plain.x.size])
    return b.call("fused.conv_transpose", x, packed(b, weights, groups=f.groups), output_size, **attrs)


def _repays_packing(op: Operation) -> bool:
    x, weights = op.inputs
    rows = (op.result.tensor.shape or ())[:-1]
    if not rows or x.fixed or (op.attrs["transpose_x"] and len(rows) > 1):
        return False
    return (weights.tensor.size or 0) >= _MIN_WEIGHTS and math.prod(n or _MIN_ROWS for n in rows) >= _MIN_ROWS


@pattern("pd.matmul")
def pack_matmul(b: Builder, op: Operation) -> Any:
    x, weights = op.inputs
    if not is_packable(op, 2) or x.tensor.shape is None:
        return None
    is_worthwhile = not op.attrs["transpose_x"] if weights.fixed else _repays_packing(op)
    if not is_worthwhile:
        return None
    x = b.transpose(x, perm=[1, 0]) if op.attrs["transpose_x"] else x
    filter = b.unsqueeze(weights if op.attrs["transpose_y"] else b.transpose(weights, perm=[1, 0]), [2, 3])
    return b.call("fused.linear", x, packed(b, filter), filter=filter.tensor.shape)


def pack_layers(program: Program) -> None:
    apply_patterns(
        program,
        [
            drop_taps_outside,
            pack_convolution,
            pack_transposed_convolution,
            pack_matmul,
            resize_takes_an_epilogue,
        ],
    )
