"""Which ops have tuned kernels on a GPU, and how each is planned once its shapes are known."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from newir.executor.compiler.eligibility import gives_an_image, is_float32, only_first_is_used, pools_channels_last
from newir.executor.compiler.fusion.gpu_layers import TAPS_FIRST
from newir.executor.compiler.fusion.ops import resize_attrs
from newir.ir.core import Operation
from newir.ir.ops.convolution import conv_windows, transposed_extents
from newir.ir.ops.pooling import pool_windows
from newir.ir.ops.reduction import reduced_axes
from newir.ir.ops.resizing import resize_tables
from newir.ir.rules.shapes import axis_in
from newir.ir.signature import Ints
from newir.kernels.buffer import Buffer, as_matrices
from newir.kernels.gpu.convolution import Geometry, plan_convolution, plan_filter_grad, plan_transposed_convolution
from newir.kernels.gpu.elementwise import Epilogue, dense, plan_elementwise, plan_epilogue
from newir.kernels.gpu.plan import Planner
from newir.kernels.gpu.pooling import bins, plan_global_pool, plan_pool, plan_unpool
from newir.kernels.gpu.product import plan_matmul
from newir.kernels.gpu.recurrence import MAX_HIDDEN, plan_recurrence
from newir.kernels.gpu.reduction import plan_layer_norm, plan_reduce, plan_softmax
from newir.kernels.gpu.resize import plan_resize
from newir.kernels.gpu.source import Struct
from newir.support.errors import require

Plans = TypeVar("Plans", bound=Callable[..., Buffer])


class Site(NamedTuple):
    """One op being planned. `shape` is its first result's."""

    p: Planner
    attrs: Mapping[str, Any]
    shape: Ints

    def epilogue(self, sides: Sequence[Buffer]) -> Epilogue:
        return Epilogue(self.attrs["formula"], sides)

    def channels_last(self, x: Buffer) -> Buffer:
        return x if self.attrs["data_format"][-1] == "C" else x.moved(1, -1)


class GpuKernel(NamedTuple):
    label: str
    plan: Callable[..., Buffer]
    accepts: Callable[[Operation], bool]


KERNELS: dict[str, GpuKernel] = {}


def tuned(name: str, label: str, accepts: Callable[[Operation], bool] = lambda op: True) -> Callable[[Plans], Plans]:
    """Register `plan(site, *operands)`. Operands are buffers, or numbers from the host.

    It gives the elements of the first result in order, in a buffer of its own.
    """

    def register(plan: Plans) -> Plans:
        KERNELS[name] = GpuKernel(label, plan, accepts)
        return plan

    return register


def kernel_for(op: Operation) -> GpuKernel | None:
    """None leaves the op to its reference."""
    if (kernel := KERNELS.get(op.name)) is None:
        return None
    slots = op.definition.slots(len(op.operands))
    data = [value for slot, value in zip(slots, op.operands) if value and not slot.kind.host]
    if not (all(is_float32(value.type) for value in (*data, op.result)) and kernel.accepts(op)):
        return None
    return kernel._replace(label="depthwise") if op.attrs.get("algorithm") == "depthwise" else kernel


def _check_layout(weights: Buffer, shape: Sequence[int]) -> None:
    require(weights.shape == tuple(shape), "the weights are packed for another kernel")


@tuned("fused.map", "elementwise")
def _map(site: Site, *inputs: Buffer) -> Buffer:
    return plan_elementwise(site.p, inputs, site.attrs["formula"])


@tuned("fused.linear", "linear")
def _linear(site: Site, x: Buffer, weights: Buffer, *sides: Buffer) -> Buffer:
    _check_layout(weights, site.attrs["filter"][1::-1])
    out = plan_matmul(site.p, x if len(x.shape) > 1 else x.broadcast((1, x.size)), weights)
    return plan_epilogue(site.p, out.view((*x.shape[:-1], weights.shape[1])), site.epilogue(sides))


@tuned("pd.matmul", "matmul")
def _matmul(site: Site, x: Buffer, y: Buffer) -> Buffer:
    return plan_matmul(site.p, *as_matrices(x, y, site.attrs["transpose_x"], site.attrs["transpose_y"]))


@tuned("fused.conv", "conv")
def _conv(site: Site, x: Buffer, weights: Buffer, gates: Buffer | None, *sides: Buffer) -> Buffer:
    attrs, filter = site.attrs, site.attrs["filter"]
    _check_layout(weights, [filter[axis] for axis in TAPS_FIRST])
    x = plan_elementwise(site.p, [x, gates], ("multiply", 0, 1)) if gates else x
    windows = conv_windows(x.shape[1:3], filter[2:], attrs)
    responses = (x.shape[0], *[window.positions(extent) for window, extent in zip(windows, x.shape[1:])], filter[0])
    return plan_convolution(
        site.p, x, weights, Geometry(x.shape, responses, windows, attrs["groups"]), site.epilogue(sides)
    )


@tuned("fused.conv_transpose", "conv_transpose")
def _conv_transpose(site: Site, x: Buffer, weights: Buffer, output_size: Ints | None, *sides: Buffer) -> Buffer:
    attrs, filter, groups = site.attrs, site.attrs["filter"], site.attrs["groups"]
    _check_layout(weights, [filter[axis] for axis in TAPS_FIRST])
    extents = [extent or 0 for extent in transposed_extents(x.shape[1:3], filter[2:], output_size or (), attrs)]
    windows = conv_windows(x.shape[1:3], filter[2:], attrs)
    geometry = Geometry((x.shape[0], *extents, filter[1] * groups), x.shape, windows, groups)
    return plan_transposed_convolution(site.p, x, weights, geometry, site.epilogue(sides))


def _grad_geometry(site: Site, image: Ints, filter: Ints, responses: Ints) -> Geometry:
    attrs = site.attrs
    windows = conv_windows((responses if attrs["transposed"] else image)[1:3], filter[2:], attrs)
    return Geometry(image, responses, windows, attrs["groups"])


def _with_channels_last(site: Site) -> Ints:
    batch, channels, *extents = site.shape
    return site.shape if site.attrs["data_format"][-1] == "C" else (batch, *extents, channels)


def _in_layout(site: Site, x: Buffer) -> Buffer:
    return x if site.attrs["data_format"][-1] == "C" else dense(site.p, x.moved(-1, 1))


@tuned("pd.conv_filter_grad", "conv_filter_grad", gives_an_image)
def _filter_grad(site: Site, image: Buffer, responses: Buffer, shape: Ints) -> Buffer:
    image, responses = site.channels_last(image), site.channels_last(responses)
    sums = plan_filter_grad(site.p, image, responses, _grad_geometry(site, image.shape, shape, responses.shape))
    return dense(site.p, sums.transposed([TAPS_FIRST.index(axis) for axis in range(4)]))


@tuned("pd.conv_image_grad", "conv_transpose", gives_an_image)
def _image_grad(site: Site, filter: Buffer, responses: Buffer, _: Ints) -> Buffer:
    responses = site.channels_last(responses)
    geometry = _grad_geometry(site, _with_channels_last(site), filter.shape, responses.shape)
    return _in_layout(site, plan_transposed_convolution(site.p, responses, filter.transposed(TAPS_FIRST), geometry))


@tuned("pd.conv_responses_grad", "conv", gives_an_image)
def _responses_grad(site: Site, image: Buffer, filter: Buffer, _: Ints) -> Buffer:
    image = site.channels_last(image)
    geometry = _grad_geometry(site, image.shape, filter.shape, _with_channels_last(site))
    return _in_layout(site, plan_convolution(site.p, image, filter.transposed(TAPS_FIRST), geometry))


def _is_adaptive(attrs: Mapping[str, Any]) -> bool:
    return bool(attrs["adaptive"] or attrs["global_pooling"])


def _bins(image: Ints, pooled: Ints, sizes: Ints, attrs: Mapping[str, Any]) -> list[Struct]:
    windows = [None, None] if _is_adaptive(attrs) else pool_windows(image[1:3], sizes, attrs)
    return [bins(*axis, attrs["exclusive"]) for axis in zip(image[1:3], pooled[1:3], windows)]


@tuned("pd.pool2d", "pool", pools_channels_last)
def _pool(site: Site, x: Buffer, kernel_size: Ints) -> Buffer:
    is_max = site.attrs["pooling_type"] == "max"
    if _is_adaptive(site.attrs) and site.shape[1:3] == (1, 1):
        return plan_global_pool(site.p, x, is_max)
    ys, xs = _bins(x.shape, site.shape, kernel_size, site.attrs)
    return plan_pool(site.p, x, site.shape, ys, xs, is_max)


@tuned("pd.pool_grad", "unpool", pools_channels_last)
def _pool_grad(site: Site, dout: Buffer, x: Buffer, kernel_size: Ints) -> Buffer:
    ys, xs = _bins(x.shape, dout.shape, kernel_size, site.attrs)
    return plan_unpool(site.p, dout, x, ys, xs, site.attrs["pooling_type"] == "max")


@tuned("fused.resize", "resize")
def _resize(site: Site, x: Buffer, out_size: Ints | None, *sides: Buffer) -> Buffer:
    tables = resize_tables(site.attrs["method"], x.shape[1:3], out_size, None, None, resize_attrs(site.attrs))
    return plan_resize(site.p, x, tables, site.epilogue(sides))


@tuned("pd.sum", "sum")
def _sum(site: Site, x: Buffer, axis: Ints) -> Buffer:
    return plan_reduce(site.p, x, reduced_axes(axis, len(x.shape)))


@tuned("pd.mean", "mean")
def _mean(site: Site, x: Buffer, axis: Ints) -> Buffer:
    axes = reduced_axes(axis, len(x.shape))
    return plan_reduce(site.p, x, axes, divisor=float(math.prod(x.shape[axis] for axis in axes)))


@tuned("pd.softmax", "softmax")
def _softmax(site: Site, x: Buffer) -> Buffer:
    x = x if x.shape else x.view([1])
    return plan_softmax(site.p, x, axis_in(site.attrs["axis"], len(x.shape)))


@tuned("pd.layer_norm", "layer_norm", only_first_is_used)
def _layer_norm(site: Site, x: Buffer, scale: Buffer | None, bias: Buffer | None) -> Buffer:
    return plan_layer_norm(site.p, x, scale, bias, site.attrs["begin_norm_axis"], site.attrs["epsilon"])


def _fits_a_block(op: Operation) -> bool:
    """A wider layer is better off with a product on cuBLAS for each step."""
    return only_first_is_used(op) and 0 < ((op.operand("weight").tensor.shape or (0, 0))[1] or 0) <= MAX_HIDDEN


@tuned("pd.recurrence", "recurrence", _fits_a_block)
def _recurrence(site: Site, projected: Buffer, weight: Buffer, bias: Buffer, state: list[Buffer], _: None) -> Buffer:
    return plan_recurrence(site.p, projected, weight, bias, state, site.attrs["mode"])
