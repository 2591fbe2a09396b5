"""CUDA's back end: generated kernels and cuBLAS, launched by the interpreter in Python."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass

from newir.executor.backends.gpu.card import card_at
from newir.executor.backends.gpu.copies import place_values
from newir.executor.backends.gpu.library import CudaLibrary, cuda_rule
from newir.executor.backends.gpu.steps import GpuSteps
from newir.executor.backends.protocol import Executable, Settings
from newir.executor.compiler.fusion.elementwise import fuse_elementwise, fuse_numbers
from newir.executor.compiler.fusion.gpu_layers import lay_out_layers
from newir.executor.compiler.fusion.heads import fuse_attention
from newir.executor.compiler.fusion.layout import channels_last
from newir.executor.compiler.fusion.norms import expand_norms
from newir.executor.compiler.fusion.training import expand_training
from newir.executor.compiler.lowering.driver import Lowering
from newir.executor.compiler.lowering.site import rule
from newir.executor.compiler.passes.partition import partition
from newir.executor.dialect import Target
from newir.executor.runtime.body import Body
from newir.executor.runtime.frame import Weights
from newir.ir.core import Program
from newir.ir.passes.manager import Pass


@dataclass(frozen=True)
class CudaBackend:
    """No pass assigns buffers: a schedule does, once the sizes are known."""

    device: str
    fusion: Sequence[Pass] = (
        expand_training,
        expand_norms,
        channels_last,
        lay_out_layers,
        fuse_elementwise,
        fuse_attention,
        fuse_numbers,
    )
    scheduling: Sequence[Pass] = (partition,)

    def lower(self, program: Program, exports_all: bool = False) -> Program:
        placed = program.clone()
        place_values(placed, self.device)
        lowering = Lowering(Target(self.device, "cuda"), None, CudaLibrary(), ChainMap(cuda_rule, rule), exports_all)
        return Program(lowering.run(placed).block, source=program)

    def executable(self, program: Program, weights: Weights, settings: Settings) -> Executable:
        return Body(program.block, settings.probe, GpuSteps(card_at(self.device)).grouping).run
