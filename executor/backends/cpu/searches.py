"""The CPU's rules for ops that search or scan: arg-max, top-k, non-maximum suppression and running sums."""

from __future__ import annotations

from newir.executor.backends.cpu.library import cpu_rule
from newir.executor.compiler.eligibility import takes_float32
from newir.executor.compiler.lowering.site import Site
from newir.ir.core import Operation
from newir.ir.rules.shapes import axis_in
from newir.ir.types import F32, F64, I32, I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.reduction import cumulative_sum, emit_arg_extreme
from newir.kernels.cpu.selection import Suppression, multiclass_nms, top_k
from newir.kernels.sizes import Size, product


@cpu_rule("pd.argmax", "pd.argmin", static=["axis"])
def lower_arg_extreme(site: Site, x: Buffer, axis: int) -> Buffer:
    flattens = site.attrs["flatten"] or not x.rank
    line = site.reshaped(x, [x.size]) if flattens else x
    axis = 0 if flattens else axis % x.rank
    site.e.require(sizes.less(0, line.shape[axis]), "an empty axis has no extreme")
    positions = emit_arg_extreme(site.e, line, axis, "max" if site.op.name == "pd.argmax" else "min", site.dtype)
    if flattens:
        return positions.view([1] * site.op.result.tensor.rank)
    return positions if site.attrs["keepdims"] else positions.picked(axis, 0)


@cpu_rule(
    "pd.topk", accepts=lambda op: op.inputs[0].tensor.dtype in (F32, F64, I32, I64) and bool(op.result.tensor.rank)
)
def lower_top_k(site: Site, x: Buffer, k: Size) -> tuple[Buffer, Buffer]:
    axis = axis_in(site.attrs["axis"], x.rank)
    lines = site.dense(x.moved(axis, -1))
    *others, length = lines.shape
    is_valid = sizes.every([sizes.less_equal(0, k), sizes.less_equal(k, length)])
    site.e.require(is_valid, "k must be an integer from 0 to {}, got {}", length, k)
    shape = (*others, sizes.maximum(k, 0))
    values, positions = site.e.empty(shape, x.dtype), site.e.empty(shape, I64)
    rows = product(others)
    operands = lines.view((rows, length)), values.view((rows, shape[-1])), positions
    site.e.launch(top_k, *operands, largest=site.attrs["largest"])
    return values.moved(-1, axis), positions.moved(-1, axis)


def _shares_upright_boxes(op: Operation) -> bool:
    boxes, scores = op.inputs[0].tensor, op.inputs[1].tensor
    is_shared = scores.rank == 3 and op.optional("rois_num") is None
    return takes_float32(op) and is_shared and boxes.shape is not None and boxes.dims[2] == 4


@cpu_rule("pd.multiclass_nms3", accepts=lambda op: _shares_upright_boxes(op) and op.attrs["keep_top_k"] != 0)
def lower_multiclass_nms(site: Site, boxes: Buffer, scores: Buffer, rois_num: None) -> tuple[Buffer, Buffer, Buffer]:
    """The rows go into a buffer of their upper bound, and a count says how many there are."""
    e, attrs = site.e, site.attrs
    images, classes, count = scores.shape
    e.require_equal(boxes.shape[0], images, "the numbers of images in bboxes and scores")
    e.require_equal(boxes.shape[1], count, "the numbers of boxes and of scores for each class")
    most_of_class = count if attrs["nms_top_k"] < 0 else sizes.minimum(count, attrs["nms_top_k"])
    most = classes * most_of_class
    most = sizes.maximum(most if attrs["keep_top_k"] < 0 else sizes.minimum(most, attrs["keep_top_k"]), 1)
    rows, positions = e.empty((images * most, 6)), e.empty((images * most, 1), I32)
    counts, total = e.empty([images], I32), e.empty((), I64)
    candidates = e.empty((classes * count + 1, 2), I64)
    rule = Suppression(*(attrs[name] for name in Suppression._fields))
    outs = rows, positions, counts, total
    e.launch(multiclass_nms, boxes, site.dense(scores), *outs, candidates, most_of_class, most, rule=rule)
    found = sizes.maximum(e.load(total), 0)
    return rows.narrowed(0, 0, found), positions.narrowed(0, 0, found), counts


def running_sum(site: Site, x: Buffer, axis: int, exclusive: bool = False, reverse: bool = False) -> Buffer:
    shape = (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :]))
    out = site.e.empty(x.shape, x.dtype)
    views = [each.view(shape).flipped([1] if reverse else []) for each in (site.dense(x), out)]
    site.e.launch(cumulative_sum, *views, width=1 if shape[2] == 1 else site.e.target.lanes, exclusive=exclusive)
    return out


@cpu_rule("pd.cumsum", static=["axis"])
def lower_cumsum(site: Site, x: Buffer, axis: int) -> Buffer:
    line = site.reshaped(x, [x.size]) if site.attrs["flatten"] or not x.rank else x
    sums = running_sum(site, line, axis_in(axis, line.rank), site.attrs["exclusive"], site.attrs["reverse"])
    return sums if site.op.result.tensor.rank else sums.view(())
