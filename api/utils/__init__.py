"""Stands in for `paddle.utils`: the helpers that model repositories import."""

from __future__ import annotations

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import ParamSpec, TypeVar

from newir import version
from newir.support.errors import OptionError, UnsupportedError
from newir.utils import download
from newir.utils.nests import flatten, map_structure

__all__ = ["deprecated", "download", "flatten", "map_structure", "require_version", "try_import"]

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: Where a module's name is not that of its package on PyPI.
_PACKAGES = {"PIL": "pillow", "cv2": "opencv-python", "fitz": "pymupdf", "sklearn": "scikit-learn", "yaml": "pyyaml"}


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import an optional module, or say how to install it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        top = module_name.partition(".")[0]
        advice = f"{module_name} cannot be imported ({error}); try pip install {_PACKAGES.get(top, top)}"
        raise ImportError(err_msg or advice, name=module_name) from error


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Refuse to go on unless the release of Paddle that newir follows is in this range."""
    ours = _release(version.full_version)
    is_too_new = max_version is not None and ours > _release(max_version)
    if ours < _release(min_version) or is_too_new:
        wanted = f"{min_version} or later" if max_version is None else f"{min_version} to {max_version}"
        raise UnsupportedError(f"this code asks for Paddle {wanted}, and newir follows {version.full_version}")


def _release(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+){0,3}", text):
        raise OptionError(f"a version is up to four numbers, such as '2.6.0', got {text!r}")
    numbers = [int(part) for part in text.split(".")]
    return numbers + [0] * (4 - len(numbers))


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Mark a function as deprecated. A call is silent at level 0, warns at 1 and is refused at 2."""

    def mark(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        details = [since and f"since {since}", update_to and f"use {update_to}", reason]
        message = "; ".join([f"{function.__qualname__} is deprecated", *filter(None, details)])

        @functools.wraps(function)
        def marked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            if level >= 2:
                raise RuntimeError(message)
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        return marked if level else function

    return mark
