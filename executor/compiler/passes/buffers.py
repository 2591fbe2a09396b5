"""Buffer assignment: say where each buffer lives, and when its memory can be used again."""

from __future__ import annotations

from collections import Counter

from newir.executor import dialect
from newir.executor.compiler.passes.analysis import Symbols, extents_of
from newir.executor.compiler.passes.partition import partition
from newir.executor.dialect import base_of, is_counted, taken_over
from newir.ir.core import Block, Operation, Program, Value
from newir.ir.schema import OpDef
from newir.ir.types import BufferType, Type

_ON_SIZES = frozenset([dialect.size_constant, *dialect.ARITHMETIC.values()])


def allocate_results(program: Program) -> None:
    """A buffer that leaves whole, as a result or for a reference, is a tensor from the start and is never copied."""
    symbols = Symbols()
    positions = {op: position for position, op in enumerate(program.walk())}
    exports = [op for op in positions if op.name == "mem.export"]
    if [_allocate_as_tensor(export, symbols, positions) for export in exports].count(True):
        partition(program)


def _allocate_as_tensor(export: Operation, symbols: Symbols, positions: dict[Operation, int]) -> bool:
    (view,) = export.inputs
    alloc = base_of(view).producer("mem.alloc")
    if alloc is None or alloc.block is not export.block or _is_ever_taken_over(alloc.result):
        return False
    whole = symbols.buffer(alloc.result)
    part = symbols.buffer(view)
    extents = extents_of(view)
    assert whole and part and extents is not None
    are_ready = all(positions.get(each.owner, 0) < positions[alloc] for each in extents)  # type: ignore[arg-type]
    if part.size != whole.size or part.offset != 0 or not are_ready:
        return False
    tensor = _insert(dialect.empty, extents, {"dtype": whole.dtype}, [export.result.type], alloc).result
    tensor.name = export.result.name
    imported = _insert(dialect.import_, [tensor, *alloc.inputs], {"optional": False}, [alloc.result.type], alloc)
    export.result.replace_uses_with(tensor)
    export.erase()
    if (viewing := view.producer("mem.view")) and not viewing.is_used:
        viewing.erase()
    alloc.result.replace_uses_with(imported.result)
    alloc.erase()
    return True


def _is_ever_taken_over(buffer: Value) -> bool:
    views = [buffer, *(user.result for user in buffer.users if user.name == "mem.view")]
    return any(view in taken_over(user) for view in views for user in view.users)


def _insert(
    definition: OpDef, operands: list[Value], attrs: dict[str, object], types: list[Type], before: Operation
) -> Operation:
    assert before.block is not None
    op = Operation(definition, operands, attrs, types, location=before.location)
    op.origin = before.origin
    before.block.insert(op, before)
    return op


def free_buffers(program: Program) -> None:
    """Give up each reference after its last use, and add one for each op that takes over a buffer that lives on."""
    _count_references(program.block)


def _count_references(block: Block) -> list[Value]:
    """Going backwards, the first use of a buffer that is met is its last. Returns the outer buffers that it uses."""
    live: dict[Value, None] = {}  # a set that keeps its order
    op = block.last
    while op is not None:
        earlier = op.previous
        if op.definition not in _ON_SIZES and not op.is_fixed:
            _count_at(op, block, live)
        op = earlier
    for arg in block.args:
        if isinstance(arg.type, BufferType) and arg not in live:
            block.insert(Operation(dialect.free, [arg], {}, []), block.first)
    return [buffer for buffer in live if buffer.block is not block]


def _count_at(op: Operation, block: Block, live: dict[Value, None]) -> None:
    """Retain buffers before an op, and free them after it. `live` has those that later ops use, and gains its own."""
    following = op.next
    used = [base_of(value) for value in op.inputs if isinstance(value.type, BufferType)]
    inner = {value: None for region in op.regions for value in _count_references(region.block)}
    if taken := taken_over(op):
        for buffer, count in Counter(map(base_of, taken)).items():
            is_handed_on = buffer.block is block and buffer not in live and buffer not in inner
            for _ in range(count - is_handed_on):
                _insert(dialect.retain, [buffer], {}, [], op)
            if is_handed_on:
                live[buffer] = None
    made = [value for value in op.results if isinstance(value.type, BufferType) and op.name != "mem.view"]
    for buffer in (*used, *inner, *made):
        if buffer not in live and buffer.block is block and is_counted(buffer):
            block.insert(Operation(dialect.free, [buffer], {}, []), following)
        live[buffer] = None
