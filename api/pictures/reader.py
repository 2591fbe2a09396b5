"""Choose how to prepare a picture, from the model's files and the user's options, and make the inputs."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import NamedTuple

import numpy as np

from newir.executor.runtime.feeds import describe
from newir.ir.core import TensorSpec
from newir.ir.types import Array
from newir.pictures import sizes
from newir.pictures.files import decode
from newir.pictures.sizes import Size
from newir.pictures.steps import Normalize, Picture, Resize, Step
from newir.pictures.toolkits import FILE_NAMES, Recipe, read_recipe
from newir.support.errors import FeedError, ModelFileError, OptionError
from newir.support.locks import cached_property
from newir.translator.files.folders import Directory, Folder
from newir.translator.files.layouts import layout_at
from newir.translator.files.sources import BytesSource, FileSource, Source, read

_CHANNELS = (1, 3)


class Prepared(NamedTuple):
    #: The picture's input, and a detector's `im_shape`, `scale_factor` and `im_size` if the model has them.
    feed: dict[str, Array]
    #: What was done to the picture, as a sentence.
    description: str


class _Layout(NamedTuple):
    """How a model's input holds a picture. A size is None where it is free."""

    channels_last: bool
    channels: int
    height: int | None
    width: int | None


class PictureReader:
    """Makes a model's inputs from picture files.

    model:      the model's path. An `inference.yml`, `infer_cfg.yml` or `deploy.yaml` beside it gives the defaults.
    resize:     the height and the width. It replaces all the resizing, cropping and padding in that file.
    mean, std:  one number, or one for each channel. They are for pixels from 0 to 1, unless one of them is above 1,
                in which case they are for pixels from 0 to 255.
    bgr:        whether the model takes blue first.
    preprocess: a file to read in place of the one beside the model, or "none" to read none.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        resize: Sequence[int] | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        bgr: bool | None = None,
        preprocess: str | os.PathLike[str] | None = None,
    ) -> None:
        self._model = model
        self._resize = None if resize is None else _size(resize)
        self._mean = None if mean is None else _numbers("mean", mean)
        self._std = None if std is None else _numbers("std", std)
        self._bgr = bgr
        self._preprocess = preprocess
        if self._std and min(self._std) <= 0:
            raise OptionError(f"std must be positive, got {std!r}")

    def read(self, path: str | os.PathLike[str], inputs: Sequence[TensorSpec], name: str | None = None) -> Prepared:
        """Prepare a picture for the input `name` of a model's `inputs`, by default the only one that can take it."""
        path = os.fspath(path)
        spec = _input_for(path, inputs, name)
        layout = _layout_of(spec)
        assert layout is not None
        recipe = self._recipe
        pixels, notes = decode(path, is_grey=layout.channels == 1)
        original = Size(*pixels.shape[:2])
        picture = Picture(pixels[..., ::-1] if recipe.bgr else pixels, original, notes=notes)
        try:
            for step in recipe.steps if self._settings_file else _with_defaults(recipe.steps, spec, layout):
                step.apply(picture)
            feed = {spec.name: _as_input(picture, spec, layout)}
        except FeedError as error:
            raise FeedError(f"cannot prepare {path}: {error}") from error

        facts = {"im_shape": picture.resized, "scale_factor": picture.scale, "im_size": original}
        for other in inputs:
            if other.name in facts and other.shape and other.shape[1:] == (2,):
                feed[other.name] = np.array([facts[other.name]], other.dtype)
        colours = "grey" if layout.channels == 1 else "BGR" if recipe.bgr else "RGB"
        done = ", ".join([f"Read {path} ({original}) as {colours}", *picture.notes])
        source = f", following {self._settings_file.name}" if self._settings_file else ""
        return Prepared(feed, f"{done}{source}. That gave {', '.join(map(repr, feed))}.")

    @cached_property
    def _settings_file(self) -> Source | None:
        """In memory, so that the reader can be pickled for a worker."""
        if self._preprocess is None:
            file = _beside(Path(self._model)) if self._model is not None else None
        else:
            file = None if self._preprocess == "none" else FileSource(Path(self._preprocess))
        return file and BytesSource(file.name, read(file, 0, 64 << 20))

    @cached_property
    def _recipe(self) -> Recipe:
        """That of the file, with the options in place of what they replace."""
        recipe = read_recipe(self._settings_file) if self._settings_file else Recipe()
        steps = recipe.steps
        if self._resize:
            resize = Resize(partial(sizes.exactly, size=self._resize))
            steps = [resize, *(step for step in steps if isinstance(step, Normalize))]
        if self._mean or self._std:
            if not any(isinstance(step, Normalize) for step in steps):
                steps = [*steps, Normalize(divisor=self._divisor)]
            steps = [self._overridden(step) if isinstance(step, Normalize) else step for step in steps]
        return replace(recipe, steps=steps, bgr=recipe.bgr if self._bgr is None else self._bgr)

    @property
    def _divisor(self) -> int:
        """What a pixel is divided by, to be in the units of the `mean` and `std` that were given."""
        return 1 if max((*(self._mean or ()), *(self._std or ()))) > 1 else 255

    def _overridden(self, step: Normalize) -> Normalize:
        units = step.divisor / self._divisor
        mean = self._mean or tuple(value * units for value in step.mean)
        std = self._std or tuple(value * units for value in step.std)
        return Normalize(mean, std, self._divisor)

    @cached_property
    def _digest(self) -> str:
        """Of all that decides the pixels. It raises for a file of settings that cannot be followed."""
        options = self._resize, self._mean, self._std, self._recipe.bgr
        contents = read(self._settings_file) if self._settings_file else b""
        return hashlib.sha256(repr(options).encode() + contents).hexdigest()


def _size(resize: object) -> Size:
    sides = list(resize) if isinstance(resize, Sequence) else []
    if len(sides) != 2 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise OptionError(f"resize must be a positive height and width, got {resize!r}")
    return Size(*map(int, sides))


def _numbers(name: str, given: object) -> tuple[float, ...]:
    values = list(given) if isinstance(given, (Sequence, np.ndarray)) else [given]
    numbers = tuple(float(value) for value in values if isinstance(value, Real))
    if len(numbers) != len(values) or len(numbers) not in _CHANNELS or not all(map(math.isfinite, numbers)):
        raise OptionError(f"{name} must be one number, or three, one for each channel; got {given!r}")
    return numbers


def _beside(model: Path) -> Source | None:
    """The toolkit's file of settings in the model's folder, which may be inside an archive."""
    folder: Folder | None
    try:
        folder = layout_at(model).folder
    except ModelFileError:  # it is in a form of newir's own
        folder = Directory(model.parent)
    return next(filter(None, map(folder.open, FILE_NAMES)), None) if folder else None


def _layout_of(spec: TensorSpec) -> _Layout | None:
    """None if the input cannot hold a picture."""
    if spec.shape is None or len(spec.shape) not in (3, 4) or not (spec.dtype.kind == "f" or spec.dtype == np.uint8):
        return None
    first, middle, last = spec.shape[-3:]
    if first is not None and first in _CHANNELS:
        return _Layout(False, first, middle, last)
    if last is not None and last in _CHANNELS:
        return _Layout(True, last, first, middle)
    return _Layout(False, 3, middle, last) if first is None and len(spec.shape) == 4 else None


def _input_for(path: str, inputs: Sequence[TensorSpec], name: str | None) -> TensorSpec:
    able = [spec for spec in inputs if _layout_of(spec) and name in (None, spec.name)]
    if len(able) == 1:
        return able[0]
    listed = ", ".join(f"{spec.name!r} ({describe(spec.dtype, spec.shape)})" for spec in inputs) or "none"
    if able:
        raise FeedError(f"say which input {path} is, as NAME={path}; the model's inputs are {listed}")
    named = f" called {name!r}" if name else ""
    raise FeedError(
        f"{path} is a picture, and no input{named} takes 1 or 3 channels of pixels; the inputs are {listed}"
    )


def _with_defaults(steps: list[Step], spec: TensorSpec, layout: _Layout) -> list[Step]:
    """With no file of settings, a picture gets the size that the model declares, and floats run from 0 to 1."""
    if not any(isinstance(step, Resize) for step in steps):
        steps = [Resize(partial(sizes.one_side, height=layout.height, width=layout.width)), *steps]
    if spec.dtype.kind == "f" and not any(isinstance(step, Normalize) for step in steps):
        steps = [*steps, Normalize()]
    return steps


def _as_input(picture: Picture, spec: TensorSpec, layout: _Layout) -> Array:
    takes = f"the input {spec.name!r} is {describe(spec.dtype, spec.shape)}"
    if any(wanted not in (None, side) for wanted, side in zip((layout.height, layout.width), picture.size)):
        raise FeedError(f"it becomes {picture.size}, but {takes}; give --resize H,W, or change the input with --shape")
    if spec.dtype.kind != "f" and picture.pixels.dtype != np.uint8:
        raise FeedError(f"it becomes floats, but {takes}")
    array = picture.pixels if layout.channels_last else picture.pixels.transpose(2, 0, 1)
    return np.ascontiguousarray(array[None] if len(spec.shape or ()) == 4 else array, spec.dtype)
