"""What a run on a GPU needs beyond one on the CPU. It uses the caller's stream, and waits only to download."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from newir.executor.backends.gpu.card import current, gist, namespace
from newir.executor.runtime.frame import Frame, Step, failure
from newir.ir.core import Operation
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.ops.copies import COPIES
from newir.ir.runtime.checks import Pending, postponed
from newir.ir.runtime.reference import Reference
from newir.ir.runtime.transfer import HOST, moved, to_host
from newir.support.errors import FAILURES, DeviceError, OpError

_NOTHING = nullcontext()


def running_on(device: str) -> AbstractContextManager[Pending | None]:
    """The context of one run. On a GPU it gives the checks that are to be settled."""
    return _NOTHING if device == HOST else _on_card(device)


@contextmanager
def _on_card(device: str) -> Iterator[Pending]:
    """A check that failed on the card is the cause of whatever goes wrong after it."""
    with current(device), postponed() as checks:
        try:
            yield checks
        except OpError:
            settle(checks)
            raise
        except Exception as error:
            if isinstance(error, MemoryError) or not type(error).__module__.startswith("cupy"):
                raise
            raise DeviceError(f"{device} failed: {gist(error)}") from error  # each library has a class of its own


def settle(checks: Pending) -> None:
    """Raise the error of the first op whose check has failed."""
    if failed := checks.settle():
        op, error = failed
        raise failure(op, [value and value.type for value in op.operands], error) from error


def gpu_step(op: Operation) -> Step:
    """For a copy, an input, or an op whose result is on the card."""
    assert op.kernel is not None
    if op.name in INPUT_OPS:
        return _input_step(op)
    if op.name == "builtin.get_parameter":
        return _parameter_step(op, op.kernel.backend)
    if op.definition in COPIES:
        return _copy_step(op, op.kernel.backend)
    kernel = _kernel(op, op.kernel.name, namespace(op.kernel.backend))

    def step(frame: Frame) -> None:
        operands = [frame[value] for value in op.operands]
        frame.checks.culprit = op
        try:
            frame.update(zip(op.results, kernel(operands)))
        except FAILURES as error:
            raise failure(op, operands, error) from error

    return step


def _kernel(op: Operation, name: str, xp: Any) -> Callable[[Sequence[Any]], list[Any]]:
    if name.startswith("cuda."):
        from newir.executor.backends.gpu.tuned import Tuned

        return Tuned(op, xp)
    return Reference(op.definition, op.attrs, len(op.operands), xp)


def _input_step(op: Operation) -> Step:
    """An input whose place is declared has no `shadow_feed`, but the caller may still give it from elsewhere."""
    name, place = op.attrs["name"], op.result.tensor.place if op.name == "pd.data" else None
    xp = place and namespace(place)

    def read(frame: Frame) -> None:
        frame[op.result] = moved(xp, frame.feeds[name]) if xp else frame.feeds[name]

    return read


def _parameter_step(op: Operation, place: str) -> Step:
    def read(frame: Frame) -> None:
        frame[op.result] = frame.store.at(place, op.attrs["name"])

    return read


def _copy_step(op: Operation, place: str) -> Step:
    (source,), result, xp = op.inputs, op.result, namespace(place)

    def leave(frame: Frame) -> None:
        frame[result] = frame[source]

    def upload(frame: Frame) -> None:
        frame[result] = moved(xp, frame[source])

    def download(frame: Frame) -> None:
        settle(frame.checks)
        frame[result] = to_host(frame[source])

    if all(user.name == "pd.fetch" for user in result.users):
        return leave  # outputs move when the run ends, and only if the caller wants them on the host
    return download if op.name == "builtin.memcpy_d2h" else upload
