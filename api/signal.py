"""Paddle's `signal`: frames, and the short-time Fourier transform."""

from __future__ import annotations

import numpy as np

from newir.absent import missing_from
from newir.dygraph import Tensor, ops
from newir.dygraph.writes import is_eager
from newir.fft import fft, ifft, irfft, rfft
from newir.ir.rules.shapes import real_dtype
from newir.ir.types import DType
from newir.nn.functional import pad
from newir.support.errors import require
from newir.tensor.arguments import Name, choice

__all__ = ["frame", "istft", "overlap_add", "stft"]
__getattr__ = missing_from(__name__)


def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1, name: Name = None) -> Tensor:
    return ops.frame(x, frame_length=frame_length, hop_length=hop_length, axis=axis)


def overlap_add(x: Tensor, hop_length: int, axis: int = -1, name: Name = None) -> Tensor:
    return ops.overlap_add(x, hop_length=hop_length, axis=axis)


def _window_column(window: Tensor | None, length: int | None, n_fft: int, dtype: DType) -> Tensor:
    """The window in the middle of a frame of zeros, shaped to weigh `[batch, samples, frames]`."""
    length = n_fft if length is None else length
    require(0 < length <= n_fft, f"win_length must be from 1 to n_fft = {n_fft}, got {length}")
    if window is None:
        window = ops.assign(np.ones(length, real_dtype(dtype)))
    require(window._type.dims in ((length,), (None,)), f"the window must be {length} numbers, got {window._type}")
    before = (n_fft - length) // 2
    return ops.unsqueeze(ops.pad(window, 0.0, paddings=[before, n_fft - length - before]), [1])


def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    name: Name = None,
) -> Tensor:
    """The spectrum of each frame of a signal or a batch of them, as `[..., frequencies, frames]`."""
    require(x.ndim in (1, 2), f"x must be a signal or a batch of them, got {x._type}")
    if center:
        mode = choice("pad_mode", pad_mode, ["constant", "reflect"])
        channels = ops.unsqueeze(x, [0] * (3 - x.ndim))
        x = ops.squeeze(pad(channels, [n_fft // 2] * 2, mode, data_format="NCL"), list(range(3 - x.ndim)))
    frames = frame(x, n_fft, n_fft // 4 if hop_length is None else hop_length)
    frames = frames * _window_column(window, win_length, n_fft, x.dtype)
    is_real = frames.dtype.kind != "c"
    require(is_real or not onesided, "a complex signal has no one-sided spectrum")
    transform = rfft if is_real and onesided in (None, True) else fft
    return transform(frames, axis=-2, norm="ortho" if normalized else "backward")


def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
    name: Name = None,
) -> Tensor:
    """The signal whose `stft` is closest to x."""
    frequencies = n_fft // 2 + 1 if onesided else n_fft
    require(
        x.ndim in (2, 3) and x._type.dims[-2] in (frequencies, None),
        f"x must have {frequencies} frequencies, got {x._type}",
    )
    require(not (return_complex and onesided), "a one-sided spectrum gives no complex signal")
    hop_length = n_fft // 4 if hop_length is None else hop_length
    weights = _window_column(window, win_length, n_fft, x.dtype)
    frames = (ifft if return_complex else irfft)(x, n_fft, -2, "ortho" if normalized else "backward")
    signal = overlap_add(frames * weights, hop_length)
    coverage = overlap_add(ops.expand(weights * weights, [n_fft, x.shape[-1]]), hop_length)

    start = n_fft // 2 if center else 0
    end = start + length if length is not None else -start or 2**31 - 1
    signal, coverage = (ops.slice(each, [start], [end], axes=[each.ndim - 1]) for each in (signal, coverage))
    if is_eager(coverage):
        require((abs(coverage) >= 1e-11).all(), "the windows leave a gap, so the signal cannot be recovered")
    return signal / coverage
