"""The interpreter that a compile mode asks for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from newir.executor.device import DEFAULT_DEVICE
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.runtime.transfer import HOST

if TYPE_CHECKING:
    from newir.executor.backends.cpu.autotune import TuningInterpreter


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
