"""Cut a program of Paddle 3: keep only what some outputs need, or make inner values its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from newir.ir.core import Location
from newir.support.errors import OptionError
from newir.translator.names import require_known
from newir.translator.pir.program import PirBlock, PirOp, PirProgram, value_name
from newir.translator.pir.table import Variables
from newir.translator.saved import InputTypes

_OUTPUT_OPS = ("pd_op.fetch", "builtin.shadow_output")


def is_checkpoint(program: PirProgram) -> bool:
    return bool(program.inputs) and not any(op.type in _OUTPUT_OPS for op in program.block.ops)


def prune(program: PirProgram, outputs: Sequence[str] | None) -> PirProgram:
    """By default, the outputs are the results of the forward ops that lead nowhere."""
    ops = [op for op in program.block.ops if op.type not in _OUTPUT_OPS]
    if is_checkpoint(program):
        ops = [_for_test(op) for op in _forward(ops)]
    defined = {number for op in ops for number in op.results}
    numbers = {name: number for name, number in program.numbers.items() if number in defined}
    outputs = _loose_ends(ops) if outputs is None else outputs
    require_known(outputs, numbers, program.nested_names)

    variables = Variables(inner for op in ops for inner in op.walk())
    needed = {variables[numbers[name]] for name in outputs}
    kept = []
    for op in reversed(ops):
        if any(variables[number] in needed for inner in op.walk() for number in inner.results):
            kept.append(op)
            needed.update(variables[number] for inner in op.walk() for number in inner.operands)
    place = Location("pd_op.fetch", 0, len(program.block.ops), {}, {})
    fetches = [
        PirOp("pd_op.fetch", [numbers[name]], [], {"name": name, "col": col}, [], place)
        for col, name in enumerate(outputs)
    ]
    return replace(program, block=PirBlock([], [*reversed(kept), *fetches]))


def feed_values(program: PirProgram, types: InputTypes) -> PirProgram:
    """They become the first inputs. The op that defined a value now defines one that nothing reads."""
    ops = program.block.ops
    numbers = program.numbers
    variables = Variables(program.ops())
    unused = max(number for op in program.ops() for number in op.results) + 1
    feeds = []
    for col, (name, inferred) in enumerate(types.items()):
        number = numbers[name]
        if variables[number] != number:
            raise OptionError(f"{name!r} is {value_name(variables[number])!r} changed in place; cut at that instead")
        maker = next(op for op in ops if number in op.results)
        type_ = inferred or maker.result_type(number)
        moved = replace(maker, results=[unused + col if each == number else each for each in maker.results])
        ops = [moved if op is maker else op for op in ops]
        place = Location("pd_op.data", 0, maker.location.index, {}, {})
        feeds.append(PirOp("pd_op.data", [], [number], {"name": name, "col": col - len(types)}, [], place, type_))
    return replace(program, block=PirBlock([], [*feeds, *ops]))


def _forward(ops: list[PirOp]) -> list[PirOp]:
    """No op is marked with its role. The backward part begins where the loss is given a gradient of ones."""
    first = next((index for index, op in enumerate(ops) if op.type.rstrip("_").endswith("_grad")), None)
    if first is None:
        return ops
    seeds = [index for index, op in enumerate(ops[:first]) if op.type == "pd_op.full_like"]
    return ops[: seeds[-1] if seeds else first]


def _for_test(op: PirOp) -> PirOp:
    blocks = [PirBlock(block.args, [_for_test(inner) for inner in block.ops]) for block in op.blocks]
    return replace(op, attrs=op.attrs | ({"is_test": True} if "is_test" in op.attrs else {}), blocks=blocks)


def _loose_ends(ops: Sequence[PirOp]) -> list[str]:
    read = {number for op in ops for inner in op.walk() for number in inner.operands}
    return [value_name(op.results[0]) for op in ops if op.operands and op.results and read.isdisjoint(op.results)]
