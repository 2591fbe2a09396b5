"""Strided views of memory that has no address yet. Their sizes may be symbolic, and `==` means provably equal."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from newir.ir.types import Array, DType
from newir.kernels.sizes import Size, exact_quotient, not_equal, product

if TYPE_CHECKING:
    from typing_extensions import Self

ALIGNMENT = 64  # bytes: a cache line


def aligned_zeros(count: int) -> Array:
    """float32 that starts on a cache line."""
    block = np.zeros(count + ALIGNMENT // 4, np.float32)
    return block[-block.ctypes.data % ALIGNMENT // 4 :][:count]


@lru_cache(maxsize=4096)
def dense_strides(shape: tuple[Size, ...]) -> tuple[Size, ...]:
    strides: list[Size] = []
    step: Size = 1
    for extent in reversed(shape):
        strides.append(step)
        step = extent * step
    return tuple(strides[::-1])


class Buffer:
    """`base` stands for the memory that it is a view of. Strides and the offset count elements."""

    __slots__ = ("base", "dtype", "offset", "shape", "strides")

    def __init__(
        self,
        base: Hashable,
        dtype: DType,
        shape: Sequence[Size],
        strides: Sequence[Size] | None = None,
        offset: Size = 0,
    ) -> None:
        self.base = base
        self.dtype = dtype
        self.shape = tuple(shape)
        self.strides = dense_strides(self.shape) if strides is None else tuple(strides)
        self.offset = offset

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_dense(self) -> bool:
        dense = dense_strides(self.shape)
        return self.strides == dense or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense))

    def is_same_view(self, other: Buffer) -> bool:
        return (self.base, self.offset, self.strides) == (other.base, other.offset, other.strides)

    def view(self, shape: Sequence[Size], strides: Sequence[Size] | None = None, offset: Size = 0) -> Self:
        return type(self)(self.base, self.dtype, shape, strides, self.offset + offset)

    def transposed(self, perm: Sequence[int]) -> Self:
        return self.view([self.shape[axis] for axis in perm], [self.strides[axis] for axis in perm])

    def moved(self, axis: int, to: int) -> Self:
        perm = list(range(self.rank))
        perm.insert(to % self.rank, perm.pop(axis))
        return self.transposed(perm)

    def narrowed(self, axis: int, start: Size, length: Size, step: Size = 1) -> Self:
        shape = list(self.shape)
        strides = list(self.strides)
        shape[axis] = length
        strides[axis] = strides[axis] * step
        return self.view(shape, strides, start * self.strides[axis])

    def picked(self, axis: int, index: Size) -> Self:
        """One position along an axis, without that axis."""
        others = [each for each in range(self.rank) if each != axis % self.rank]
        return self.narrowed(axis, index, 1).transposed(others)

    def flipped(self, axes: Sequence[int]) -> Self:
        view = self
        for axis in axes:
            view = view.narrowed(axis, self.shape[axis] - 1, self.shape[axis], -1)
        return view

    def broadcast(self, shape: Sequence[Size]) -> Self:
        """Each extent is the wanted one, or 1. Where only the run can tell which, so it is with the stride."""
        added = len(shape) - self.rank
        strides = [
            stride if extent == wanted != 1 else stride * not_equal(extent, 1)
            for extent, stride, wanted in zip(self.shape, self.strides, shape[added:])
        ]
        return self.view(shape, [0] * added + strides)

    def reshaped(self, shape: Sequence[Size]) -> Self | None:
        """None if that takes a copy."""
        if self.is_dense or 0 in self.shape:
            return self.view(shape)
        extents, (steps,) = merge_axes(self.shape, [self.strides])
        strides: list[Size] = []
        left: Size = 1  # of the axis that is being split
        step: Size = 1
        for extent in reversed(shape):
            if left == 1 and extents:
                left, step = extents.pop(), steps.pop()
            if (rest := exact_quotient(left, extent)) is None:
                return None
            strides.append(step)
            left = rest
            step = step * extent
        return self.view(shape, strides[::-1]) if left == 1 and not extents else None

    def memory_order(self) -> list[int] | None:
        """The transposition that makes it dense, if there is one."""
        units = [axis for axis, extent in enumerate(self.shape) if extent == 1]
        waiting = [axis for axis in range(self.rank) if axis not in units]
        order: list[int] = []
        step: Size = 1
        while waiting:
            axis = next((axis for axis in reversed(waiting) if self.strides[axis] == step), None)
            if axis is None:
                return None
            waiting.remove(axis)
            order.append(axis)
            step = step * self.shape[axis]
        return units + order[::-1]


def merge_axes(shape: Sequence[Size], strides: Sequence[Sequence[Size]]) -> tuple[list[Size], list[list[Size]]]:
    """The fewest axes that walk several views of one shape in the same order."""
    extents: list[Size] = []
    merged: list[list[Size]] = [[] for _ in strides]
    for axis, extent in enumerate(shape):
        if extent == 1:
            continue
        if extents and all(new[-1] == old[axis] * extent for new, old in zip(merged, strides)):
            extent = extent * extents.pop()
            for new in merged:
                new.pop()
        extents.append(extent)
        for new, old in zip(merged, strides):
            new.append(old[axis])
    return extents, merged
