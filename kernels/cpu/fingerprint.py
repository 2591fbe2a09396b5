"""Identify the code of the kernel generator, however it was installed: as source, as bytecode, zipped or frozen."""

from __future__ import annotations

import hashlib
import marshal
import pkgutil
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader

import newir.kernels


@cache
def generator_fingerprint() -> str | None:
    """A digest of every module of `newir.kernels`. None if the importer cannot list them or give their code."""
    specs = list(_modules_under(newir.kernels.__path__, newir.kernels.__name__))
    if __name__ not in [spec.name for spec in specs]:
        return None
    digest = hashlib.sha256()
    for spec in specs:
        contents = _contents(spec)
        if contents is None:
            return None
        digest.update(spec.name.encode() + contents)
    return digest.hexdigest()


def _modules_under(path: Iterable[str], package: str) -> Iterator[ModuleSpec]:
    """Unlike `pkgutil.walk_packages`, this imports nothing."""
    for module in pkgutil.iter_modules(path, f"{package}."):
        if spec := module.module_finder.find_spec(module.name, None):
            yield spec
            yield from _modules_under(spec.submodule_search_locations or [], spec.name)


def _contents(spec: ModuleSpec) -> bytes | None:
    if isinstance(spec.loader, SourceFileLoader):
        return spec.loader.get_data(spec.loader.path)
    get_code = getattr(spec.loader, "get_code", None)
    code = get_code(spec.name) if get_code else None
    return None if code is None else marshal.dumps(code, 2)  # later versions' bytes depend on reference counts
