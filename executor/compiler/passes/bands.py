"""Tiling of rows: take a large image through a chain of layers a band at a time, so that it stays in cache.

It is Halide's overlapped tiling. The last layer's result is cut into bands, and each earlier layer computes just the
rows that the later ones need. The kernels are the usual ones, launched on views. The program works out the height of a
band, and images that fit in the cache go whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from newir.executor import dialect
from newir.executor.compiler.image_sizes import ImageSizes
from newir.executor.compiler.lowering.emitter import Constants, ProgramEmitter
from newir.executor.compiler.passes.analysis import Symbols, Variables, erase_unused, is_only_used_by
from newir.executor.compiler.passes.batches import images_in_step
from newir.executor.compiler.passes.chains import Stage, chains_of
from newir.executor.dialect import base_of
from newir.ir.core import Program, Value
from newir.ir.runtime.transfer import HOST
from newir.ir.types import SIZE, BufferType
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.target import TARGETS
from newir.kernels.sizes import Size

_LARGE = 3_000_000  # bytes. A chain of smaller images would not repay the milliseconds that its loops take to load
_BAND_SHARE = 2  # a thread's part of the largest band fills this fraction of its cache. 3 is as fast on Ice Lake
_LEAST_ROWS = 4  # of a band, for each row that it shares with the next


class _Range(NamedTuple):
    start: Size
    stop: Size

    @property
    def length(self) -> Size:
        return self.stop - self.start


def tile_rows(program: Program) -> None:
    cache_bytes = TARGETS[dialect.target_of(program).kernels or ""].cache_bytes
    guesses = ImageSizes(program.source or program)
    symbols = Symbols()
    constants = Constants(program.block)
    blocks = [program.block, *(region.block for op in program.walk() for region in op.regions)]
    for block in blocks:
        for chain in list(chains_of(block, symbols, cache_bytes)):
            if any(_likely_bytes(stage, guesses) >= _LARGE for stage in chain[:-1]):
                e = ProgramEmitter(HOST, None, block, constants)
                e.before = chain[-1].op.next
                _Tiler(chain, e).tile(cache_bytes)


def _likely_bytes(stage: Stage, guesses: ImageSizes) -> int:
    """Of one image of its result."""
    assert stage.op.origin is not None and isinstance(stage.written.type, BufferType)
    height, width = guesses.extents(stage.op.origin.op.result)
    return height * width * (stage.written.type.shape[3] or 0) * stage.written.type.dtype.itemsize


class _Tiler:
    """Emits a chain again, inside loops over the batch and over the bands."""

    def __init__(self, chain: Sequence[Stage], e: ProgramEmitter[None]) -> None:
        self._chain = chain
        self._e = e
        self._variables = Variables(e)
        self._made = {stage.written: self._variables.buffer(stage.written) for stage in chain}
        launches = {stage.op for stage in chain}
        #: Those that only the chain uses. Each need hold no more than one band.
        self._local = {base for base in self._made if is_only_used_by(base, launches)}

    def tile(self, cache_bytes: int) -> None:
        e = self._e
        *intermediates, result = self._made.values()
        largest = reduce(sizes.maximum, [sizes.product(each.shape[1:]) * each.dtype.itemsize for each in intermediates])
        e.origin = self._chain[-1].op.origin
        batch, height = result.shape[:2]
        step = self._settled(images_in_step(batch, largest, cache_bytes))
        band = self._settled(self._band_height(height, largest, cache_bytes))
        for image in e.range(batch, step) if batch != 1 else [0]:
            for row in e.range(height, band):
                images = _Range(image, sizes.minimum(image + step, batch))
                self._emit(images, _Range(row, self._settled(sizes.minimum(row + band, height))))
        self._erase()

    def _settled(self, size: Size) -> Size:
        """Computed here and now, and known from then on only as a variable."""
        return size if isinstance(size, int) else self._e.variable(self._e.size(size))

    def _band_height(self, height: Size, largest: Size, cache_bytes: int) -> Size:
        threads = self._e.variable(self._e.add(dialect.size_threads, types=[SIZE]).result, 1)
        overlap = sum(stage.reach.overlap for stage in self._chain[1:])
        wanted = sizes.ceil_div(largest, threads * (cache_bytes // _BAND_SHARE))
        most = sizes.maximum(height * self._chain[-1].reach.stride // max(_LEAST_ROWS * overlap, 1), 1)
        bands = sizes.select(sizes.less(threads * cache_bytes, largest), sizes.minimum(wanted, most), 1)
        unit = threads * self._chain[-1].reach.spread
        return sizes.maximum(sizes.ceil_div(height, bands * unit), 1) * unit

    def _needed_rows(self, band: _Range) -> dict[Value, _Range]:
        """Of each buffer that the chain reads or makes, for a band of its last."""
        needed = {self._chain[-1].written: band}
        for stage in reversed(self._chain):
            rows = needed[stage.written] = self._computed_rows(stage, needed[stage.written])
            reads = [(stage.image, self._source_rows(stage, rows)), *((each, rows) for each in stage.residuals)]
            for position, (start, stop) in reads:
                base = base_of(stage.op.inputs[position])
                if base in needed:
                    start, stop = sizes.minimum(start, needed[base].start), sizes.maximum(stop, needed[base].stop)
                needed[base] = _Range(start, stop)
        return needed

    def _computed_rows(self, stage: Stage, needed: _Range) -> _Range:
        """With all those that come from the same rows of the image."""
        spread = stage.reach.spread
        start = needed.start // spread * spread
        stop = sizes.ceil_div(needed.stop, spread) * spread
        return _Range(self._settled(start), self._settled(stop))

    def _top(self, stage: Stage) -> Size:
        return 0 if stage.top is None else self._variables.size(stage.op.inputs[stage.top])

    def _source_rows(self, stage: Stage, rows: _Range) -> _Range:
        """Those of the stage's image that some rows of its result are made from.

        The outer bands also take any that no window covers. So the bands leave no row out, and a single one is the
        whole image, which it must be where several images go together.
        """
        window, _, spread = stage.reach
        if window is None:
            return _Range(rows.start // spread, rows.stop // spread)
        height = self._variables.buffer(stage.op.inputs[stage.image]).shape[1]
        start = rows.start * window.stride - self._top(stage)
        stop = (rows.stop - 1) * window.stride - self._top(stage) + window.span
        start = sizes.select(sizes.equal(rows.start, 0), 0, start)
        stop = sizes.select(sizes.equal(rows.stop, self._made[stage.written].shape[1]), height, stop)
        return _Range(*(sizes.minimum(sizes.maximum(row, 0), height) for row in (start, stop)))

    def _emit(self, images: _Range, band: _Range) -> None:
        e = self._e
        needed = self._needed_rows(band)
        held: dict[Value, Buffer] = {}

        def part(operand: Value, rows: _Range) -> Value:
            view = self._variables.buffer(operand)
            base = base_of(operand)
            if base not in held:
                return e.buffer(view.narrowed(0, images.start, images.length).narrowed(1, rows.start, rows.length))
            inside = held[base].narrowed(1, rows.start - needed[base].start, rows.length)
            return e.buffer(inside.view((*inside.shape[:3], view.shape[3]), inside.strides, view.offset))

        for stage in self._chain:
            op = stage.op
            e.origin = op.origin
            rows = needed[stage.written]
            if stage.written in self._local:
                whole = self._made[stage.written]
                held[stage.written] = e.empty((images.length, rows.length, *whole.shape[2:]), whole.dtype)
            source = self._source_rows(stage, rows)
            operands = op.inputs.copy()
            operands[stage.image] = part(op.inputs[stage.image], source)
            for position in (stage.out, *stage.residuals):
                operands[position] = part(op.inputs[position], rows)
            if stage.gates is not None:
                operands[stage.gates] = part(op.inputs[stage.gates], _Range(0, 1))
            if stage.top is not None:
                operands[stage.top] = e.size(self._top(stage) + source.start - rows.start * stage.reach.stride)
            e.add(op.definition, operands, {**op.attrs, "per_image": False})

    def _erase(self) -> None:
        buffers = [value for stage in self._chain for value in stage.op.inputs]
        for stage in self._chain:
            stage.op.erase()
        erase_unused([*buffers, *self._made])
