"""The geometry of sliding windows, shared by convolution and pooling in any number of dimensions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from newir.ir.signature import Xp
from newir.ir.types import F32, Array, Dim
from newir.support.errors import OpError
from newir.support.limits import require_holdable, timed

T = TypeVar("T")
Padding: TypeAlias = Literal["EXPLICIT", "SAME", "VALID"]
Layout2d: TypeAlias = Literal["NCHW", "NHWC"]
Layout3d: TypeAlias = Literal["NCDHW", "NDHWC", "NCHW", "NHWC"]  # files use both spellings


class Window(NamedTuple):
    """A window's course along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, extent: int, *, ceil: bool = False) -> int:
        room = extent + self.before + self.after - self.span + (self.stride - 1 if ceil else 0)
        # Paddle's division truncates, so a window less than a stride too large still has one position.
        count = int(room / self.stride) + 1
        if count < 1:
            raise OpError(f"a window of {self.span} does not fit in {extent} with padding {self.before}, {self.after}")
        return count


def windows(
    extents: Sequence[Dim],
    sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
    dilations: Sequence[int] | None = None,
) -> list[Window]:
    """The window along each axis, from an op's attributes.

    SAME and VALID override `paddings`. SAME puts the odd pixel last, and resets the dilation.
    """
    count = len(extents)
    dilations = [1] * count if dilations is None else dilations
    for name, values in (("the window", sizes), ("strides", strides), ("dilations", dilations)):
        if len(values) != count or min(values) < 1:
            raise OpError(f"{name} must be {count} positive numbers, got {list(values)}")
    require_holdable(sizes, F32, "the window")
    if algorithm == "SAME":
        pads = [max((-(-(n or 1) // s) - 1) * s + k - (n or 1), 0) for n, k, s in zip(extents, sizes, strides)]
        return [Window(k, s, 1, pad // 2, pad - pad // 2) for k, s, pad in zip(sizes, strides, pads)]
    if algorithm == "VALID":
        paddings = [0] * count
    if len(paddings) not in (count, 2 * count) or min(paddings) < 0:
        raise OpError(f"paddings must be {count} or {2 * count} numbers, none negative, got {list(paddings)}")
    before, after = (paddings, paddings) if len(paddings) == count else (paddings[::2], paddings[1::2])
    grown = [(extent or 0) + low + high for extent, low, high in zip(extents, before, after)]
    require_holdable(grown, F32, "the padded image")
    return list(map(Window, sizes, strides, dilations, before, after))


def split_layout(shape: Sequence[T], layout: str) -> tuple[T, T, tuple[T, ...]]:
    """The batch, the channels and the spatial extents."""
    return (shape[0], shape[-1], tuple(shape[1:-1])) if layout[-1] == "C" else (shape[0], shape[1], tuple(shape[2:]))


def join_layout(batch: T, channels: T, extents: Sequence[T], layout: str) -> tuple[T, ...]:
    return (batch, *extents, channels) if layout[-1] == "C" else (batch, channels, *extents)


def to_channels_first(xp: Xp, x: Array, layout: str) -> Array:
    return xp.moveaxis(x, -1, 1) if layout[-1] == "C" else x


def from_channels_first(xp: Xp, x: Array, layout: str) -> Array:
    return xp.moveaxis(x, 1, -1) if layout[-1] == "C" else x


def padded(xp: Xp, x: Array, axes: Sequence[Window], counts: Sequence[int], fill: Any = 0) -> Array:
    """A channels-first array with room for `counts` positions of the window."""
    pads = [
        (w.before, max((n - 1) * w.stride + w.span - w.before - e, 0)) for w, n, e in zip(axes, counts, x.shape[2:])
    ]
    return xp.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill) if any(map(any, pads)) else x


def taps(axes: Sequence[Window], counts: Sequence[int]) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...]]]:
    """Each offset in the window, and the index of what it covers in a padded array over all positions."""
    for offset in timed(itertools.product(*(range(window.size) for window in axes))):
        starts = [tap * window.dilation for tap, window in zip(offset, axes)]
        yield offset, (..., *(slice(s, s + n * w.stride, w.stride) for s, n, w in zip(starts, counts, axes)))
