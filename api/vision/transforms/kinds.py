"""The three kinds of image, each of which is edited by its own library. Arguments have been checked by now."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from newir.dygraph import Tensor
from newir.ir.types import Array
from newir.nn import functional
from newir.support.errors import OpError, UnsupportedError, require
from newir.tensor.arguments import choice, refuse
from newir.tensor.creation import to_tensor
from newir.utils import try_import

#: A Pillow image, an array or a tensor. Pillow is optional, so its type cannot be named.
Image: TypeAlias = Any
#: One value for all channels, one for each, or the name of a colour for Pillow.
Fill: TypeAlias = float | Sequence[float] | str
Point: TypeAlias = Sequence[float]


class Margins(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def _turned_hues(hues: Array, turns: float) -> Array:
    """Hues are bytes, which wrap around."""
    return hues + np.uint8(int(turns * 255) % 256)


class PillowImage:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._pillow = try_import("PIL.Image")
        self.width, self.height = image.size

    def _resampling(self, interpolation: str) -> object:
        choice("interpolation", interpolation, ["nearest", "bilinear", "bicubic", "box", "lanczos", "hamming"])
        return self._pillow.Resampling[interpolation.upper()]

    def _colour(self, fill: Fill) -> object:
        if isinstance(fill, str):
            return fill
        bands = len(self._image.getbands())
        colour = tuple(fill) if isinstance(fill, Sequence) else (fill,) * bands
        return colour[0] if bands == 1 else colour

    def array(self) -> Array:
        image = self._image.convert("L") if self._image.mode == "1" else self._image
        return np.atleast_3d(np.asarray(image, np.int32 if image.mode.startswith("I") else None))

    def resize(self, height: int, width: int, interpolation: str) -> Image:
        return self._image.resize((width, height), self._resampling(interpolation))

    def crop(self, top: int, left: int, height: int, width: int) -> Image:
        return self._image.crop((left, top, left + width, top + height))

    def flip(self, is_vertical: bool) -> Image:
        return self._image.transpose(self._pillow.Transpose["FLIP_TOP_BOTTOM" if is_vertical else "FLIP_LEFT_RIGHT"])

    def pad(self, margins: Margins, fill: Fill, mode: str) -> Image:
        if mode == "constant":
            return try_import("PIL.ImageOps").expand(self._image, margins, self._colour(fill))
        return self._with_pixels(ArrayImage(np.asarray(self._image)).pad(margins, fill, mode))

    def erase(self, rows: slice, columns: slice, value: object, inplace: bool) -> Image:
        return self._with_pixels(ArrayImage(np.asarray(self._image)).erase(rows, columns, value, inplace=False))

    def _with_pixels(self, pixels: Array) -> Image:
        """An image of the same mode and palette."""
        height, width = pixels.shape[:2]
        result = self._image.crop((0, 0, width, height))
        result.frombytes(self._pillow.fromarray(pixels).tobytes())
        return result

    def rotate(self, angle: float, interpolation: str, expand: bool, center: Point | None, fill: Fill) -> Image:
        pivot = None if center is None else tuple(center)
        return self._image.rotate(angle, self._resampling(interpolation), expand, pivot, fillcolor=self._colour(fill))

    def grayscale(self, channels: int) -> Image:
        return self._image.convert("L").convert("L" if channels == 1 else "RGB")

    def brightness(self, factor: float) -> Image:
        return try_import("PIL.ImageEnhance").Brightness(self._image).enhance(factor)

    def contrast(self, factor: float) -> Image:
        return try_import("PIL.ImageEnhance").Contrast(self._image).enhance(factor)

    def saturation(self, factor: float) -> Image:
        return try_import("PIL.ImageEnhance").Color(self._image).enhance(factor)

    def hue(self, turns: float) -> Image:
        if len(self._image.getbands()) == 1:
            return self._image
        hsv = np.array(self._image.convert("HSV"))
        hsv[..., 0] = _turned_hues(hsv[..., 0], turns)
        return self._pillow.frombytes("HSV", self._image.size, hsv.tobytes()).convert(self._image.mode)


class ArrayImage:
    #: Paddle stretches an array's contrast about this level, whatever the image's mean.
    _CONTRAST_PIVOT = 74

    def __init__(self, image: Array) -> None:
        require(image.ndim in (2, 3), f"an image is [height, width, channels], got the shape {list(image.shape)}")
        self._image = image
        self.height, self.width = image.shape[:2]

    @property
    def _opencv(self) -> ModuleType:
        return try_import("cv2")

    def _resampling(self, interpolation: str) -> int:
        names = {"nearest": "NEAREST", "bilinear": "LINEAR", "bicubic": "CUBIC", "area": "AREA", "lanczos": "LANCZOS4"}
        return int(getattr(self._opencv, f"INTER_{names[choice('interpolation', interpolation, names)]}"))

    def _with_rank(self, result: Array) -> Array:
        """OpenCV drops an axis of one channel."""
        return result.reshape(result.shape[:2] + self._image.shape[2:])

    def _is_grey(self) -> bool:
        return bool(self.array().shape[2] == 1)

    def _bytes(self) -> Array:
        require(self._image.dtype == np.uint8, f"colours are adjusted in arrays of uint8, got {self._image.dtype}")
        return self._image

    def array(self) -> Array:
        return np.atleast_3d(self._image)

    def resize(self, height: int, width: int, interpolation: str) -> Array:
        resampling = self._resampling(interpolation)
        return self._with_rank(self._opencv.resize(self._image, (width, height), interpolation=resampling))

    def crop(self, top: int, left: int, height: int, width: int) -> Array:
        return self._image[_span(top, height, self.height), _span(left, width, self.width)]

    def flip(self, is_vertical: bool) -> Array:
        return np.flip(self._image, 0 if is_vertical else 1).copy()

    def pad(self, margins: Margins, fill: Fill, mode: Any) -> Array:
        widths = [(margins.top, margins.bottom), (margins.left, margins.right), (0, 0)]
        padded = np.pad(self._image, widths[: self._image.ndim], mode)
        if mode == "constant":
            padded[...] = fill
            padded[margins.top :, margins.left :][: self.height, : self.width] = self._image
        return padded

    def erase(self, rows: slice, columns: slice, value: object, inplace: bool) -> Array:
        result = self._image if inplace else self._image.copy()
        np.atleast_3d(result)[rows, columns] = value
        return result

    def rotate(self, angle: float, interpolation: str, expand: bool, center: Point | None, fill: Fill) -> Array:
        size = np.array([self.width, self.height])
        matrix = self._opencv.getRotationMatrix2D(tuple(size / 2 if center is None else center), angle, 1)
        if expand:
            corners = np.array([[0, self.width, 0, self.width], [0, 0, self.height, self.height], [1, 1, 1, 1]])
            turned = np.round(matrix @ corners, 9)  # or a right angle would gain a pixel
            bounds = (np.ceil(turned.max(axis=1)) - np.floor(turned.min(axis=1))).astype(int)
            matrix[:, 2] += (bounds - size) / 2
            size = bounds
        colour = np.broadcast_to(np.array(fill, float), self.array().shape[2]).tolist()
        flags = self._resampling(interpolation)
        return self._with_rank(
            self._opencv.warpAffine(self._image, matrix, size.tolist(), flags=flags, borderValue=colour)
        )

    def grayscale(self, channels: int) -> Array:
        grey = self._image if self._is_grey() else self._opencv.cvtColor(self._image, self._opencv.COLOR_RGB2GRAY)
        return np.atleast_3d(grey).repeat(channels, axis=2)

    def _stretched(self, pivot: float, factor: float) -> Array:
        levels = (np.arange(256) - pivot) * factor + pivot
        return levels.clip(0, 255).astype(np.uint8)[self._bytes()]

    def brightness(self, factor: float) -> Array:
        return self._stretched(0, factor)

    def contrast(self, factor: float) -> Array:
        return self._stretched(self._CONTRAST_PIVOT, factor)

    def saturation(self, factor: float) -> Array:
        if self._is_grey():
            return self._image
        colours = self._bytes().astype(np.float32)
        grey = np.atleast_3d(self._opencv.cvtColor(colours, self._opencv.COLOR_BGR2GRAY))
        return (colours * factor + grey * (1 - factor)).clip(0, 255).astype(np.uint8)

    def hue(self, turns: float) -> Array:
        if self._is_grey():
            return self._image
        hsv = self._opencv.cvtColor(self._bytes(), self._opencv.COLOR_BGR2HSV_FULL)
        hsv[..., 0] = _turned_hues(hsv[..., 0], turns)
        return self._opencv.cvtColor(hsv, self._opencv.COLOR_HSV2BGR_FULL)


class TensorImage:
    _LUMA = (0.2989, 0.587, 0.114)

    def __init__(self, image: Tensor) -> None:
        require(image.ndim == 3, f"an image's tensor is [channels, height, width], got the shape {image.shape}")
        self._image = image
        self._channels, self.height, self.width = image.shape

    def array(self) -> Array:
        return self._image.numpy().transpose(1, 2, 0)

    def resize(self, height: int, width: int, interpolation: str) -> Image:
        return functional.interpolate(self._image[None], [height, width], mode=interpolation)[0]

    def crop(self, top: int, left: int, height: int, width: int) -> Image:
        return self._image[:, _span(top, height, self.height), _span(left, width, self.width)]

    def flip(self, is_vertical: bool) -> Image:
        return self._image.flip(1 if is_vertical else 2)

    def pad(self, margins: Margins, fill: Any, mode: str) -> Image:
        refuse(mode == "symmetric", "symmetric padding of a tensor")
        refuse(isinstance(fill, Sequence), "padding a tensor with more than one value")
        widths = [margins.left, margins.right, margins.top, margins.bottom]
        return functional.pad(self._image[None], widths, "replicate" if mode == "edge" else mode, float(fill))[0]

    def erase(self, rows: slice, columns: slice, value: object, inplace: bool) -> Image:
        result = self._image if inplace else self._image.clone()
        result[:, rows, columns] = value
        return result

    def rotate(self, angle: float, interpolation: str, expand: bool, center: Point | None, fill: Fill) -> NoReturn:
        raise UnsupportedError("newir does not rotate a tensor; rotate the image before ToTensor")

    def grayscale(self, channels: int) -> Image:
        return self._grey().astype(self._image.dtype).expand([channels, self.height, self.width])

    def _real(self) -> Image:
        return self._image if self._image.dtype.kind == "f" else self._image.astype("float32")

    def _grey(self) -> Image:
        colours = self._real()
        if self._channels == 1:
            return colours
        require(self._channels == 3, f"an image's tensor has 1 or 3 channels, got the shape {colours.shape}")
        weights = to_tensor(self._LUMA, colours.dtype, colours.place).reshape([3, 1, 1])
        return (colours * weights).sum(0, keepdim=True)

    def _stretched(self, pivot: Tensor | float, factor: float) -> Image:
        white = 1.0 if self._image.dtype.kind == "f" else 255.0
        return ((self._real() - pivot) * factor + pivot).clip(0.0, white).astype(self._image.dtype)

    def brightness(self, factor: float) -> Image:
        return self._stretched(0.0, factor)

    def contrast(self, factor: float) -> Image:
        return self._stretched(self._grey().mean(), factor)

    def saturation(self, factor: float) -> Image:
        return self._stretched(self._grey(), factor)

    def hue(self, turns: float) -> NoReturn:
        raise UnsupportedError("newir does not change the hue of a tensor; change it before ToTensor")


def _span(start: int, length: int, size: int) -> slice:
    """A slice that reached outside would silently give a smaller image."""
    require(0 <= start <= size - length, f"a crop of {length} pixels from {start} does not fit in a side of {size}")
    return slice(start, start + length)


def kind_of(image: Image) -> PillowImage | ArrayImage | TensorImage:
    if isinstance(image, np.ndarray):
        return ArrayImage(image)
    if isinstance(image, Tensor):
        return TensorImage(image)
    pillow = sys.modules.get("PIL.Image")
    if pillow is not None and isinstance(image, pillow.Image):
        return PillowImage(image)
    raise OpError(f"an image is a Pillow image, an array or a tensor, got a {type(image).__name__}")
