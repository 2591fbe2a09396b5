"""Ops that search or scan along an axis: arg-max, top-k and running sums."""

from __future__ import annotations

from newir.executor.compiler.lowering.site import Site, rule
from newir.ir.rules.shapes import axis_in
from newir.ir.types import F32, F64, I32, I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.reductions import Reduction
from newir.kernels.sizes import Size, product


@rule("pd.argmax", "pd.argmin", static=["axis"])
def lower_arg_extreme(site: Site, x: Buffer, axis: int) -> Buffer:
    flattens = site.attrs["flatten"] or not x.rank
    line = site.reshaped(x, [x.size]) if flattens else x
    axis = 0 if flattens else axis % x.rank
    site.e.require(sizes.less(0, line.shape[axis]), "an empty axis has no extreme")
    how: Reduction = "max" if site.op.name == "pd.argmax" else "min"
    positions = site.library.arg_extreme(site.e, line, axis, how, site.dtype)
    if flattens:
        return positions.view([1] * site.op.result.tensor.rank)
    return positions if site.attrs["keepdims"] else positions.picked(axis, 0)


@rule("pd.topk", accepts=lambda op: op.inputs[0].tensor.dtype in (F32, F64, I32, I64) and bool(op.result.tensor.rank))
def lower_top_k(site: Site, x: Buffer, k: Size) -> tuple[Buffer, Buffer]:
    axis = axis_in(site.attrs["axis"], x.rank)
    lines = site.dense(x.moved(axis, -1))
    *others, length = lines.shape
    is_valid = sizes.every([sizes.less_equal(0, k), sizes.less_equal(k, length)])
    site.e.require(is_valid, "k must be an integer from 0 to {}, got {}", length, k)
    shape = (*others, sizes.maximum(k, 0))
    values = site.e.empty(shape, x.dtype)
    positions = site.e.empty(shape, I64)
    rows = product(others)
    outs = [each.view((rows, shape[-1])) for each in (values, positions)]
    site.library.top_k(site.e, outs, lines.view((rows, length)), site.attrs["largest"])
    return values.moved(-1, axis), positions.moved(-1, axis)


def running_sum(site: Site, x: Buffer, axis: int, exclusive: bool = False, reverse: bool = False) -> Buffer:
    shape = (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :]))
    out = site.e.empty(x.shape, x.dtype)
    terms, sums = (each.view(shape).flipped([1] if reverse else []) for each in (site.dense(x), out))
    site.library.running_sum(site.e, sums, terms, exclusive)
    return out


@rule("pd.cumsum", static=["axis"])
def lower_cumsum(site: Site, x: Buffer, axis: int) -> Buffer:
    line = site.reshaped(x, [x.size]) if site.attrs["flatten"] or not x.rank else x
    sums = running_sum(site, line, axis_in(axis, line.rank), site.attrs["exclusive"], site.attrs["reverse"])
    return sums if site.op.result.tensor.rank else sums.view(())
