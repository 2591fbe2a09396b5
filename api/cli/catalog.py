"""What is supported, read from the declarations: for `newir ops`, and for docs/ops.md."""

from __future__ import annotations

import inspect
import textwrap

import newir.translator.ops  # noqa: F401  (fills the table)
from newir.executor.dialect import DIALECTS
from newir.ir.schema import OPS, OpDef
from newir.translator.census import REFUSED
from newir.translator.pir.translate import supported_ops
from newir.translator.table import TABLE, Row


def legacy_ops() -> dict[str, str]:
    """Each op type of a `.pdmodel`, with the IR op that it is a renaming of, if there is one."""
    return {
        name: entry.translate.to if isinstance(entry.translate, Row) else "" for name, entry in sorted(TABLE.items())
    }


def ir_ops() -> list[OpDef]:
    """Those that a model is translated to, without a backend's own."""
    return [definition for name, definition in sorted(OPS.items()) if not name.startswith(("fused.", *DIALECTS))]


def signature(definition: OpDef) -> str:
    operands = [f"{slot.name}?" if slot.optional else slot.name for slot in definition.operands]
    attributes = f" {{{', '.join(definition.attributes)}}}" if definition.attributes else ""
    more = "..." if definition.variadic else ""
    return f"{definition.name}({', '.join(operands)}{more}){attributes}"


def summary(definition: OpDef) -> str:
    return " ".join((inspect.getdoc(definition.rule) or "").split("\n\n")[0].split())


def meaning(definition: OpDef) -> str:
    """Where an op gets its meaning from."""
    if definition.compute:
        return "reference"
    return "decomposition" if definition.expand else "executor"


def markdown() -> str:
    def listing(names: list[str]) -> str:
        return textwrap.fill(", ".join(f"`{name}`" for name in names), 120, break_on_hyphens=False)

    legacy = list(legacy_ops())
    ir = ir_ops()
    json = [name.removeprefix("pd_op.") for name in supported_ops() if name.replace("pd_op.", "pd.") not in OPS]
    rows = [
        " | ".join(["", f"`{signature(each)}`", meaning(each), summary(each).replace("|", "\\|"), ""]).strip()
        for each in ir
    ]
    refused = [
        f"| {reason} | {', '.join(f'`{name}`' for name in names.split())} |" for reason, names in REFUSED.items()
    ]
    return _PAGE.format(
        legacy_count=len(legacy),
        legacy=listing(legacy),
        json=listing(json),
        refused="\n".join(refused),
        host=listing([each.name for each in ir if each.host]),
        waiting=listing([each.name for each in ir if each.syncs]),
        ir_count=len(ir),
        ir="\n".join(rows),
    )


_PAGE = """\
# Supported ops

`make docs` writes this page from the declarations. `newir ops` prints the same lists, and `newir inspect MODEL` names
the ops of a model that are not in them. [extending.md](extending.md) shows how to add one from outside the package.

An attribute value that newir does not handle is refused when the model is loaded. [precision.md](precision.md) says
how quantised, float16 and bfloat16 models compute. Singular vectors and eigenvectors may differ from
Paddle's in sign, and the eigenvalues of `eig` in order.

## In a `.pdmodel` or `__model__` ({legacy_count} op types)

Gradient ops are not listed: `foo_grad` goes through `foo`. See [training.md](training.md).

{legacy}

## In Paddle 3's JSON

`pd_op.NAME` is read as the `pd.NAME` of the last section, and so is its in-place form `pd_op.NAME_`.
These are read too:

{json}

## Refused

These are all the other ops that Paddle 2.6.2 or 3.3.1 registers with a CPU kernel, apart from gradient ops and those of
`paddle.sparse`, which are refused too. A name with `pd_op.` is refused only in JSON.

| Why | Ops |
| --- | --- |
{refused}

## On a GPU

These ops run on the CPU, between copies:

{host}

These run on the GPU, but make the host wait for it:

{waiting}

## In the IR ({ir_count} ops)

Operands are in parentheses, `?` marks an optional one, and attributes are in braces. An op gets its meaning from a
NumPy reference, from a decomposition into other ops, or from the executor.

| Op | Meaning from | Notes |
| --- | --- | --- |
{ir}
"""
