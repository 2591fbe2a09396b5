"""Compare every op and every generated kernel on a device with its reference on the CPU."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stderr
from typing import Any, NamedTuple

import numpy as np

from newir.debug.comparison import ATOL, RTOL, measure
from newir.executor.backends.gpu.card import lacks_tensor_cores
from newir.executor.backends.gpu.cases import kernel_cases
from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.results import hand_over
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.runtime.transfer import HOST, to_host
from newir.ir.sample_programs import sample_program
from newir.ir.schema import OPS, Effect
from newir.ir.types import Array
from newir.support.randomness import seeded

AS_TRANSLATED = CompileOptions(enabled=False)


class Check(NamedTuple):
    name: str
    program: Program
    feed: Mapping[str, Array]
    precision: str = "float32"


def op_checks(word: str) -> Iterator[Check]:
    for name, definition in sorted(OPS.items()):
        for index, sample in enumerate(definition.samples if word in name else ()):
            yield Check(f"{name} #{index}", *sample_program(name, sample))


def kernel_checks(word: str) -> Iterator[Check]:
    return (Check(*case) for case in kernel_cases() if word in case.name)


def interpreter(
    program: Program, options: CompileOptions, device: str, store: ParameterStore | None = None
) -> Interpreter:
    return Interpreter(compile_program(program, options, device), store or ParameterStore())


def problem(check: Check, device: str) -> str | None:
    """What is wrong with the answer of the plain or the tuned kernels, if anything. No pass folds the plain ones.

    The tuned ones are checked on their first run and on a later one, which on a GPU is a graph.
    """
    want = _results(check, AS_TRANSLATED, HOST)
    tuned = CompileOptions(precision=usable_precision(check.precision, device))
    draws = any(op.definition.effects & Effect.RANDOM and not op.definition.host for op in check.program.walk())
    for way, options, runs in (("plain", AS_TRANSLATED, 1), ("tuned", tuned, 1), ("tuned, run again", tuned, 3)):
        try:
            got = _results(check, options, device, runs)
        except Exception as error:  # whatever CuPy raises is a finding, and the other checks go on
            return f"{way}: {type(error).__name__}: {error}"
        if draws and device != HOST:  # a card draws other numbers, so only the types can be compared
            got, want = [*map(np.zeros_like, got)], [*map(np.zeros_like, want)]
        if found := difference(got, want):
            return f"{way}: {found}"
    return None


def _results(check: Check, options: CompileOptions, device: str, runs: int = 1) -> list[Any]:
    """Those of the last run. Every run's are kept until then, so that no two are in the same memory."""
    runner = interpreter(check.program, options, device)
    kept = []
    for _ in range(runs):
        with seeded(0), redirect_stderr(io.StringIO()):  # one op prints
            kept.append(runner.run(check.feed, list))
    return hand_over(to_host(kept[-1]))


def usable_precision(precision: str, device: str) -> str:
    return "float32" if device == HOST or lacks_tensor_cores(device) else precision


def difference(got: Sequence[Any], want: Sequence[Any]) -> str | None:
    """By the measure of `newir diff`."""
    if len(got) != len(want):
        return f"{len(got)} results in place of {len(want)}"
    for index, (array, wanted) in enumerate(zip(got, want)):
        if isinstance(wanted, list):
            if found := difference(array, wanted):
                return found
        elif (each := measure("", "", array, wanted, RTOL, ATOL)).differs:
            return f"result {index}: {each.note or f'off by {each.error:.2g}'}"
    return None
