"""The tape: each result that has a gradient points to the node that made it, and nodes point to their inputs'."""

from __future__ import annotations

import heapq
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from newir.dygraph.devices import filled_like
from newir.dygraph.modes import modes, set_grad_enabled
from newir.dygraph.tensor import CLEARED, Tensor
from newir.support.errors import OpError, require

Gradients: TypeAlias = Sequence[Tensor | None]
Edge: TypeAlias = "tuple[Node, int]"

_clock = itertools.count(1)


class Node:
    """`backward` maps the gradients of `count` results to those of the inputs, whose edges are `edges`."""

    __slots__ = ("backward", "count", "edges", "hooks", "is_leaf", "keepers", "time")

    def __init__(
        self, backward: Callable[[Gradients], Gradients] | None, edges: Sequence[Edge | None], count: int
    ) -> None:
        self.backward, self.edges, self.count = backward, edges, count
        self.is_leaf, self.time = backward is None, next(_clock)
        self.hooks: dict[object, tuple[int, Callable[[Tensor], Tensor | None]]] = {}
        #: The tensors whose `grad` is to be filled, by result.
        self.keepers: dict[int, weakref.ref[Tensor]] = {}


class Removable:
    """What registering a hook returns."""

    def __init__(self, hooks: dict[Any, Any], hook: Any) -> None:
        self._hooks, self._key = hooks, object()  # a number might be that of a hook unpickled from another process
        hooks[self._key] = hook

    def remove(self) -> bool:
        return self._hooks.pop(self._key, None) is not None


def edge_of(tensor: Tensor) -> Edge | None:
    """Where the tensor's gradient goes, if it has one."""
    if tensor._stop:
        return None
    if tensor._edge is None and tensor._data.dtype.kind in "fc":
        tensor._edge = Node(None, (), 1), 0
        tensor._edge[0].keepers[0] = weakref.ref(tensor)
    return tensor._edge


def record(outputs: Sequence[Tensor], inputs: Sequence[Tensor], backward: Callable[[Gradients], Gradients]) -> None:
    """Put new tensors on the tape. `backward` takes a gradient or None for each, and gives one for each input."""
    _refuse_in_trace("a custom gradient", "write it with tensor functions, or call it outside the converted function")
    if modes.grad and any(edges := [edge_of(tensor) for tensor in inputs]):
        attach(outputs, Node(backward, edges, len(outputs)))


def attach(outputs: Sequence[Tensor], node: Node) -> None:
    for index, tensor in enumerate(outputs):
        if tensor._data.dtype.kind in "fc":
            tensor._edge, tensor._stop = (node, index), False


def _required_edge(tensor: Tensor, what: str) -> Edge:
    _refuse_in_trace(what, "do that outside the converted function")
    if (edge := edge_of(tensor)) is None:
        raise OpError(f"{what} needs a floating-point tensor whose stop_gradient is False")
    return edge


def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Removable:
    """`hook` sees each gradient of this tensor, and may return another to take its place."""
    node, index = _required_edge(self, "register_hook")
    return Removable(node.hooks, (index, hook))


def retain_grads(self: Tensor) -> None:
    """Fill `grad` although this tensor is no leaf."""
    node, index = _required_edge(self, "retain_grads")
    node.keepers[index] = weakref.ref(self)


def _refuse_in_trace(what: str, instead: str) -> None:
    if modes.trace is not None:
        modes.trace.refuse(f"{what} cannot be converted", instead)


class _Running(threading.local):
    callbacks: list[Callable[[], None]] | None = None


_running = _Running()


def after_backward(callback: Callable[[], None]) -> None:
    """From a hook: call this once, when the backward pass has filled every `grad`."""
    if _running.callbacks is None:
        raise OpError("after_backward can be called only during a backward pass")
    if callback not in _running.callbacks:
        _running.callbacks.append(callback)


def backward(tensors: Any, grad_tensors: Any = None, retain_graph: bool = False) -> None:
    """Add the gradients of `tensors`, each weighted by its `grad_tensors` or by ones, to the leaves' `grad`."""
    _refuse_in_trace("backward()", "return the loss, and call backward() on what the converted function gives")
    with set_grad_enabled(False):
        _sweep(_seeds(tensors, grad_tensors), retain_graph, _accumulate)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
) -> list[Tensor | None]:
    """The gradients of `outputs` with respect to `inputs`. No tensor's `grad` changes."""
    _refuse_in_trace("grad()", "call it on what the converted function gives")
    require(only_inputs, "only_inputs must be True")
    wanted, found = [edge_of(tensor) for tensor in _listed(inputs)], dict[Any, Tensor]()
    blocked = {edge_of(tensor) for tensor in _listed(no_grad_vars or [])}

    def collect(node: Node, index: int, gradient: Tensor) -> Tensor | None:
        if (node, index) in wanted:
            found[node, index] = gradient
        return None if (node, index) in blocked else gradient

    with set_grad_enabled(create_graph):
        oldest = min((edge[0].time for edge in wanted if edge), default=0)
        _sweep(_seeds(outputs, grad_outputs), create_graph if retain_graph is None else retain_graph, collect, oldest)
    for position, edge in enumerate(wanted):
        problem = f"the outputs do not depend on input {position}; pass allow_unused=True to get None for it"
        require(allow_unused or edge in found, problem)
    return [found.get(edge) for edge in wanted]


def _listed(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]


def _seeds(tensors: Any, gradients: Any) -> Iterable[tuple[Edge | None, Tensor]]:
    tensors = _listed(tensors)
    gradients = [None] * len(tensors) if gradients is None else _listed(gradients)
    if len(tensors) != len(gradients):
        raise OpError(f"there are {len(tensors)} tensors, but {len(gradients)} gradients")
    for tensor, gradient in zip(tensors, gradients):
        if gradient is None:
            gradient = Tensor.wrap(filled_like(tensor._array, 1))
        elif not isinstance(gradient, Tensor) or gradient._type != tensor._type:
            raise OpError(f"the gradient of a {tensor._type} must be such a tensor, got {gradient!r}")
        yield edge_of(tensor), gradient


def _accumulate(node: Node, index: int, gradient: Tensor) -> Tensor:
    if node.keepers and (keeper := node.keepers.get(index)) and (tensor := keeper()) is not None:
        earlier = tensor._grad
        is_first = earlier is None or earlier is CLEARED
        tensor._grad = Tensor.wrap(gradient._data) if is_first else earlier + gradient
    return gradient


def _sweep(
    seeds: Iterable[tuple[Edge | None, Tensor]],
    retain_graph: bool,
    arrive: Callable[[Node, int, Tensor], Tensor | None],
    oldest: int = 0,
) -> None:
    """A node is younger than its inputs' nodes, so the youngest has all its gradients. It stops at the `oldest`."""
    pending: dict[Node, list[Tensor | None]] = {}
    queue: list[tuple[int, Node]] = []

    def send(gradients: Iterable[tuple[Edge | None, Tensor | None]]) -> None:
        for edge, gradient in gradients:
            if edge is not None and gradient is not None:
                node, index = edge
                if (sums := pending.get(node)) is None:
                    sums = pending[node] = [None] * node.count
                    heapq.heappush(queue, (-node.time, node))
                sums[index] = gradient if (earlier := sums[index]) is None else earlier + gradient

    callbacks: list[Callable[[], None]] = []
    outer, _running.callbacks = _running.callbacks, callbacks
    try:
        send(seeds)
        while queue and -queue[0][0] >= oldest:
            node = heapq.heappop(queue)[1]
            sums = pending.pop(node)
            for index, hook in list(node.hooks.values()) if node.hooks else ():
                if (seen := sums[index]) is not None and (changed := hook(seen)) is not None:
                    require(changed._type == seen._type, f"a hook gave a {changed._type} for a {seen._type}")
                    sums[index] = changed
            sums = [None if each is None else arrive(node, index, each) for index, each in enumerate(sums)]
            if node.is_leaf or node.time == oldest:
                continue
            if node.backward is None:
                raise OpError("this graph was freed by an earlier backward pass; give that one retain_graph=True")
            send(zip(node.edges, node.backward(sums), strict=True))
            if not retain_graph:
                node.backward, node.edges = None, ()
    finally:
        _running.callbacks = outer
    for callback in callbacks:
        callback()
