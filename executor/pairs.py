"""Run a forward program now and its backward program later, as a function converted from dygraph does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from newir.executor.backends.cpu.recycling import is_owner
from newir.executor.backends.gpu.card import current, namespace
from newir.executor.compiler.pipeline import compile_program
from newir.executor.device import DEFAULT_DEVICE, DeviceLike, resolve_device
from newir.executor.legacy import exported_half
from newir.executor.modes import interpreter_for
from newir.executor.options import CompileOptions
from newir.executor.runtime.feeds import check_feed
from newir.executor.runtime.recent import Recent
from newir.executor.runtime.results import hand_over, kept_on
from newir.executor.runtime.store import ParameterStore, read_only, snapshot
from newir.ir.autodiff.pairs import GRAD, without_seeds
from newir.ir.core import Program, TensorSpec
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.runtime.reference import Tensors, Undefined
from newir.ir.runtime.transfer import HOST, place_of
from newir.ir.types import Array
from newir.support.errors import FeedError
from newir.support.locks import Lock

_MAX_VARIANTS = 8  # of a backward program, each for another set of results that have no gradient


class Half:
    """A program whose inputs and outputs go by name. It is compiled once for each device and set of input places.

    With `new_ir` false it is exported as a legacy program, and the legacy executor runs that.
    """

    def __init__(
        self, program: Program, options: CompileOptions, store: ParameterStore | None = None, new_ir: bool = True
    ) -> None:
        self.program, self.options, self._store, self._new_ir = program, options, store or ParameterStore(), new_ir
        self.inputs, self.outputs = program.inputs, [spec.name for spec in program.outputs]
        self.reads = [op.attrs["name"] for op in program.block if op.name in INPUT_OPS]
        self.runners: dict[tuple[str, ...], Any] = {}
        self._lock = Lock()

    def run(self, scope: Mapping[str, Any], device: str) -> list[Any]:
        """Nothing is checked or copied, so nobody may write into an input or an output."""
        key = (device,) if device == HOST else (device, *(place_of(scope[spec.name]) for spec in self.inputs))
        if (runner := self.runners.get(key)) is None:
            with self._lock:
                runner = self.runners[key] = self.runners.get(key) or self._compile(*key)
        outputs: list[Any] = runner.run(scope, list)
        return outputs

    def _compile(self, device: str, *places: str) -> Any:
        program = _with_places(self.program, places)
        if not self._new_ir:
            return exported_half(program, self._store, device)
        lowered = compile_program(program, self.options, device)
        return interpreter_for(lowered, self._store, self.options, device, recycles=True)


class Pair:
    """Two programs that meet by name. `results` are the forward outputs that the caller gets; the rest are saved.

    On a GPU, results, gradients and what is saved stay there.
    """

    def __init__(
        self,
        forward: Program,
        backward: Program,
        results: Sequence[str],
        options: CompileOptions,
        store: ParameterStore | None = None,
        new_ir: bool = True,
    ) -> None:
        self._half = partial(Half, options=options, store=store or ParameterStore(), new_ir=new_ir)
        self.forward, self.backward, self.results = self._half(forward), self._half(backward), results
        self._unseeded: Recent[tuple[str, ...], Half] = Recent(_MAX_VARIANTS)
        given = {*self.forward.outputs, *self.forward.reads}
        self._saved = [name for name in self.backward.reads if name in given]
        self._seeds = [name for name in results if name + GRAD in self.backward.reads]
        unread = set(self.backward.reads) - given - {name + GRAD for name in results}
        if missing := sorted(unread | (set(results) - set(self.forward.outputs))):
            raise FeedError(f"the forward program does not give {', '.join(map(repr, missing))}")

    def __call__(self, inputs: Mapping[str, Any], device: DeviceLike = DEFAULT_DEVICE) -> Call:
        """For a caller who may change the inputs and the results."""
        device = resolve_device(device)
        checked = check_feed(self.forward.inputs, inputs, device)
        scope = self.run_forward({name: _snapshot(inputs[name], x) for name, x in checked.items()}, device)
        return Call(self, device, {name: read_only(value) for name, value in scope.items()})

    def run_forward(self, inputs: dict[str, Any], device: str) -> dict[str, Any]:
        """The results and what the backward program reads, by name. See `Half.run`."""
        scope = inputs | dict(zip(self.forward.outputs, self.forward.run(inputs, device)))
        return {name: scope[name] for name in (*self.results, *self._saved)}

    def run_backward(self, scope: dict[str, Any], gradients: Mapping[str, Any], device: str) -> list[Any]:
        """The backward program's outputs. `gradients` go by the names of the results that have one."""
        absent = tuple([name for name in self._seeds if name not in gradients])
        if (half := self._unseeded.get(absent) if absent and gradients else self.backward) is None:
            half = self._half(without_seeds(self.backward.program, [name + GRAD for name in absent]))
            self._unseeded.add(absent, half)
        seeds = {name + GRAD: gradients[name] if name in gradients else _zeros(scope[name]) for name in self._seeds}
        return half.run(scope | seeds, device)


class Call:
    """One forward run. It owns what it saved, so calls may overlap, and dropping it frees that."""

    def __init__(self, pair: Pair, device: str, scope: dict[str, Any]) -> None:
        self._pair, self._device, self._scope = pair, device, scope
        self.results = kept_on(device, [scope[name] for name in pair.results])

    def backward(self, gradients: Sequence[Any]) -> dict[str, Array]:
        """Takes a gradient, or None, for each result. Gives the backward program's outputs by name."""
        if len(gradients) != len(self.results):
            raise FeedError(f"there are {len(self.results)} results, but {len(gradients)} gradients")
        given = {name + GRAD: each for name, each in zip(self._pair.results, gradients) if each is not None}
        specs = [TensorSpec(name + GRAD, x.dtype, x.shape) for name, x in zip(self._pair.results, self.results)]
        checked = check_feed([spec for spec in specs if spec.name in given], given, self._device)
        seeds = {name.removesuffix(GRAD): each for name, each in checked.items()}
        found = self._pair.run_backward(self._scope, seeds, self._device)
        found = hand_over(found) if self._device == HOST else kept_on(self._device, found)
        return dict(zip(self._pair.backward.outputs, found))


def _zeros(like: Any) -> Any:
    if isinstance(like, (Tensors, Undefined)):
        return Tensors([]) if isinstance(like, Tensors) else like
    with current(place := place_of(like)):
        return namespace(place).zeros(like.shape, like.dtype)


def _with_places(program: Program, places: Sequence[str]) -> Program:
    """Inputs whose places are declared need no `shadow_feed`, and sizes saved on the host are known to be there."""
    program = program.clone() if places else program
    for op, place in zip(program.input_ops, places):
        op.attrs = {**op.attrs, "place": place}
    return program


def _snapshot(given: Any, checked: Array) -> Array:
    """The caller may change an input before the backward run, unless it is read-only and no view of another."""
    is_frozen = isinstance(given, np.ndarray) and is_owner(given) and not given.flags.writeable
    return checked if is_frozen else snapshot(checked)
