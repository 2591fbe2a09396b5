"""The CPU's back end: generated kernels, run by the native interpreter."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from newir.executor.backends.cpu.encoder import encode
from newir.executor.backends.cpu.launches import JustInTime
from newir.executor.backends.cpu.library import CpuLibrary, cpu_rule
from newir.executor.backends.cpu.native import NativeProgram
from newir.executor.backends.protocol import Executable, Settings
from newir.executor.compiler.fusion.cpu_layers import pack_layers
from newir.executor.compiler.fusion.early_levels import quantize_early
from newir.executor.compiler.fusion.elementwise import fuse_elementwise, fuse_levels
from newir.executor.compiler.fusion.heads import fuse_heads
from newir.executor.compiler.fusion.integer_layers import pack_integer_layers
from newir.executor.compiler.fusion.layout import channels_last
from newir.executor.compiler.fusion.means import average_early
from newir.executor.compiler.fusion.norms import expand_norms
from newir.executor.compiler.fusion.training import expand_training
from newir.executor.compiler.fusion.winograd import use_winograd
from newir.executor.compiler.lowering.driver import Lowering
from newir.executor.compiler.lowering.site import rule
from newir.executor.compiler.passes.bands import tile_rows
from newir.executor.compiler.passes.batches import tile_batches
from newir.executor.compiler.passes.buffers import allocate_results, free_buffers
from newir.executor.compiler.passes.partition import partition
from newir.executor.dialect import Target as ProgramTarget
from newir.executor.runtime.frame import Weights
from newir.ir.core import Program
from newir.ir.passes.manager import Pass
from newir.ir.runtime.transfer import HOST
from newir.kernels.cpu.processor import TILES, may_use_tiles
from newir.kernels.cpu.target import Target
from newir.support.errors import DeviceError


def _uses_tiles(program: Program) -> bool:
    return any(op.name == "kernel.launch" and getattr(op.attrs.get("f"), "dot", "") == "amx" for op in program.walk())


class CpuBackend:
    device: str = HOST
    fusion: Sequence[Pass] = (
        expand_training,
        expand_norms,
        channels_last,
        pack_integer_layers,
        quantize_early,
        pack_layers,
        use_winograd,
        average_early,
        fuse_elementwise,
        fuse_heads,
        fuse_levels,
    )
    scheduling: Sequence[Pass] = (tile_rows, tile_batches, partition, allocate_results, free_buffers)

    def __init__(self, cpu: Target) -> None:
        self.cpu = cpu

    def lower(self, program: Program, exports_all: bool = False) -> Program:
        target = ProgramTarget(HOST, self.cpu.name)
        return Lowering(target, self.cpu, CpuLibrary(), ChainMap(cpu_rule, rule), exports_all).run(program)

    def executable(self, program: Program, weights: Weights, settings: Settings) -> Executable:
        if self.cpu.has(TILES) and _uses_tiles(program) and not may_use_tiles():
            raise DeviceError("the program multiplies on AMX, which this system does not let it use")
        encoded = encode(program.block, settings)
        return NativeProgram(encoded, weights, JustInTime(encoded, self.cpu), settings).run
