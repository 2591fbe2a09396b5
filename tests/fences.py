"""Put all the memory of generated kernels against pages that kill the process when they are touched."""

import ctypes
import mmap
import threading

import numpy as np

from newir.executor.backends.cpu import arenas, boundary, native
from newir.kernels.cpu.bytecode import HEADER_BYTES, Block


def fenced(size, at_start):
    """Bytes that read as NaN, with one end against such a page."""
    page = mmap.PAGESIZE
    room = size + -size % page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = 255
    for offset in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    return memory[page + (0 if at_start else room - size) :][:size]


class _Side(threading.local):
    """A program for one thread fences the ends of its buffers, and any other the starts."""

    at_start = False


_side = _Side()


def _empty(shape, dtype):
    return fenced(int(np.prod(shape)) * dtype.itemsize, _side.at_start).view(dtype).reshape(shape)


def _copy(array):
    copy = _empty(array.shape, array.dtype)
    copy[...] = array
    return copy


class FencedArena(arenas.Arena):
    """It has no holes, so every allocation asks for a block. One that the program has freed is unmapped."""

    def open(self):
        self._blocks = []
        return 0

    def grow(self, wanted):
        self._blocks = [(header, memory) for header, memory in self._blocks if header[Block.REFERENCES] > 1]
        memory = fenced(wanted, _side.at_start)
        header = np.zeros(len(Block), np.int64)
        header[Block.BYTES] = HEADER_BYTES + wanted
        header[Block.REFERENCES] = 1  # ours, so that the allocator never makes it a hole
        header[Block.ELEMENTS] = memory.ctypes.data
        self._blocks.append((header, memory))
        return header.ctypes.data


def fence_all_memory(patch):
    """Arenas, weights, inputs and results."""
    conformed, importing, run = boundary.conformed, boundary.importing, native.NativeProgram.run

    def importing_copies(imports):
        step = importing(imports)

        def copy_and_import(frame):
            for op, _ in imports:
                tensor = op.inputs[0]
                if isinstance(frame[tensor], np.ndarray) and not tensor.producer("mem.empty"):
                    frame[tensor] = _copy(frame[tensor])
            step(frame)

        return copy_and_import

    def run_fenced(program, frame):
        _side.at_start = program._threads > 1
        run(program, frame)

    patch.setattr(arenas, "borrow", FencedArena)
    patch.setattr(arenas, "give_back", lambda arena, peak_bytes: None)
    patch.setattr(boundary, "allocator", lambda shape, dtype, recycles: lambda: _empty(shape, dtype))
    patch.setattr(boundary, "importing", importing_copies)
    patch.setattr(native, "conformed", lambda op, array: _copy(conformed(op, array)))
    patch.setattr(native.NativeProgram, "run", run_fenced)
