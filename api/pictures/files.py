"""Recognise and decode picture files."""

from __future__ import annotations

import importlib
import os
import warnings
from types import ModuleType
from typing import NamedTuple

import numpy as np

from newir.ir.types import Array
from newir.support.errors import FeedError, OptionError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm", ".pbm")
#: Pillow knows more, among them PostScript, for which it would start another program.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
_ORIENTATION = 0x0112  # the EXIF tag


class Decoded(NamedTuple):
    #: uint8 [height, width, channels], in RGB order or grey.
    pixels: Array
    #: What was done on the way, in words.
    notes: list[str]


def optional(module: str) -> ModuleType:
    """Import a library of the extra `pictures`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = "pip install pillow opencv-python-headless pyyaml, or newir's extra `pictures`"
        raise OptionError(f"reading this picture needs {module} ({error}); {advice}") from error


def is_picture(path: str) -> bool:
    """By its name or, for a PNG or a JPEG under another name, by its first bytes."""
    if path.lower().endswith(SUFFIXES):
        return True
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(4).startswith(_SIGNATURES)


def decode(path: str, is_grey: bool) -> Decoded:
    """Read a picture as OpenCV's `imread` does for the toolkits: upright, at 8 bits, and without transparency."""
    pillow = optional("PIL.Image")
    operations = optional("PIL.ImageOps")
    notes = []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pillow.DecompressionBombWarning)
            with pillow.open(path, formats=_FORMATS) as stored:
                if getattr(stored, "n_frames", 1) > 1:
                    notes.append(f"took the first of its {stored.n_frames} frames")
                if stored.getexif().get(_ORIENTATION, 1) != 1:
                    notes.append("turned it upright, as its EXIF data says")
                image = operations.exif_transpose(stored)
    except pillow.UnidentifiedImageError as error:
        raise FeedError(f"{path} is not a picture in any of the formats {', '.join(_FORMATS)}") from error
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise FeedError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error

    if image.mode.startswith("I;16"):
        notes.append("reduced it from 16 bits to 8")
        image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise FeedError(f"{path} has 32-bit pixels, whose range is not known; save it with 8 bits, or as a .npy")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image)[..., 3].min() < 255:
            notes.append("ignored its transparency")
    return Decoded(np.atleast_3d(np.asarray(image.convert("L" if is_grey else "RGB"))), notes)
