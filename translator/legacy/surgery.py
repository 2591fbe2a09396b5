"""Make inner variables a program's inputs. Pruning then drops the ops that computed them."""

from __future__ import annotations

from dataclasses import replace

from newir.support.errors import OptionError
from newir.translator.legacy.program import DTYPE_CODES, BlockRef, LegacyOp, LegacyProgram, LegacyVar, VarKind, VarRef
from newir.translator.legacy.prune import nested_ops, next_index
from newir.translator.ops.boundary import INPUT_OPS
from newir.translator.saved import InputTypes


def feed_variables(program: LegacyProgram, types: InputTypes) -> LegacyProgram:
    """They become the first inputs. A variable that is written several times is fed the last of its values."""
    top, *others = program.blocks
    ops = top.ops
    variables = dict(top.vars)
    for name, inferred in types.items():
        declared = variables.get(name, LegacyVar(name))
        if declared.kind != VarKind.TENSOR:
            raise OptionError(f"the variable {name!r} is not a tensor, so it cannot be an input")
        type_ = inferred or declared.type
        assert type_.dtype is not None
        variables[name] = LegacyVar(name, dtype_code=DTYPE_CODES[type_.dtype], shape=type_.dims)
        writers = [i for i, op in enumerate(ops) if any(name in inner.writes for inner in nested_ops(program, op))]
        if writers:
            earlier = f"{name}@uncut"
            end = writers[-1] + 1
            variables[earlier] = replace(declared, name=earlier)
            ops = [*(_renamed(program, op, name, earlier) for op in ops[:end]), *ops[end:]]
    feeds = [
        LegacyOp("feed", {}, {"Out": [name]}, {"col": col}, 0, next_index(top) + col) for col, name in enumerate(types)
    ]
    ops = [_shifted(op, len(feeds)) for op in ops]
    return replace(program, blocks=[replace(top, vars=variables, ops=[*feeds, *ops]), *others])


def _shifted(op: LegacyOp, places: int) -> LegacyOp:
    is_placed = op.type in INPUT_OPS and isinstance(op.attrs.get("col"), int)
    return replace(op, attrs=op.attrs | {"col": op.attrs["col"] + places}) if is_placed else op


def _renamed(program: LegacyProgram, op: LegacyOp, old: str, new: str) -> LegacyOp:
    if not any(old in (*inner.reads, *inner.writes) for inner in nested_ops(program, op)):
        return op
    if any(isinstance(value, BlockRef) for value in op.attrs.values()):
        raise OptionError(f"{old!r} cannot be an input, since the body of {op.location} takes part in computing it")
    inputs, outputs = (
        {slot: [new if name == old else name for name in names] for slot, names in slots.items()}
        for slots in (op.inputs, op.outputs)
    )
    references = {
        key: replace(value, names=tuple(new if name == old else name for name in value.names))
        for key, value in op.attrs.items()
        if isinstance(value, VarRef)
    }
    return replace(op, inputs=inputs, outputs=outputs, attrs=op.attrs | references)
