"""The kernels that a GPU's program can launch. Each plans its work for the shapes and strides that it is given.

Images have their channels last, and a filter is `[rows, columns, inputs, outputs]`. `top` and `left` are the padding.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from newir.ir.formulas import IDENTITY, Expression, argument, cast, results_of
from newir.ir.rules.windows import Window
from newir.kernels.emitter import Kernel
from newir.kernels.gpu.convolution import Geometry, plan_convolution, plan_filter_grad, plan_transposed_convolution
from newir.kernels.gpu.elementwise import Epilogue, reshaped
from newir.kernels.gpu.gemm import plan_matmul
from newir.kernels.gpu.mapping import plan_map
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.pooling import bins, plan_pool, plan_unpool
from newir.kernels.gpu.recurrence import plan_recurrence
from newir.kernels.gpu.reduction import plan_arg_extreme, plan_reduce, plan_running_sum
from newir.kernels.gpu.resize import plan_resize
from newir.kernels.gpu.rows import plan_layer_norm, plan_softmax
from newir.kernels.gpu.scattering import plan_scatter
from newir.kernels.gpu.sorting import plan_top_k
from newir.kernels.gpu.source import View
from newir.kernels.recurrent import Cell, state_count
from newir.kernels.reductions import Reduction
from newir.kernels.windows import Bins, DotName, Filter


def cuda_kernel(plan: Callable[..., None]) -> Kernel:
    return Kernel("cuda", plan)


def _deliver(p: Planner, result: View, out: View) -> None:
    """Bring the elements of `result`, in order, into `out`. That is free if the grids can write them there."""
    if result is not out and not p.make_in_place(result, out):
        plan_map(p, [out], [reshaped(p, result, out.shape)], cast(argument(0, result.dtype), out.dtype))


@cuda_kernel
def elementwise(p: Planner, *operands: View | int, formula: Expression) -> None:
    """The operands are the results, and then the inputs."""
    count = len(results_of(formula))
    outs = [each for each in operands[:count] if isinstance(each, View)]
    plan_map(p, outs, operands[count:], formula)


@cuda_kernel
def scatter(p: Planner, out: View, *inputs: View | int, formula: Expression, combine: Expression) -> None:
    """The formula's first result is the update, `x0`, and the others are its position in `out`."""
    plan_scatter(p, out, inputs, results_of(formula)[1:], combine)


@cuda_kernel
def reduce(p: Planner, x: View, out: View, *, axes: tuple[int, ...], how: Reduction, is_mean: bool = False) -> None:
    divisor = math.prod(x.shape[axis] for axis in axes) if is_mean else 1
    _deliver(p, plan_reduce(p, x, axes, how, out.dtype, divisor), out)


@cuda_kernel
def arg_extreme(p: Planner, x: View, out: View, *, axis: int, how: Reduction) -> None:
    _deliver(p, plan_arg_extreme(p, x, axis, how), out)


@cuda_kernel
def running_sum(p: Planner, x: View, out: View, *, exclusive: bool) -> None:
    plan_running_sum(p, out, x, exclusive)


@cuda_kernel
def top_k(p: Planner, x: View, values: View, positions: View, *, largest: bool) -> None:
    _deliver(p, plan_top_k(p, values, x, largest), positions)


@cuda_kernel
def matmul(p: Planner, x: View, y: View, out: View, *, dot: DotName = "f32") -> None:
    _deliver(p, plan_matmul(p, x, y, dot, Epilogue(out=out)), out)


@cuda_kernel
def linear(
    p: Planner, x: View, weights: View, out: View, *inputs: View, formula: Expression = IDENTITY, dot: DotName = "f32"
) -> None:
    if x.rank == 1:  # as a matrix of one row
        x = x.broadcast((1, x.size))
        out = out if out.rank > 1 else out.broadcast((1, out.size))
    _deliver(p, plan_matmul(p, x, weights, dot, Epilogue(formula, inputs, out)), out)


@cuda_kernel
def attention(
    p: Planner,
    queries: View,
    keys: View,
    values: View,
    out: View,
    *inputs: View,
    formula: Expression = IDENTITY,
    dot: DotName = "f32",
) -> None:
    """The formula scales and masks the scores."""
    scores = plan_matmul(p, queries, keys.moved(-1, -2), dot, Epilogue(formula, inputs))
    plan_softmax(p, scores, scores, scores.rank - 1, is_log=False)
    _deliver(p, plan_matmul(p, scores, values, dot, Epilogue(out=out)), out)


def _geometry(image: tuple[int, ...], responses: tuple[int, ...], f: Filter, top: int, left: int) -> Geometry:
    windows = [Window(*taps, before, 0) for taps, before in ((f.y, top), (f.x, left))]
    return Geometry(image, responses, windows, f.groups)


@cuda_kernel
def conv(
    p: Planner,
    x: View,
    weights: View,
    out: View,
    height: int,
    width: int,
    top: int,
    left: int,
    *inputs: View,
    f: Filter,
    formula: Expression = IDENTITY,
) -> None:
    """`height` and `width` are those of its own result, which the formula's inputs may broadcast."""
    geometry = _geometry(x.shape, (x.shape[0], height, width, f.groups * f.outputs), f, top, left)
    _deliver(p, plan_convolution(p, x, weights, geometry, f.dot, Epilogue(formula, inputs, out)), out)


@cuda_kernel
def conv_transpose(
    p: Planner,
    x: View,
    weights: View,
    out: View,
    height: int,
    width: int,
    top: int,
    left: int,
    *inputs: View,
    f: Filter,
    formula: Expression = IDENTITY,
) -> None:
    geometry = _geometry((x.shape[0], height, width, f.groups * f.outputs), x.shape, f, top, left)
    _deliver(p, plan_transposed_convolution(p, x, weights, geometry, f.dot, Epilogue(formula, inputs, out)), out)


@cuda_kernel
def filter_grad(p: Planner, x: View, dout: View, out: View, top: int, left: int, *, f: Filter) -> None:
    _deliver(p, plan_filter_grad(p, x, dout, _geometry(x.shape, dout.shape, f, top, left)), out)


@cuda_kernel
def pool(p: Planner, image: View, out: View, top: int, left: int, *, y: Bins, x: Bins, is_max: bool) -> None:
    ys = bins(image.shape[1], out.shape[1], y, top)
    xs = bins(image.shape[2], out.shape[2], x, left)
    _deliver(p, plan_pool(p, image, out.shape, ys, xs, is_max), out)


@cuda_kernel
def unpool(
    p: Planner, image: View, dout: View, dx: View, top: int, left: int, *, y: Bins, x: Bins, is_max: bool
) -> None:
    ys = bins(image.shape[1], dout.shape[1], y, top)
    xs = bins(image.shape[2], dout.shape[2], x, left)
    _deliver(p, plan_unpool(p, dout, image, ys, xs, is_max), dx)


@cuda_kernel
def resize(
    p: Planner,
    image: View,
    out: View,
    ys: View,
    y_weights: View,
    xs: View,
    x_weights: View,
    *inputs: View,
    formula: Expression = IDENTITY,
) -> None:
    tables = {"ys": ys, "y_weights": y_weights, "xs": xs, "x_weights": x_weights}
    _deliver(p, plan_resize(p, image, tables, Epilogue(formula, inputs, out)), out)


@cuda_kernel
def softmax(p: Planner, x: View, out: View, *, axis: int, is_log: bool = False) -> None:
    plan_softmax(p, out, x, axis, is_log)


@cuda_kernel
def layer_norm(
    p: Planner,
    x: View,
    scale: View,
    bias: View,
    *outs: View,
    first_axis: int,
    epsilon: float,
    has_scale: bool = True,
    has_bias: bool = True,
) -> None:
    """`outs` is the result, and then the means and the variances if they are wanted."""
    plan_layer_norm(p, outs, x, scale if has_scale else None, bias if has_bias else None, first_axis, epsilon)


@cuda_kernel
def recurrence(p: Planner, lengths: View, *buffers: View, cell: Cell, has_lengths: bool) -> None:
    """`buffers` is the outputs and the last states, and then the operands of `pd.recurrence`."""
    count = 1 + state_count(cell)
    plan_recurrence(p, buffers[:count], buffers[count:], lengths if has_lengths else None, cell)
