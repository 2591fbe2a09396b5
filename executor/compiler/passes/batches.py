"""Tiling of batches: take a run of layers through a batch a few images at a time.

A batch of large images pushes every intermediate result out of the cache. One image at a time, through a whole run
of layers, does not. A run ends where the images change size, and the program works out its step: small images go
together again, so that weights are read only once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from newir.executor import dialect
from newir.executor.compiler.lowering.emitter import Constants, ProgramEmitter, static_shape
from newir.executor.compiler.passes.analysis import (
    Symbols,
    Variables,
    erase_unused,
    extents_of,
    is_movable,
    is_only_used_by,
)
from newir.executor.dialect import base_of
from newir.ir.core import Block, Operation, Program, Region, Value
from newir.ir.runtime.transfer import HOST
from newir.ir.types import BufferType, SizeType
from newir.kernels import sizes
from newir.kernels.cpu.target import TARGETS
from newir.kernels.sizes import Size

_IN_STEP = ("kernel.launch", "kernel.if", "cf.yield", "mem.view", "mem.alloc")


class _Run:
    def __init__(self, batch: Value) -> None:
        self.batch = batch
        #: Launches, and branches among launches.
        self.steps: list[Operation] = []
        #: The operands of those that hold a batch of images.
        self.images: dict[Value, None] = {}


def tile_batches(program: Program) -> None:
    cache_bytes = TARGETS[dialect.target_of(program).kernels or ""].cache_bytes
    symbols = Symbols()
    constants = Constants(program.block)
    blocks = [program.block]
    for block in blocks:
        nesting = [op for op in block if op.regions]
        for run in list(_runs(block)):
            if len(run.steps) > 1 and _images_stay_apart(run, symbols):
                e = ProgramEmitter(HOST, None, block, constants)
                e.before = run.steps[-1].next
                _Tiler(run, e).tile(cache_bytes)
        blocks += [region.block for op in nesting if op.block for region in op.regions]


def images_in_step(batch: Size, image_bytes: Size, cache_bytes: int) -> Size:
    return sizes.select(sizes.less(cache_bytes // 4, image_bytes), sizes.maximum(cache_bytes // image_bytes, 1), batch)


def _runs(block: Block) -> Iterator[_Run]:
    run: _Run | None = None
    for op in block:
        if is_movable(op):
            continue
        found = _batch_of(op)
        if run and (found is None or found[0] is not run.batch):
            yield run
            run = None
        if found:
            run = run or _Run(found[0])
            run.steps.append(op)
            run.images.update(dict.fromkeys(found[1]))
            if _changes_size(found[1]):
                yield run
                run = None
    if run:
        yield run


def _batch_of(step: Operation) -> tuple[Value, list[Value]] | None:
    """If all its launches treat each image alone: the size of the batch, and the operands that hold one."""
    ops = list(step.walk())
    launches = [op for op in ops if op.name == "kernel.launch"]
    if step.results or not launches or not all(op.attrs["per_image"] for op in launches):
        return None
    if not all(op.name in _IN_STEP or op.name.startswith("size.") for op in ops):
        return None
    batches: dict[Value, Value] = {}
    for launch in launches:
        rank = _rank(launch.inputs[0])
        for buffer in _buffers(launch):
            if _rank(buffer) == rank:
                if not (extents := extents_of(buffer)):
                    return None
                batches[buffer] = extents[0]
    batch = batches[launches[0].inputs[0]]
    if _is_one(batch) or batch.owner in ops or not all(each is batch or _is_one(each) for each in batches.values()):
        return None
    return batch, [buffer for buffer, each in batches.items() if each is batch]


def _buffers(launch: Operation) -> list[Value]:
    return [value for value in launch.inputs if isinstance(value.type, BufferType)]


def _rank(buffer: Value) -> int:
    assert isinstance(buffer.type, BufferType)
    return len(buffer.type.shape)


def _is_one(size: Value) -> bool:
    return isinstance(size.type, SizeType) and size.type.known == 1


def _changes_size(images: Sequence[Value]) -> bool:
    """The one pixel of a squeeze-and-excite block does not count."""
    grids = {tuple((extents_of(each) or [])[1:3]) for each in images if _rank(each) == 4}
    return len({grid for grid in grids if not all(map(_is_one, grid))}) > 1


def _images_stay_apart(run: _Run, symbols: Symbols) -> bool:
    """Whether, in each buffer that the run may write, image i of every view is image i of the buffer."""
    for image in run.images:
        if base_of(image) is not image and dialect.is_counted(image):
            whole = symbols.buffer(base_of(image))
            view = symbols.buffer(image)
            assert view is not None
            if not (whole and whole.rank and (whole.shape[0], whole.strides[0]) == (view.shape[0], view.strides[0])):
                return False
    bases = {base_of(image) for image in run.images if dialect.is_counted(image)}
    buffers = [
        value for step in run.steps for op in step.walk() if op.name == "kernel.launch" for value in _buffers(op)
    ]
    return all(value in run.images or base_of(value) not in bases for value in buffers)


class _Tiler:
    """Emits a run again, inside a loop over the batch."""

    def __init__(self, run: _Run, e: ProgramEmitter[None]) -> None:
        self._run = run
        self._e = e
        self._copies: dict[Value, Value] = {}
        self._variables = Variables(e, self._copies)
        self._start: Size = 0
        self._count: Size = 0
        inside = {op for step in run.steps for op in step.walk()}
        bases = dict.fromkeys(map(base_of, run.images))
        #: Those that only the run uses. Each need hold no more than one step's images.
        self._local = {base for base in bases if base.producer("mem.alloc") and is_only_used_by(base, inside)}
        self._intermediates = [base for base in bases if base in self._local and base.owner not in inside]

    def tile(self, cache_bytes: int) -> None:
        largest: Size = 1  # the bytes of one image of an intermediate result
        for unknown, factor in self._image_bytes().items():
            largest = sizes.maximum(largest, sizes.product(map(self._variables.size, unknown)) * factor)
        batch = self._variables.size(self._run.batch)
        step = images_in_step(batch, largest, cache_bytes)
        if sizes.least(step - batch) >= 0:
            return
        if not isinstance(step, int):  # it is computed once, before the loop
            step = self._e.variable(self._e.size(step), sizes.least(step))
        for start in self._e.range(batch, step):
            self._start = start
            self._count = sizes.minimum(step, batch - self._start)
            for op in self._run.steps:
                self._e.origin = op.origin
                for base in dict.fromkeys(base_of(value) for each in op.walk() for value in _buffers(each)):
                    if base in self._local and base not in self._copies and base.block is op.block:
                        self._allocate(base)
                self._copy(op)
        for op in self._run.steps:
            op.erase()
        erase_unused([*self._run.images, *self._intermediates])

    def _image_bytes(self) -> dict[tuple[Value, ...], int]:
        """Of the intermediate results: for each list of unknown extents, the greatest constant that multiplies it."""
        factors: dict[tuple[Value, ...], int] = {}
        for buffer in self._intermediates:
            assert isinstance(buffer.type, BufferType)
            extents = list(zip(extents_of(buffer) or (), buffer.type.shape))[1:]
            unknown = tuple(extent for extent, known in extents if known is None)
            factor = math.prod(known for _, known in extents if known is not None) * buffer.type.dtype.itemsize
            factors[unknown] = max(factor, factors.get(unknown, 0))
        return factors

    def _allocate(self, base: Value) -> None:
        alloc = base.producer()
        assert alloc is not None and isinstance(base.type, BufferType)
        extents = [self._e.size(self._count), *(self._copies.get(each, each) for each in alloc.inputs[1:])]
        type_ = BufferType(base.type.dtype, (*static_shape([self._count]), *base.type.shape[1:]))
        self._copies[base] = self._e.add(dialect.alloc, extents, alloc.attrs, [type_]).result

    def _operand(self, value: Value) -> Value:
        if value in self._copies or value not in self._run.images:
            return self._copies.get(value, value)
        base = base_of(value)
        part = self._variables.buffer(value).narrowed(0, 0 if base in self._local else self._start, self._count)
        part.base = self._copies.get(base, base)
        return self._e.buffer(part)

    def _copy(self, op: Operation) -> None:
        if op.name == "mem.alloc" and op.result in self._local:
            self._allocate(op.result)
        elif op.name != "mem.view" or op.result not in self._run.images:
            regions = [Region(Block()) for _ in op.regions]
            for region, copy in zip(op.regions, regions):
                with self._e.inside(copy.block):
                    for inner in region.block:
                        self._copy(inner)
            operands = [*map(self._operand, op.inputs)]
            copied = self._e.add(op.definition, operands, op.attrs, [value.type for value in op.results], regions)
            self._copies.update(zip(op.results, copied.results))
