"""Check the rules that every pass may count on."""

from __future__ import annotations

from newir.ir.core import Block, Operation, Program, Value
from newir.ir.inference import infer
from newir.ir.types import compatible
from newir.support.errors import OpError, VerifyError

_TOP_LEVEL_ONLY = ("pd.data", "pd.fetch", "builtin.shadow_output")


def verify(program: Program) -> None:
    """Raise `VerifyError` unless definitions dominate their uses, use lists are exact, and types follow the rules."""
    _verify_block(program.block, set())
    _verify_users(program)
    names = [spec.name for spec in program.inputs]
    if len(set(names)) != len(names):
        raise VerifyError(f"two inputs have one name: {', '.join(names)}")


def _verify_block(block: Block, visible: set[Value]) -> None:
    defined = list(block.args)
    visible.update(defined)
    for position, op in enumerate(block):
        if problem := _misplaced(op, block) or _badly_linked(op, visible):
            raise _error(op, position, problem)
        for region in op.regions:
            if region.owner is not op or region.block.region is not region:
                raise _error(op, position, "one of its regions names another owner")
            if region.block.last is None or region.block.last.name != "cf.yield":
                raise _error(op, position, "a region must end in cf.yield")
            _verify_block(region.block, visible)
        if problem := _badly_typed(op):
            raise _error(op, position, problem)
        defined += op.results
        visible.update(op.results)
    visible.difference_update(defined)


def _error(op: Operation, position: int, problem: str) -> VerifyError:
    source = f", from {op.location}" if op.location else ""
    return VerifyError(f"{op.name}, operation {position} of its block{source}: {problem}")


def _misplaced(op: Operation, block: Block) -> str | None:
    if op.block is not block:
        return "it is linked into one block and names another"
    if op.name == "cf.yield" and (op.next is not None or block.region is None):
        return "it must be the last operation of a region"
    if op.name in _TOP_LEVEL_ONLY and block.region is not None:
        return "it cannot be inside a region"
    return None


def _badly_linked(op: Operation, visible: set[Value]) -> str | None:
    for operand in op.inputs:
        if operand not in visible:
            return f"the definition of {operand} does not dominate this use"
        if op not in operand.users:
            return f"it is missing from the users of {operand}"
    return None


def _verify_users(program: Program) -> None:
    operands = {op: set(op.operands) for op in program.walk()}
    for op in operands:
        for value in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
            if any(value not in operands.get(user, ()) for user in value.users):
                raise VerifyError(f"{op.name}: {value} lists a user that does not use it, or is not in the program")


def _badly_typed(op: Operation) -> str | None:
    types = [None if operand is None else operand.type for operand in op.operands]
    try:
        inferred = infer(op.definition, types, op.definition.complete(op.attrs), op.regions)
    except OpError as error:
        return str(error)
    stated = [result.type for result in op.results]
    if len(stated) != len(inferred) or not all(map(compatible, stated, inferred)):
        return (
            f"its results are ({', '.join(map(str, stated))}), but its operands imply ({', '.join(map(str, inferred))})"
        )
    return None
