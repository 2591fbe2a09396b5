"""The modules named `paddle.*`, and the importer that makes them.

They are views of newir's modules and not those themselves, so that `newir.nn` gains no compatibility names. A name is
looked for where `paths` says that newir has it and in the newir module of the same path, and last among the stand-ins.
"""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType

from newir.absent import missing
from newir.as_paddle import stand_ins
from newir.as_paddle.paths import MODULES, NAMES, NOT_PADDLES


def _parent(path: str) -> str:
    return path.rpartition(".")[0]


def _packages(path: str) -> list[str]:
    """`a.b.c` and `a.b` and `a`."""
    return [path, *_packages(_parent(path))] if path else []


_LISTED_MODULES = {
    package for path in (*MODULES, *map(_parent, (*NAMES, *stand_ins.REASONS))) for package in _packages(path)
}


def _counterpart(path: str) -> ModuleType | None:
    """The module `newir.X` for the path `paddle.X`, if there is one."""
    if path == "paddle":
        return importlib.import_module("newir")
    parent = None if path in NOT_PADDLES else _counterpart(_parent(path))
    if parent is None:
        return None
    name = "newir" + path.removeprefix("paddle")
    if "__path__" in vars(parent) and importlib.util.find_spec(name):
        return importlib.import_module(name)
    return None


def _is_module(path: str) -> bool:
    return path in _LISTED_MODULES or _counterpart(path) is not None


class PaddleModule(ModuleType):
    """One of Paddle's modules. Each name is looked up when it is first read."""

    def _sources(self) -> list[ModuleType]:
        counterpart = _counterpart(self.__name__)
        others = [importlib.import_module(name) for name in MODULES.get(self.__name__, ())]
        return others if counterpart is None else [counterpart, *others]

    def _exported(self) -> list[str]:
        return [name for source in self._sources() for name in vars(source).get("__all__", ())]

    def _find(self, name: str) -> object:
        path = f"{self.__name__}.{name}"
        if path in NAMES:
            return pkgutil.resolve_name(NAMES[path])
        for source in () if path in NOT_PADDLES else self._sources():
            with suppress(AttributeError):
                found = getattr(source, name)
                if not (isinstance(found, ModuleType) and _is_module(path)):
                    return found
        if _is_module(path):
            return importlib.import_module(path)
        if path in stand_ins.REASONS:
            return stand_ins.StandIn(path)
        missing(self.__name__, name, self._exported())

    def __getattr__(self, name: str) -> object:
        if name == "__all__":
            return [
                each for each in dir(self) if not each.startswith("_") and not _is_module(f"{self.__name__}.{each}")
            ]
        return vars(self).setdefault(name, self._find(name))

    def __setattr__(self, name: str, value: object) -> None:
        """A patch reaches newir's layers as it would Paddle's. A submodule never hides a function of its name."""
        if isinstance(value, PaddleModule) and value.__name__ == f"{self.__name__}.{name}":
            return
        counterpart = _counterpart(self.__name__)
        if counterpart is not None and name in vars(counterpart).get("__all__", ()):
            setattr(counterpart, name, value)
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        listed = [path.rpartition(".")[2] for path in (*NAMES, *_LISTED_MODULES) if _parent(path) == self.__name__]
        functions = importlib.import_module("newir.tensor").__all__ if self.__name__ == "paddle" else []
        names = {*self._exported(), *listed, *functions}
        return sorted(name for name in names if f"{self.__name__}.{name}" not in NOT_PADDLES)


class PaddleImporter:
    """The finder and loader of `paddle` and its submodules."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "paddle" or not _is_module(name):
            return None
        spec = ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> PaddleModule:
        return PaddleModule(spec.name)

    def exec_module(self, module: PaddleModule) -> None:
        if module.__name__ in MODULES:  # model code lists the `__dict__` of these, to find a layer by its name
            for name in module._exported():
                getattr(module, name)
