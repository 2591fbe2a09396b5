"""Choose Winograd's algorithm, and a tile, for the convolutions where a cost model says that it pays.

Weights are packed for one tile before any image is seen, so an extent that only the run tells has to be guessed. A
wrong guess costs some speed, and changes nothing else.
"""

from __future__ import annotations

from newir.executor.compiler.eligibility import is_image
from newir.executor.compiler.fusion.cpu_layers import cpu_target
from newir.executor.compiler.fusion.ops import filter_of
from newir.executor.compiler.image_sizes import ImageSizes
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.kernels.cpu.minimal_filters import best_tile
from newir.kernels.cpu.repacking import can_repack

_TRAINING_BATCH = 16  # if the weights change; otherwise the guess is 1


def use_winograd(program: Program) -> None:
    sizes = ImageSizes(program)

    @pattern("fused.conv")
    def convolve_by_tiles(b: Builder, op: Operation) -> Value | None:
        pack = op.inputs[1].producer("fused.pack")
        if pack is None or op.attrs["algorithm"] != "gemm" or not is_image(op.result):
            return None
        f = filter_of(op.attrs["filter"], op.attrs)
        batch = op.result.tensor.dims[0] or (1 if pack.result.fixed else _TRAINING_BATCH)
        tile = best_tile(f, batch, sizes.extents(op.result), cpu_target())
        if tile is None or not (pack.result.fixed or can_repack(f._replace(tile=tile), "winograd")):
            return None
        weights = b.rebuild(pack, pack.operands, algorithm="winograd", tile=tile)
        operands = [op.operands[0], weights, *op.operands[2:]]
        return b.rebuild(op, operands, op.result.type, algorithm="winograd", tile=tile)

    apply_patterns(program, [convolve_by_tiles])
