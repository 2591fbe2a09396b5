"""The edits as objects, for a data set. The random ones draw from `random` and `numpy.random`, as Paddle's do."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from newir.dygraph import Tensor
from newir.support.errors import require
from newir.tensor.arguments import per_axis
from newir.tensor.creation import to_tensor
from newir.vision.transforms import functional
from newir.vision.transforms.functional import PerChannel, Size
from newir.vision.transforms.kinds import Fill, Image, Point, kind_of

__all__ = [
    "BaseTransform", "BrightnessTransform", "CenterCrop", "ColorJitter", "Compose", "ContrastTransform", "Grayscale",
    "HueTransform", "Normalize", "Pad", "RandomCrop", "RandomErasing", "RandomHorizontalFlip", "RandomResizedCrop",
    "RandomRotation", "RandomVerticalFlip", "Resize", "SaturationTransform", "ToTensor", "Transpose",
]  # fmt: skip

Keys: TypeAlias = Sequence[str] | None
#: The least and the most, or one number for as much to either side of no change.
Spread: TypeAlias = float | Sequence[float]

#: How many random rectangles are tried for one that fits in the image.
_ATTEMPTS = 10


class Compose:
    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data


class BaseTransform:
    """Takes an image, or a tuple whose first fields are of the kinds that `keys` names. Further fields pass through.

    A subclass has a method `_apply_KIND` for each kind. What its `_get_params` returns is in `params` meanwhile.
    """

    def __init__(self, keys: Keys = None) -> None:
        self.keys = ("image",) if keys is None else keys
        self.params: object = None
        for key in self.keys:
            require(hasattr(self, f"_apply_{key}"), f"{type(self).__name__} cannot transform a field of {key!r}")

    def _get_params(self, inputs: tuple[Any, ...]) -> object:
        return None

    def __call__(self, inputs: Any) -> Any:
        fields = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(fields)
        results = [getattr(self, f"_apply_{key}")(field) for key, field in zip(self.keys, fields)]
        results += fields[len(results) :]
        return results[0] if len(results) == 1 else tuple(results)

    def _apply_image(self, img: Image) -> Image:
        raise NotImplementedError(f"{type(self).__name__} has no _apply_image method")


class ToTensor(BaseTransform):
    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: Image) -> Tensor:
        return functional.to_tensor(img, self.data_format)


class Normalize(BaseTransform):
    def __init__(
        self,
        mean: PerChannel = 0.0,
        std: PerChannel = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.mean = mean
        self.std = std
        self.data_format = data_format
        self.to_rgb = to_rgb

    def _apply_image(self, img: Image) -> Image:
        return functional.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


class Transpose(BaseTransform):
    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: Image) -> Image:
        pixels = img if isinstance(img, Tensor) else kind_of(img).array()
        return pixels.transpose(self.order)


class Resize(BaseTransform):
    def __init__(self, size: Size, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = size
        self.interpolation = interpolation

    def _apply_image(self, img: Image) -> Image:
        return functional.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    def __init__(self, size: Size, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = per_axis(size, 2, "size")

    def _apply_image(self, img: Image) -> Image:
        return functional.center_crop(img, self.size)


class Pad(BaseTransform):
    def __init__(
        self, padding: int | Sequence[int], fill: Fill = 0, padding_mode: str = "constant", keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.padding = padding
        self.fill = fill
        self.padding_mode = padding_mode

    def _apply_image(self, img: Image) -> Image:
        return functional.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Image) -> Image:
        return functional.to_grayscale(img, self.num_output_channels)


class _Sometimes(BaseTransform):
    """Edits an image with the chance `prob`."""

    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        require(0 <= prob <= 1, f"prob must be from 0 to 1, got {prob}")
        self.prob = prob

    def _edit(self, img: Image) -> Image:
        raise NotImplementedError

    def _apply_image(self, img: Image) -> Image:
        return self._edit(img) if random.random() < self.prob else img


class RandomHorizontalFlip(_Sometimes):
    def _edit(self, img: Image) -> Image:
        return functional.hflip(img)


class RandomVerticalFlip(_Sometimes):
    def _edit(self, img: Image) -> Image:
        return functional.vflip(img)


class RandomErasing(_Sometimes):
    """Fills a rectangle, of a share `scale` of the area, with `value` or with "random" noise."""

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Fill = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(prob, keys)
        require(not isinstance(value, str) or value == "random", f"value must be numbers or 'random', got {value!r}")
        self.scale = _interval("scale", scale, 0, 1)
        self.ratio = _interval("ratio", ratio, 0, math.inf)
        self.value = value
        self.inplace = inplace

    def _edit(self, img: Image) -> Image:
        image = kind_of(img)
        for height, width in _rectangles(image.height * image.width, self.scale, self.ratio):
            if height < image.height and width < image.width:
                patch = self._patch(img, height, width)
                top = np.random.randint(image.height - height + 1)
                left = np.random.randint(image.width - width + 1)
                return functional.erase(img, top, left, height, width, patch, self.inplace)
        return img

    def _patch(self, img: Image, height: int, width: int) -> object:
        if isinstance(self.value, str):
            noise = np.random.normal(size=(height, width, kind_of(img).array().shape[2]))
            patch = noise if isinstance(img, Tensor) else noise * 255
        else:
            patch = np.reshape(self.value, (1, 1, -1))
        return to_tensor(patch.transpose(2, 0, 1), img.dtype, img.place) if isinstance(img, Tensor) else patch


class RandomCrop(BaseTransform):
    def __init__(
        self,
        size: Size,
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size = per_axis(size, 2, "size")
        self.padding = padding
        self.pad_if_needed = pad_if_needed
        self.fill = fill
        self.padding_mode = padding_mode

    def _apply_image(self, img: Image) -> Image:
        height, width = self.size
        if self.padding is not None:
            img = functional.pad(img, self.padding, self.fill, self.padding_mode)
        image = kind_of(img)
        if self.pad_if_needed:
            lacking = [max(width - image.width, 0), max(height - image.height, 0)]
            image = kind_of(functional.pad(img, lacking, self.fill, self.padding_mode))
        fits = height <= image.height and width <= image.width
        require(fits, f"a crop of {self.size} does not fit in {[image.height, image.width]}; see pad_if_needed")
        top = random.randint(0, image.height - height)
        left = random.randint(0, image.width - width)
        return image.crop(top, left, height, width)


class RandomResizedCrop(Resize):
    """Resizes a rectangle with a share `scale` of the area, and a width of `ratio` times its height."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(per_axis(size, 2, "size"), interpolation, keys)
        self.scale = _interval("scale", scale, 0, math.inf)
        self.ratio = _interval("ratio", ratio, 0, math.inf)

    def _apply_image(self, img: Image) -> Image:
        return super()._apply_image(self._cropped(img))

    def _cropped(self, img: Image) -> Image:
        image = kind_of(img)
        for width, height in _rectangles(image.height * image.width, self.scale, self.ratio):
            if 0 < height <= image.height and 0 < width <= image.width:
                top = random.randint(0, image.height - height)
                left = random.randint(0, image.width - width)
                return image.crop(top, left, height, width)
        # None did, so take the largest central one whose proportions are allowed.
        narrowest, widest = self.ratio
        height = min(image.height, round(image.width / narrowest))
        width = min(image.width, round(image.height * widest))
        return image.crop((image.height - height) // 2, (image.width - width) // 2, height, width)


class RandomRotation(BaseTransform):
    def __init__(
        self,
        degrees: Spread,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Point | None = None,
        fill: Fill = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        both_ways = degrees if isinstance(degrees, Sequence) else (-degrees, degrees)
        self.degrees = _interval("degrees", both_ways, -math.inf, math.inf)
        self.interpolation = interpolation
        self.expand = expand
        self.center = center
        self.fill = fill

    def _apply_image(self, img: Image) -> Image:
        angle = random.uniform(*self.degrees)
        return functional.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class _Jitter(BaseTransform):
    """Adjusts one quality of the colours by a random factor."""

    _adjust: ClassVar[Callable[[Image, float], Image]]
    _UNCHANGED: ClassVar[float] = 1
    _LIMITS: ClassVar[tuple[float, float]] = (0, math.inf)

    def __init__(self, value: Spread, keys: Keys = None) -> None:
        super().__init__(keys)
        least, most = self._LIMITS
        if not isinstance(value, Sequence):
            value = (max(self._UNCHANGED - value, least), self._UNCHANGED + value)
        self.value = _interval(f"the range of a {type(self).__name__}", value, least, most)

    def _apply_image(self, img: Image) -> Image:
        if self.value == (self._UNCHANGED, self._UNCHANGED):
            return img
        return type(self)._adjust(img, random.uniform(*self.value))


class BrightnessTransform(_Jitter):
    _adjust = functional.adjust_brightness


class ContrastTransform(_Jitter):
    _adjust = functional.adjust_contrast


class SaturationTransform(_Jitter):
    _adjust = functional.adjust_saturation


class HueTransform(_Jitter):
    _adjust = functional.adjust_hue
    _UNCHANGED = 0
    _LIMITS = (-0.5, 0.5)


class ColorJitter(BaseTransform):
    """The four adjustments of colour, in a random order."""

    def __init__(
        self, brightness: Spread = 0, contrast: Spread = 0, saturation: Spread = 0, hue: Spread = 0, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self._steps = [
            BrightnessTransform(brightness),
            ContrastTransform(contrast),
            SaturationTransform(saturation),
            HueTransform(hue),
        ]

    def _apply_image(self, img: Image) -> Image:
        steps = list(self._steps)
        random.shuffle(steps)
        return Compose(steps)(img)


def _interval(name: str, ends: Sequence[float], least: float, most: float) -> tuple[float, float]:
    is_interval = len(ends) == 2 and least <= ends[0] <= ends[1] <= most
    require(is_interval, f"{name} must be a low and a high number from {least} to {most}, got {ends!r}")
    return ends[0], ends[1]


def _rectangles(area: int, shares: tuple[float, float], ratios: tuple[float, float]) -> Iterator[tuple[int, int]]:
    """Random pairs of sides, with the first in one of these ratios to the second."""
    for _ in range(_ATTEMPTS):
        part = area * np.random.uniform(*shares)
        ratio = math.exp(np.random.uniform(math.log(ratios[0]), math.log(ratios[1])))
        yield round(math.sqrt(part * ratio)), round(math.sqrt(part / ratio))
