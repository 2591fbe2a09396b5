"""Find the chains of launches that can go through an image together, a band of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from newir.executor import dialect
from newir.executor.compiler.passes.analysis import Symbols, extents_of, is_movable
from newir.executor.dialect import base_of
from newir.ir.core import Block, Operation, Value
from newir.ir.types import BufferType
from newir.kernels.cpu.reach import Reach, reach_of
from newir.kernels.emitter import KERNELS

_MOST_OVERLAP = 4  # rows that neighbouring bands both need, and so compute twice
_WEIGHTS_SHARE = 8  # each band reads the weights again, so a layer's must fit in this fraction of the cache


class Stage(NamedTuple):
    """A launch, and the positions among its operands of those that a band changes."""

    op: Operation
    reach: Reach
    image: int
    out: int
    top: int | None  # the padding above the image
    residuals: Sequence[int]  # they have the result's rows
    gates: int | None  # a vector for each image

    @property
    def written(self) -> Value:
        return base_of(self.op.inputs[self.out])

    def reads(self, buffer: Value) -> bool:
        return any(base_of(self.op.inputs[position]) is buffer for position in (self.image, *self.residuals))


def chains_of(block: Block, symbols: Symbols, cache_bytes: int) -> Iterator[list[Stage]]:
    """Each stage but the last makes something that a later one reads."""
    for run in _runs(block, symbols, cache_bytes):
        while run:
            chain = _last_chain(run)
            del run[-len(chain) :]
            if len(chain) > 1:
                yield chain


def _runs(block: Block, symbols: Symbols, cache_bytes: int) -> list[list[Stage]]:
    """Consecutive stages. A stride ends a run, since what passes from one chain to the next should be small."""
    runs: list[list[Stage]] = [[]]
    for op in block:
        if is_movable(op):
            continue
        stage = _stage_of(op, cache_bytes)
        if stage is None or not _is_by_rows(op.inputs[stage.out], symbols):
            runs.append([])
        elif not runs[-1] or not _can_follow(stage, runs[-1], symbols):
            runs.append([stage])
        else:
            runs[-1].append(stage)
            if stage.reach.stride > 1:
                runs.append([])
    return runs


def _stage_of(op: Operation, cache_bytes: int) -> Stage | None:
    if op.definition is not dialect.launch or not op.attrs["per_image"]:
        return None
    reach = reach_of(op.attrs["kernel"], op.attrs)
    if reach is None or reach.weight_bytes > cache_bytes // _WEIGHTS_SHARE or reach.overlap < 0:
        return None
    position = {name: index for index, name in enumerate(KERNELS[op.attrs["kernel"]].operands)}
    extents = op.attrs["epilogue"].inputs if "epilogue" in op.attrs else ()
    residuals = [position["inputs"] + index for index, extent in enumerate(extents) if extent == "full"]
    if any(_rank(op.inputs[each]) != 4 for each in residuals):
        return None
    if any(isinstance(each.type, BufferType) and extents_of(each) is None for each in op.inputs):
        return None
    top = position["top"] if reach.window else None
    gates = position["gates"] if op.attrs.get("rows") == "gated" else None
    return Stage(op, reach, position["image"], position["out"], top, residuals, gates)


def _rank(buffer: Value) -> int:
    assert isinstance(buffer.type, BufferType)
    return len(buffer.type.shape)


def _is_by_rows(image: Value, symbols: Symbols) -> bool:
    """Whether it has the images, the rows and the columns of a new buffer, and some or all of its channels."""
    base = base_of(image)
    if base.producer("mem.alloc") is None or _rank(base) != 4:
        return False
    whole, view = symbols.buffer(base), symbols.buffer(image)
    assert whole and view
    axes = zip(whole.shape[:3], view.shape, whole.strides, view.strides)
    is_aligned = all(extent == own and (stride == step or extent == 1) for extent, own, stride, step in axes)
    return is_aligned and isinstance(view.offset, int) and 1 in (view.strides[3], view.shape[3])


def _can_follow(stage: Stage, run: Sequence[Stage], symbols: Symbols) -> bool:
    """It must read by rows whatever the run makes, and write nothing that the run has touched."""
    made = {each.written for each in run}
    if stage.written in made or any(each.reads(stage.written) for each in run):
        return False
    by_rows = {stage.image, *stage.residuals}
    for position, operand in enumerate(stage.op.inputs):
        if base_of(operand) in made and not (position in by_rows and _is_by_rows(operand, symbols)):
            return False
    return True


def _last_chain(run: Sequence[Stage]) -> list[Stage]:
    """The longest that ends the run. If overlap cuts it short, it starts where the image has the fewest channels."""
    chain = [run[-1]]
    for stage in reversed(run[:-1]):
        if not any(later.reads(stage.written) for later in chain):
            break
        if sum(later.reach.overlap for later in chain) > _MOST_OVERLAP:
            starts = [index for index, each in enumerate(chain) if not any(s.reach.overlap for s in chain[1:index])]
            return chain[min(starts, key=lambda index: _channels(chain[index])) :]
        chain.insert(0, stage)
    return chain


def _channels(stage: Stage) -> int:
    image = stage.op.inputs[stage.image].type
    assert isinstance(image, BufferType)
    return image.shape[3] or 0
