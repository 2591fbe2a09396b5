"""Compare every variable of a run with that of a second model's run, or with tensors that were saved earlier."""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from newir.debug.running import require_model, runner
from newir.debug.saved_tensors import pair_with_run, read_saved
from newir.debug.text import columns, origins
from newir.executor.runtime.failures import CHANNELS_LAST, TO_FIRST
from newir.executor.runtime.feeds import check_feed, describe
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.probe import Probe
from newir.ir.core import Location, Operation
from newir.ir.ops.copies import COPIES
from newir.ir.runtime.transfer import to_host
from newir.ir.types import Array, BufferType
from newir.model import Model
from newir.support.errors import OptionError
from newir.support.randomness import seeded
from newir.tools.arrays import named
from newir.translator.files.bfloat16 import from_bits

RTOL = 1e-3
ATOL = 1e-5


class _Key(NamedTuple):
    """One value of a variable in a run."""

    name: str
    #: Which of the ops that write the variable did.
    writer: int
    #: On which trip of the loops around that op.
    trip: int


@dataclass(frozen=True)
class TensorDiff:
    """How one tensor compares.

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
    #: The outputs that were not compared, since a file of tensors lacks them.
    unsaved: Sequence[str] = ()

    @property
    def first(self) -> TensorDiff | None:
        """The first tensor beyond tolerance, or None if the two agree."""
        return next((each for each in (*self.tensors, *self.outputs) if each.differs), None)

    def text(self, every: bool = False) -> str:
        """Unless `every` is set, only the tensors at which the relative error has doubled."""
        first = self.first
        shown = []
        largest = -1.0
        for each in self.tensors:
            if every or each is first or each.relative > 2 * largest:
                shown.append(each)
                largest = max(largest, each.relative)
        table = columns(["", "tensor", ">error", ">relative", "ops"], map(_cells, [*shown, *self.outputs]))
        if self.unsaved:
            table.append(f"The file has nothing to compare with the output {' or '.join(map(repr, self.unsaved))}.")
        counts = f"{_differing(self.tensors)} tensors and {_differing(self.outputs)} outputs are beyond tolerance."
        if first is None:
            verdict = "They agree."
        else:
            verdict = (
                f"The first is {first.name!r}, from {first.ops}." if first.ops else f"The first is {first.name!r}."
            )
        return "\n".join([*table, f"{counts} {verdict}"])

    def __str__(self) -> str:
        return self.text()


def _cells(tensor: TensorDiff) -> list[str]:
    mark = "!" if tensor.differs else ""
    return [mark, tensor.name, f"{tensor.error:.1e}", f"{tensor.relative:.1e}", tensor.note or tensor.ops or "output"]


def _differing(tensors: Sequence[TensorDiff]) -> str:
    return f"{sum(each.differs for each in tensors)} of {len(tensors)}"


def diff(
    model: Model,
    other: Model | Mapping[str, ArrayLike] | str | os.PathLike[str],
    feed: Mapping[str, Any] | None = None,
    *,
    rtol: float = RTOL,
    atol: float = ATOL,
) -> Diff:
    """Compare a model with another, or with tensors that were saved from a run of it elsewhere.

    Two models each run on their own executor and kernels. Their variables are paired by name, and their outputs by
    position. Saved tensors are a dict or a `.npz` file of outputs and inner variables by name. Inputs that are among
    them need not be in `feed`.

    Floats differ if the largest difference exceeds `atol + rtol * the largest magnitude`, and other types if unequal.
    """
    require_model(model)
    if not all(isinstance(each, Real) and float(each) >= 0 for each in (rtol, atol)):
        raise OptionError(f"rtol and atol must be numbers that are not negative, got {rtol!r} and {atol!r}")
    feed = {} if feed is None else feed
    if isinstance(other, (Mapping, str, os.PathLike)):
        return _against_saved(model, read_saved(other), feed, rtol, atol)
    require_model(other)
    return _against_model(model, other, feed, rtol, atol)


def _against_saved(model: Model, saved: dict[str, Array], feed: Mapping[str, Any], rtol: float, atol: float) -> Diff:
    with seeded(0):
        paired = pair_with_run(model, saved, feed)
    tensors = [measure(*pair, rtol, atol) for pair in paired.variables]
    outputs = [measure(*pair, rtol, atol) for pair in paired.outputs]
    return Diff(tensors, outputs, paired.unsaved)


def _against_model(model: Model, other: Model, feed: Mapping[str, Any], rtol: float, atol: float) -> Diff:
    feeds = check_feed(model.inputs, feed, model.device)
    other_feeds = check_feed(other.inputs, feed, other.device)
    expected: dict[_Key, Array] = {}
    tensors: list[TensorDiff] = []

    def remember(key: _Key, location: Location, array: Array) -> None:
        expected[key] = array

    def compare(key: _Key, location: Location, array: Array) -> None:
        if key in expected:
            name = f"{key.name} (trip {key.trip + 1})" if key.trip else key.name
            tensors.append(measure(name, origins(location), array, expected.pop(key), rtol, atol))

    _run(other, other_feeds, _Variables(other, remember))
    _run(model, feeds, _Variables(model, compare))
    # A probe changes how a program is lowered, so the outputs come from runs without one.
    got = list(named(model.outputs, _run(model, feeds)))
    want = list(named(other.outputs, _run(other, other_feeds)))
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
        self._report = report
        self._trips = Counter[tuple[str, int]]()
        #: For each variable, the places in the file of the ops that write it.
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
            if isinstance(value.type, BufferType):  # it is filled later, and then reported as a tensor
                continue
            if not value.name or not isinstance(array := to_host(frame.get(value)), np.ndarray):
                continue
            name = value.name.removesuffix(CHANNELS_LAST)
            if source.name == "pd.transpose" and {source.inputs[0].name, value.name} == {name, name + CHANNELS_LAST}:
                continue  # reported already, in the other layout
            array = from_bits(array) if source.attrs.get("narrows") else array
            writers = [index for index, place in enumerate(self._writers[name]) if place is None or place in positions]
            if writers:
                trip = self._trips[name, writers[-1]]
                self._trips[name, writers[-1]] += 1
                array = array if name == value.name else array.transpose(TO_FIRST)
                self._report(_Key(name, writers[-1], trip), location, array)


def measure(name: str, ops: str, got: Array, want: Array, rtol: float, atol: float) -> TensorDiff:
    """Compare two arrays. The error is taken over the elements that are finite in both."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        note = f"{describe(got.dtype, got.shape)} against {describe(want.dtype, want.shape)}"
        return TensorDiff(name, ops, math.inf, math.inf, True, note)
    is_exact = got.dtype.kind not in "fc"
    differs = is_exact and not np.array_equal(got, want)
    if is_exact or got.dtype.itemsize < 4:
        got, want = got.astype("float64"), want.astype("float64")
    finite = np.isfinite(got) & np.isfinite(want)
    if not finite.all():
        if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
            return TensorDiff(name, ops, math.inf, math.inf, True, "NaNs or infinities in different places")
        got, want = got[finite], want[finite]
    with np.errstate(all="ignore"):
        error = float(np.abs(got - want).max(initial=0))
        scale = float(np.abs(want).max(initial=0))
    relative = error / scale if scale else (math.inf if error else 0.0)
    return TensorDiff(name, ops, error, relative, differs or error > atol + rtol * scale)
