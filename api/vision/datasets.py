"""Data sets of the images in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from newir.absent import missing_from
from newir.io import Dataset
from newir.support.errors import require
from newir.utils import try_import

__all__ = ["DatasetFolder", "ImageFolder"]
__getattr__ = missing_from(__name__)

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def _load_rgb(path: str) -> object:
    with try_import("PIL.Image").open(path) as image:
        return image.convert("RGB")


class _Folder(Dataset[Sequence[object]]):
    """By default each file with an image's extension is a sample, and is loaded as a Pillow image in RGB."""

    samples: list[Any]

    def __init__(
        self,
        root: str | os.PathLike[str],
        loader: Callable[[str], object] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Callable[[Any], object] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        require(extensions is None or is_valid_file is None, "give extensions or is_valid_file, not both")
        self.root = os.path.expanduser(root)
        self.loader = loader or _load_rgb
        self.extensions = tuple(each.lower() for each in extensions or IMG_EXTENSIONS)
        self.transform = transform
        require(os.path.isdir(self.root), f"{self.root} is not a folder")
        self._find_samples(is_valid_file or self._has_extension)
        require(self.samples, f"there are no samples for a {type(self).__name__} in {self.root}")

    def _find_samples(self, is_sample: Callable[[str], bool]) -> None:
        raise NotImplementedError

    def _has_extension(self, path: str) -> bool:
        is_resource_fork = Path(path).name.startswith("._")  # macOS leaves one beside each file of an archive
        return path.lower().endswith(self.extensions) and not is_resource_fork

    def _load(self, path: str) -> object:
        image = self.loader(path)
        return image if self.transform is None else self.transform(image)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """Images with no labels, at any depth. A sample is `[image]`."""

    def _find_samples(self, is_sample: Callable[[str], bool]) -> None:
        self.samples = list(filter(is_sample, _files(self.root)))

    def __getitem__(self, index: int) -> list[object]:
        return [self._load(self.samples[index])]


class DatasetFolder(_Folder):
    """A folder for each class. A sample is `(image, class number)`, and classes are numbered in the order of names."""

    def _find_samples(self, is_sample: Callable[[str], bool]) -> None:
        self.classes = sorted(entry.name for entry in Path(self.root).iterdir() if entry.is_dir())
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self.samples = [
            (path, number)
            for name, number in self.class_to_idx.items()
            for path in filter(is_sample, _files(os.path.join(self.root, name)))
        ]
        self.targets = [number for _path, number in self.samples]

    def __getitem__(self, index: int) -> tuple[object, int]:
        path, number = self.samples[index]
        return self._load(path), number


def _files(root: str) -> list[str]:
    folders = sorted(os.walk(root, followlinks=True))
    return [os.path.join(folder, name) for folder, _subfolders, names in folders for name in sorted(names)]
