"""CUDA graphs: a chain of grids that one call to the driver launches.

A graph is built node by node, and not captured from a stream. A capture fails if any other thread of the process waits
for the card meanwhile, and that wait fails too. CuPy has no binding for nodes, so these calls go through `ctypes`.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Iterable, Sequence
from ctypes import byref, c_size_t, c_ubyte, c_uint, c_void_p
from functools import cache
from itertools import pairwise
from typing import Any

from newir.kernels.gpu.grids import Card, Grid
from newir.kernels.gpu.source import BLOCK
from newir.support.errors import DeviceError

_OVERLAPPING_DRIVER = 12030  # the first whose edges have a type


class KernelNode(ctypes.Structure):
    """`CUDA_KERNEL_NODE_PARAMS_v2`."""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", ctypes.POINTER(ctypes.c_char_p)),
        ("unused", c_void_p * 3),
    )


class Edge(ctypes.Structure):
    """`CUgraphEdgeData`."""

    _fields_ = (("from_port", c_ubyte), ("to_port", c_ubyte), ("type", c_ubyte), ("reserved", c_ubyte * 5))


#: The next grid is set up while this one runs, and waits by itself before it touches memory. See `source.py`.
_PROGRAMMATIC = Edge(from_port=1, type=1)


@cache
def driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(driver(), name)(*arguments):
        raise DeviceError(f"CUDA's driver failed in {name}, with the error {status}")


def _node_of(grid: Grid, bases: list[int]) -> KernelNode:
    parameters = (ctypes.c_char_p * 1)(grid.arguments(bases))
    return KernelNode(grid.function.handle, (grid.blocks, 1, 1), (BLOCK, 1, 1), grid.shared_bytes, parameters)


class Graph:
    """Compiled grids, each with the addresses of its bases. Only one thread at a time may use it."""

    def __init__(self, card: Card, grids: Iterable[tuple[Grid, list[int]]]) -> None:
        self._runtime = runtime = card.xp.cuda.runtime
        self._grids: list[Grid] = []
        self._nodes: list[c_void_p] = []
        self._number = card.number
        runtime.setDevice(self._number)  # the driver needs a context, which a new thread may not have yet
        graph = c_void_p()
        _call("cuGraphCreate", byref(graph), 0)
        _destroy_with(self, runtime.graphDestroy, graph.value)  # to move a node takes the graph that it was made in
        overlaps = card.generation >= 9 and runtime.driverGetVersion() >= _OVERLAPPING_DRIVER
        for grid, bases in grids:
            self._add(graph, grid, bases, after=[] if overlaps else self._nodes[-1:])
        for earlier, later in pairwise(self._nodes if overlaps else ()):
            _call("cuGraphAddDependencies_v2", graph, byref(earlier), byref(later), byref(_PROGRAMMATIC), c_size_t(1))
        self._executable = runtime.graphInstantiate(graph.value)
        _destroy_with(self, runtime.graphExecDestroy, self._executable)

    def _add(self, graph: c_void_p, grid: Grid, bases: list[int], after: Sequence[c_void_p]) -> None:
        node = c_void_p()
        earlier = (c_void_p * len(after))(*after) if after else None
        _call(
            "cuGraphAddKernelNode_v2", byref(node), graph, earlier, c_size_t(len(after)), byref(_node_of(grid, bases))
        )
        self._grids.append(grid)
        self._nodes.append(node)

    def move(self, position: int, bases: list[int]) -> None:
        """Give one grid other addresses. Launches that are under way keep those that they had."""
        self._runtime.setDevice(self._number)
        node = _node_of(self._grids[position], bases)
        _call("cuGraphExecKernelNodeSetParams_v2", c_void_p(self._executable), self._nodes[position], byref(node))

    def launch(self, stream: int) -> None:
        self._runtime.graphLaunch(self._executable, stream)


def _destroy_with(owner: Graph, destroy: Any, handle: int | None) -> None:
    """Not at exit, when CUDA may have shut down. The driver itself waits for launches that are under way."""
    weakref.finalize(owner, destroy, handle).atexit = False
