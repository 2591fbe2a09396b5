"""A program as plain lists, for `pickle` and `copy`, which would recurse once for each link from op to op.

Unlike the text, this keeps locations and known contents. It is no stored format: it changes with the classes.
"""

from __future__ import annotations

import copyreg
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import newir.ir.ops  # noqa: F401  (declares the ops)
from newir.ir.core import Block, Location, Operation, Program, Region, Value
from newir.ir.schema import OPS
from newir.ir.types import Type
from newir.support.errors import UnsupportedError

#: A value's type and name.
_FlatValue: TypeAlias = tuple[Type, str | None]


class _FlatOp(NamedTuple):
    name: str
    #: The number of each operand, or None for one that is left out.
    operands: list[int | None]
    attrs: dict[str, Any]
    blocks: list[FlatBlock]
    results: list[_FlatValue]
    location: Location | None


FlatBlock: TypeAlias = tuple[list[_FlatValue], list[_FlatOp]]


def flatten(block: Block, numbers: dict[Value, int]) -> FlatBlock:
    """A block's arguments and ops. Values are numbered, in `numbers`, in the order in which they are defined."""

    def define(values: Sequence[Value]) -> list[_FlatValue]:
        for value in values:
            numbers[value] = len(numbers)
        return [(value.type, value.name) for value in values]

    args = define(block.args)
    ops = []
    for op in block:
        operands = [None if operand is None else numbers[operand] for operand in op.operands]
        blocks = [flatten(region.block, numbers) for region in op.regions]
        ops.append(_FlatOp(op.name, operands, dict(op.attrs), blocks, define(op.results), op.location))
    return args, ops


def rebuild(flat: FlatBlock) -> Program:
    return Program(_block(flat, []))


def _block(flat: FlatBlock, values: list[Value]) -> Block:
    def define(new: Sequence[Value], described: list[_FlatValue]) -> None:
        for value, (_, name) in zip(new, described):
            value.name = name
        values.extend(new)

    args, ops = flat
    block = Block(type_ for type_, _ in args)
    define(block.args, args)
    for name, numbers, attrs, blocks, results, location in ops:
        if name not in OPS:
            raise UnsupportedError(f"the pickled program uses {name!r}; import the module that declares that op first")
        operands = [None if number is None else values[number] for number in numbers]
        regions = [Region(_block(each, values)) for each in blocks]
        op = Operation(OPS[name], operands, attrs, [type_ for type_, _ in results], regions, location)
        block.insert(op)
        define(op.results, results)
    return block


copyreg.pickle(Program, lambda program: (rebuild, (flatten(program.block, {}),)))
