"""`FLAGS_check_nan_inf`: end a run at the first variable that holds a NaN or an infinity."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from newir.executor.runtime.feeds import describe
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.probe import Probe
from newir.ir.core import Operation
from newir.ir.runtime.transfer import is_tensor, to_host
from newir.ir.types import Array
from newir.support.errors import NonFiniteError

_SOURCES = {"pd.data": "input", "builtin.get_parameter": "parameter"}


class NanCheck(Probe, threading.local):
    """For a program that no pass has changed, where a value with a name is a variable of the user's file."""

    isolates = False

    def __init__(self) -> None:
        self._place: object = None
        self._read: dict[str, Array] = {}

    def after(self, op: Operation, frame: Frame) -> None:
        if op.regions:  # its body has been checked
            return
        # A legacy op may have become several, and the frame lets go of what the first of them read.
        if (place := op.location or op) is not self._place:
            self._place = place
            self._read = {}
        self._read |= {each.name: frame[each] for each in op.inputs if each.name and is_tensor(frame[each])}
        for value in op.results:
            if value.name and _is_bad(to_host(frame[value])):
                raise NonFiniteError(self._report(op, value.name, frame[value]))

    def _report(self, op: Operation, name: str, result: Array) -> str:
        if op.name in _SOURCES:
            return f"the {_SOURCES[op.name]} {name!r} is not finite: {statistics(result)}"
        details = op.location.details() if op.location else []
        inputs = [f"  input  {each!r}: {statistics(array)}" for each, array in self._read.items()]
        head = f"{op.location or op.name} gave the first NaN or infinity"
        return "\n".join([head, *details, *inputs, f"  output {name!r}: {statistics(result)}"])


def _is_bad(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc" and not np.isfinite(value).all()


def statistics(array: Array) -> str:
    array = to_host(array)
    values = np.abs(array) if array.dtype.kind == "c" else array
    finite = values[np.isfinite(values)].astype("float64")
    counts = {"NaN": np.isnan(values).sum(), "infinite": np.isinf(values).sum()}
    parts = [describe(array.dtype, array.shape), *(f"{count} {kind}" for kind, count in counts.items() if count)]
    if finite.size:
        parts += [f"min {finite.min():.4g}", f"mean {finite.mean():.4g}", f"max {finite.max():.4g}"]
    return ", ".join(parts)
