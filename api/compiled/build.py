"""One build in a compiled file: the program for a class of processor, and its machine code for a system."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from newir.executor.backends.cpu.encoded import Encoded
from newir.ir.core import Operation, TensorSpec, Value
from newir.ir.types import Array
from newir.kernels.cpu import bytecode, loader
from newir.kernels.cpu.loader import Image
from newir.kernels.cpu.workers import Runtime
from newir.release import VERSION
from newir.support.container import Section

#: Raise it for any change to what a build means that is made between two releases, and that `stamp` cannot see.
_REVISION = 1


def stamp() -> str:
    """A build runs only where this is as it was: the release, and the words that Python and machine code share."""
    layouts = bytecode.Argument, bytecode.Block, bytecode.Launch, bytecode.PoolWord, bytecode.Register, bytecode.Status
    words = [(word.name, word.value) for layout in layouts for word in layout]
    return f"{VERSION} {zlib.crc32(repr((_REVISION, words, Encoded._fields, Host._fields)).encode()):08x}"


class Build(NamedTuple):
    """Its entry in the index."""

    cpu: str
    system: str
    architecture: str
    features: Sequence[str]
    #: Pickles of the `Host`, the `Constants`, the `Details` and the `Code`.
    host: Section
    constants: Section
    details: Section
    code: Section

    @staticmethod
    def from_json(entry: Mapping[str, Any]) -> Build:
        sections = {name: Section(*entry[name]) for name in ("host", "constants", "details", "code")}
        return Build(entry["cpu"], entry["system"], entry["architecture"], entry["features"], **sections)


class Host(NamedTuple):
    """What Python needs for a run."""

    #: Its `ops` and `sizes` are left to the details.
    encoded: Encoded
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    output_ops: list[Operation]
    #: The first values of those that a run reads by name, as a training step does, and whether it writes any.
    parameters: dict[str, Array]
    writes_parameters: bool


class Constants(NamedTuple):
    """What is known of the values that `Host` refers to."""

    weights: dict[Value, Any]
    #: The error of each weight that cannot be computed. It is in a region, which may never be entered.
    failures: dict[Value, Exception]
    sizes: dict[Value, int]


class Code(NamedTuple):
    """The runtime's functions come first among the images."""

    images: Sequence[Image]
    #: For each launch by its place, the number of its image.
    launches: Mapping[int, int]


class LoadedCode:
    def __init__(self, code: Code) -> None:
        addresses = loader.load(code.images)
        self._runtime = Runtime(*addresses[: len(Runtime._fields)])
        self._kernels = {place: addresses[number] for place, number in code.launches.items()}

    def runtime(self, threads: int) -> Runtime:
        return self._runtime

    def kernels(self, place: int, threads: int) -> Mapping[int, int]:
        return self._kernels
