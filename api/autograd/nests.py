"""The tensors in the arguments or results of a user's function, which may be in lists, tuples and dicts."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from newir.dygraph import Tensor


def with_tensors_replaced(nest: Any, replace: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(nest, Tensor):
        return replace(nest)
    if not isinstance(nest, (dict, list, tuple)) or not tensors_in(nest):
        return nest
    if isinstance(nest, dict):
        twin = copy.copy(nest)
        for key, each in nest.items():
            twin[key] = with_tensors_replaced(each, replace)
        return twin
    items = [with_tensors_replaced(each, replace) for each in nest]
    return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)


def tensors_in(nest: object) -> list[Tensor]:
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, (list, tuple)):
        return [tensor for each in nest for tensor in tensors_in(each)]
    return [nest] if isinstance(nest, Tensor) else []


def without_history(tensor: Tensor) -> Tensor:
    """Unlike the result of `detach`, it does not follow changes in place."""
    return Tensor.wrap(tensor._array)
