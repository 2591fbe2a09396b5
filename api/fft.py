"""Paddle's `fft`: discrete Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from newir.absent import missing_from
from newir.dygraph import Tensor, ops
from newir.ir.rules.shapes import axes_in, complex_dtype
from newir.support.errors import require
from newir.tensor.arguments import Axes, Name, axis_list
from newir.tensor.dtypes import as_dtype
from newir.tensor.promotion import as_type, inexact

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip
__getattr__ = missing_from(__name__)

Sizes: TypeAlias = Sequence[int] | None


def _chosen_axes(x: Tensor, sizes: Sizes, axes: Sizes) -> list[int]:
    """By default they are all axes, or the last ones if `sizes` has fewer."""
    if axes is None:
        axes = range(-len(sizes or range(x.ndim)), 0)
    is_valid = sizes is None or (len(sizes) == len(axes) and all(size > 0 for size in sizes))
    require(is_valid, f"each of the axes {list(axes)} needs a positive size, got {sizes}")
    return list(axes_in(axes, x.ndim))


def _resized(x: Tensor, sizes: Sizes, axes: Sequence[int]) -> Tensor:
    """Cut short, or filled up with zeros."""
    for axis, size in zip(axes, sizes or ()):
        length = x._type.dims[axis]
        if length is None or length < size:
            paddings = [0] * (2 * x.ndim)
            paddings[2 * axis + 1] = size - (length or 0)
            x = ops.pad(x, 0.0, paddings=paddings)
        if length is None or length > size:
            x = ops.slice(x, [0], [size], axes=[axis])
    return x


def _whole(x: Tensor, sizes: Sizes, axes: Sizes, norm: str, *, forward: bool) -> Tensor:
    axes = _chosen_axes(x, sizes, axes)
    x = _resized(inexact(x), sizes, axes)
    if x.dtype.kind == "c":
        return ops.fft_c2c(x, axes=axes, normalization=norm, forward=forward)
    return ops.fft_r2c(x, axes=axes, normalization=norm, forward=forward, onesided=False)


def _from_real(x: Tensor, sizes: Sizes, axes: Sizes, norm: str, *, forward: bool) -> Tensor:
    axes = _chosen_axes(x, sizes, axes)
    return ops.fft_r2c(_resized(inexact(x), sizes, axes), axes=axes, normalization=norm, forward=forward)


def _to_real(x: Tensor, sizes: Sizes, axes: Sizes, norm: str, *, forward: bool) -> Tensor:
    axes = _chosen_axes(x, sizes, axes)
    x = _resized(inexact(x), sizes and [*sizes[:-1], sizes[-1] // 2 + 1], axes)
    x = as_type(x, complex_dtype(x.dtype))
    return ops.fft_c2r(x, axes=axes, normalization=norm, forward=forward, last_dim_size=sizes[-1] if sizes else 0)


def _one(n: int | None) -> Sizes:
    return None if n is None else [n]


def _two(axes: Sizes) -> Sizes:
    require(axes is None or len(axes) == 2, f"axes must be two, got {axes}")
    return axes


def fft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: Name = None) -> Tensor:
    return _whole(x, _one(n), [axis], norm, forward=True)


def fft2(x: Tensor, s: Sizes = None, axes: Sizes = (-2, -1), norm: str = "backward", name: Name = None) -> Tensor:
    return _whole(x, s, _two(axes), norm, forward=True)


def fftn(x: Tensor, s: Sizes = None, axes: Sizes = None, norm: str = "backward", name: Name = None) -> Tensor:
    return _whole(x, s, axes, norm, forward=True)


def ifft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: Name = None) -> Tensor:
    return _whole(x, _one(n), [axis], norm, forward=False)


def ifft2(x: Tensor, s: Sizes = None, axes: Sizes = (-2, -1), norm: str = "backward", name: Name = None) -> Tensor:
    return _whole(x, s, _two(axes), norm, forward=False)


def ifftn(x: Tensor, s: Sizes = None, axes: Sizes = None, norm: str = "backward", name: Name = None) -> Tensor:
    return _whole(x, s, axes, norm, forward=False)


def rfft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: Name = None) -> Tensor:
    return _from_real(x, _one(n), [axis], norm, forward=True)


def rfft2(x: Tensor, s: Sizes = None, axes: Sizes = (-2, -1), norm: str = "backward", name: Name = None) -> Tensor:
    return _from_real(x, s, _two(axes), norm, forward=True)


def rfftn(x: Tensor, s: Sizes = None, axes: Sizes = None, norm: str = "backward", name: Name = None) -> Tensor:
    return _from_real(x, s, axes, norm, forward=True)


def irfft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: Name = None) -> Tensor:
    return _to_real(x, _one(n), [axis], norm, forward=False)


def irfft2(x: Tensor, s: Sizes = None, axes: Sizes = (-2, -1), norm: str = "backward", name: Name = None) -> Tensor:
    return _to_real(x, s, _two(axes), norm, forward=False)


def irfftn(x: Tensor, s: Sizes = None, axes: Sizes = None, norm: str = "backward", name: Name = None) -> Tensor:
    return _to_real(x, s, axes, norm, forward=False)


def hfft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: Name = None) -> Tensor:
    return _to_real(x, _one(n), [axis], norm, forward=True)


def hfft2(x: Tensor, s: Sizes = None, axes: Sizes = (-2, -1), norm: str = "backward", name: Name = None) -> Tensor:
    return _to_real(x, s, _two(axes), norm, forward=True)


def hfftn(x: Tensor, s: Sizes = None, axes: Sizes = None, norm: str = "backward", name: Name = None) -> Tensor:
    return _to_real(x, s, axes, norm, forward=True)


def ihfft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: Name = None) -> Tensor:
    return _from_real(x, _one(n), [axis], norm, forward=False)


def ihfft2(x: Tensor, s: Sizes = None, axes: Sizes = (-2, -1), norm: str = "backward", name: Name = None) -> Tensor:
    return _from_real(x, s, _two(axes), norm, forward=False)


def ihfftn(x: Tensor, s: Sizes = None, axes: Sizes = None, norm: str = "backward", name: Name = None) -> Tensor:
    return _from_real(x, s, axes, norm, forward=False)


def fftfreq(n: int, d: float = 1.0, dtype: Any = None, name: Name = None) -> Tensor:
    require(n > 0 and d, f"there are no frequencies of {n} points that are {d} apart")
    return ops.assign(np.fft.fftfreq(n, d).astype(as_dtype(dtype)))


def rfftfreq(n: int, d: float = 1.0, dtype: Any = None, name: Name = None) -> Tensor:
    require(n > 0 and d, f"there are no frequencies of {n} points that are {d} apart")
    return ops.assign(np.fft.rfftfreq(n, d).astype(as_dtype(dtype)))


def _shifted(x: Tensor, axes: Axes, direction: int) -> Tensor:
    along = axis_list(range(x.ndim) if axes is None else axes)
    return ops.roll(x, [x.shape[axis] // 2 * direction for axis in along], axis=along)


def fftshift(x: Tensor, axes: Axes = None, name: Name = None) -> Tensor:
    return _shifted(x, axes, 1)


def ifftshift(x: Tensor, axes: Axes = None, name: Name = None) -> Tensor:
    return _shifted(x, axes, -1)
