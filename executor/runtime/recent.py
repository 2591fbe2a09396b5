"""A bounded cache for what is costly to compile and is looked up on every run."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(dict[K, V]):
    """Keeps the entries that were added last. A hit is a plain `get`, and threads may share it without a lock."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def add(self, key: K, value: V) -> V:
        self[key] = value
        for old in list(self)[: -self._limit]:
            self.pop(old, None)
        return value
