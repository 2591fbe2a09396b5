"""The stream that random ops draw from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from newir.support.locks import in_forked_child

_stream: list[np.random.Generator] = []  # the seeded one, if any


@cache
def _unseeded() -> np.random.Generator:
    return np.random.default_rng()


@in_forked_child
def _renew() -> None:
    """Children must not all draw the same numbers unless a seed says so."""
    _unseeded.cache_clear()
    for each in _stream:  # a thread that is gone may hold its lock, which even a copy would wait for
        each.bit_generator.lock._at_fork_reinit()  # type: ignore[attr-defined]


def seed(value: int) -> None:
    """Restart the stream, so that random ops repeat."""
    _stream[:] = [np.random.default_rng(value)]


@contextmanager
def seeded(value: int) -> Iterator[None]:
    """Draw from a fresh stream inside a `with` block, and then go on with the old one."""
    earlier = _stream[:]
    seed(value)
    try:
        yield
    finally:
        _stream[:] = earlier


def generator(own_seed: int = 0) -> np.random.Generator:
    """As in Paddle, an op with a seed other than 0 draws the same numbers each time."""
    if own_seed:
        return np.random.default_rng(own_seed % 2**64)
    return _stream[0] if _stream else _unseeded()


def uniform_on(xp: ModuleType, source: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.floating]:
    """Numbers from 0 up to 1. A card makes its own, by SplitMix64 from one number that `source` gives it."""
    if xp is np:
        return source.random(shape)
    bits = xp.arange(math.prod(shape), dtype="uint64") * np.uint64(0x9E3779B97F4A7C15)
    bits += source.integers(2**64, dtype=np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    fractions: NDArray[np.floating] = (bits >> np.uint64(40)).astype("float32") * 2.0**-24
    return fractions.reshape(shape)
