"""Read a model's samples, check that they can calibrate it, and hold some out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from newir.batch.inputs import Inputs, find_files
from newir.executor.runtime.feeds import check_feed
from newir.ir.core import TensorSpec
from newir.ir.runtime.transfer import HOST
from newir.ir.types import Array
from newir.pictures import PictureReader
from newir.support.errors import FeedError
from newir.tools.inputs import read_feed

Feed: TypeAlias = Mapping[str, Array]
#: Files, as `newir.batch` takes them, or a dict of inputs for each sample.
Given: TypeAlias = Inputs | Sequence[Mapping[str, Any]]

MIN_SAMPLES = 8
_HELD_OUT_SHARE = 4  # one sample in this many
_MOST_HELD_OUT = 16  # the model runs on each once for each layer


@dataclass(frozen=True)
class Samples:
    """Each source is a file or a dict, by what a message calls it. A file is read again at each use."""

    specs: Sequence[TensorSpec]
    pictures: PictureReader
    sources: Mapping[str, str | Mapping[str, Any]]

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[Feed]:
        return map(self.feed, self.sources)

    def feed(self, label: str) -> Feed:
        source = self.sources[label]
        given = read_feed(source, self.specs, self.pictures) if isinstance(source, str) else source
        try:
            return check_feed(self.specs, given, HOST)
        except FeedError as error:
            raise FeedError(f"{label}: {error}") from error

    def only(self, labels: Sequence[str]) -> Samples:
        return Samples(self.specs, self.pictures, {label: self.sources[label] for label in labels})


def split_samples(given: Given, specs: Sequence[TensorSpec], pictures: PictureReader) -> tuple[Samples, Samples]:
    """Those to calibrate on, and those held out, which are spread evenly among them. Copies count once."""
    feeds = [each for each in given if isinstance(each, Mapping)] if isinstance(given, (list, tuple)) else []
    if feeds and len(feeds) == len(cast(Sequence[Any], given)):
        samples = Samples(specs, pictures, {f"sample {index}": feed for index, feed in enumerate(feeds)})
    else:
        _, files = find_files(cast(Inputs, given))
        samples = Samples(specs, pictures, {file: file for file in files})
    distinct: dict[bytes, str] = {}
    varies = False
    for label in samples.sources:
        feed = samples.feed(label)
        distinct.setdefault(_digest(label, feed), label)
        varies |= any(array.size and array.min() != array.max() for array in feed.values())
    if len(distinct) < MIN_SAMPLES:
        copies = f", of which only {len(distinct)} differ" if len(distinct) < len(samples) else ""
        raise FeedError(f"quantising takes at least {MIN_SAMPLES} different samples; got {len(samples)}{copies}")
    if not varies:
        raise FeedError("each sample is one number throughout, so they do not show the ranges of real inputs")
    labels = list(distinct.values())
    step = max(_HELD_OUT_SHARE, -(-len(labels) // _MOST_HELD_OUT))
    held_out = labels[step - 1 :: step]
    return samples.only([label for label in labels if label not in held_out]), samples.only(held_out)


def _digest(label: str, feed: Feed) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(feed.items()):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise FeedError(f"{label}: the input {name!r} holds a NaN or an infinity")
        digest.update(f"{name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()
