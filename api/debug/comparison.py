"""Run two models on one input, and compare every variable that both compute."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from newir.debug.running import require_model, runner
from newir.debug.text import columns, origins
from newir.executor.runtime.failures import CHANNELS_LAST, TO_FIRST
from newir.executor.runtime.feeds import check_feed, describe
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.probe import Probe
from newir.ir.core import Location, Operation
from newir.ir.ops.copies import COPIES
from newir.ir.runtime.transfer import to_host
from newir.ir.types import Array
from newir.model import Model
from newir.support.errors import OptionError
from newir.support.randomness import seeded
from newir.tools.arrays import named

RTOL, ATOL = 1e-3, 1e-5

#: A variable, which of the ops that write it did, and on which trip of the loops around that op.
_Key: TypeAlias = tuple[str, int, int]


@dataclass(frozen=True)
class TensorDiff:
    """
    ops:      those of the first model's file that its kernel stands for. Empty for an output.
    error:    the largest absolute difference; infinite if the types, or the places of NaNs and infinities, differ.
    relative: `error` over the largest magnitude in the second model's tensor.
    """

    name: str
    ops: str
    error: float
    relative: float
    differs: bool
    note: str = ""


@dataclass(frozen=True)
class Diff:
    """`tensors` are in the order in which the first model computes them."""

    tensors: list[TensorDiff]
    outputs: list[TensorDiff]

    @property
    def first(self) -> TensorDiff | None:
        """The first tensor beyond tolerance, or None if the two agree."""
        return next((each for each in (*self.tensors, *self.outputs) if each.differs), None)

    def text(self, every: bool = False) -> str:
        """Unless `every` is set, only the tensors at which the relative error has doubled."""
        shown, record, first = [], -1.0, self.first
        for each in self.tensors:
            if every or each is first or each.relative > 2 * record:
                shown.append(each)
                record = max(record, each.relative)
        rows = [
            (
                "!" * each.differs,
                each.name,
                f"{each.error:.1e}",
                f"{each.relative:.1e}",
                each.note or each.ops or "output",
            )
            for each in (*shown, *self.outputs)
        ]
        beyond = [sum(each.differs for each in group) for group in (self.tensors, self.outputs)]
        counts = f"{beyond[0]} of {len(self.tensors)} tensors and {beyond[1]} of {len(self.outputs)} outputs"
        verdict = (
            "They agree." if first is None else f"The first is {first.name!r}{first.ops and f', from {first.ops}'}."
        )
        table = columns(["", "tensor", ">error", ">relative", "ops"], rows)
        return "\n".join([*table, f"{counts} are beyond tolerance. {verdict}"])

    def __str__(self) -> str:
        return self.text()


def diff(model: Model, other: Model, feed: Mapping[str, Any], *, rtol: float = RTOL, atol: float = ATOL) -> Diff:
    """Compare variables by name, and outputs by position. Each model runs on its own executor and kernels.

    Floats differ if the largest difference exceeds `atol + rtol * the largest magnitude`, and other types if unequal.
    """
    require_model(model)
    require_model(other)
    if not all(isinstance(each, Real) and float(each) >= 0 for each in (rtol, atol)):
        raise OptionError(f"rtol and atol must be numbers that are not negative, got {rtol!r} and {atol!r}")
    feeds = check_feed(model.inputs, feed, model.device)
    other_feeds = check_feed(other.inputs, feed, other.device)
    expected: dict[_Key, Array] = {}
    tensors: list[TensorDiff] = []

    def compare(key: _Key, location: Location, array: Array) -> None:
        if key in expected:
            name = f"{key[0]} (trip {key[2] + 1})" if key[2] else key[0]
            tensors.append(measure(name, origins(location), array, expected.pop(key), rtol, atol))

    _run(other, other_feeds, _Variables(other, lambda key, location, array: expected.__setitem__(key, array)))
    _run(model, feeds, _Variables(model, compare))
    # A probe changes how a program is lowered, so the outputs come from runs without one.
    got, want = list(named(model.outputs, _run(model, feeds))), list(named(other.outputs, _run(other, other_feeds)))
    outputs = [measure(name, "", array, wanted, rtol, atol) for (name, array), (_, wanted) in zip(got, want)]
    unpaired = [*got[len(want) :], *want[len(got) :]]
    outputs += [TensorDiff(name, "", math.inf, math.inf, True, "an output of only one") for name, _ in unpaired]
    return Diff(tensors, outputs)


def _run(model: Model, feeds: Mapping[str, Array], probe: Probe | None = None) -> list[Any]:
    with seeded(0):
        return runner(model, probe).run(feeds)


class _Variables(Probe):
    """Reports each value that is still a variable of the file after the passes, in the file's layout."""

    def __init__(self, model: Model, report: Callable[[_Key, Location, Array], None]) -> None:
        self._report, self._trips = report, Counter[tuple[str, int]]()
        self._writers: dict[str, list[tuple[int, int] | None]] = defaultdict(list)
        for op in model.program.walk():
            for value in op.results:
                if value.name and op.inputs:
                    self._writers[value.name].append(op.location.position if op.location else None)

    def after(self, op: Operation, frame: Frame) -> None:
        source = op.origin.op if op.origin else op
        if source.regions or op.definition in COPIES:  # their results have been reported
            return
        location = op.location or Location(op.name, 0, 0, {}, {})
        positions = {each.position for each in location.origins}
        for value in op.results:
            if not value.name or not isinstance(array := to_host(frame.get(value)), np.ndarray):
                continue
            name = value.name.removesuffix(CHANNELS_LAST)
            if source.name == "pd.transpose" and {source.inputs[0].name, value.name} == {name, name + CHANNELS_LAST}:
                continue  # reported already, in the other layout
            writers = [index for index, place in enumerate(self._writers[name]) if place is None or place in positions]
            if writers:
                trip = self._trips[name, writers[-1]]
                self._trips[name, writers[-1]] += 1
                array = array if name == value.name else array.transpose(TO_FIRST)
                self._report((name, writers[-1], trip), location, array)


def measure(name: str, ops: str, got: Array, want: Array, rtol: float, atol: float) -> TensorDiff:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        note = f"{describe(got.dtype, got.shape)} against {describe(want.dtype, want.shape)}"
        return TensorDiff(name, ops, math.inf, math.inf, True, note)
    is_exact = got.dtype.kind not in "fc"
    differs = is_exact and not np.array_equal(got, want)
    if is_exact or got.dtype.itemsize < 4:
        got, want = got.astype("float64"), want.astype("float64")
    if not (finite := np.isfinite(got) & np.isfinite(want)).all():
        if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
            return TensorDiff(name, ops, math.inf, math.inf, True, "NaNs or infinities in different places")
        got, want = got[finite], want[finite]
    with np.errstate(all="ignore"):
        error, scale = float(np.abs(got - want).max(initial=0)), float(np.abs(want).max(initial=0))
    relative = error / scale if scale else math.inf if error else 0.0
    return TensorDiff(name, ops, error, relative, differs or error > atol + rtol * scale)
