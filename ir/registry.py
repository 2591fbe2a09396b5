"""A table of declarations in which those that few programs need are imported when they are first named."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from importlib import import_module
from typing import TypeVar

Declaration = TypeVar("Declaration")


class Registry(MutableMapping[str, Declaration]):
    """Declarations by name. Looking one up imports the module that makes it, and listing them imports every module."""

    def __init__(self) -> None:
        self._declared: dict[str, Declaration] = {}
        #: For each name that is declared on demand, the module that declares it.
        self.homes: dict[str, str] = {}
        self._giving_way: set[str] = set()

    def on_demand(self, package: str, families: Mapping[str, str], *, gives_way: bool = False) -> None:
        """Say which names, separated by spaces, each of these modules of a package declares.

        With `gives_way`, they may be declared again, so a plugin still works after newir gains the op that it adds.
        """
        for family, names in families.items():
            self.homes.update(dict.fromkeys(names.split(), f"{package}.{family}"))
            if gives_way:
                self._giving_way.update(names.split())

    def import_all(self) -> None:
        for module in dict.fromkeys(self.homes.values()):
            import_module(module)

    def is_taken(self, name: str) -> bool:
        """Whether a new declaration of this name is a mistake."""
        return name in self and name not in self._giving_way

    def __contains__(self, name: object) -> bool:
        if isinstance(name, str) and name in self.homes:
            # Even if it is declared already: this waits for a thread that is halfway through the module.
            import_module(self.homes[name])
        return name in self._declared

    def __getitem__(self, name: str) -> Declaration:
        if name in self.homes:
            import_module(self.homes[name])
        return self._declared[name]

    def __setitem__(self, name: str, declaration: Declaration) -> None:
        self._declared[name] = declaration

    def __delitem__(self, name: str) -> None:
        del self._declared[name]

    def __iter__(self) -> Iterator[str]:
        self.import_all()
        return iter(list(self._declared))

    def __len__(self) -> int:
        self.import_all()
        return len(self._declared)
