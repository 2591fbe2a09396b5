"""The generated code that hands out an arena: first fit, over a list of holes in order of address."""

from __future__ import annotations

from newir.ir.types import I64
from newir.kernels.cpu.bytecode import HEADER_BYTES, Block, Register
from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Int, Pointer, round_up


def allocate(k: Code, registers: Pointer, size: Int) -> Int:
    """A block with room for `size` bytes and one reference, or zero if no hole is large enough."""
    registers[Register.WANTED_BYTES] = size
    k.emit(f"call void @allocate({registers}, {round_up(size, HEADER_BYTES) + HEADER_BYTES})")
    return registers[Register.ALLOCATED]


def retain(k: Code, block: Int) -> None:
    """A buffer that has no value has no block."""
    with k.when(block > 0):
        block.pointer()[Block.REFERENCES] += 1


def release(k: Code, registers: Pointer, block: Int) -> None:
    with k.when(block > 0):
        header = block.pointer()
        header[Block.REFERENCES] -= 1
        with k.when(header[Block.REFERENCES].equals(0)):
            registers[Register.BYTES_IN_USE] -= header[Block.BYTES]
            k.emit(f"call void @add_hole({registers}, {block})")


def functions(target: Target) -> str:
    """The definitions that the calls above need."""
    return f"{_allocate(target)}\n{_add_hole(target)}"


def _allocate(target: Target) -> str:
    k = Code(target)
    registers = Pointer(k, "%registers", I64)
    size = Int(k, "i64", "%size")
    block = Variable(registers[Register.GRANTED])
    registers[Register.GRANTED] = 0
    link = Variable(registers.word(Register.FIRST_HOLE))
    for _ in k.loop_while(lambda: block.value.equals(0) & (link.value[0] > 0)):
        hole = link.value.pointer(0)
        for fits in k.either(hole[Block.BYTES] >= size):
            if fits:
                block.value = link.value[0]
                link.value[0] = hole[Block.NEXT_HOLE]
                hole[Block.REFERENCES] = 0
                hole[Block.ELEMENTS] = block.value + HEADER_BYTES
            else:
                link.value = hole.word(Block.NEXT_HOLE)
    registers[Register.ALLOCATED] = block.value
    with k.when(block.value > 0):
        header = block.value.pointer()
        header[Block.REFERENCES] += 1
        with k.when(header[Block.BYTES] > size):
            rest = block.value + size
            rest.pointer()[Block.BYTES] = header[Block.BYTES] - size
            header[Block.BYTES] = size
            k.emit(f"call void @add_hole({registers}, {rest})")
        registers[Register.BYTES_IN_USE] += size
        registers[Register.PEAK_BYTES] = registers[Register.PEAK_BYTES].at_least(registers[Register.BYTES_IN_USE])
    return k.finish("allocate", registers, size, is_internal=True)


def _add_hole(target: Target) -> str:
    k = Code(target)
    registers = Pointer(k, "%registers", I64)
    block = Int(k, "i64", "%block")
    before = Variable(k.int(0))
    link = Variable(registers.word(Register.FIRST_HOLE))
    for _ in k.loop_while(lambda: (link.value[0] > 0) & (link.value[0] < block)):
        before.value = link.value[0]
        link.value = before.value.pointer().word(Block.NEXT_HOLE)
    block.pointer()[Block.NEXT_HOLE] = link.value[0]
    link.value[0] = block
    _join_next(k, block)
    with k.when(before.value > 0):
        _join_next(k, before.value)
    return k.finish("add_hole", registers, block, is_internal=True)


def _join_next(k: Code, hole: Int) -> None:
    """If the next hole starts where this one ends."""
    header = hole.pointer()
    with k.when(header[Block.NEXT_HOLE].equals(hole + header[Block.BYTES])):
        following = header.pointer(Block.NEXT_HOLE)
        header[Block.BYTES] += following[Block.BYTES]
        header[Block.NEXT_HOLE] = following[Block.NEXT_HOLE]
