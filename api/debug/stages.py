"""A model as text, at each stage of its way."""

from __future__ import annotations

from typing import TYPE_CHECKING

from newir.executor.compiler.pipeline import compile_program, optimize
from newir.executor.device import DEFAULT_DEVICE
from newir.executor.options import CompileOptions
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.printer import print_program
from newir.support.errors import OptionError
from newir.translator.saved import SavedModel

if TYPE_CHECKING:
    from newir.model import Model

STAGES = {
    "legacy": "Paddle's program, as it is in the file",
    "ir": "translated to SSA, with types inferred",
    "optimized": "after the passes",
    "kernel": "lowered to sizes, buffers and launches",
}
ELIDE_ABOVE = 16


def stage_text(
    saved: SavedModel,
    stage: str,
    options: CompileOptions,
    elide_above: int | None = ELIDE_ABOVE,
    locations: bool = False,
    device: str = DEFAULT_DEVICE,
) -> str:
    """Constants of more than `elide_above` elements are left out."""
    if stage not in STAGES:
        raise OptionError(f"stage must be one of {', '.join(STAGES)}, got {stage!r}")
    if stage == "legacy":
        if saved.legacy is None:
            raise OptionError(f"{saved.name} is {saved.form} and has no legacy form; its first stage is ir")
        return saved.legacy.text(elide_above, locations)
    return print_program(stage_program(saved, stage, options, device), elide_above=elide_above, locations=locations)


def stage_program(saved: SavedModel, stage: str, options: CompileOptions, device: str = DEFAULT_DEVICE) -> Program:
    """For the stages that are IR."""
    program = saved.to_ir()
    if stage == "ir":
        return program
    compile_ = optimize if stage == "optimized" else compile_program
    return compile_(program, options, device, parameters=ParameterStore(saved.parameters))


def model_program(model: Model, stage: str) -> Program:
    """The program of a loaded model at a stage that is IR. The later stages are the very ones that it runs."""
    if stage not in ("ir", "optimized", "kernel"):
        raise OptionError(f"stage must be one of ir, optimized, kernel, got {stage!r}")
    if stage == "ir":
        return model.program
    assert model.lowered.source is not None
    return model.lowered if stage == "kernel" else model.lowered.source
