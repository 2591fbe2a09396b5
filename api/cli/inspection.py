"""`newir inspect`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from newir.cli.options import Opening, takes_json, takes_model
from newir.executor.device import DEFAULT_DEVICE
from newir.executor.options import CompileOptions
from newir.executor.runtime.feeds import describe
from newir.ir.core import TensorSpec
from newir.model import Model, reshaped
from newir.support.errors import Error, TranslationError
from newir.tools.arrays import name_and_type
from newir.tools.terminal import echo_json, heading, lines, say, size, table
from newir.translator.files.sources import Absent
from newir.translator.opening import open_model
from newir.translator.saved import SavedModel

if TYPE_CHECKING:
    from newir.debug.cuts import Cut
    from newir.translator.survey import Refusal


@dataclass
class _Findings:
    #: As inferred, or as declared where the model cannot be translated.
    outputs: list[TensorSpec]
    refused: Counter[Refusal]
    #: Why the model cannot be loaded.
    problem: str | None


@click.command()
@takes_model
@click.option("--check", is_flag=True, help="Compile it too, and exit with 1 if it cannot be loaded.")
@click.option("--cuts", "lists_cuts", is_flag=True, help="List the places where it can be cut in two.")
@takes_json
def inspect(opening: Opening, check: bool, lists_cuts: bool, as_json: bool) -> None:
    """Show a model's inputs, outputs, size and ops.

    It works on a model that newir cannot run, or a graph with no params file, and lists all that stands in the way.

    \b
    Examples:
      newir inspect ch_PP-OCRv4_det_infer.tar
      newir inspect picodet.tar --cuts
    """
    saved = open_model(opening.path, opening.params, opening.outputs, needs_params=False)
    if opening.inputs:
        saved = saved.with_inputs(opening.inputs)
    saved = reshaped(saved, opening.shapes)
    findings = _examine(saved, compiles=check)
    cuts = _cuts(saved) if lists_cuts else None
    if as_json:
        echo_json(_report(saved, findings) | ({} if cuts is None else {"cuts": [*map(_cut_report, cuts)]}))
    else:
        _print(saved, findings)
        if cuts is not None:
            _print_cuts(cuts)
    if check and findings.problem:
        click.get_current_context().exit(1)


def _examine(saved: SavedModel, compiles: bool) -> _Findings:
    sources = (tensor.source for tensor in saved.parameters.values())
    missing = next((source.problem for source in sources if isinstance(source, Absent)), None)
    try:
        outputs = saved.to_ir().outputs
        if compiles and not missing:
            Model(saved, DEFAULT_DEVICE, CompileOptions(), new_ir=True)
    except Error as error:
        from newir.translator.survey import refusals

        return _Findings(saved.outputs, refusals(saved), f"{missing}\nAlso: {error}" if missing else str(error))
    return _Findings(outputs, Counter(), missing)


def _cuts(saved: SavedModel) -> list[Cut]:
    from newir.debug.cuts import find_cuts

    try:
        return find_cuts(saved.to_ir())
    except TranslationError as error:
        advice = "`newir dump --stage legacy` names its variables, and --outputs or --inputs cuts that op away"
        raise Error(
            f"cuts are found in the translated model, and it cannot be translated: {error}\n{advice}"
        ) from error


def _params_files(saved: SavedModel) -> list[str]:
    return sorted({each.source.name for each in saved.parameters.values() if not isinstance(each.source, Absent)})


def _totals(saved: SavedModel) -> dict[str, int]:
    tensors = saved.parameters.values()
    return {
        "tensors": len(tensors),
        "elements": sum(tensor.type.size or 0 for tensor in tensors),
        "bytes": sum(tensor.nbytes for tensor in tensors),
    }


def _report(saved: SavedModel, findings: _Findings) -> dict[str, Any]:
    return {
        "model": saved.name,
        "params": _params_files(saved),
        "writer": saved.graph.writer,
        "parameters": _totals(saved),
        "inputs": [name_and_type(spec.name, spec) for spec in saved.inputs],
        "outputs": [name_and_type(spec.name, spec) for spec in findings.outputs],
        "ops": dict(saved.op_counts.most_common()),
        "unsupported": sorted(saved.unsupported_ops),
        "refused": [{"op": op, "reason": reason, "count": count} for (op, reason), count in findings.refused.items()],
        "problem": findings.problem,
    }


def _cut_report(cut: Cut) -> dict[str, Any]:
    return vars(cut) | {"tensors": [name_and_type(spec.name, spec) for spec in cut.tensors]}


def _print(saved: SavedModel, findings: _Findings) -> None:
    files = _params_files(saved)
    tensors, elements, nbytes = _totals(saved).values()
    counts = saved.op_counts
    params = f"{files[0]} and {len(files) - 1:,} more" if len(files) > 1 else "".join(files)
    facts = {
        "model": saved.name,
        "params": params or "none",
        "writer": saved.graph.writer,
        "size": f"{size(nbytes)} of parameters: {elements:,} elements in {tensors:,} tensors",
        "ops": f"{counts.total():,} of {len(counts)} types",
    }
    table(["", ""], facts.items())
    for title, specs in (("Inputs", saved.inputs), ("Outputs", findings.outputs)):
        heading(title)
        table(["", ""], [(spec.name, describe(spec.dtype, spec.shape)) for spec in specs])
    heading("Ops")
    unsupported = saved.unsupported_ops
    table([">", "", ""], [(n, name, "unsupported" if name in unsupported else "") for name, n in counts.most_common()])
    if findings.refused:
        heading("Refused")
        table([">", "", ""], [(count, *refusal) for refusal, count in findings.refused.items()])
    say()
    click.echo(lines(f"It cannot be loaded: {findings.problem}") if findings.problem else "Every op is supported.")


def _print_cuts(cuts: list[Cut]) -> None:
    heading("Cuts")
    if not cuts:
        say("No single tensor separates this model.")
        return
    rows = []
    for cut in cuts:
        names = ",".join(spec.name for spec in cut.tensors)
        types = ", ".join(describe(spec.dtype, spec.shape) for spec in cut.tensors)
        place = f"before {cut.before}" if cut.before else f"after {cut.after}"
        rows.append((f"{cut.ops} of {cut.total_ops}", names, types, place))
    table([">ops before", "tensor", "type", "place"], rows)
    say("--outputs TENSOR keeps the part before a cut, and --inputs TENSOR the part after it.")
