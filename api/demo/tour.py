"""What `newir demo` shows."""

from __future__ import annotations

import shutil
import timeit
from functools import partial

import numpy as np

from newir.debug.stages import STAGES, stage_program, stage_text
from newir.demo import MODEL, SAMPLES
from newir.executor.options import BACKENDS, CompileOptions
from newir.ir.types import Array
from newir.model import load_model
from newir.tools.terminal import duration, heading, say, size, table
from newir.translator.opening import open_model
from newir.translator.saved import SavedModel

_SHADES = " .+*#"


def tour() -> None:
    saved = open_model(MODEL)
    width = shutil.get_terminal_size((120, 0)).columns
    weights = size(sum(tensor.nbytes for tensor in saved.parameters.values()))
    say(f"A digit classifier that {saved.graph.writer} trained and saved ({weights}), run without Paddle.", bold=True)
    say("Images: E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, CC BY 4.0.", dim=True)
    for stage, description in STAGES.items():
        heading(f"{stage}: {description}")
        for line in _excerpt(saved, stage):
            say(f"  {line}" if len(line) + 2 <= width else f"  {line[: width - 5]}...")

    with np.load(SAMPLES) as samples:
        images = samples["images"]
        labels = samples["labels"]
        paddle = samples["paddle"]
    models = {backend: load_model(MODEL, options={"backend": backend}, new_ir=True) for backend in BACKENDS}
    (probabilities,) = models["native"].run({"image": images})
    heading("Predictions")
    _draw(images[: max(1, min(6, width // 18))], probabilities)
    say(f"{(probabilities.argmax(1) == labels).sum()} of {len(labels)} held-out images are read correctly.")
    say(f"The probabilities differ from Paddle's by at most {np.abs(probabilities - paddle).max():.1e}.")

    heading("Time for one run")
    rows = []
    for batch in (images[:1], images):
        runs = [partial(models[backend].run, {"image": batch}) for backend in ("native", "reference")]
        native, reference = (min(timeit.repeat(run, number=1, repeat=15)) for run in runs)
        rows.append((len(batch), duration(native), duration(reference), f"{reference / native:.1f}x"))
    table([">images", ">native", ">reference", ">speed-up"], rows)
    say()
    say(f"See all of a stage with: newir dump {MODEL} --stage kernel", dim=True)


def _excerpt(saved: SavedModel, stage: str) -> list[str]:
    """The first convolution and the ops after it, without those that only read and prepare weights."""
    shown = [line.strip() for line in stage_text(saved, stage, CompileOptions()).splitlines()[1:]]
    if stage == "kernel":
        first = next(index for index, line in enumerate(shown) if line.startswith("kernel.launch"))
        launches = sum(line.startswith("kernel.launch") for line in shown)
        allocation = max(index for index in range(first) if "mem.alloc" in shown[index])
        return [*shown[allocation : first + 1], f"... of a program with {launches} launches"]
    if stage != "legacy":
        ops = stage_program(saved, stage, CompileOptions()).block
        shown = [line for line, op in zip(shown, ops) if op.inputs and not all(value.fixed for value in op.inputs)]
    first = next(index for index, line in enumerate(shown) if "conv" in line)
    return [*shown[first : first + 3], f"... of the {len(shown)} ops that a run takes"]


def _draw(images: Array, probabilities: Array) -> None:
    levels = np.rint(images[:, 0] * (len(_SHADES) - 1)).astype(int)
    for rows in levels.swapaxes(0, 1):
        say("  ".join("".join(_SHADES[level] * 2 for level in row) for row in rows).rstrip())
    say("  ".join(f"{each.argmax()} ({each.max():.1%})".center(16) for each in probabilities[: len(images)]).rstrip())
