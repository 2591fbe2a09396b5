"""The native interpreter: one loop over the instructions of `bytecode.py`, generated once for all programs.

It returns whenever it needs Python, and is then called again to go on. That one mechanism calls a reference, compiles
a kernel, grows the arena, reports an error, and lets a timeout or Ctrl-C stop a run.
"""

from __future__ import annotations

import numpy as np

from newir.ir.types import I32, I64, U8
from newir.kernels.cpu import allocator, scheduler
from newir.kernels.cpu.bytecode import HEADER_BYTES, Allocate, Argument, Block, Launch, Opcode, Register, Status
from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Bool, Index, Int, Pointer, round_up

_CHUNKS_PER_THREAD = 16
_STEP_CYCLES = 200  # what a launch or a trip of a loop counts for, however little it does

_ELEMENT_TYPES = {each.itemsize: each for each in (U8, I32, I64)}
_CHECKED = {Opcode.ADD: "sadd", Opcode.SUBTRACT: "ssub", Opcode.MULTIPLY: "smul"}
_BINARY = (*_CHECKED, Opcode.FLOOR_DIVIDE, Opcode.MIN, Opcode.MAX, Opcode.EQUAL, Opcode.NOT_EQUAL, Opcode.LESS)


def interpreter(symbol: str, target: Target) -> str:
    """`void run(int64 *code, int64 *registers, int64 *workers)`. Without workers, the caller does all the work."""
    machine = _Machine(target)
    return f"{machine.text(symbol)}\n{allocator.functions(target)}"


class _Machine:
    def __init__(self, target: Target) -> None:
        self.k = k = Code(target)
        self.code = Pointer(k, "%code", I64)
        self.registers = Pointer(k, "%registers", I64)
        self.workers = Pointer(k, "%workers", I64)
        self.has_workers = Bool(k, "i1", k.assign(f"icmp ne {self.workers}, null"))
        self.place = Variable(self.registers[Register.PLACE])
        self.instruction = self.code

    def text(self, symbol: str) -> str:
        k = self.k
        with k.when(self.has_workers):
            scheduler.set_running(self.workers, True)
        for _ in k.repeat():
            self.instruction = self.code.word(self.place.value)
            for opcode in k.cases(self.instruction[0], Opcode):
                length = self._execute(opcode)
                self.place.value += length
        return k.finish(symbol, self.code, self.registers, self.workers)

    def _read(self, operand: Index) -> Int:
        return self.registers[self.instruction[operand]]

    def _write(self, operand: Index, value: Index) -> None:
        self.registers[self.instruction[operand]] = value

    def _stop(self, status: Status) -> None:
        self.registers[Register.PLACE] = self.place.value
        self.registers[Register.STATUS] = status.value
        with self.k.when(self.has_workers):
            scheduler.set_running(self.workers, False)
        self.k.leave()

    def _stop_if(self, condition: Bool, status: Status) -> None:
        with self.k.when(condition):
            self._stop(status)

    def _look_at_clock(self) -> None:
        with self.k.when(self.registers[Register.CYCLES] > self.registers[Register.TICK_CYCLES]):
            self.registers[Register.CYCLES] = 0
            self._stop(Status.TICK)
        self.registers[Register.CYCLES] += _STEP_CYCLES

    def _execute(self, opcode: Opcode) -> Index:
        """Write the code of one instruction. Returns how far on the next one is."""
        k = self.k
        instruction = self.instruction
        if opcode in _BINARY:
            self._write(1, self._arithmetic(opcode, self._read(2), self._read(3)))
            return 4
        match opcode:
            case Opcode.SELECT:
                self._write(1, self._read(2).equals(0).select(self._read(4), self._read(3)))
                return 5
            case Opcode.MOVE:
                self._write(1, self._read(2))
                return 3
            case Opcode.ADDRESS:
                self._write(1, self._read(2) + self._read(3) * instruction[4])
                return 5
            case Opcode.LOAD:
                for size in k.cases(instruction[3], _ELEMENT_TYPES):
                    self._write(1, self._read(2).pointer(_ELEMENT_TYPES[size]).integer())
                return 4
            case Opcode.STORE:
                for size in k.cases(instruction[3], _ELEMENT_TYPES):
                    self._read(1).pointer(_ELEMENT_TYPES[size]).store_integer(self._read(2))
                return 4
            case Opcode.JUMP:
                self._look_at_clock()
                return instruction[1] - self.place.value
            case Opcode.JUMP_UNLESS:
                return self._read(2).equals(0).select(instruction[1] - self.place.value, k.int(3))
            case Opcode.CHECK | Opcode.CALL_HOST_UNLESS:
                self._stop_if(self._read(1).equals(0), Status.CHECK_FAILED if opcode is Opcode.CHECK else Status.HOST)
                return 2
            case Opcode.CALL_HOST | Opcode.RETURN:
                self._stop(Status.HOST if opcode is Opcode.CALL_HOST else Status.DONE)
                return 1
            case Opcode.RETAIN:
                allocator.retain(k, self._read(1))
                return 2
            case Opcode.FREE:
                allocator.release(k, self.registers, self._read(1))
                return 2
            case Opcode.ALLOCATE:
                return self._allocate()
        assert opcode is Opcode.LAUNCH
        return self._launch()

    def _arithmetic(self, opcode: Opcode, a: Int, b: Int) -> Int:
        k = self.k
        if opcode in _CHECKED:
            pair = "{i64, i1}"
            found = k.assign(k.call(pair, f"llvm.{_CHECKED[opcode]}.with.overflow.i64", a, b))
            self._stop_if(Bool(k, "i1", k.assign(f"extractvalue {pair} {found}, 1")), Status.TOO_LARGE)
            return a.like(f"extractvalue {pair} {found}, 0")
        if opcode is Opcode.FLOOR_DIVIDE:
            self._stop_if(a.equals(int(np.iinfo(I64).min)) & b.equals(-1), Status.TOO_LARGE)
            truncated = a.like(f"sdiv {a}, {b.equals(0).select(k.int(1), b).name}")
            rest = a - truncated * b
            is_too_high = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
            return b.equals(0).select(k.int(0), is_too_high.select(truncated - 1, truncated))
        if opcode in (Opcode.MIN, Opcode.MAX):
            return a.at_most(b) if opcode is Opcode.MIN else a.at_least(b)
        holds = a < b if opcode is Opcode.LESS else a.equals(b) if opcode is Opcode.EQUAL else ~a.equals(b)
        return holds.select(k.int(1), k.int(0))

    def _allocate(self) -> Int:
        k = self.k
        instruction = self.instruction
        element_bytes = instruction[Allocate.ELEMENT_BYTES]
        size = Variable(element_bytes)
        counted = Variable(element_bytes)  # as `require_holdable` counts it, with 1 for 0
        for axis in k.range(0, instruction[Allocate.RANK]):
            extent = self._read(axis + Allocate.FIRST_EXTENT)
            self._stop_if(extent < 0, Status.TOO_LARGE)
            counted.value = self._arithmetic(Opcode.MULTIPLY, counted.value, extent.at_least(1))
            size.value *= extent
        self._stop_if(counted.value > self.registers[Register.TENSOR_LIMIT], Status.TOO_LARGE)

        old = Variable(k.int(0))
        block = Variable(k.int(0))
        with k.when(instruction[Allocate.OLD] >= 0):
            old.value = self._read(Allocate.OLD)
            header = old.value.pointer()
            fits = header[Block.BYTES] - HEADER_BYTES >= size.value
            block.value = (fits & header[Block.REFERENCES].equals(1)).select(old.value, k.int(0))
            size.value = fits.select(size.value, 2 * size.value)  # so that growing bit by bit takes linear time
        with k.when(block.value.equals(0)):
            block.value = allocator.allocate(k, self.registers, size.value)
            self._stop_if(block.value.equals(0), Status.NEEDS_MEMORY)
            with k.when(old.value > 0):
                source, target = (each.value.pointer().pointer(Block.ELEMENTS) for each in (old, block))
                kept = self._read(Allocate.KEPT) * element_bytes
                k.emit(k.call("void", "llvm.memcpy.p0.p0.i64", target, source, kept, "i1 false"))
                allocator.release(k, self.registers, old.value)
        self._write(Allocate.RESULT, block.value)
        self.registers[instruction[Allocate.RESULT] + 1] = block.value.pointer()[Block.ELEMENTS]
        return instruction[Allocate.RANK] + Allocate.FIRST_EXTENT

    def _launch(self) -> Int:
        k = self.k
        instruction = self.instruction
        self._look_at_clock()
        self._stop_if(instruction[Launch.FUNCTION].equals(0), Status.NEEDS_KERNEL)
        function = instruction.pointer(Launch.FUNCTION)
        arguments = self.registers.word(Register.ARGUMENTS)
        for index in k.range(0, instruction[Launch.COUNT]):
            arguments[index + Argument.FIRST_OPERAND] = self._read(index + Launch.FIRST_ARGUMENT)
        arguments[Argument.ITEMS] = 0
        k.emit(f"call void {function.name}({arguments}, i64 -1, i64 -1, ptr null)")
        with k.when(arguments[Argument.ITEMS] > 0):
            self._run_items(function, arguments)
        return instruction[Launch.COUNT] + Launch.FIRST_ARGUMENT

    def _run_items(self, function: Pointer, arguments: Pointer) -> None:
        k = self.k
        items = arguments[Argument.ITEMS]
        chunks = _chunks(arguments, self.registers[Register.CHUNK_CYCLES])
        may_ask = self.registers[Register.MAY_ASK_FOR_WORKERS] > 0
        self._stop_if((chunks > 1) & may_ask, Status.NEEDS_WORKERS)
        is_shared = self.has_workers & (chunks > 1)

        scratch_stride = round_up(arguments[Argument.SCRATCH], HEADER_BYTES // 4)
        block = Variable(k.int(0))
        scratch = Variable(arguments)
        with k.when(scratch_stride > 0):
            users = is_shared.select(arguments[Argument.THREADS], k.int(1))
            block.value = allocator.allocate(k, self.registers, 4 * scratch_stride * users)
            self._stop_if(block.value.equals(0), Status.NEEDS_MEMORY)
            scratch.value = block.value.pointer().pointer(Block.ELEMENTS)
        for shares in k.either(is_shared):
            if shares:
                job = scheduler.Job(function, items, chunks, arguments, scratch.value, scratch_stride)
                scheduler.share(k, self.workers, job)
            else:
                k.emit(f"call void {function.name}({arguments}, i64 0, {items}, {scratch.value})")
        allocator.release(k, self.registers, block.value)
        self.registers[Register.CYCLES] += arguments[Argument.CYCLES]
        self._stop_if(arguments[Argument.FAULT] > 0, Status.FAULT)


def _chunks(arguments: Pointer, chunk_cycles: Int) -> Int:
    """Into how many pieces to cut the items, for the threads to share."""
    threads = arguments[Argument.THREADS]
    items = arguments[Argument.ITEMS]
    most = arguments[Argument.MOST_CHUNKS]
    chunks = (most > 0).select(most.at_most(items), items)
    chunks = chunks.at_most(arguments[Argument.CYCLES] // chunk_cycles).at_most(threads * _CHUNKS_PER_THREAD)
    evened = ((chunks > threads) & (chunks < items)).select(chunks - chunks % threads, chunks)
    return (threads > 1).select(evened, threads)
