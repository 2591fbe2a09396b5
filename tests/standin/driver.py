"""CUDA graphs: the calls of the driver that build and change one, and those of CuPy that run it.

The driver's calls are read from their bytes, by the layouts in `cuda.h`, and not through newir's own declarations.
"""

import ctypes
import itertools
import re
import struct

import numpy as np

from tests.standin.machine import current, note

#: Raw kernels by their handles.
FUNCTIONS = {}
GRAPHS = {}
_handles = itertools.count(1)


def _node(parameters):
    function, *shape, shared_bytes, arguments, extra, kernel, context = struct.unpack("P7I4P", bytes(parameters._obj))
    assert not (extra or kernel or context)
    raw = FUNCTIONS[function]
    size = int(re.search(r"sizeof\(Arguments\) == (\d+)", raw.code)[1])
    packed = ctypes.string_at(ctypes.c_void_p.from_address(arguments).value, size)
    return raw, tuple(shape[:3]), tuple(shape[3:]), (np.void(packed),), shared_bytes


class Graph:
    def __init__(self, nodes=(), source=None):
        self.nodes, self.edges, self.source = dict(nodes), [], source
        self.device = current.device
        self.handle = next(_handles)
        GRAPHS[self.handle] = self


class Driver:
    @staticmethod
    def cuGraphCreate(graph, flags):
        graph._obj.value = Graph().handle

    @staticmethod
    def cuGraphAddKernelNode_v2(node, graph, earlier, count, parameters):
        node._obj.value = handle = next(_handles)
        GRAPHS[graph.value].nodes[handle] = _node(parameters)
        GRAPHS[graph.value].edges += [(earlier[index], handle) for index in range(count.value)]

    @staticmethod
    def cuGraphAddDependencies_v2(graph, earlier, later, edge, count):
        assert count.value == 1 and bytes(edge._obj) == bytes([1, 0, 1, 0, 0, 0, 0, 0])
        waiting = GRAPHS[graph.value].nodes[later._obj.value][0]
        assert "{\n  take_turn();" in waiting.code, "a grid that starts early must wait by itself"
        GRAPHS[graph.value].edges.append((earlier._obj.value, later._obj.value))

    @staticmethod
    def cuGraphExecKernelNodeSetParams_v2(executable, node, parameters):
        graph = GRAPHS[executable.value]
        assert graph.source in GRAPHS and node.value in graph.nodes
        graph.nodes[node.value] = _node(parameters)
        note("moves", graph.nodes[node.value][0].name)


def graphInstantiate(graph):
    source = GRAPHS[graph]
    assert source.edges == list(itertools.pairwise(source.nodes)), "the stand-in runs only chains"
    return Graph(source.nodes, graph).handle


def graphLaunch(graphExec, stream):
    graph = GRAPHS[graphExec]
    assert graph.source and graph.device == current.device
    note("graphs", f"{len(graph.nodes)} grids")
    for kernel, *launch in graph.nodes.values():
        kernel(*launch)


def graphDestroy(graph):
    assert not GRAPHS.pop(graph).source


def graphExecDestroy(graphExec):
    assert GRAPHS.pop(graphExec).source
