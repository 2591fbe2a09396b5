"""Reductions, and the layers that normalise by one."""

from __future__ import annotations

from newir.executor.compiler.eligibility import only_first_is_used, takes_float32
from newir.executor.compiler.lowering.site import Declined, Extents, Site, rule
from newir.ir.ops.normalization import NO_STATISTICS
from newir.ir.ops.reduction import reduced_axes
from newir.ir.rules.shapes import axis_in
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.reductions import Reduction

REDUCTIONS: dict[str, Reduction] = {
    "pd.sum": "sum",
    "pd.mean": "sum",
    "pd.prod": "prod",
    "pd.max": "max",
    "pd.min": "min",
    "pd.any": "max",
    "pd.all": "min",
}


@rule("pd.any", "pd.all")
@rule("pd.sum", "pd.prod", "pd.max", "pd.min", static=["axis"])
@rule("pd.mean", accepts=lambda op: op.result.tensor.kind == "f", static=["axis"])
def lower_reduction(site: Site, x: Buffer, axis: tuple[int, ...] | None = None) -> Buffer:
    name = site.op.name
    listed = () if site.attrs.get("reduce_all") else site.attrs["axis"] if axis is None else axis
    axes = reduced_axes(listed, x.rank)
    if name in ("pd.max", "pd.min"):
        site.e.require(
            sizes.every(sizes.less(0, x.shape[each]) for each in axes), "there is no extreme of an empty axis"
        )
    totals = site.library.reduce(site.e, x, axes, REDUCTIONS[name], site.dtype, name == "pd.mean")
    return totals if site.attrs["keepdim"] else totals.transposed([each for each in range(x.rank) if each not in axes])


@rule("fused.statistic")
def lower_statistic(site: Site, x: Buffer, count: Extents) -> Buffer:
    site.e.require(sizes.less(0, sizes.product(count)), NO_STATISTICS)
    return x


@rule("pd.reduce_as", accepts=takes_float32)
def lower_reduce_as(site: Site, x: Buffer, target: Extents) -> Buffer:
    """Where it is plain which axes were broadcast."""
    wanted = (1,) * (x.rank - len(target)) + target
    if any(extent not in (1, own) for extent, own in zip(wanted, x.shape)):
        raise Declined
    axes = [axis for axis, (extent, own) in enumerate(zip(wanted, x.shape)) if extent != own]
    totals = site.library.reduce(site.e, x, axes, "sum", x.dtype) if axes else x
    return totals.transposed(range(x.rank - len(target), x.rank))


@rule("pd.softmax", "pd.log_softmax", accepts=takes_float32)
def lower_softmax(site: Site, x: Buffer) -> Buffer:
    line = x if x.rank else x.view([1])
    out = site.library.softmax(site.e, line, axis_in(site.attrs["axis"], line.rank), site.op.name == "pd.log_softmax")
    return out if x.rank else out.view(())


@rule("pd.layer_norm", accepts=takes_float32)
def lower_layer_norm(site: Site, x: Buffer, scale: Buffer | None, bias: Buffer | None) -> tuple[Buffer, ...]:
    e = site.e
    axis = site.attrs["begin_norm_axis"]
    for vector in filter(None, (scale, bias)):
        e.require_equal(vector.size, sizes.product(x.shape[axis:]), "the size of scale or bias and the normalised size")
    outs = [e.empty(x.shape)]
    if not only_first_is_used(site.op):
        outs += [e.empty(x.shape[:axis]), e.empty(x.shape[:axis])]
    scale, bias = (vector and site.dense(vector) for vector in (scale, bias))
    site.library.layer_norm(e, outs, site.dense(x), scale, bias, axis, site.attrs["epsilon"])
    return tuple(outs)
