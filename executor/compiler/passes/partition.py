"""Partitioning: order each block so that a run crosses between Python and native code as seldom as it can.

Calls to references, and whatever else gives a size that depends on data, cut a block into partitions. In each, Python
first reads what the launches need, then the sizes are computed and checked, then Python allocates the tensors that
will leave, and then all the launches run in one native call. A wrong shape is thus refused before any work is done.
"""

from __future__ import annotations

import enum

from newir.executor.dialect import ARITHMETIC, DIALECTS
from newir.ir.core import Block, Operation, Program, Value
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.types import BufferType

OUTPUT_OPS = ("pd.fetch", "builtin.shadow_output", "builtin.set_parameter")


class _Phase(enum.IntEnum):
    CONSTANTS = enum.auto()
    INPUTS = enum.auto()
    MEASURES = enum.auto()
    IMPORTS = enum.auto()
    SIZES = enum.auto()
    NEW_TENSORS = enum.auto()
    NEW_IMPORTS = enum.auto()
    LAUNCHES = enum.auto()
    #: The op that ends the partition.
    CUT = enum.auto()


#: Of the ops whose name alone decides it.
_PHASES = {
    **dict.fromkeys(["size.constant", "kernel.target"], _Phase.CONSTANTS),
    **dict.fromkeys([*INPUT_OPS, "builtin.get_parameter", "builtin.shadow_feed"], _Phase.INPUTS),
    **dict.fromkeys(["kernel.check", *(each.name for each in ARITHMETIC.values())], _Phase.SIZES),
    **dict.fromkeys(["mem.empty", "size.tensor"], _Phase.NEW_TENSORS),
    **dict.fromkeys(["mem.alloc", "mem.view", "mem.resize", "mem.store", "mem.undefined"], _Phase.LAUNCHES),
    **dict.fromkeys(["kernel.launch", "mem.export"], _Phase.LAUNCHES),
}
#: Where an op goes: the number of its partition, and its phase there.
_Place = tuple[int, int]


def partition(program: Program) -> None:
    _reorder(program.block)


def _reorder(block: Block) -> None:
    places: dict[Operation, _Place] = {}
    ready: dict[Value, _Place] = {}  # the first place at which each can be used
    outputs = []
    current = 0
    for op in block:
        for region in op.regions:
            _reorder(region.block)
        if op.name in OUTPUT_OPS or op.name == "cf.yield":
            outputs.append(op)
            continue
        phase = _phase(op)
        place: _Place = (current if phase >= _Phase.SIZES else 0, phase)
        for value in op.inputs:  # it can come no sooner than its operands
            if value in ready and ready[value] > place:
                partition_, after = ready[value]
                place = partition_, max(after, phase)
        places[op] = place
        if phase is _Phase.CUT:
            current += 1
            place = place[0] + 1, _Phase.CONSTANTS
        for value in op.results:
            ready[value] = place
    ordered = [*sorted(places, key=places.__getitem__), *outputs]
    block.first = block.last = None
    for op in ordered:
        block.insert(op)


def _phase(op: Operation) -> _Phase:
    """The earliest that suits it."""
    name = op.name
    if name in _PHASES:
        return _PHASES[name]
    if op.is_fixed:
        return _Phase.CONSTANTS
    if name == "mem.import":
        return _Phase.NEW_IMPORTS if op.inputs[0].producer("mem.empty") else _Phase.IMPORTS
    if name in ("size.dim", "size.is_defined") and not isinstance(op.inputs[0].type, BufferType):
        return _Phase.MEASURES
    if name.startswith("size.") and name != "size.items":
        return _Phase.SIZES
    only_launches = op.regions and not op.is_used and all(map(_stays_native, op.walk()))
    return _Phase.LAUNCHES if only_launches else _Phase.CUT


def _stays_native(op: Operation) -> bool:
    return op.name.startswith(DIALECTS) or op.name == "cf.yield"
