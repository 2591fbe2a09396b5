"""The CPU's rule for non-maximum suppression."""

from __future__ import annotations

from newir.executor.backends.cpu.library import cpu_rule
from newir.executor.compiler.eligibility import takes_float32
from newir.executor.compiler.lowering.site import Site
from newir.executor.compiler.rules.searches import running_sum
from newir.ir.core import Operation
from newir.ir.formulas import argument, cast, coordinate, equal, where
from newir.ir.types import I32, I64
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.selection import Suppression, multiclass_nms


def _shares_upright_boxes(op: Operation) -> bool:
    boxes, scores = op.inputs[0].tensor, op.inputs[1].tensor
    is_shared = scores.rank == 3 and op.optional("rois_num") is None
    return takes_float32(op) and is_shared and boxes.shape is not None and boxes.dims[2] == 4


@cpu_rule("pd.multiclass_nms3", accepts=lambda op: _shares_upright_boxes(op) and op.attrs["keep_top_k"] != 0)
def lower_multiclass_nms(site: Site, boxes: Buffer, scores: Buffer, rois_num: None) -> tuple[Buffer, Buffer, Buffer]:
    """The rows go into a buffer of their upper bound, and a count says how many there are."""
    e = site.e
    attrs = site.attrs
    images, classes, count = scores.shape
    e.require_equal(boxes.shape[0], images, "the numbers of images in bboxes and scores")
    e.require_equal(boxes.shape[1], count, "the numbers of boxes and of scores for each class")
    most_of_class = count if attrs["nms_top_k"] < 0 else sizes.minimum(count, attrs["nms_top_k"])
    most = classes * most_of_class
    most = sizes.maximum(most if attrs["keep_top_k"] < 0 else sizes.minimum(most, attrs["keep_top_k"]), 1)
    rows = e.empty((images * most, 6))
    positions = e.empty((images * most, 1), I32)
    counts = e.empty([images], I32)
    total = e.empty((), I64)
    candidates = e.empty((classes * count + 1, 2), I64)
    rule = Suppression(*(attrs[name] for name in Suppression._fields))
    outs = rows, positions, counts, total
    e.launch(multiclass_nms, boxes, site.dense(scores), *outs, candidates, most_of_class, most, rule=rule)
    found = sizes.maximum(e.load(total), 0)
    return rows.narrowed(0, 0, found), positions.narrowed(0, 0, found), counts


@cpu_rule("lod.from_lengths")
def lower_offsets_from_lengths(site: Site, lengths: Buffer) -> Buffer:
    """The LoD of the rows that were kept. With `marker`, it is [0, 1] if there are none."""
    e = site.e
    counts = site.compute([lengths.size], cast(argument(0, lengths.dtype), I64), site.reshaped(lengths, [lengths.size]))
    least = e.load(site.library.reduce(e, counts, [0], "min", I64))
    e.require(sizes.less_equal(0, least), "a sequence's length cannot be negative")
    sums = running_sum(site, counts, 0)
    is_marked = sizes.equal(e.load(site.library.reduce(e, counts, [0], "sum", I64)), 0) if site.attrs["marker"] else 0
    before = argument(0, I64)[coordinate(1) - 1]  # zero outside
    offsets = where(equal(argument(1, I64), 0), before, coordinate(1))
    return site.compute((1, sizes.select(is_marked, 2, lengths.size + 1)), offsets, sums, is_marked)
