"""Discrete Fourier transforms, and cutting a signal into frames and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from newir.ir.rules.adjoints import (
    Gradients,
    count_up_to,
    dim_of,
    dims_of,
    fitted,
    reshape_like,
)
from newir.ir.rules.shapes import (
    axes_in,
    complex_dtype,
    real_dtype,
    same_dim,
    same_dtype,
    with_dim,
)
from newir.ir.samples import Random, f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Ints, Tensor, Xp
from newir.ir.types import Array, Dim, TensorType
from newir.support.errors import require
from newir.support.limits import timed

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

#: The direction that is divided by the number of points. With "ortho" each is divided by the root of that.
Normalization: TypeAlias = Literal["backward", "ortho", "forward"]

_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_COMPLEX = Random(np.dtype("complex64"))


def _transformed_axes(x: TensorType, axes: Ints, *, may_be_empty: bool = False) -> Ints:
    require(x.rank and axes, f"a transform needs an axis, got {list(axes)} of {x}")
    found = axes_in(axes, x.rank)
    require(may_be_empty or all(x.dims[axis] != 0 for axis in found), f"an empty axis has no half spectrum, got {x}")
    return found


@op(
    "pd.fft_c2c",
    host=True,
    samples=[
        sample(_COMPLEX[2, 3, 4], axes=[0, 2]),
        sample(_COMPLEX[5], axes=[0], normalization="ortho", forward=False),
    ],
)
def fft_c2c(x: Tensor, *, axes: Ints, normalization: Normalization = "backward", forward: bool = True) -> Tensor:
    """The transform of a complex tensor over some axes, or its inverse."""
    require(x.kind == "c", f"x must be a complex tensor, got {x}")
    _transformed_axes(x, axes, may_be_empty=True)
    return x.with_shape(x.dims)


@fft_c2c.reference
def _whole_spectrum(xp: Xp, x: Array, *, axes: Ints, normalization: str, forward: bool) -> Array:
    if not x.size:
        return x
    return (xp.fft.fftn if forward else xp.fft.ifftn)(x, axes=axes, norm=normalization)


fft_c2c.gradient(lambda b, dout, **attrs: {"x": b.fft_c2c(dout, **attrs)})  # its matrix is symmetric


@op(
    "pd.fft_r2c",
    host=True,
    samples=[
        sample(f32[2, 3, 4], axes=[2, 1]),
        sample(f64[2, 6], axes=[1], normalization="forward", forward=False),
        sample(f32[5], axes=[0], onesided=False),
    ],
)
def fft_r2c(
    x: FloatTensor,
    *,
    axes: Ints,
    normalization: Normalization = "backward",
    forward: bool = True,
    onesided: bool = True,
) -> Tensor:
    """The transform of a real tensor. `onesided` leaves out the mirrored half of the last of `axes`."""
    last = _transformed_axes(x, axes)[-1]
    points = x.dims[last]
    kept = points // 2 + 1 if onesided and points is not None else points
    return TensorType(complex_dtype(x.dtype), with_dim(x.dims, last, kept))


@fft_r2c.reference
def _half_spectrum(xp: Xp, x: Array, *, axes: Ints, normalization: str, forward: bool, onesided: bool) -> Array:
    if not onesided:
        return _whole_spectrum(xp, x, axes=axes, normalization=normalization, forward=forward)
    if forward:
        return xp.fft.rfftn(x, axes=axes, norm=normalization)
    return xp.fft.rfftn(x, axes=axes, norm=_OPPOSITE[normalization]).conj()


@fft_r2c.gradient
def _half_spectrum_gradient(
    b: Builder, dout: Value, x_like: Value, *, axes: Ints, normalization: str, forward: bool
) -> Gradients:
    whole = fitted(b, dout, axes[-1], dim_of(b, x_like, axes[-1] % x_like.tensor.rank))
    return {"x": b.real(b.fft_c2c(whole, axes=axes, normalization=normalization, forward=forward))}


@op(
    "pd.fft_c2r",
    host=True,
    samples=[
        sample(_COMPLEX[2, 3, 4], axes=[0, 2]),
        sample(_COMPLEX[3, 2], axes=[0], normalization="ortho", forward=True, last_dim_size=5),
    ],
)
def fft_c2r(
    x: Tensor, *, axes: Ints, normalization: Normalization = "backward", forward: bool = False, last_dim_size: int = 0
) -> Tensor:
    """The real signal that has this half spectrum. Unless `last_dim_size` gives its length, that is even."""
    require(x.kind == "c", f"x must be a complex tensor, got {x}")
    last = _transformed_axes(x, axes)[-1]
    half = x.dims[last]
    points = last_dim_size or (half and 2 * (half - 1))
    require(points is None or points > 0, f"a signal cannot have {points} points")
    return TensorType(real_dtype(x.dtype), with_dim(x.dims, last, points))


@fft_c2r.reference
def _real_signal(xp: Xp, x: Array, *, axes: Ints, normalization: str, forward: bool, last_dim_size: int) -> Array:
    sizes = [x.shape[axis] for axis in axes]
    sizes[-1] = last_dim_size or 2 * (sizes[-1] - 1)
    if forward:
        return xp.fft.irfftn(x.conj(), sizes, axes, _OPPOSITE[normalization])
    return xp.fft.irfftn(x, sizes, axes, normalization)


@fft_c2r.gradient
def _real_signal_gradient(
    b: Builder, dout: Value, x_like: Value, *, axes: Ints, normalization: str, forward: bool
) -> Gradients:
    """Each frequency stands for its mirror image too, but for the two that are their own."""
    last = axes[-1] % dout.tensor.rank
    half = b.fft_r2c(dout, axes=axes, normalization=normalization, forward=forward)
    frequencies = count_up_to(b, dim_of(b, half, last))
    is_own_mirror = b.equal(b.remainder(b.scale(frequencies, 2), dim_of(b, dout, last)), 0)
    is_own_mirror = b.reshape(is_own_mirror, [-1, *[1] * (dout.tensor.rank - last - 1)])
    return {"x": fitted(b, b.where(is_own_mirror, half, b.add(half, half)), last, dim_of(b, x_like, last))}


def _frame_count(length: Dim, frame_length: int, hop_length: int) -> Dim:
    require(frame_length > 0 and hop_length > 0, f"frames of {frame_length} cannot be {hop_length} apart")
    require(length is None or frame_length <= length, f"a frame of {frame_length} does not fit in {length}")
    return None if length is None else 1 + (length - frame_length) // hop_length


@op(
    "pd.frame",
    samples=[sample(f32[2, 9], frame_length=4, hop_length=2), sample(f64[7, 2], frame_length=2, hop_length=3, axis=0)],
)
def frame(x: Tensor, *, frame_length: int, hop_length: int, axis: Literal[0, -1] = -1) -> Tensor:
    """Overlapping pieces of a signal. The last axis becomes `[samples, frames]`, or the first `[frames, samples]`."""
    require(x.rank, "a 0-D tensor has no frames")
    count = _frame_count(x.dims[axis], frame_length, hop_length)
    return x.with_shape((count, frame_length, *x.dims[1:]) if axis == 0 else (*x.dims[:-1], frame_length, count))


@frame.reference
def _frames(xp: Xp, x: Array, *, frame_length: int, hop_length: int, axis: int) -> Array:
    starts = xp.arange(0, x.shape[axis] - frame_length + 1, hop_length)
    positions = starts[:, None] + xp.arange(frame_length)
    return xp.take(x, positions if axis == 0 else positions.T, axis)


@frame.gradient
def _frames_gradient(b: Builder, dout: Value, x_like: Value, *, hop_length: int, axis: int) -> Gradients:
    along = axis % x_like.tensor.rank
    return {"x": fitted(b, b.overlap_add(dout, hop_length=hop_length, axis=axis), along, dim_of(b, x_like, along))}


@op("pd.overlap_add", samples=[sample(f32[2, 5, 3], hop_length=2), sample(f64[3, 2, 2], hop_length=3, axis=0)])
def overlap_add(x: Tensor, *, hop_length: int, axis: Literal[0, -1] = -1) -> Tensor:
    """The sum of frames, each `hop_length` after the last. They are laid out as `frame` gives them."""
    require(x.rank >= 2, f"x must have at least 2 dimensions, got {x}")
    require(hop_length > 0, f"hop_length must be positive, got {hop_length}")
    count, samples = x.dims[:2] if axis == 0 else x.dims[:-3:-1]
    require(count != 0, f"there is no frame in {x}")
    length = None if count is None or samples is None else (count - 1) * hop_length + samples
    return x.with_shape((length, *x.dims[2:]) if axis == 0 else (*x.dims[:-2], length))


@overlap_add.reference
def _overlapped(xp: Xp, x: Array, *, hop_length: int, axis: int) -> Array:
    """With the signal in rows of one hop, the frames' first hops all add at once, and so do their second."""
    frames = x if axis == 0 else x.T
    count, samples, *others = frames.shape
    hop_length = hop_length if count > 1 else max(samples, 1)
    row_count = count + samples // hop_length
    rows = xp.zeros((row_count, hop_length, *others), x.dtype)
    for row, start in timed(enumerate(range(0, samples, hop_length))):
        piece = frames[:, start : start + hop_length]
        rows[row : row + count, : piece.shape[1]] += piece
    signal = rows.reshape(row_count * hop_length, *others)[: (count - 1) * hop_length + samples]
    return signal if axis == 0 else signal.T


@overlap_add.gradient
def _overlapped_gradient(b: Builder, dout: Value, x_like: Value, *, hop_length: int, axis: int) -> Gradients:
    dims = dims_of(b, x_like)
    count, samples = dims[:2] if axis == 0 else dims[:-3:-1]
    starts = b.scale(count_up_to(b, count), hop_length)
    steps = count_up_to(b, samples)
    outer, inner = (starts, steps) if axis == 0 else (steps, starts)
    positions = b.reshape(b.add(b.unsqueeze(outer, [1]), inner), [-1])
    return {"x": reshape_like(b, b.index_select(dout, positions, axis=axis), x_like)}


@op(
    "pd.stft",
    ranks={"x": 2, "window": 1},
    samples=[sample(f32[2, 9], f32[4], n_fft=4, hop_length=2, normalized=True)],
)
def stft(
    x: FloatTensor, window: FloatTensor, *, n_fft: int, hop_length: int, normalized: bool = False, onesided: bool = True
) -> Tensor:
    """The transform of each windowed frame, as `[batch, frequencies, frames]`."""
    same_dim(window.dims[0], n_fft, "the window's length and n_fft")
    shape = x.dims[0], n_fft // 2 + 1 if onesided else n_fft, _frame_count(x.dims[1], n_fft, hop_length)
    return TensorType(complex_dtype(same_dtype(x, window)), shape)


@stft.decomposition
def _windowed_spectra(
    b: Builder, x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Value:
    frames = b.multiply(b.frame(x, frame_length=n_fft, hop_length=hop_length), b.unsqueeze(window, [1]))
    return b.fft_r2c(frames, axes=[1], normalization="ortho" if normalized else "backward", onesided=onesided)
