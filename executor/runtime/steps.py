"""The step of an op on tensors, on any device: its reference, or a copy between devices."""

from __future__ import annotations

from newir.executor.backends.gpu.card import namespace
from newir.executor.runtime.checks import settle
from newir.executor.runtime.failures import failure
from newir.executor.runtime.frame import Frame, Step
from newir.executor.runtime.traffic import grouping
from newir.ir.core import Operation
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.ops.copies import COPIES
from newir.ir.runtime.expansion import evaluator
from newir.ir.runtime.transfer import HOST, device_of, moved, to_host
from newir.support.errors import FAILURES


def tensor_step(op: Operation) -> Step:
    """For an op that is no part of the kernel dialect, and has no regions."""
    if group := grouping(op):
        return group([op])
    place = device_of(op)
    if op.name in INPUT_OPS:
        return _input_step(op, place)
    if op.name == "builtin.get_parameter":
        return _parameter_step(op, place)
    if op.definition in COPIES:
        return _copy_step(op, place)
    reference = evaluator(op.definition, op.attrs, len(op.operands), namespace(place))

    def step(frame: Frame) -> None:
        operands = [frame[value] for value in op.operands]
        if frame.checks:
            frame.checks.culprit = op
        try:
            frame.update(zip(op.results, reference(operands)))
        except FAILURES as error:
            raise failure(op, operands, error) from error

    return step


def _input_step(op: Operation, place: str) -> Step:
    """An input whose place is declared has no `shadow_feed`, but the caller may still give it from elsewhere."""
    name = op.attrs["name"]
    xp = namespace(place)

    def read(frame: Frame) -> None:
        frame[op.result] = moved(xp, frame.feeds[name])

    return read


def _parameter_step(op: Operation, place: str) -> Step:
    def read(frame: Frame) -> None:
        frame[op.result] = frame.store.at(place, op.attrs["name"])

    return read


def _copy_step(op: Operation, place: str) -> Step:
    (source,) = op.inputs
    result = op.result
    is_download = op.name == "builtin.memcpy_d2h"
    xp = namespace(HOST if is_download else place)

    def leave(frame: Frame) -> None:
        frame[result] = frame[source]

    def upload(frame: Frame) -> None:
        frame[result] = moved(xp, frame[source])

    def download(frame: Frame) -> None:
        settle(frame.checks)
        frame[result] = to_host(frame[source])

    if all(user.name == "pd.fetch" for user in result.users):
        return leave  # outputs move when the run ends, and only if the caller wants them on the host
    return download if is_download else upload
