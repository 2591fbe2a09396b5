"""The parameters of a loaded model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from newir.executor.backends.gpu.card import move_to, ready
from newir.ir.runtime.transfer import HOST, is_on_gpu, place_of, to_host
from newir.ir.types import Array
from newir.support.errors import OpError
from newir.support.locks import Lock, fork_barrier

_adopting = fork_barrier()


def read_only(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def snapshot(array: Array) -> Array:
    """A dense copy on the same device, which nothing else can write."""
    if not is_on_gpu(array):
        return read_only(np.array(array, order="C"))
    with array.device:
        return array.copy()


class ParameterStore:
    """The truth about each parameter. Until it is written, an entry can be read again from its file.

    A written entry stays on the device that wrote it.
    """

    def __init__(self, saved: Mapping[str, Callable[[], Array]] | None = None) -> None:
        self._saved = saved or {}
        self._held: dict[str, Array] = {}
        self._copies: dict[str, dict[str, Array]] = {}  # by name and place, until the entry is next written
        #: The epoch at which each written entry was last written.
        self.versions: dict[str, int] = {}
        self.epoch = 0
        #: Held for the whole of a run that writes, so that steps do not interleave.
        self.lock = Lock()

    def read(self, name: str) -> Array:
        """The value on the host, without keeping it: for a caller that keeps its own form of it."""
        return read_only(to_host(self.peek(name)))

    def peek(self, name: str) -> Array:
        """The value, on whichever device has it."""
        if name in self._held:
            return self._held[name]
        if name not in self._saved:
            raise OpError(f"the parameter {name!r} has no value")
        return read_only(self._saved[name]())

    def __getitem__(self, name: str) -> Array:
        held = self._held.setdefault(name, self.peek(name))
        return held if isinstance(held, np.ndarray) else self.at(HOST, name)

    def at(self, place: str, name: str) -> Array:
        """The value on this device. It is read or copied there once."""
        copies = self._copies.setdefault(name, {})
        if place not in copies:
            held = self.peek(name)
            copies[place] = held if place_of(held) == place else ready(read_only(move_to(place, held)))
        return copies[place]

    def as_of_now(self, names: Iterable[str]) -> ParameterStore:
        """These entries from between two steps, which later steps do not reach. No array is copied."""
        still = ParameterStore(self._saved)
        with _adopting:
            still._held, still.epoch = {name: self._held[name] for name in names if name in self._held}, self.epoch
        return still

    def update(self, values: Mapping[str, Array]) -> None:
        """Store copies, all together."""
        self.adopt({name: snapshot(value) for name, value in values.items()})

    def adopt(self, values: Mapping[str, Array]) -> None:
        """Store these very arrays, which are dense and which nothing can write."""
        with self.lock, _adopting:
            self._held.update(values)
            for name in values if self._copies else ():
                self._copies.pop(name, None)
            self.versions.update(dict.fromkeys(values, self.epoch + 1))
            self.epoch += 1

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the values from between two steps."""
        with self.lock:
            return ParameterStore, (self._saved,), {name: self.read(name) for name in self.versions}

    def __setstate__(self, written: Mapping[str, Array]) -> None:
        self.update(written)
