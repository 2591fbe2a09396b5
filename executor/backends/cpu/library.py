"""The CPU's kernels, as lowering asks for them. Those that few models need are imported when asked for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import cast

from newir.executor.compiler.fusion import float16, level_ops  # noqa: F401  (they declare ops)
from newir.executor.compiler.fusion.ops import filter_of
from newir.executor.compiler.lowering.library import Layer, Pooling
from newir.executor.compiler.lowering.site import Rules, Site
from newir.executor.compiler.rules.layers import paddings, positions
from newir.ir.core import Operation
from newir.ir.formulas import Expression, argument, results
from newir.ir.types import DType
from newir.kernels.buffer import Buffer
from newir.kernels.cpu import pooling as pooling_kernels
from newir.kernels.cpu import resize, rows
from newir.kernels.cpu.convolution import Algorithm, algorithms, emit_convolution, packed_size, packed_type
from newir.kernels.cpu.deconvolution import emit_transposed_convolution, plain_filter
from newir.kernels.cpu.dots import DOTS
from newir.kernels.cpu.elementwise import dense, emit_map, emit_scatter
from newir.kernels.cpu.epilogue import destinations
from newir.kernels.cpu.float16 import convert_float16
from newir.kernels.cpu.gemm import emit_gemm
from newir.kernels.cpu.kernel import CpuEmitter
from newir.kernels.cpu.matmul import emit_matmul
from newir.kernels.cpu.reduction import cumulative_sum, emit_arg_extreme, emit_reduce
from newir.kernels.cpu.repacking import emit_pack, emit_panels
from newir.kernels.emitter import Fused, Operand
from newir.kernels.recurrent import Cell
from newir.kernels.reductions import Reduction
from newir.kernels.sizes import Size, less, product
from newir.kernels.windows import Bins, Filter, Taps
from newir.support.errors import require

#: The rules of ops that only the CPU has kernels for.
cpu_rule = Rules()
cpu_rule.on_demand(
    "newir.executor.backends.cpu",
    {
        "arrays": """pd.array_length pd.array_read pd.array_to_tensor pd.array_write_ pd.create_array
            pd.slice_array_dense""",
        "heads": "fused.attention fused.resize_argmax",
        "sequences": "lod.gru lod.lstm lod.sequence_pool pd.viterbi_decode",
        "suppression": "lod.from_lengths pd.multiclass_nms3",
    },
)


def _packed(e: CpuEmitter, weights: Buffer, f: Filter, algorithm: str) -> Buffer:
    """The weights, once they are known to be as long as their kernel will read."""
    require(f.dot in DOTS, f"a CPU cannot multiply {f.dot}")
    require(algorithm in algorithms(f, e.target), "this algorithm cannot compute this convolution")
    is_whole = weights.shape == (packed_size(f, cast(Algorithm, algorithm), e.target),) and weights.is_dense
    require(
        is_whole and weights.dtype == packed_type(f, cast(Algorithm, algorithm)),
        "the weights are packed for another kernel",
    )
    return weights


@cpu_rule("fused.pack")
def lower_pack(site: Site, filter: Buffer) -> Buffer:
    f = filter_of(filter.shape, site.attrs)
    algorithm = site.attrs["algorithm"]
    require(site.attrs["target"] == site.e.target.name, "the weights are packed for another kernel")
    require(f.dot == "f32", "only weights that never change can be packed in a narrow type")
    return emit_pack(site.e, filter, f, algorithm)


@cpu_rule("fused.max_pool", accepts=lambda op: op.result.tensor.dims[3] is not None)
def lower_max_pool(site: Site, x: Buffer) -> Buffer:
    taps = [*map(Taps, site.attrs["window"], site.attrs["strides"])]
    site.e.require(less(0, product(x.shape[1:3])), "an empty image cannot be pooled")
    pads = paddings(x.shape[1:3], taps, site.attrs)
    counts = [positions(site, *axis) for axis in zip(x.shape[1:3], taps, pads)]
    out = site.e.empty((x.shape[0], *counts, x.shape[3]), x.dtype)
    y, across = (Bins(each.size, each.stride) for each in taps)
    site.library.pool(site.e, out, site.dense(x), Pooling(y, across, tuple(pad.before for pad in pads), True))
    return out


@cpu_rule("fused.from_float16", "fused.to_float16")
def lower_float16(site: Site, x: Buffer) -> Buffer:
    out = site.e.empty(x.shape, site.dtype)
    site.e.launch(convert_float16, site.dense(x), out, x.size)
    return out


class CpuLibrary:
    carries_buffers = True

    def accepts(self, op: Operation) -> bool:
        return True

    def map(self, e: CpuEmitter, outs: Sequence[Buffer], inputs: Sequence[Operand], formula: Expression) -> None:
        emit_map(e, outs, inputs, formula)

    def reduce(
        self, e: CpuEmitter, x: Buffer, axes: Collection[int], how: Reduction, dtype: DType, is_mean: bool = False
    ) -> Buffer:
        return emit_reduce(e, x, axes, how, dtype, is_mean)

    def arg_extreme(self, e: CpuEmitter, x: Buffer, axis: int, how: Reduction, dtype: DType) -> Buffer:
        return emit_arg_extreme(e, x, axis, how, dtype)

    def top_k(self, e: CpuEmitter, outs: Sequence[Buffer], x: Buffer, largest: bool) -> None:
        from newir.kernels.cpu.selection import top_k

        e.launch(top_k, x, *outs, largest=largest)

    def running_sum(self, e: CpuEmitter, out: Buffer, x: Buffer, exclusive: bool) -> None:
        e.launch(cumulative_sum, x, out, width=1 if x.shape[2] == 1 else e.target.lanes, exclusive=exclusive)

    def scatter(
        self,
        e: CpuEmitter,
        out: Buffer,
        updates: Buffer,
        inputs: Sequence[Operand],
        target: Sequence[Expression],
        combine: Expression,
    ) -> None:
        emit_scatter(e, out, updates.shape, [updates, *inputs], results(argument(0, out.dtype), *target), combine)

    def matmul(self, e: CpuEmitter, out: Buffer, x: Buffer, y: Buffer) -> None:
        emit_matmul(e, out, x, y)

    def linear(self, e: CpuEmitter, x: Buffer, weights: Buffer, f: Filter, fused: Fused) -> None:
        shape = (*x.shape[:-1], f.outputs)
        emit_gemm(e, dense(e, x), _packed(e, weights, f, "gemm"), f, shape, fused, per_image=False)

    def convolution(
        self, e: CpuEmitter, x: Buffer, weights: Buffer, gates: Buffer | None, layer: Layer, fused: Fused
    ) -> None:
        f, algorithm, shape, before = layer
        weights = _packed(e, weights, f, algorithm)
        if gates:
            emit_gemm(e, dense(e, x), weights, f, shape, fused, gates=dense(e, gates))
        else:
            emit_convolution(e, x, weights, f, cast(Algorithm, algorithm), shape, before, fused)

    def transposed_convolution(self, e: CpuEmitter, x: Buffer, weights: Buffer, layer: Layer, fused: Fused) -> None:
        weights = _packed(e, weights, plain_filter(layer.f), "gemm")
        emit_transposed_convolution(e, x, weights, layer.f, layer.shape, layer.before, fused)

    def filter_gradient(self, e: CpuEmitter, x: Buffer, dout: Buffer, f: Filter, before: Sequence[Size]) -> Buffer:
        from newir.kernels.cpu.filter_grad import emit_filter_grad

        return emit_filter_grad(e, x, dout, f, before)

    def pool(self, e: CpuEmitter, out: Buffer, x: Buffer, pooling: Pooling) -> None:
        y, across, before, is_max = pooling
        settings = {"y": y, "x": across, "channels": x.shape[3], "is_max": is_max}
        e.launch(pooling_kernels.pool, x, out, *before, per_image=True, **settings)

    def unpool(self, e: CpuEmitter, dx: Buffer, dout: Buffer, x: Buffer, pooling: Pooling) -> None:
        y, across, before, is_max = pooling
        e.launch(pooling_kernels.unpool, x, dout, dx, *before, y=y, x=across, is_max=is_max)

    def resize(self, e: CpuEmitter, x: Buffer, tables: Sequence[Buffer], fused: Fused) -> None:
        height, taps = tables[0].shape
        width, _ = tables[2].shape
        channels = x.shape[3]
        for out, inputs, epilogue, stride in destinations(e, (x.shape[0], height, width, channels), fused):
            settings = {"channels": channels, "taps": taps, "epilogue": epilogue, "stride": stride}
            e.launch(resize.resize, x, out, *tables, *inputs, per_image=True, **settings)

    def softmax(self, e: CpuEmitter, x: Buffer, axis: int, is_log: bool) -> Buffer:
        return rows.emit_softmax(e, x, axis, is_log)

    def layer_norm(
        self,
        e: CpuEmitter,
        outs: Sequence[Buffer],
        x: Buffer,
        scale: Buffer | None,
        bias: Buffer | None,
        first_axis: int,
        epsilon: float,
    ) -> None:
        sizes = product(x.shape[:first_axis]), product(x.shape[first_axis:])
        operands = x, outs[0], scale or x, bias or x, *sizes, *outs[1:]
        settings = {"has_scale": bool(scale), "has_bias": bool(bias)}
        e.launch(rows.layer_norm, *operands, epsilon=epsilon, **settings)

    def recurrence(
        self, e: CpuEmitter, outs: Sequence[Buffer], operands: Sequence[Buffer], lengths: Buffer | None, cell: Cell
    ) -> None:
        from newir.kernels.cpu import recurrence

        projected, weight, bias, *state = operands
        directions, hidden, gates = cast(tuple[int, ...], weight.shape)
        layout = recurrence.gate_tiling(gates, e.target)
        panels = emit_panels(e, weight, layout.width, layout.padded).view((directions, hidden * layout.padded))
        buffers = projected, panels, bias, lengths or bias, outs[0], *state, *outs[1:]
        e.launch(recurrence.recurrence, *buffers, cell=cell, hidden=hidden, has_lengths=bool(lengths))
