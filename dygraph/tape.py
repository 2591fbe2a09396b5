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
#: Where a tensor's gradient goes: the node that made the tensor, and which of its results it is.
Edge: TypeAlias = "tuple[Node, int]"
_Tensors: TypeAlias = Tensor | Sequence[Tensor]

_clock = itertools.count(1)


class Node:
    """One step on the tape. `backward` maps the gradients of its `count` results to one for each of its `edges`.

    A leaf has no `backward`. Nor has a node that a backward pass has freed.
    """

    __slots__ = ("backward", "count", "edges", "hooks", "is_leaf", "keepers", "time")

    def __init__(
        self, backward: Callable[[Gradients], Gradients] | None, edges: Sequence[Edge | None], count: int
    ) -> None:
        self.backward = backward
        self.edges = edges
        self.count = count
        self.is_leaf = backward is None
        self.time = next(_clock)
        #: Each hook, with the result that it watches.
        self.hooks: dict[object, tuple[int, Callable[[Tensor], Tensor | None]]] = {}
        #: The tensors whose `grad` is to be filled, by result.
        self.keepers: dict[int, weakref.ref[Tensor]] = {}


class Removable:
    """What registering a hook returns."""

    def __init__(self, hooks: dict[Any, Any], hook: object) -> None:
        self._hooks = hooks
        self._key = object()  # a number might be that of a hook unpickled from another process
        hooks[self._key] = hook

    def remove(self) -> bool:
        return self._hooks.pop(self._key, None) is not None


def edge_of(tensor: Tensor) -> Edge | None:
    """Where the tensor's gradient goes, if it has one."""
    if tensor._stop:
        return None
    if tensor._edge is None and tensor._data.dtype.kind in "fc":
        leaf = Node(None, (), 1)
        leaf.keepers[0] = weakref.ref(tensor)
        tensor._edge = (leaf, 0)
    return tensor._edge


def record(outputs: Sequence[Tensor], inputs: Sequence[Tensor], backward: Callable[[Gradients], Gradients]) -> None:
    """Put new tensors on the tape. `backward` takes a gradient or None for each, and gives one for each input."""
    _refuse_in_trace("a custom gradient", "write it with tensor functions, or call it outside the converted function")
    edges = [edge_of(tensor) for tensor in inputs] if modes.grad else []
    if any(edges):
        attach(outputs, Node(backward, edges, len(outputs)))


def attach(outputs: Sequence[Tensor], node: Node) -> None:
    """Make a node the origin of those of its outputs that can have a gradient."""
    for index, tensor in enumerate(outputs):
        if tensor._data.dtype.kind in "fc":
            tensor._edge = (node, index)
            tensor._stop = False


def _required_edge(tensor: Tensor, what: str) -> Edge:
    _refuse_in_trace(what, "do that outside the converted function")
    edge = edge_of(tensor)
    if edge is None:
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


def backward(tensors: _Tensors, grad_tensors: Tensor | Gradients | None = None, retain_graph: bool = False) -> None:
    """Add the gradients of `tensors`, each weighted by its `grad_tensors` or by ones, to the leaves' `grad`."""
    _refuse_in_trace("backward()", "return the loss, and call backward() on what the converted function gives")
    with set_grad_enabled(False):
        _sweep(_seeds(tensors, grad_tensors), retain_graph, _accumulate)


def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: Tensor | Gradients | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: _Tensors | None = None,
) -> list[Tensor | None]:
    """The gradients of `outputs` with respect to `inputs`. No tensor's `grad` changes."""
    _refuse_in_trace("grad()", "call it on what the converted function gives")
    require(only_inputs, "only_inputs must be True")
    wanted = [edge_of(tensor) for tensor in _listed(inputs)]
    found: dict[Edge | None, Tensor] = {}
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


def _seeds(tensors: _Tensors, gradients: Tensor | Gradients | None) -> Iterable[tuple[Edge | None, Tensor]]:
    """Where a backward pass starts: each tensor's edge, with the gradient that was given for it, or else ones."""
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
    """Add a gradient to the `grad` of the tensor that keeps it, if there still is one."""
    keeper = node.keepers.get(index)
    tensor = None if keeper is None else keeper()
    if tensor is not None:
        earlier = tensor._grad
        is_first = earlier is None or earlier is CLEARED
        tensor._grad = Tensor.wrap(gradient._data) if is_first else earlier + gradient
    return gradient


def _run_hooks(node: Node, gradients: list[Tensor | None]) -> None:
    for index, hook in list(node.hooks.values()):  # a hook may remove itself
        gradient = gradients[index]
        if gradient is None:
            continue
        replacement = hook(gradient)
        if replacement is not None:
            require(replacement._type == gradient._type, f"a hook gave a {replacement._type} for a {gradient._type}")
            gradients[index] = replacement


def _sweep(
    seeds: Iterable[tuple[Edge | None, Tensor]],
    retain_graph: bool,
    arrive: Callable[[Node, int, Tensor], Tensor | None],
    oldest: int = 0,
) -> None:
    """Run the backward pass over the nodes, from the youngest back to the one whose time is `oldest`.

    A node is younger than the nodes of its inputs, so the youngest one that is waiting has all its gradients.
    `arrive` sees the sum for each result, and gives what is to be passed on.
    """
    pending: dict[Node, list[Tensor | None]] = {}
    queue: list[tuple[int, Node]] = []

    def send(gradients: Iterable[tuple[Edge | None, Tensor | None]]) -> None:
        for edge, gradient in gradients:
            if edge is not None and gradient is not None:
                node, index = edge
                sums = pending.get(node)
                if sums is None:
                    sums = pending[node] = [None] * node.count
                    heapq.heappush(queue, (-node.time, node))
                earlier = sums[index]
                sums[index] = gradient if earlier is None else earlier + gradient

    callbacks: list[Callable[[], None]] = []
    outer = _running.callbacks
    _running.callbacks = callbacks
    try:
        send(seeds)
        while queue and -queue[0][0] >= oldest:
            node = heapq.heappop(queue)[1]
            sums = pending.pop(node)
            if node.hooks:
                _run_hooks(node, sums)
            sums = [None if each is None else arrive(node, index, each) for index, each in enumerate(sums)]
            if node.is_leaf or node.time == oldest:
                continue
            if node.backward is None:
                raise OpError("this graph was freed by an earlier backward pass; give that one retain_graph=True")
            send(zip(node.edges, node.backward(sums), strict=True))
            if not retain_graph:
                node.backward = None
                node.edges = ()
    finally:
        _running.callbacks = outer
    for callback in callbacks:
        callback()
