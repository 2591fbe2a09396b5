"""Each edit of an image, as a function with no randomness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from newir.dygraph import Tensor
from newir.support.errors import require
from newir.tensor import creation
from newir.tensor.arguments import choice, int_list, per_axis
from newir.vision.transforms.kinds import Fill, Image, Margins, Point, kind_of

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "center_crop", "crop", "erase", "hflip",
    "normalize", "pad", "resize", "rotate", "to_grayscale", "to_tensor", "vflip",
]  # fmt: skip

#: One number, or a height and a width.
Size: TypeAlias = int | Sequence[int]
PerChannel: TypeAlias = float | Sequence[float]


def to_tensor(pic: Image, data_format: str = "CHW") -> Tensor:
    """Bytes become float32 from 0 to 1. Other element types are kept."""
    pixels = kind_of(pic).array()
    if pixels.dtype == np.uint8:
        pixels = pixels / np.float32(255)
    return creation.to_tensor(pixels.transpose(2, 0, 1) if _is_channel_first(data_format) else pixels)


def normalize(img: Image, mean: PerChannel, std: PerChannel, data_format: str = "CHW", to_rgb: bool = False) -> Image:
    """`(img - mean) / std`, as a tensor or an array. `to_rgb` first reverses the channels of an array."""
    axis = -3 if _is_channel_first(data_format) else -1
    pixels = img if isinstance(img, Tensor) else np.asarray(img)
    if pixels.ndim == 2:
        pixels = pixels[None] if axis == -3 else pixels[..., None]
    centers = _along_channels("mean", mean, pixels.shape, axis)
    spreads = _along_channels("std", std, pixels.shape, axis)
    if isinstance(pixels, Tensor):
        dtype = np.promote_types(pixels.dtype, np.float32)
        shifted = pixels.astype(dtype) - creation.to_tensor(centers, dtype, pixels.place)
        return shifted / creation.to_tensor(spreads, dtype, pixels.place)
    return ((np.flip(pixels, axis) if to_rgb else pixels) - centers) / spreads


def _along_channels(name: str, values: PerChannel, shape: Sequence[int], axis: int) -> Image:
    vector = np.array(values, np.float32).ravel()
    problem = f"{name} has {len(vector)} values, but an image of {list(shape)} has {shape[axis]} channels"
    require(len(vector) in (1, shape[axis]), f"{problem}; see data_format")
    return vector.reshape([-1] + [1] * (-axis - 1))


def _is_channel_first(data_format: str) -> bool:
    return bool(choice("data_format", data_format.upper(), ["CHW", "HWC"]) == "CHW")


def resize(img: Image, size: Size, interpolation: str = "bilinear") -> Image:
    """One number is the new length of the shorter side, and the proportions are kept."""
    image = kind_of(img)
    if isinstance(size, (Sequence, np.ndarray)):
        height, width = per_axis(size, 2, "size")
    else:
        shorter = min(image.height, image.width)
        height = image.height * size // shorter
        width = image.width * size // shorter
    require(height > 0 and width > 0, f"an image cannot be resized to {size}")
    return image.resize(height, width, interpolation)


def crop(img: Image, top: int, left: int, height: int, width: int) -> Image:
    return kind_of(img).crop(top, left, height, width)


def center_crop(img: Image, output_size: Size) -> Image:
    image = kind_of(img)
    height, width = per_axis(output_size, 2, "size")
    return image.crop(round((image.height - height) / 2), round((image.width - width) / 2), height, width)


def hflip(img: Image) -> Image:
    return kind_of(img).flip(is_vertical=False)


def vflip(img: Image) -> Image:
    return kind_of(img).flip(is_vertical=True)


def pad(img: Image, padding: int | Sequence[int], fill: Fill = 0, padding_mode: str = "constant") -> Image:
    """`padding` is for all sides, or for left and right and then top and bottom, or for left, top, right and bottom."""
    widths = int_list(padding)
    require(len(widths) in (1, 2, 4), f"padding must be 1, 2 or 4 numbers, got {padding!r}")
    choice("padding_mode", padding_mode, ["constant", "edge", "reflect", "symmetric"])
    return kind_of(img).pad(Margins(*widths * (4 // len(widths))), fill, padding_mode)


def erase(img: Image, i: int, j: int, h: int, w: int, v: object, inplace: bool = False) -> Image:
    """Set `h` rows from `i` and `w` columns from `j` to `v`."""
    return kind_of(img).erase(slice(i, i + h), slice(j, j + w), v, inplace)


def rotate(
    img: Image,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Point | None = None,
    fill: Fill = 0,
) -> Image:
    """Anticlockwise, in degrees. With `expand` the result is large enough to hold the corners."""
    return kind_of(img).rotate(angle, interpolation, expand, center, fill)


def to_grayscale(img: Image, num_output_channels: int = 1) -> Image:
    return kind_of(img).grayscale(choice("num_output_channels", num_output_channels, [1, 3]))


def adjust_brightness(img: Image, brightness_factor: float) -> Image:
    return kind_of(img).brightness(_factor(brightness_factor))


def adjust_contrast(img: Image, contrast_factor: float) -> Image:
    return kind_of(img).contrast(_factor(contrast_factor))


def adjust_saturation(img: Image, saturation_factor: float) -> Image:
    return kind_of(img).saturation(_factor(saturation_factor))


def adjust_hue(img: Image, hue_factor: float) -> Image:
    """Turn each hue by this part of the colour circle."""
    require(-0.5 <= hue_factor <= 0.5, f"hue_factor must be from -0.5 to 0.5, got {hue_factor}")
    return kind_of(img).hue(hue_factor)


def _factor(factor: float) -> float:
    """1 changes nothing, and 0 takes all of the quality away."""
    require(factor >= 0, f"the factor cannot be negative, got {factor}")
    return float(factor)
