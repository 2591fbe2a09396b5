"""Run CUDA kernels on the host, built by g++. It checks what they compute, and says nothing of their speed.

It has one-dimensional launches, shared memory, barriers, asynchronous copies and the tensor cores' products.
A misaligned access traps, as on a card. Libraries are kept in build/shim between runs.
"""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "shim"
COMMAND = ["g++", "-std=c++17", "-O1", "-fPIC", "-shared", "-pipe", "-fvisibility-inlines-hidden", "-fno-gnu-unique"]
COMMAND += ["-nostdlib", "-fno-exceptions", "-fno-strict-aliasing", "-fcf-protection=none", "-xc++", "-"]
COMMAND += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]


@functools.cache
def _library(source):
    """It keeps the GIL, since a block's state is global."""
    path = CACHE / f"{hashlib.sha256(repr((COMMAND, source)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        if not shutil.which("g++"):
            import pytest

            pytest.skip("the host shim needs g++")
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.urandom(4).hex()}")
        built = subprocess.run([*COMMAND, "-o", partial], input=source, text=True, capture_output=True)
        assert not built.returncode, f"g++ refused this kernel:\n{built.stderr}\n{source}"
        partial.replace(path)
    return ctypes.PyDLL(path)


def _packed(argument):
    """An array is the memory behind one of the stand-in's. A struct comes as a NumPy scalar."""
    if argument is None or isinstance(argument, np.ndarray):
        return np.array(0 if argument is None else argument.ctypes.data, np.uint64)
    return np.asarray(argument)


@functools.cache
def compile_kernel(code, name, options=()):
    library = _library(f"{(HERE / 'cuda.h').read_text()}\n{code}\nEXPORT({name})\n")
    fibers = _library((HERE / "fibers.cpp").read_text()).shim_fibers if "__syncthreads" in code else None
    sizes = (ctypes.c_int * 512)()
    sizes = sizes[: library.shim_sizes(sizes)]
    assert sum(sizes) <= 4096, "a kernel's parameters are limited to 4 KB"

    def launch(grid, block, args, shared_mem=0):
        assert {*grid[1:], *block[1:]} <= {1}, "the shim cannot launch this"
        values = list(map(_packed, args))
        assert [value.nbytes for value in values] == sizes, f"{name} takes arguments of {sizes} bytes"
        addresses = (ctypes.c_void_p * len(values))(*[value.ctypes.data for value in values])
        is_whole = library.shim_launch(grid[0], block[0], shared_mem, addresses, fibers)
        assert is_whole, f"some threads of {name} missed a barrier"

    return launch
