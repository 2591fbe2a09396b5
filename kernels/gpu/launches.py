"""The kernels that a GPU's program can launch. Each plans its work for the shapes and strides that it is given.

Images have their channels last, and a filter is `[rows, columns, inputs, outputs]`. `top` and `left` are the padding.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from newir.ir.formulas import IDENTITY, Expression, results_of
from newir.ir.rules.windows import Window
from newir.kernels.emitter import Kernel
from newir.kernels.gpu.convolution import Geometry, plan_convolution, plan_filter_grad, plan_transposed_convolution
from newir.kernels.gpu.elementwise import Epilogue, plan_epilogue, reshaped
from newir.kernels.gpu.gemm import plan_matmul
from newir.kernels.gpu.mapping import plan_map
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.pooling import bins, plan_pool, plan_unpool
from newir.kernels.gpu.recurrence import plan_recurrence
from newir.kernels.gpu.reduction import plan_layer_norm, plan_reduce, plan_softmax
from newir.kernels.gpu.resize import plan_resize
from newir.kernels.gpu.source import View
from newir.kernels.recurrent import Cell
from newir.kernels.reductions import Reduction
from newir.kernels.windows import Bins, Filter


def cuda_kernel(plan: Callable[..., None]) -> Kernel:
    return Kernel("cuda", plan)


def _deliver(p: Planner, result: View, out: View) -> None:
    """`result` has the elements of `out`, in order."""
    if not p.make_in_place(result, out):
        plan_map(p, [out], [reshaped(p, result, out.shape)], IDENTITY)


@cuda_kernel
def elementwise(p: Planner, *operands: View | int, formula: Expression) -> None:
    """The operands are the results, and then the inputs."""
    count = len(results_of(formula))
    plan_map(p, [each for each in operands[:count] if isinstance(each, View)], operands[count:], formula)


@cuda_kernel
def reduce(p: Planner, x: View, out: View, *, axes: tuple[int, ...], how: Reduction, is_mean: bool = False) -> None:
    divisor = math.prod(x.shape[axis] for axis in axes) if is_mean else 1
    _deliver(p, plan_reduce(p, x, axes, how, float(divisor)), out)


@cuda_kernel
def matmul(p: Planner, x: View, y: View, out: View) -> None:
    _deliver(p, plan_matmul(p, x, y), out)


@cuda_kernel
def linear(p: Planner, x: View, weights: View, out: View, *inputs: View, formula: Expression = IDENTITY) -> None:
    product = plan_matmul(p, x if x.rank > 1 else x.broadcast((1, x.size)), weights)
    _deliver(p, plan_epilogue(p, product.view((*x.shape[:-1], weights.shape[1])), Epilogue(formula, inputs)), out)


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
    _deliver(p, plan_convolution(p, x, weights, geometry, Epilogue(formula, inputs)), out)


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
    _deliver(p, plan_transposed_convolution(p, x, weights, geometry, Epilogue(formula, inputs)), out)


@cuda_kernel
def filter_grad(p: Planner, x: View, dout: View, out: View, top: int, left: int, *, f: Filter) -> None:
    _deliver(p, plan_filter_grad(p, x, dout, _geometry(x.shape, dout.shape, f, top, left)), out)


@cuda_kernel
def pool(p: Planner, image: View, out: View, top: int, left: int, *, y: Bins, x: Bins, is_max: bool) -> None:
    ys, xs = map(bins, image.shape[1:3], out.shape[1:3], (y, x), (top, left))
    _deliver(p, plan_pool(p, image, out.shape, ys, xs, is_max), out)


@cuda_kernel
def unpool(
    p: Planner, image: View, dout: View, dx: View, top: int, left: int, *, y: Bins, x: Bins, is_max: bool
) -> None:
    ys, xs = map(bins, image.shape[1:3], dout.shape[1:3], (y, x), (top, left))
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
    _deliver(p, plan_resize(p, image, tables, Epilogue(formula, inputs)), out)


@cuda_kernel
def softmax(p: Planner, x: View, out: View, *, axis: int) -> None:
    _deliver(p, plan_softmax(p, x, axis), out)


@cuda_kernel
def layer_norm(
    p: Planner,
    x: View,
    out: View,
    scale: View,
    bias: View,
    *,
    first_axis: int,
    epsilon: float,
    has_scale: bool = True,
    has_bias: bool = True,
) -> None:
    terms = scale if has_scale else None, bias if has_bias else None
    _deliver(p, plan_layer_norm(p, x, *terms, first_axis, epsilon), out)


@cuda_kernel
def recurrence(p: Planner, projected: View, weight: View, bias: View, out: View, *state: View, cell: Cell) -> None:
    _deliver(p, plan_recurrence(p, projected, weight, bias, state, cell), out)
