"""Values in nested lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from newir.support.errors import require

Nest: TypeAlias = Any


def flatten(nest: Nest) -> list[Any]:
    """The leaves, with those of a dict in the order of its sorted keys."""
    if isinstance(nest, dict):
        return flatten([nest[key] for key in sorted(nest)])
    if isinstance(nest, (list, tuple)):
        return [leaf for part in nest for leaf in flatten(part)]
    return [nest]


def map_structure(func: Callable[..., object], *structure: Nest) -> Nest:
    """A nest of the same form, with `func` of the matching leaves of all the nests in place of each leaf."""
    first = structure[0]
    require(all(_keys(nest) == _keys(first) for nest in structure), "map_structure needs nests of one form")
    if isinstance(first, dict):
        return type(first)((key, map_structure(func, *(nest[key] for nest in structure))) for key in first)
    if isinstance(first, (list, tuple)):
        parts = [map_structure(func, *matching) for matching in zip(*structure)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    return func(*structure)


def _keys(nest: Nest) -> set[object] | None:
    """What a nest can be indexed with. None for a leaf."""
    if isinstance(nest, dict):
        return set(nest)
    return set(range(len(nest))) if isinstance(nest, (list, tuple)) else None
