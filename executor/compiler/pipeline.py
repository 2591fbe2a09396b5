"""The passes that a program goes through, by its options."""

from __future__ import annotations

import sys

from newir.executor.backends.choice import backend_for
from newir.executor.backends.protocol import Backend
from newir.executor.compiler import precision
from newir.executor.compiler.fusion.affine import fold_affine
from newir.executor.compiler.fusion.winograd import use_winograd
from newir.executor.device import DEFAULT_DEVICE
from newir.executor.options import CompileOptions
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.passes.canonicalize import canonicalize
from newir.ir.passes.cse import cse
from newir.ir.passes.dce import dce
from newir.ir.passes.decompose import decompose
from newir.ir.passes.fold import fold_constants, require_foldable
from newir.ir.passes.freeze import freeze_parameters
from newir.ir.passes.hoist import hoist_invariants
from newir.ir.passes.manager import Pass, PassManager
from newir.support.collector import collector_paused
from newir.support.flags import PRINT_IR, flag


def backend_with(options: CompileOptions, device: str = DEFAULT_DEVICE) -> Backend:
    return backend_for(device, options.is_native)


def passes_for(
    options: CompileOptions, device: str = DEFAULT_DEVICE, parameters: ParameterStore | None = None
) -> list[Pass]:
    """`parameters` are those of a model that alone uses them. Passes may then look at its weights."""
    if not options.enabled:
        return [decompose]
    backend = backend_with(options, device)
    return [
        *(dce, freeze_parameters),
        *precision.quantizer_passes(backend, parameters),
        decompose,
        *precision.widening_passes(backend),
        *(fold_constants, canonicalize, hoist_invariants, cse, dce),
        fold_affine,
        *(each for each in backend.fusion if options.winograd or each is not use_winograd),
        *precision.narrowing_passes(backend, options.precision),
    ]


def optimize(
    program: Program,
    options: CompileOptions,
    device: str = DEFAULT_DEVICE,
    *,
    verify_each: bool = False,
    parameters: ParameterStore | None = None,
) -> Program:
    precision.announce(backend_with(options, device), options.precision)
    return PassManager(passes_for(options, device, parameters), verify_each).run(program)


@collector_paused()
def lower(program: Program, device: str, *, native: bool = False, verify_each: bool = False) -> Program:
    """To the kernel dialect, and through its passes."""
    backend = backend_for(device, native)
    return PassManager(backend.scheduling, verify_each).edit(backend.lower(program))


def compile_program(
    program: Program,
    options: CompileOptions,
    device: str = DEFAULT_DEVICE,
    *,
    verify_each: bool = False,
    parameters: ParameterStore | None = None,
) -> Program:
    """The program in the kernel dialect."""
    _print_if_asked("before", program)
    optimized = optimize(program, options, device, verify_each=verify_each, parameters=parameters)
    require_foldable(optimized)
    lowered = lower(optimized, device, native=options.is_native, verify_each=verify_each)
    _print_if_asked("after", lowered)
    return lowered


def _print_if_asked(when: str, program: Program) -> None:
    if flag(PRINT_IR):
        from newir.ir.printer import print_program

        print(f"// {when} lowering\n{print_program(program, elide_above=16)}", file=sys.stderr)
