"""CUDA's kernels, as lowering asks for them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from newir.executor.compiler.fusion.gpu_layers import TAPS_FIRST
from newir.executor.compiler.fusion.ops import filter_of, transposed_filter_of
from newir.executor.compiler.lowering.library import Layer, Pooling
from newir.executor.compiler.lowering.site import Extents, Rules, Site
from newir.executor.compiler.rules.attention import attention_buffers
from newir.executor.compiler.rules.elementwise import inverse, new_shape
from newir.executor.compiler.rules.layers import channels_last, gradient_padding, is_image_gradient, lower_product
from newir.ir.core import Operation
from newir.ir.formulas import Expression, argument, results
from newir.ir.types import U16, DType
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


def _require_layout(weights: Buffer, shape: Sequence[int]) -> None:
    require(weights.shape == tuple(shape), "the weights are packed for another kernel")


def _taps_first(weights: Buffer, f: Filter) -> Buffer:
    """View a layer's weights as `[height, width, inputs, outputs]`. With three axes, they have their outputs first."""
    shape = (f.y.size, f.x.size, f.inputs, f.groups * f.outputs)
    if weights.shape == (shape[3], f.y.size * f.x.size, f.inputs):
        output_stride, tap_stride, input_stride = weights.strides
        weights = weights.view(shape, (tap_stride * f.x.size, tap_stride, input_stride, output_stride))
    elif weights.rank == 2:
        weights = weights.view((1, 1, *weights.shape), (0, 0, *weights.strides))
    _require_layout(weights, shape)
    return weights


def _reduced_shape(x: Buffer, axes: Collection[int]) -> list[Size]:
    return [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]


def _require_wide(x: Buffer, fused: Fused) -> None:
    require(all(each.dtype != U16 for each in (x, fused.out, *fused.inputs)), "only a CPU holds tensors in bfloat16")


def _launch_layer(e: Emitter[None], kernel: Kernel, x: Buffer, weights: Buffer, layer: Layer, fused: Fused) -> None:
    _require_wide(x, fused)
    _, height, width, _ = layer.shape
    operands = (x, weights, fused.out, height, width, *layer.before, *fused.inputs)
    e.launch(kernel, *operands, f=layer.f, formula=fused.formula)


class CudaLibrary:
    """Each method is one launch, which is planned when the run knows its shapes. See `Library` for what they do."""

    carries_buffers = False

    def accepts(self, op: Operation) -> bool:
        if op.name != "pd.recurrence":
            return True
        hidden = op.operand("weight").tensor.dims[1]
        return hidden is not None and hidden <= MAX_HIDDEN  # a wider layer is better off on cuBLAS, step by step

    def map(self, e: Emitter[None], outs: Sequence[Buffer], inputs: Sequence[Operand], formula: Expression) -> None:
        if 0 not in outs[0].shape:
            e.launch(launches.elementwise, *outs, *inputs, formula=formula)

    def reduce(
        self, e: Emitter[None], x: Buffer, axes: Collection[int], how: Reduction, dtype: DType, is_mean: bool = False
    ) -> Buffer:
        out = e.empty(_reduced_shape(x, axes), dtype)
        e.launch(launches.reduce, x, out, axes=tuple(axes), how=how, is_mean=is_mean)
        return out

    def arg_extreme(self, e: Emitter[None], x: Buffer, axis: int, how: Reduction, dtype: DType) -> Buffer:
        out = e.empty(_reduced_shape(x, [axis]), dtype)
        e.launch(launches.arg_extreme, x, out, axis=axis, how=how)
        return out

    def top_k(self, e: Emitter[None], outs: Sequence[Buffer], x: Buffer, largest: bool) -> None:
        e.launch(launches.top_k, x, *outs, largest=largest)

    def running_sum(self, e: Emitter[None], out: Buffer, x: Buffer, exclusive: bool) -> None:
        e.launch(launches.running_sum, x, out, exclusive=exclusive)

    def scatter(
        self,
        e: Emitter[None],
        out: Buffer,
        updates: Buffer,
        inputs: Sequence[Operand],
        target: Sequence[Expression],
        combine: Expression,
    ) -> None:
        formula = results(argument(0, out.dtype), *target)
        e.launch(launches.scatter, out, updates, *inputs, formula=formula, combine=combine)

    def matmul(self, e: Emitter[None], out: Buffer, x: Buffer, y: Buffer) -> None:
        e.launch(launches.matmul, x, y, out)

    def linear(self, e: Emitter[None], x: Buffer, weights: Buffer, f: Filter, fused: Fused) -> None:
        _require_wide(x, fused)
        matrix = _taps_first(weights, f).transposed((2, 3))
        e.launch(launches.linear, x, matrix, fused.out, *fused.inputs, formula=fused.formula, dot=f.dot)

    def convolution(
        self, e: Emitter[None], x: Buffer, weights: Buffer, gates: Buffer | None, layer: Layer, fused: Fused
    ) -> None:
        if gates:
            gated = e.empty(x.shape)
            self.map(e, [gated], [x, gates], argument(0) * argument(1))
            x = gated
        _launch_layer(e, launches.conv, x, _taps_first(weights, layer.f), layer, fused)

    def transposed_convolution(self, e: Emitter[None], x: Buffer, weights: Buffer, layer: Layer, fused: Fused) -> None:
        f = layer.f
        _require_layout(weights, (f.y.size, f.x.size, f.outputs, f.channels))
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
        e.launch(launches.softmax, x, out, axis=axis, is_log=is_log)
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
        e.launch(launches.layer_norm, x, scale or x, bias or x, *outs, per_image=False, **settings)

    def recurrence(
        self, e: Emitter[None], outs: Sequence[Buffer], operands: Sequence[Buffer], lengths: Buffer | None, cell: Cell
    ) -> None:
        e.launch(launches.recurrence, lengths or operands[0], *outs, *operands, cell=cell, has_lengths=bool(lengths))


@cuda_rule("fused.attention")
def lower_attention(site: Site, queries: Buffer, keys: Buffer, values: Buffer, *inputs: Buffer) -> Buffer:
    out, operands = attention_buffers(site, queries, keys, values, inputs)
    site.e.launch(launches.attention, *operands, out, *inputs, formula=site.attrs["formula"], dot=site.attrs["dot"])
    return out


@cuda_rule("fused.matmul")
def lower_narrow_matmul(site: Site, x: Buffer, y: Buffer) -> Buffer:
    return lower_product(site, x, y, lambda out, a, b: site.e.launch(launches.matmul, a, b, out, dot=site.attrs["dot"]))


def _has_known_filter(position: int) -> Callable[[Operation], bool]:
    def accepts(op: Operation) -> bool:
        return is_image_gradient(op) and bool(op.inputs[position].tensor.size)

    return accepts


def _new_image(site: Site, shape: Extents) -> Buffer:
    """Allocate an image with its channels last, given its shape in the op's layout."""
    extents = new_shape(site, shape)
    if site.attrs["data_format"][-1] == "C":
        return site.e.empty(extents)
    batch, channels, height, width = extents
    return site.e.empty((batch, height, width, channels))


def _in_layout(site: Site, x: Buffer) -> Buffer:
    """View an image that has its channels last in the op's layout."""
    return x if site.attrs["data_format"][-1] == "C" else x.moved(-1, 1)


@cuda_rule("pd.conv_image_grad", accepts=_has_known_filter(0))
def lower_image_gradient(site: Site, filter: Buffer, responses: Buffer, shape: Extents) -> Buffer:
    image = _new_image(site, shape)
    responses = channels_last(site, responses)
    before = gradient_padding(site, image.shape, filter_of(filter.shape, site.attrs), responses.shape)
    layer = Layer(transposed_filter_of(filter.shape, site.attrs), "gemm", image.shape, before)
    site.library.transposed_convolution(site.e, responses, filter.transposed(TAPS_FIRST), layer, Fused(image))
    return _in_layout(site, image)


@cuda_rule("pd.conv_responses_grad", accepts=_has_known_filter(1))
def lower_responses_gradient(site: Site, image: Buffer, filter: Buffer, shape: Extents) -> Buffer:
    image = channels_last(site, image)
    responses = _new_image(site, shape)
    f = filter_of(filter.shape, site.attrs)
    layer = Layer(f, "gemm", responses.shape, gradient_padding(site, image.shape, f, responses.shape))
    site.library.convolution(site.e, image, filter.transposed(TAPS_FIRST), None, layer, Fused(responses))
    return _in_layout(site, responses)
