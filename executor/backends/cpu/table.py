"""Which ops have generated kernels, and how each is planned once its shapes are known."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from newir.executor.compiler.eligibility import gives_an_image, only_first_is_used, pools_channels_last
from newir.executor.compiler.fusion.ops import filter_of, phase_shape, resize_attrs
from newir.ir.core import Operation
from newir.ir.ops.convolution import conv_windows, transposed_extents
from newir.ir.ops.pooling import adaptive_bins, average_divisors, pool_windows
from newir.ir.ops.reduction import reduced_axes
from newir.ir.ops.resizing import resize_tables
from newir.ir.ops.slicing import slice_bounds
from newir.ir.rules.shapes import axes_in, axis_in
from newir.ir.signature import Ints
from newir.ir.types import F32
from newir.kernels.buffer import Buffer, as_matrices, constant, zero_buffer
from newir.kernels.cpu.convolution import algorithms, packed_size, plan_convolution, plan_transposed_convolution
from newir.kernels.cpu.elementwise import dense, plan_elementwise, reshaped
from newir.kernels.cpu.epilogue import Fused
from newir.kernels.cpu.filter_grad import plan_filter_grad
from newir.kernels.cpu.image import Filter
from newir.kernels.cpu.matmul import plan_matmul
from newir.kernels.cpu.plan import Planner
from newir.kernels.cpu.pooling import Bins, plan_pool, plan_unpool
from newir.kernels.cpu.product import plan_product
from newir.kernels.cpu.recurrence import plan_recurrence
from newir.kernels.cpu.reduction import plan_sum
from newir.kernels.cpu.repacking import plan_pack, plan_phases
from newir.kernels.cpu.resize import plan_resize
from newir.kernels.cpu.rows import plan_layer_norm, plan_softmax
from newir.support.errors import require

Plans = TypeVar("Plans", bound=Callable[..., Any])


class Site(NamedTuple):
    """One op being planned. `type` is its first result's, and `slot` a place where that is wanted, if any."""

    p: Planner
    op: Operation
    type: Any
    slot: Buffer | None

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.op.attrs

    @property
    def shape(self) -> Ints:
        shape: Ints = self.type.shape
        return shape

    def out(self) -> Buffer:
        return self.slot or self.p.empty(self.shape)

    def fused(self, sides: Sequence[Buffer]) -> Fused:
        return Fused(self.out(), sides, self.attrs["formula"])


@dataclass(frozen=True)
class Native:
    plan: Callable[..., Any]
    accepts: Callable[[Operation], bool]
    is_view: bool
    is_strided: bool
    label: str | None


NATIVE: dict[str, Native] = {}


def native(
    *names: str,
    accepts: Callable[[Operation], bool] = lambda op: True,
    view: bool = False,
    strided: bool = False,
    label: str | None = None,
) -> Callable[[Plans], Plans]:
    """Register `plan(site, *operands)`, which gives the first result. Operands are buffers, or numbers from the host.

    view:    it launches nothing, so it is worth using only beside kernels that do.
    strided: it writes a view as fast as a dense buffer, so it can fill its part of a concat.
    """

    def register(plan: Plans) -> Plans:
        NATIVE.update(dict.fromkeys(names, Native(plan, accepts, view, strided, label)))
        return plan

    return register


@native("pd.reshape", "pd.flatten", "pd.squeeze", "pd.unsqueeze", view=True)
def _reshape(site: Site, x: Buffer, *_: Any) -> Buffer:
    return reshaped(site.p, x, site.shape)


@native("pd.transpose", view=True)
def _transpose(site: Site, x: Buffer) -> Buffer:
    return x.transposed(site.attrs["perm"])


@native("pd.expand", view=True)
def _expand(site: Site, x: Buffer, shape: Ints) -> Buffer:
    return x.broadcast(site.shape)


@native("pd.slice", view=True)
def _slice(site: Site, x: Buffer, starts: Ints, ends: Ints) -> Buffer:
    dropped = axes_in(site.attrs["decrease_axis"], len(x.shape))
    for axis, start, end in zip(axes_in(site.attrs["axes"], len(x.shape)), starts, ends):
        kept = range(x.shape[axis])[slice_bounds(start, end, axis in dropped)]
        x = x.narrowed(axis, kept.start, len(kept))
    return reshaped(site.p, x, site.shape)


def parts(whole: Buffer, axis: int, types: Sequence[Any]) -> list[Buffer]:
    views, start = [], 0
    for type_ in types:
        views.append(whole.narrowed(axis, start, type_.shape[axis]))
        start += type_.shape[axis]
    return views


@native("pd.split", "pd.split_with_num", view=True)
def _split(site: Site, x: Buffer, *sections_and_axis: Any) -> list[Buffer]:
    return parts(x, sections_and_axis[-1], site.type.elements)


@native("builtin.combine", view=True)
def _combine(site: Site, *elements: Buffer) -> list[Buffer]:
    return list(elements)


@native("builtin.slice", view=True)
def _element(site: Site, elements: list[Buffer]) -> Buffer:
    return elements[int(site.attrs["index"])]


@native("pd.concat", strided=True)
def _concat(site: Site, elements: list[Buffer], axis: int) -> Buffer:
    out = site.out()
    for part, element in zip(parts(out, axis, elements), elements):
        if not part.is_same_view(element):
            plan_elementwise(site.p, part, [element])
    return out


@native("pd.stack")
def _stack(site: Site, elements: list[Buffer]) -> Buffer:
    out = site.out()
    for index, element in enumerate(elements):
        plan_elementwise(site.p, out.moved(site.attrs["axis"], 0).narrowed(0, index, 1), [element])
    return out


@native("fused.map", strided=True, label="elementwise")
def _map(site: Site, *inputs: Buffer) -> Buffer:
    plan_elementwise(site.p, out := site.out(), inputs, site.attrs["formula"])
    return out


@native("pd.flip", view=True, accepts=lambda op: all(user.name == "fused.pack" for user in op.result.users))
def _flip(site: Site, x: Buffer) -> Buffer:
    """Only packing expects strides that are negative."""
    return x.flipped(axes_in(site.attrs["axis"], len(x.shape)))


@native("fused.pack", label="pack")
def _pack(site: Site, filter: Buffer) -> Buffer:
    f, algorithm = filter_of(filter.shape, site.attrs), site.attrs["algorithm"]
    require(site.attrs["target"] == site.p.target.name, "the weights are packed for another kernel")
    require(algorithm in algorithms(f), "this algorithm cannot compute this convolution")
    return plan_pack(site.p, filter, f, algorithm)


@native("fused.phases")
def _phases(site: Site, filter: Buffer) -> Buffer:
    attrs = site.attrs
    return plan_phases(site.p, filter, site.shape, attrs["groups"], attrs["strides"], attrs["dilations"])


def _check_packed(site: Site, weights: Buffer, shape: Ints, attrs: Mapping[str, Any]) -> Filter:
    """The filter, once `weights` is known to be as long as its kernel will read."""
    f, algorithm = filter_of(shape, attrs), attrs.get("algorithm", "product")
    require(algorithm in algorithms(f), "this algorithm cannot compute this convolution")
    require(weights.size == packed_size(f, algorithm, site.p.target), "the weights are packed for another kernel")
    return f


@native("fused.linear", strided=True, label="product")
def _linear(site: Site, x: Buffer, weights: Buffer, *sides: Buffer) -> Buffer:
    f, fused = _check_packed(site, weights, site.attrs["filter"], site.attrs), site.fused(sides)
    plan_product(site.p, dense(site.p, x), weights, f, (*x.shape[:-1], f.outputs), fused)
    return fused.out


@native("fused.conv", strided=True)
def _conv(site: Site, x: Buffer, weights: Buffer, gates: Buffer | None, *sides: Buffer) -> Buffer:
    attrs, fused = site.attrs, site.fused(sides)
    f = _check_packed(site, weights, attrs["filter"], attrs)
    batch, *extents, _ = x.shape if gates is None else np.broadcast_shapes(x.shape, gates.shape)
    windows = conv_windows(extents, attrs["filter"][2:], attrs)
    shape = (batch, *[window.positions(extent) for window, extent in zip(windows, extents)], attrs["filter"][0])
    plan_convolution(site.p, x, weights, f, attrs["algorithm"], shape, [w.before for w in windows], fused, gates)
    return fused.out


@native("fused.conv_transpose", strided=True)
def _conv_transpose(site: Site, x: Buffer, weights: Buffer, output_size: Ints | None, *sides: Buffer) -> Buffer:
    attrs, fused, sizes = site.attrs, site.fused(sides), site.attrs["filter"][2:]
    f = _check_packed(site, weights, phase_shape(attrs["filter"], attrs), {"groups": attrs["groups"]})
    extents = [extent or 0 for extent in transposed_extents(x.shape[1:3], sizes, output_size or (), attrs)]
    before = [window.before for window in conv_windows(x.shape[1:3], sizes, attrs)]
    plan_transposed_convolution(site.p, x, weights, f, attrs["strides"], before, extents, fused)
    return fused.out


@native("pd.conv_filter_grad", accepts=gives_an_image)
def _filter_grad(site: Site, x: Buffer, dout: Buffer, shape: Ints) -> Buffer:
    attrs = site.attrs
    x, dout = (each if attrs["data_format"][-1] == "C" else each.moved(1, -1) for each in (x, dout))
    windows = conv_windows((dout if attrs["transposed"] else x).shape[1:3], shape[2:], attrs)
    return plan_filter_grad(site.p, x, dout, filter_of(shape, attrs), [window.before for window in windows])


@native("pd.matmul")
def _matmul(site: Site, x: Buffer, y: Buffer) -> Buffer:
    x, y = as_matrices(x, y, site.attrs["transpose_x"], site.attrs["transpose_y"])
    out = site.out()
    plan_matmul(site.p, out.view((*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])), x, y)
    return out


@native("pd.softmax")
def _softmax(site: Site, x: Buffer) -> Buffer:
    x = x if x.shape else x.view([1])
    return reshaped(site.p, plan_softmax(site.p, x, axis_in(site.attrs["axis"], len(x.shape))), site.shape)


@native("pd.layer_norm", accepts=only_first_is_used)
def _layer_norm(site: Site, x: Buffer, scale: Buffer | None, bias: Buffer | None) -> Buffer:
    p, width = site.p, math.prod(x.shape[site.attrs["begin_norm_axis"] :])
    scale = dense(p, scale) if scale else constant(np.ones(width, F32))
    plan_layer_norm(
        p, out := site.out(), dense(p, x), scale, dense(p, bias or zero_buffer(width)), site.attrs["epsilon"]
    )
    return out


def _pool_bins(extents: Ints, counts: Ints, sizes: Ints, attrs: Mapping[str, Any]) -> Iterator[Bins]:
    if attrs["adaptive"] or attrs["global_pooling"]:
        for extent, count in zip(extents, counts):
            yield [(each.start, each.stop, each.stop - each.start) for each in adaptive_bins(extent, count)]
        return
    for extent, count, window in zip(extents, counts, pool_windows(extents, sizes, attrs)):
        starts = range(-window.before, count * window.stride - window.before, window.stride)
        divisors = average_divisors(window, count, extent, attrs).tolist()
        yield [(max(start, 0), min(start + window.size, extent), divisor) for start, divisor in zip(starts, divisors)]


@native("pd.pool2d", accepts=lambda op: op.attrs["data_format"] == "NHWC")
def _pool(site: Site, x: Buffer, kernel_size: Ints) -> Buffer:
    ys, xs = _pool_bins(x.shape[1:3], site.shape[1:3], kernel_size, site.attrs)
    plan_pool(site.p, out := site.out(), dense(site.p, x), ys, xs, site.attrs["pooling_type"] == "max")
    return out


@native("pd.pool_grad", accepts=pools_channels_last)
def _pool_grad(site: Site, dout: Buffer, x: Buffer, kernel_size: Ints) -> Buffer:
    p, (ys, xs) = site.p, _pool_bins(x.shape[1:3], dout.shape[1:3], kernel_size, site.attrs)
    plan_unpool(p, out := site.out(), dense(p, dout), dense(p, x), ys, xs, site.attrs["pooling_type"] == "max")
    return out


@native("pd.sum", "pd.mean")
def _reduce(site: Site, x: Buffer, axis: Ints) -> Buffer:
    out, axes, is_mean = site.out(), reduced_axes(axis, len(x.shape)), site.op.name == "pd.mean"
    has_known_channels = (site.op.operand("x").tensor.shape or [None])[-1]  # pooling is specialised on them
    if is_mean and len(x.shape) == 4 and axes == (1, 2) and x.size and has_known_channels:
        ys, xs = ([(0, extent, extent)] for extent in x.shape[1:3])
        plan_pool(site.p, out, dense(site.p, x), ys, xs, False)
    else:
        plan_sum(site.p, out, x, axes, is_mean)
    return out


@native("fused.resize", strided=True)
def _resize(site: Site, x: Buffer, out_size: Ints | None, *sides: Buffer) -> Buffer:
    tables = resize_tables(site.attrs["method"], x.shape[1:3], out_size, None, None, resize_attrs(site.attrs))
    plan_resize(site.p, dense(site.p, x), tables, fused := site.fused(sides))
    return fused.out


@native("pd.recurrence", accepts=lambda op: only_first_is_used(op) and op.optional("lengths") is None)
def _recurrence(site: Site, projected: Buffer, weight: Buffer, bias: Buffer, state: list[Buffer], _: None) -> Buffer:
    operands = [dense(site.p, each) for each in (projected, weight, bias, *state)]
    plan_recurrence(site.p, out := site.out(), operands, site.attrs["mode"])
    return out
