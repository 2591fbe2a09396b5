"""The format that the encoder writes and the native interpreter reads. Everything is int64 words.

A run has one array of registers. It starts with those of `Register`, goes on with a launch's arguments, and ends with
the program's values. An instruction is its opcode and then its operands, which are numbers of registers unless said
otherwise. A buffer of the arena takes two registers in a row: its block, and the address of its elements.
"""

from __future__ import annotations

import enum


class Opcode(enum.IntEnum):
    # result, a, b. Overflow stops the run, and a quotient by zero is zero.
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    EQUAL = enum.auto()
    NOT_EQUAL = enum.auto()
    LESS = enum.auto()
    SELECT = enum.auto()  # result, condition, a, b
    MOVE = enum.auto()  # result, source
    ADDRESS = enum.auto()  # result, address, offset in elements, the literal size of one
    LOAD = enum.auto()  # result, address, the literal size of an element: 1 (unsigned), 4 or 8
    STORE = enum.auto()  # address, source, the literal size of an element

    JUMP = enum.auto()  # the literal place
    JUMP_UNLESS = enum.auto()  # the literal place, condition
    CHECK = enum.auto()  # condition
    CALL_HOST = enum.auto()
    CALL_HOST_UNLESS = enum.auto()  # condition
    RETURN = enum.auto()

    # buffer, another or -1, how many of its elements to keep, the literal size of one, the literal rank, each extent.
    # The other buffer is given up. If nothing else holds it and it is large enough, it is the result.
    ALLOCATE = enum.auto()
    RETAIN = enum.auto()  # buffer
    FREE = enum.auto()  # buffer
    LAUNCH = enum.auto()  # see `Launch`


class Allocate(enum.IntEnum):
    RESULT = 1
    OLD = 2
    KEPT = 3
    ELEMENT_BYTES = 4
    RANK = 5
    FIRST_EXTENT = 6


class Launch(enum.IntEnum):
    FUNCTION = 1  # literal; zero until the kernel has been compiled
    COUNT = 2  # literal
    FIRST_ARGUMENT = 3


class Register(enum.IntEnum):
    PLACE = 0  # of the instruction to go on from
    STATUS = 1
    TENSOR_LIMIT = 2  # bytes
    CYCLES = 3  # since the host last looked at the clock
    MAY_ASK_FOR_WORKERS = 4
    FIRST_HOLE = 5
    GRANTED = 6  # a block that the host has found, for the allocation that failed
    WANTED_BYTES = 7  # the size of that allocation's elements
    BYTES_IN_USE = 8
    PEAK_BYTES = 9
    ALLOCATED = 10  # what `allocate` gives: a block, or zero
    TICK_CYCLES = 11  # between returns to look at the clock
    CHUNK_CYCLES = 12  # less work than this is not handed to another thread
    ARGUMENTS = 16


class Status(enum.IntEnum):
    """Why the interpreter has returned. `PLACE` is that of the instruction, which runs again if the host resumes."""

    DONE = enum.auto()
    HOST = enum.auto()  # the host does its part, and moves `PLACE` on
    NEEDS_KERNEL = enum.auto()
    NEEDS_MEMORY = enum.auto()
    NEEDS_WORKERS = enum.auto()
    TICK = enum.auto()  # time has passed: for timeouts and signals
    CHECK_FAILED = enum.auto()
    TOO_LARGE = enum.auto()
    FAULT = enum.auto()  # the kernel's arguments say which


class Block(enum.IntEnum):
    """The header of a piece of an arena, in use or a hole."""

    BYTES = 0  # with the header
    NEXT_HOLE = 1
    REFERENCES = 2
    ELEMENTS = 3  # their address


HEADER_BYTES = 64


class Argument(enum.IntEnum):
    """The words that a kernel is given."""

    THREADS = 0
    # The kernel's answer.
    ITEMS = 1
    CYCLES = 2  # an estimate, for all the items on one core
    SCRATCH = 3  # float32, for each thread
    MOST_CHUNKS = 4
    # What it found wrong with the data, if anything: a `Fault`, and three numbers for its message.
    FAULT = 5
    FIRST_SHOWN = 6
    # A size is one word, a pointer one, and a view its address, its shape and its strides.
    FIRST_OPERAND = 9


class PoolWord(enum.IntEnum):
    """The words of a pool's state that Python sets. The scheduler's own follow."""

    THREADS = 0
    YIELD = 1  # the address of the C function that gives up the rest of a time slice
    PATIENCE = 2  # how many times a worker spins before it returns


#: A waiting thread gives up its core once in this many spins.
SPINS_PER_YIELD = 256
#: Words of a pool's state that different threads write are this far apart: two cache lines.
POOL_LINE = 16
#: The state has this many lines, and then one for each thread.
POOL_SHARED_LINES = 4
