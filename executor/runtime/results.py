"""Make a run's outputs the caller's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from newir.executor.backends.cpu.recycling import is_owner
from newir.executor.backends.gpu.card import current, namespace
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.store import read_only
from newir.ir.runtime.reference import Tensors, Undefined
from newir.support.errors import OpError

#: Takes the place of `hand_over`, for a caller that keeps some of the outputs as they are.
Deliver: TypeAlias = Callable[[list[Any]], list[Any]]


def commit(frame: Frame, outputs: list[Any], deliver: Deliver | None = None) -> list[Any]:
    """End a run that has succeeded: store the parameters that it wrote, and give its outputs."""
    deliver = deliver or hand_over
    if not frame.written:
        return deliver(outputs)
    # The store takes its arrays first, so that an output which is also written gets copied.
    written = dict(zip(frame.written, map(read_only, hand_over([*frame.written.values()]))))
    results = deliver(outputs)
    frame.store.adopt(written)
    return results


def hand_over(results: Sequence[Any]) -> list[Any]:
    """Arrays that are the caller's to keep. Feeds, parameters and weights are read-only, and so get copied."""
    seen = set()

    def own(value: Any) -> Any:
        if isinstance(value, (list, Tensors)):
            return [own(element) for element in value]
        if isinstance(value, Undefined):
            raise OpError("an output has no value on the path that this run took")
        flags = value.flags
        if not isinstance(value, np.ndarray):  # on a GPU, where a caller's array is seen through a view
            return value if flags.owndata and flags.c_contiguous else value.copy()
        if id(value) in seen or not (flags.writeable and flags.c_contiguous and is_owner(value)):
            return np.array(value, order="C")
        seen.add(id(value))
        return value

    return [own(result) for result in results]


def kept_on(device: str, results: Sequence[Any]) -> list[Any]:
    """Copies on this device, the caller's to keep. CuPy has no read-only flag by which `hand_over` could spare some."""

    def copied(value: Any) -> Any:
        if isinstance(value, (list, Tensors)):
            return [copied(element) for element in value]
        return value if isinstance(value, Undefined) else namespace(device).array(value, order="C")

    with current(device):
        return hand_over([copied(result) for result in results])
