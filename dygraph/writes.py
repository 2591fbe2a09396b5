"""In-place changes. A tensor is bound to a new array, and so is each tensor that shares memory with it in Paddle."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import NamedTuple

from newir.dygraph import tape
from newir.dygraph.modes import modes, set_grad_enabled
from newir.dygraph.tensor import Tensor
from newir.ir.core import Value
from newir.support.errors import OpError

LEAF_WRITTEN = "a leaf tensor whose stop_gradient is False cannot be changed in place, except under no_grad()"

#: After this many new views of a tensor, the dead ones are dropped from its list.
_PRUNE_EVERY = 64


class View(NamedTuple):
    """How a tensor depends on the one that it shares its elements with. See `view`."""

    base: Tensor
    take: Callable[[Tensor], Tensor]
    put: Callable[[Tensor, Tensor], Tensor]


def view(base: Tensor, take: Callable[[Tensor], Tensor], put: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Make the tensor `take(base)`, and keep the two in step. `put(base, new)` is `base` with that part replaced."""
    result = take(base)
    if result is not base:
        result._view = View(base, take, put)
        views = base._views = base._views or []
        if (len(views) + 1) % _PRUNE_EVERY == 0:
            views[:] = [each for each in views if each() is not None]
        views.append(weakref.ref(result))
    return result


def rebind(tensor: Tensor, new: Tensor) -> Tensor:
    """Give `tensor` the value of `new` and, unless gradients are off, its history."""
    if tensor._view is not None and (modes.trace is None or modes.trace.is_local(tensor)):
        base, take, put = tensor._view
        with set_grad_enabled(modes.grad and take is not detached):
            rebind(base, put(base, new))
        if take is not detached:
            return tensor
    _bind(tensor, new)
    return tensor


def _bind(tensor: Tensor, new: Tensor) -> None:
    """Change a tensor, and then take its views from it again."""
    trace = modes.trace
    if trace is not None:
        trace.write(tensor, new)
    else:
        if modes.grad:
            if not tensor._stop and tensor.is_leaf:
                raise OpError(LEAF_WRITTEN)
            tensor._edge = tape.edge_of(new)
            tensor._stop = new._stop
        tensor._data = new._data
        tensor.inplace_version += 1
    if not tensor._views:
        return
    tensor._views = [each for each in tensor._views if each() is not None]
    for child in [each() for each in tensor._views]:
        if child is None or child._view is None:
            continue
        is_in_same_mode = is_eager(child) if trace is None else trace.is_local(child)
        if is_in_same_mode:
            with set_grad_enabled(modes.grad and child._view.take is not detached):
                _bind(child, child._view.take(tensor))


def unshare(tensor: Tensor) -> None:
    """From now on, a change to this tensor shows in no other, and no other's shows in it."""
    for child in [each() for each in tensor._views or ()]:
        if child is not None:
            child._view = None
    tensor._view = tensor._views = None


def is_eager(tensor: Tensor) -> bool:
    return type(tensor._data) is not Value


def detached(tensor: Tensor) -> Tensor:
    return Tensor.wrap(tensor._array) if modes.trace is None else modes.trace.detached(tensor)


def reattached(base: Tensor, new: Tensor) -> Tensor:
    """The `put` of a view whose `take` is `detached`."""
    return new
