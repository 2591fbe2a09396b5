"""The passes that a program goes through, by its options."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from newir.executor.compiler.fusion.affine import fold_affine
from newir.executor.compiler.fusion.cpu_layers import pack_layers
from newir.executor.compiler.fusion.elementwise import fuse_elementwise, fuse_numbers
from newir.executor.compiler.fusion.gpu_layers import lay_out_layers
from newir.executor.compiler.fusion.layout import channels_last
from newir.executor.compiler.fusion.training import expand_training
from newir.executor.compiler.lowering import lower
from newir.executor.device import DEFAULT_DEVICE
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.passes.canonicalize import canonicalize
from newir.ir.passes.cse import cse
from newir.ir.passes.dce import dce
from newir.ir.passes.decompose import decompose
from newir.ir.passes.fold import fold_constants, require_foldable
from newir.ir.passes.freeze import freeze_parameters
from newir.ir.passes.manager import Pass, PassManager
from newir.ir.runtime.transfer import HOST
from newir.kernels.cpu.target import current_target
from newir.support.flags import PRINT_IR, flag

if TYPE_CHECKING:
    from newir.executor.backends.cpu.autotune import TuningInterpreter

CPU_FUSION: list[Pass] = [expand_training, channels_last, pack_layers, fuse_elementwise]
GPU_FUSION: list[Pass] = [expand_training, channels_last, lay_out_layers, fuse_elementwise, fuse_numbers]


def is_native(options: CompileOptions, device: str = DEFAULT_DEVICE) -> bool:
    return options.enabled and options.backend == "native" and (device != HOST or current_target() is not None)


def passes_for(options: CompileOptions, device: str = DEFAULT_DEVICE) -> list[Pass]:
    if not options.enabled:
        return [decompose]
    general: list[Pass] = [dce, decompose, freeze_parameters, fold_constants, canonicalize, cse, dce]
    if not is_native(options, device):
        return [*general, fold_affine]
    return [*general, fold_affine, *(CPU_FUSION if device == HOST else GPU_FUSION)]


def optimize(
    program: Program, options: CompileOptions, device: str = DEFAULT_DEVICE, *, verify_each: bool = False
) -> Program:
    return PassManager(passes_for(options, device), verify_each).run(program)


def compile_program(
    program: Program, options: CompileOptions, device: str = DEFAULT_DEVICE, *, verify_each: bool = False
) -> Program:
    """The program in the kernel dialect."""
    _print_if_asked("before", program)
    lowered = lower(
        optimize(program, options, device, verify_each=verify_each), device, native=is_native(options, device)
    )
    require_foldable(lowered)
    _print_if_asked("after", lowered)
    return lowered


def _print_if_asked(when: str, program: Program) -> None:
    if flag(PRINT_IR):
        from newir.ir.printer import print_program

        print(f"// {when} lowering\n{print_program(program, elide_above=16)}", file=sys.stderr)


def interpreter_for(
    lowered: Program,
    store: ParameterStore,
    options: CompileOptions,
    device: str = DEFAULT_DEVICE,
    recycles: bool = False,
) -> Interpreter | TuningInterpreter:
    if options.mode == "max-autotune" and device == HOST:
        from newir.executor.backends.cpu.autotune import TuningInterpreter

        return TuningInterpreter(lowered, store, options.threads)
    return Interpreter(lowered, store, options.threads, options.mode, recycles=recycles)
