"""The processes that collectives run across, on MPI. With no launcher there is one, and MPI is never loaded.

Before data moves, the ranks compare what each is about to do. One that exits says that too. So a disagreement is an
error on every rank, where MPI alone would hang or mix up buffers.
"""

from __future__ import annotations

import atexit
import hashlib
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from newir.ir.rules.shapes import show
from newir.ir.types import F32, U8, Array
from newir.support.errors import OpError, OptionError
from newir.support.locks import Lock

# What launchers tell their processes: how many there are. PMIx says only that there is a launcher.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PADDLE_TRAINERS_NUM")
_PMIX = "PMIX_RANK"
_EXIT = "has exited"
_SPIN_SECONDS = 0.002


class World:
    """A world of one. The methods take host arrays, and never write into them."""

    rank = 0
    size = 1
    #: How many ranks may run on this one's cores, itself included.
    neighbours = 1

    def reduce(self, x: Array, kind: str, root: int | None = None) -> Array:
        """To every rank if there is no `root`. Otherwise only the root's result has a meaning."""
        return x

    def reduce_scatter(self, x: Array, kind: str) -> Array:
        return x

    def broadcast(self, x: Array, root: int) -> Array:
        return x

    def all_gather(self, x: Array) -> Array:
        """Stacked along a new first axis."""
        return x[None]

    def agree(self, action: str) -> None:
        """Wait for every rank to say the same."""


class _MpiWorld(World):
    """The ranks that an MPI launcher started."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._comm = mpi, mpi.COMM_WORLD.Dup()  # so that the user's own messages cannot meet ours
        self.rank, self.size = self._comm.rank, self._comm.size
        self._turn = Lock()
        self._pid = os.getpid()
        # MPI's own would keep or drop a NaN by the order of the ranks.
        self._float_ops = {"max": _float_op(mpi, np.maximum), "min": _float_op(mpi, np.minimum)}
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        machine = self._comm.Split_type(mpi.COMM_TYPE_SHARED)
        self.neighbours = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
        machine.Free()
        self._report, sys.excepthook = sys.excepthook, self._abort
        atexit.register(self._leave)

    def reduce(self, x: Array, kind: str, root: int | None = None) -> Array:
        x = _dense(x)
        name = f"all_reduce ({kind})" if root is None else f"reduce ({kind}) to rank {root}"
        wide, op = self._reducible(x, kind)
        out = np.empty_like(wide) if root in (None, self.rank) else None
        with self._turn:
            self.agree(_describe(name, x))
            if root is None:
                self._comm.Allreduce(wide, out, op)
            else:
                self._comm.Reduce(wide, out, op, root)
        return x if out is None else out

    def reduce_scatter(self, x: Array, kind: str) -> Array:
        wide, op = self._reducible(_dense(x), kind)
        out = np.empty((len(x) // self.size, *x.shape[1:]), wide.dtype)
        with self._turn:
            self.agree(_describe(f"reduce_scatter ({kind})", x))
            self._comm.Reduce_scatter_block(wide, out, op)
        return out

    def broadcast(self, x: Array, root: int) -> Array:
        out = np.array(x, order="C") if self.rank == root else np.empty(x.shape, x.dtype)
        with self._turn:
            self.agree(_describe(f"broadcast from rank {root}", x))
            self._comm.Bcast(_bytes(out), root)
        return out

    def all_gather(self, x: Array) -> Array:
        out = np.empty((self.size, *x.shape), x.dtype)
        with self._turn:
            self.agree(_describe("all_gather", x))
            self._comm.Allgather(_bytes(_dense(x)), _bytes(out))
        return out

    def _reducible(self, x: Array, kind: str) -> tuple[Array, Any]:
        """Half floats are reduced as float32, and rounded once by the op."""
        if x.dtype.kind == "b":
            return x, self._mpi.LOR if kind in ("sum", "max") else self._mpi.LAND
        op = self._float_ops.get(kind) if x.dtype.kind == "f" else None
        return x.astype(F32) if x.dtype == np.float16 else x, op or getattr(self._mpi, kind.upper())

    def agree(self, action: str) -> None:
        if os.getpid() != self._pid:
            raise OpError("a forked process is no member of the world, and cannot take part in a collective")
        if actions := self._disagreement(f"calls {action}"):
            ranks = {each: [str(rank) for rank, other in enumerate(actions) if other == each] for each in actions}
            raise OpError("the ranks disagree: " + "; ".join(f"rank {', '.join(r)} {a}" for a, r in ranks.items()))

    def _disagreement(self, action: str) -> list[str]:
        """What each rank does, unless all do the same."""
        own = hashlib.blake2b(action.encode(errors="replace"), digest_size=8).digest()
        everyone = bytearray(len(own) * self.size)
        with self._turn:
            request = self._comm.Iallgather(own, everyone)
            started = time.perf_counter()
            while not request.Test():  # MPI's own wait spins for as long as it takes, and ignores Ctrl-C
                if (waited := time.perf_counter() - started) > _SPIN_SECONDS:
                    time.sleep(min(waited / 50, 0.01))
            return [] if everyone == own * self.size else list(self._comm.allgather(action))

    def _leave(self) -> None:
        while os.getpid() == self._pid and not self._mpi.Is_finalized() and self._disagreement(_EXIT):
            pass

    def _abort(self, *exception: Any) -> None:
        """An exception that nothing catches ends every rank, even those that are busy."""
        self._report(*exception)
        if os.getpid() == self._pid and not self._mpi.Is_finalized():
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
            self._mpi.COMM_WORLD.Abort(1)


def _dense(x: Array) -> Array:
    return np.asarray(x, order="C")


def _bytes(x: Array) -> Array:
    return x.reshape(-1).view(U8)


def _describe(name: str, x: Array) -> str:
    return f"{name} on {x.dtype} {show(x.shape)}"


def _float_op(mpi: Any, function: Callable[..., Any]) -> Any:
    def combine(given: Any, kept: Any, datatype: Any) -> None:
        result = np.frombuffer(kept, f"f{datatype.size}")
        function(np.frombuffer(given, result.dtype), result, out=result)

    return mpi.Op.Create(combine, commute=True)


_joined: list[World] = []
_joining = Lock()


def world() -> World:
    """The ranks of this run. The first call joins the other ranks, and so waits for them."""
    if not _joined:
        with _joining:
            _joined[:] = _joined or [_join()]
    return _joined[0]


def _join() -> World:
    sizes = {name: int(size) for name in _SIZES if (size := os.environ.get(name, "")).isdecimal() and int(size) > 1}
    if not sizes and _PMIX not in os.environ and "mpi4py.MPI" not in sys.modules:
        return World()
    said = ", ".join(f"{name}={size}" for name, size in sizes.items()) or f"{_PMIX} is set"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        message = f"this is one of several processes ({said}), which needs MPI: install newir's extra `mpi` ({error})"
        raise OptionError(message) from error
    if MPI.COMM_WORLD.size > 1:
        return _MpiWorld(MPI)
    if sizes:  # each would train alone, and take itself for rank 0
        raise OptionError(
            f"this is one of several processes ({said}), but MPI sees no other; "
            "start them with the mpiexec of the MPI library that mpi4py loads"
        )
    return World()
