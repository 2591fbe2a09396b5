"""Store an encoded program with the ops and values that it refers to, but not the graph around them.

A run needs only an op's name, attributes, operands and results. Its declaration takes long to import, and its location
and origin long to read, so those wait until a reference or an error asks for them.

The parts are pickles. That is no further risk beside machine code, and only the release that wrote them reads them.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from newir.ir.core import Location, Operation, Origin, Program, Value
from newir.ir.types import Array
from newir.support.container import Container, ContainerWriter, Section
from newir.support.errors import UnsupportedError

if TYPE_CHECKING:
    from newir.ir.schema import OpDef

#: A pickle's persistent id: a kind, and then what makes the object.
Reference: TypeAlias = tuple[Any, ...]

_PROTOCOL = 5


class Details(NamedTuple):
    """What only the wording of an error needs."""

    provenance: Mapping[Operation, tuple[Location | None, Origin | None]]
    #: As in `Encoded`.
    ops: Mapping[int, Operation]
    sizes: Mapping[Value, int]
    translated: Program


class ObjectWriter:
    """An op or a value is the same object in all the pickles that one writer makes. Arrays become sections."""

    def __init__(self, container: ContainerWriter) -> None:
        self._container = container
        #: Those that have been met so far.
        self.values: dict[Value, Reference] = {}
        self.ops: dict[Operation, Reference] = {}

    def dumps(self, stored: object) -> bytes:
        file = io.BytesIO()
        _Pickler(file, self._reference).dump(stored)
        return file.getvalue()

    def _reference(self, x: object) -> Reference | None:
        if isinstance(x, Value):
            return self.values.setdefault(x, ("value", len(self.values), x.type, x.name, x.fixed))
        if isinstance(x, Operation):
            fields = x.name, dict(x.attrs), x.operands, x.results, len(x.regions)
            return self.ops.setdefault(x, ("op", len(self.ops), *fields))
        if isinstance(x, np.ndarray):
            section = self._container.add_array(x)
            return "array", x.dtype.name, x.shape, *section
        return ("dtype", x.name) if isinstance(x, np.dtype) else None


class ObjectReader:
    """`details` gives those of the program, when an op is first asked for its own."""

    def __init__(self, container: Container, details: Callable[[], Details], checks_weights: bool) -> None:
        self._container = container
        self._details = details
        self._checks_weights = checks_weights
        self._values: dict[int, Value] = {}
        self._ops: dict[int, Operation] = {}

    def loads(self, data: bytes) -> Any:
        return _Unpickler(io.BytesIO(data), self._object).load()

    def _object(self, reference: Reference) -> object:
        kind, key, *fields = reference
        if kind == "value":
            return self._values.get(key) or self._values.setdefault(key, _loose_value(*fields))
        if kind == "op":
            return self._ops.get(key) or self._ops.setdefault(key, _StoredOperation(self._details, *fields))
        return np.dtype(key) if kind == "dtype" else self._array(np.dtype(key), fields[0], Section(*fields[1:]))

    def _array(self, dtype: np.dtype[Any], shape: tuple[int, ...], section: Section) -> Array:
        """Integers may be indices, and so count as a part of the program."""
        if self._checks_weights or (dtype.kind in "iu" and dtype.itemsize >= 4):
            self._container.check(section, "a weight")
        return np.ndarray(shape, dtype, self._container.memory, section.offset)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reference: Callable[[object], Reference | None]) -> None:
        super().__init__(file, _PROTOCOL)
        self._reference = reference

    def persistent_id(self, x: object) -> Reference | None:
        return self._reference(x)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, resolve: Callable[[Reference], object]) -> None:
        super().__init__(file)
        self._resolve = resolve

    def persistent_load(self, reference: Reference) -> object:
        return self._resolve(reference)


def _loose_value(type_: Any, name: str | None, fixed: bool) -> Value:
    """It has an owner only if that op is stored too."""
    value = Value(type_, None, name)  # type: ignore[arg-type]
    value.fixed = fixed
    return value


class _StoredOperation(Operation):
    """It lies in no block, and its regions are only counted."""

    __slots__ = ("_details",)

    def __init__(
        self,
        details: Callable[[], Details],
        name: str,
        attrs: Mapping[str, Any],
        operands: list[Value | None],
        results: tuple[Value, ...],
        regions: int,
    ) -> None:
        self._details = details
        self.name = name
        self.attrs = attrs
        self.operands = operands
        self.results = results
        self.regions = (None,) * regions  # type: ignore[assignment]
        self.block = None
        for result in results:
            result.owner = self

    def __getattr__(self, field: str) -> object:
        """Python calls this for a slot that has not been set."""
        if field == "definition":
            self.definition = _declaration(self.name)
        elif field in ("location", "origin"):
            self.location, self.origin = self._details().provenance[self]
        else:
            raise AttributeError(field)
        return getattr(self, field)


def _declaration(name: str) -> OpDef:
    import newir.ir.ops  # noqa: F401
    from newir.ir.schema import OPS

    if name not in OPS:
        import_module("newir.executor.compiler.pipeline")  # it declares the ops that passes make
    if name not in OPS:
        raise UnsupportedError(f"the compiled model uses {name!r}; import the module that declares that op first")
    return OPS[name]
