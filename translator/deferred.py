"""The last resort for a legacy op whose translation needs a rank or an element type that only the run will tell.

That happens after a loop or a branch whose paths disagree on one. The op goes into the IR whole, as `legacy.op`,
and its decomposition, in `translate.py`, is its translation.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.schema import Effect, op
from newir.ir.signature import Anything, Results
from newir.ir.types import UNKNOWN
from newir.support.errors import require
from newir.translator.entries import can_defer
from newir.translator.legacy.program import EMPTY, LegacyBlock, LegacyOp, LegacyProgram, LegacyVar, VarRef
from newir.translator.writer import Form, OpWriter, Written, refuse, writer


@op("legacy.op", effects=Effect.RANDOM)  # it may be
def legacy_op(
    *reads: Anything, type: str, version: int, inputs: Any, outputs: Any, attrs: Any, refs: Any = (), declared: Any = ()
) -> Results:
    """There is an operand for each variable that the op reads, and a result for each that it writes."""
    require(can_defer(type), f"{type!r} is no op that can wait for its types")
    slots = [(str, [str])]
    forms = (slots, slots, [(str, object)], [(str, [str], bool)], [(str, int, [int | None])])
    require(_has_form((inputs, outputs, attrs, refs, declared), forms), "its attributes do not spell out a legacy op")
    legacy = _spelt_out(type, inputs, outputs, attrs, refs)
    require(len(reads) == len(legacy.reads), f"it reads {len(legacy.reads)} variables, but has {len(reads)} operands")
    return (UNKNOWN,) * len(legacy.writes)


def _has_form(value: Any, form: Any) -> bool:
    """A form is a class, a tuple of forms, or a list of one form for any number of items."""
    if not isinstance(form, (list, tuple)):
        return isinstance(value, form)
    if not isinstance(value, tuple):
        return False
    forms = form * len(value) if isinstance(form, list) else form
    return len(value) == len(forms) and all(map(_has_form, value, forms))


def _spelt_out(op_type: str, inputs: Any, outputs: Any, attrs: Any, refs: Any) -> LegacyOp:
    references = {name: VarRef(names, many) for name, names, many in refs}
    return LegacyOp(op_type, _lists(inputs), _lists(outputs), {**_lists(attrs), **references})


def defer(b: Builder, program: LegacyProgram, op: LegacyOp, reads: Sequence[Value]) -> Sequence[Value]:
    declared = [var for name in op.writes if (var := program.var(name, op.block))]
    results: Sequence[Value] = b.call(
        "legacy.op",
        *reads,
        type=op.type,
        version=program.version,
        inputs=list(op.inputs.items()),
        outputs=list(op.outputs.items()),
        attrs=[item for item in op.attrs.items() if not isinstance(item[1], VarRef) and item[0][:3] != "op_"],
        refs=[(name, ref.names, ref.many) for name, ref in op.attrs.items() if isinstance(ref, VarRef)],
        declared=[(var.name, var.dtype_code, var.shape) for var in declared],
    )
    return results


def as_program(
    *, type: str, version: int, inputs: Any, outputs: Any, attrs: Any, refs: Any, declared: Any
) -> LegacyProgram:
    """The program of one op that the attributes of a `legacy.op` spell out."""
    variables = {name: LegacyVar(name, dtype_code=code, shape=shape) for name, code, shape in declared}
    return LegacyProgram([LegacyBlock(vars=variables, ops=[_spelt_out(type, inputs, outputs, attrs, refs)])], version)


@writer("legacy.op")
def write_legacy_op(b: Builder, op: OpWriter) -> Written:
    """It goes out as it came in."""
    attrs = op.attrs
    values = iter(op.operation.inputs)
    refuse(LegacyProgram([], attrs["version"]).release != 2, f"{attrs['type']} of another release for unknown types")
    refuse(any(many for *_, many in attrs["refs"]), f"{attrs['type']} with a list of tensors for unknown types")
    inputs = {slot: [next(values) for name in names if name != EMPTY] for slot, names in attrs["inputs"]}
    referenced = {name: next(values) for name, *_ in attrs["refs"]}
    outputs = [slot for slot, names in attrs["outputs"] for name in names if name != EMPTY]
    settings = {name: value for name, value in attrs["attrs"] if value != ()}  # an empty list has lost its type
    return Form(attrs["type"], inputs, settings | referenced, outputs)


def _lists(pairs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in dict(pairs).items()}
