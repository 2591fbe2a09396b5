"""Which results share memory with their operand in Paddle, so that a change to one shows in the other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from newir.dygraph import Tensor, ops, view


@dataclass
class _Scattered:
    """The `put` of a view whose elements do not lie side by side in row order."""

    put: Callable[[Tensor, Tensor], Tensor]

    def __call__(self, base: Tensor, new: Tensor, /) -> Tensor:
        return self.put(base, new)


def scattered_view(x: Tensor, take: Callable[[Tensor], Tensor], put: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    return view(x, take, _Scattered(put))


def reshaped_view(x: Tensor, take: Callable[[Tensor], Tensor]) -> Tensor:
    return view(x, take, lambda base, new: ops.reshape(new, ops.shape64(base)))


def is_dense(x: Tensor) -> bool:
    """If not, Paddle copies it to reshape it."""
    return x._view is None or (not isinstance(x._view.put, _Scattered) and is_dense(x._view.base))
