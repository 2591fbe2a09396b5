"""The steps that take a decoded picture to a model's input."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from newir.ir.types import F32, Array
from newir.pictures import sizes
from newir.pictures.files import optional
from newir.pictures.sizes import Rule, Size
from newir.support.errors import FeedError
from newir.support.limits import require_holdable

#: The interpolations of each library, with the names of its constants. OpenCV's are in the order of their numbers.
OPENCV = {"nearest": "NEAREST", "bilinear": "LINEAR", "bicubic": "CUBIC", "area": "AREA", "lanczos": "LANCZOS4"}
PILLOW = {name: name.upper() for name in ("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming")}


@dataclass
class Picture:
    """A picture on its way. Detectors are told `resized` and `scale`, so that they can map their boxes back."""

    #: [height, width, channels]
    pixels: Array
    #: Its size after the last resizing, without padding.
    resized: Size
    #: The factors by which its height and its width have been resized.
    scale: tuple[float, float] = (1.0, 1.0)
    #: What has been done, in words.
    notes: list[str] = field(default_factory=list)

    @property
    def size(self) -> Size:
        return Size(*self.pixels.shape[:2])


class Step(Protocol):
    def apply(self, picture: Picture) -> None: ...


def _require_possible(picture: Picture, new: Size) -> None:
    if min(new) < 1:
        raise FeedError(f"a picture of {picture.size} is too thin to resize: it would become {new}")
    require_holdable([*new, picture.pixels.shape[2]], F32, "the picture")


@dataclass(frozen=True)
class Resize:
    """Resize with the library that the toolkit uses: OpenCV and Pillow give different pixels for one interpolation."""

    rule: Rule
    interpolation: str = "bilinear"
    by_pillow: bool = False

    def apply(self, picture: Picture) -> None:
        old = picture.size
        new = self.rule(old)
        _require_possible(picture, new)
        if new != old:
            resample = self._with_pillow if self.by_pillow else self._with_opencv
            _replace(picture, resample(picture.pixels, new), (new.height / old.height, new.width / old.width))
            picture.notes.append(f"resized it to {new} ({'Pillow, ' * self.by_pillow}{self.interpolation})")

    def _with_opencv(self, pixels: Array, new: Size) -> Array:
        resized: Array = optional("cv2").resize(pixels, new[::-1], interpolation=_opencv_flag(self.interpolation))
        return resized

    def _with_pillow(self, pixels: Array, new: Size) -> Array:
        pillow = optional("PIL.Image")
        resampling = pillow.Resampling[PILLOW[self.interpolation]]
        planes = [pillow.fromarray(plane).resize(new[::-1], resampling) for plane in pixels.transpose(2, 0, 1)]
        return np.stack(planes, axis=2)


@dataclass(frozen=True)
class ScaleWithin:
    """Resize both axes by one factor, as PaddleDetection does. It samples by that factor, not by the rounded sizes."""

    box: Size
    interpolation: str

    def apply(self, picture: Picture) -> None:
        factor = sizes.factor_within(picture.size, self.box)
        _require_possible(picture, picture.size.scaled(factor))
        flag = _opencv_flag(self.interpolation)
        pixels = optional("cv2").resize(picture.pixels, None, fx=factor, fy=factor, interpolation=flag)
        _replace(picture, pixels, (factor, factor))
        picture.notes.append(f"resized it to {picture.size} ({self.interpolation})")


def _opencv_flag(interpolation: str) -> int:
    return int(getattr(optional("cv2"), f"INTER_{OPENCV[interpolation]}"))


def _replace(picture: Picture, pixels: Array, factors: tuple[float, float]) -> None:
    picture.pixels = np.atleast_3d(pixels)  # OpenCV drops an axis of one channel
    picture.resized = picture.size
    picture.scale = (picture.scale[0] * factors[0], picture.scale[1] * factors[1])


@dataclass(frozen=True)
class CropCentre:
    size: Size

    def apply(self, picture: Picture) -> None:
        top = (picture.size.height - self.size.height) // 2
        left = (picture.size.width - self.size.width) // 2
        if min(top, left) < 0:
            raise FeedError(f"a picture of {picture.size} is too small to crop to {self.size}")
        picture.pixels = picture.pixels[top : top + self.size.height, left : left + self.size.width]
        picture.notes.append(f"cropped its centre to {self.size}")


@dataclass(frozen=True)
class Pad:
    """Pad the bottom and the right, up to at least `size` and then to a multiple. `fill` may be per channel."""

    size: Size = Size(1, 1)  # noqa: RUF009  (it is a tuple)
    multiple: int = 1
    fill: tuple[float, ...] = (0.0,)
    #: Leave alone a picture whose height and width add up to this many pixels or more.
    only_below: int | None = None

    def apply(self, picture: Picture) -> None:
        old = picture.size
        new = Size(*map(max, old, self.size)).rounded_up(self.multiple)
        if new == old or (self.only_below and sum(old) >= self.only_below):
            return
        _require_possible(picture, new)
        channels = picture.pixels.shape[2]
        canvas = np.empty((*new, channels), F32 if any(self.fill) else picture.pixels.dtype)
        canvas[...] = _per_channel(self.fill, channels, "padding values")
        canvas[: old.height, : old.width] = picture.pixels
        picture.pixels = canvas
        picture.notes.append(f"padded it to {new}")


@dataclass(frozen=True)
class ToFloat:
    """So that resizing does not round to whole levels."""

    def apply(self, picture: Picture) -> None:
        picture.pixels = picture.pixels.astype(F32)


@dataclass(frozen=True)
class Normalize:
    """(pixel / divisor - mean) / std. Each of `mean` and `std` is one value, or one for each channel."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    divisor: float = 255.0

    def apply(self, picture: Picture) -> None:
        channels = picture.pixels.shape[2]
        scaled = picture.pixels.astype(F32) / np.float32(self.divisor)
        centred = scaled - _per_channel(self.mean, channels, "means")
        picture.pixels = centred / _per_channel(self.std, channels, "standard deviations")
        formula = "pixel" if self.divisor == 1 else f"pixel / {self.divisor:.5g}"
        if any(self.mean) or set(self.std) != {1}:
            formula = f"({formula} - {_listed(self.mean)}) / {_listed(self.std)}"
        picture.notes.append("kept the values from 0 to 255" if formula == "pixel" else f"computed {formula}")


def _per_channel(values: tuple[float, ...], channels: int, what: str) -> Array:
    if len(set(values)) == 1:
        return np.array(values[0], F32)
    if len(values) != channels:
        raise FeedError(f"there are {len(values)} {what}, {_listed(values)}, but the model takes {channels} channel(s)")
    return np.array(values, F32)


def _listed(values: tuple[float, ...]) -> str:
    return f"{values[0]:g}" if len(set(values)) == 1 else f"[{', '.join(f'{value:g}' for value in values)}]"
