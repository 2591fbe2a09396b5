"""CUDA's kernels, as lowering asks for them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from newir.executor.compiler.eligibility import is_float32, only_first_is_used
from newir.executor.compiler.fusion.gpu_layers import TAPS_FIRST
from newir.executor.compiler.fusion.ops import filter_of, transposed_filter_of
from newir.executor.compiler.lowering.library import Layer, Pooling
from newir.executor.compiler.lowering.site import Extents, Rules, Site
from newir.executor.compiler.rules.elementwise import inverse, new_shape
from newir.executor.compiler.rules.layers import channels_last, gradient_padding, is_image_gradient
from newir.executor.compiler.rules.reductions import REDUCTIONS
from newir.ir.core import Operation
from newir.ir.formulas import Expression, argument
from newir.ir.types import DType
from newir.kernels.buffer import Buffer
from newir.kernels.emitter import Emitter, Fused, Kernel, Operand
from newir.kernels.gpu import launches
from newir.kernels.gpu.recurrence import MAX_HIDDEN
from newir.kernels.recurrent import Cell
from newir.kernels.reductions import Reduction
from newir.kernels.sizes import Size
from newir.kernels.windows import Filter
from newir.support.errors import require

#: The rules of ops that only a GPU has kernels for.
cuda_rule = Rules()


def _laid_out(weights: Buffer, shape: Sequence[int]) -> Buffer:
    require(weights.shape == tuple(shape), "the weights are packed for another kernel")
    return weights


def _launch_layer(e: Emitter[None], kernel: Kernel, x: Buffer, weights: Buffer, layer: Layer, fused: Fused) -> None:
    sizes = *layer.shape[1:3], *layer.before
    e.launch(kernel, x, weights, fused.out, *sizes, *fused.inputs, f=layer.f, formula=fused.formula)


class CudaLibrary:
    carries_buffers = False

    def accepts(self, op: Operation) -> bool:
        if op.name in REDUCTIONS:
            return is_float32(op.inputs[0].type) and is_float32(op.result.type)
        if op.name == "pd.recurrence":  # a wider layer is better off with a product on cuBLAS for each step
            is_narrow = (op.operand("weight").tensor.dims[1] or 0) <= MAX_HIDDEN
            return is_narrow and only_first_is_used(op) and op.optional("lengths") is None
        return op.name != "pd.log_softmax" and (op.name != "pd.layer_norm" or only_first_is_used(op))

    def map(self, e: Emitter[None], outs: Sequence[Buffer], inputs: Sequence[Operand], formula: Expression) -> None:
        if 0 not in outs[0].shape:
            e.launch(launches.elementwise, *outs, *inputs, formula=formula)

    def reduce(
        self, e: Emitter[None], x: Buffer, axes: Collection[int], how: Reduction, dtype: DType, is_mean: bool = False
    ) -> Buffer:
        out = e.empty([1 if axis in axes else extent for axis, extent in enumerate(x.shape)])
        e.launch(launches.reduce, x, out, axes=tuple(axes), how=how, is_mean=is_mean)
        return out

    def matmul(self, e: Emitter[None], out: Buffer, x: Buffer, y: Buffer) -> None:
        e.launch(launches.matmul, x, y, out)

    def linear(self, e: Emitter[None], x: Buffer, weights: Buffer, f: Filter, fused: Fused) -> None:
        weights = _laid_out(weights, (f.inputs, f.outputs))
        e.launch(launches.linear, x, weights, fused.out, *fused.inputs, formula=fused.formula)

    def convolution(
        self, e: Emitter[None], x: Buffer, weights: Buffer, gates: Buffer | None, layer: Layer, fused: Fused
    ) -> None:
        f = layer.f
        if gates:
            factors = x, gates
            x = e.empty(x.shape)
            self.map(e, [x], factors, argument(0) * argument(1))
        weights = _laid_out(weights, (f.y.size, f.x.size, f.inputs, f.groups * f.outputs))
        _launch_layer(e, launches.conv, x, weights, layer, fused)

    def transposed_convolution(self, e: Emitter[None], x: Buffer, weights: Buffer, layer: Layer, fused: Fused) -> None:
        f = layer.f
        weights = _laid_out(weights, (f.y.size, f.x.size, f.outputs, f.channels))
        _launch_layer(e, launches.conv_transpose, x, weights, layer, fused)

    def filter_gradient(self, e: Emitter[None], x: Buffer, dout: Buffer, f: Filter, before: Sequence[Size]) -> Buffer:
        out = e.empty((f.y.size, f.x.size, f.inputs, f.groups * f.outputs))
        e.launch(launches.filter_grad, x, dout, out, *before, f=f)
        return out.transposed(inverse(TAPS_FIRST))

    def pool(self, e: Emitter[None], out: Buffer, x: Buffer, pooling: Pooling) -> None:
        e.launch(launches.pool, x, out, *pooling.before, y=pooling.y, x=pooling.x, is_max=pooling.is_max)

    def unpool(self, e: Emitter[None], dx: Buffer, dout: Buffer, x: Buffer, pooling: Pooling) -> None:
        e.launch(launches.unpool, x, dout, dx, *pooling.before, y=pooling.y, x=pooling.x, is_max=pooling.is_max)

    def resize(self, e: Emitter[None], x: Buffer, tables: Sequence[Buffer], fused: Fused) -> None:
        e.launch(launches.resize, x, fused.out, *tables, *fused.inputs, formula=fused.formula)

    def softmax(self, e: Emitter[None], x: Buffer, axis: int, is_log: bool) -> Buffer:
        out = e.empty(x.shape)
        e.launch(launches.softmax, x, out, axis=axis)
        return out

    def layer_norm(
        self,
        e: Emitter[None],
        outs: Sequence[Buffer],
        x: Buffer,
        scale: Buffer | None,
        bias: Buffer | None,
        first_axis: int,
        epsilon: float,
    ) -> None:
        settings = {"first_axis": first_axis, "epsilon": epsilon, "has_scale": bool(scale), "has_bias": bool(bias)}
        e.launch(launches.layer_norm, x, outs[0], scale or x, bias or x, per_image=False, **settings)

    def recurrence(
        self, e: Emitter[None], outs: Sequence[Buffer], operands: Sequence[Buffer], lengths: Buffer | None, cell: Cell
    ) -> None:
        e.launch(launches.recurrence, *operands[:3], outs[0], *operands[3:], cell=cell)


def _has_known_filter(position: int) -> Callable[[Operation], bool]:
    return lambda op: is_image_gradient(op) and bool(op.inputs[position].tensor.size)


def _new_image(site: Site, shape: Extents) -> Buffer:
    """With its channels last."""
    batch, first, *rest = new_shape(site, shape)
    return site.e.empty((batch, first, *rest) if site.attrs["data_format"][-1] == "C" else (batch, *rest, first))


def _in_layout(site: Site, x: Buffer) -> Buffer:
    return x if site.attrs["data_format"][-1] == "C" else x.moved(-1, 1)


@cuda_rule("pd.conv_image_grad", accepts=_has_known_filter(0))
def lower_image_gradient(site: Site, filter: Buffer, responses: Buffer, shape: Extents) -> Buffer:
    image, responses = _new_image(site, shape), channels_last(site, responses)
    before = gradient_padding(site, image.shape, filter_of(filter.shape, site.attrs), responses.shape)
    layer = Layer(transposed_filter_of(filter.shape, site.attrs), "gemm", image.shape, before)
    site.library.transposed_convolution(site.e, responses, filter.transposed(TAPS_FIRST), layer, Fused(image))
    return _in_layout(site, image)


@cuda_rule("pd.conv_responses_grad", accepts=_has_known_filter(1))
def lower_responses_gradient(site: Site, image: Buffer, filter: Buffer, shape: Extents) -> Buffer:
    image, responses = channels_last(site, image), _new_image(site, shape)
    f = filter_of(filter.shape, site.attrs)
    layer = Layer(f, "gemm", responses.shape, gradient_padding(site, image.shape, f, responses.shape))
    site.library.convolution(site.e, image, filter.transposed(TAPS_FIRST), None, layer, Fused(responses))
    return _in_layout(site, responses)
