"""Stands in for `paddle.vision`. Each submodule is imported when it is first used."""

import importlib
from types import ModuleType

from newir.absent import missing

_SUBMODULES = ("datasets", "models", "ops", "transforms")


def __getattr__(name: str) -> ModuleType:
    if name not in _SUBMODULES:
        missing(__name__, name, _SUBMODULES)
    return importlib.import_module(f"{__name__}.{name}")
