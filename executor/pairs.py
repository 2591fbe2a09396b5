"""Run a forward program now and its backward program later, as a function converted from dygraph does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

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
from newir.executor.runtime.results import Deliver, hand_over, kept_on
from newir.executor.runtime.store import ParameterStore, read_only, snapshot
from newir.ir.autodiff.pairs import GRAD, without_seeds
from newir.ir.core import Program, TensorSpec
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.runtime.reference import RunValue, Tensors, Undefined
from newir.ir.runtime.transfer import HOST, place_of
from newir.ir.types import Array
from newir.support.errors import FeedError
from newir.support.locks import Lock

_MAX_VARIANTS = 8  # of a backward program, each for another set of results that have no gradient


class Runner(Protocol):
    """An interpreter, or the flag-off executor."""

    def run(self, feeds: Mapping[str, Array], deliver: Deliver | None = None) -> list[Array]: ...


class CompiledProgram:
    """A program whose inputs and outputs go by name. It is compiled once for each device and set of input places.

    With `new_ir` false it is exported as a legacy program, and the flag-off executor runs that.
    """

    def __init__(
        self, program: Program, options: CompileOptions, store: ParameterStore | None = None, new_ir: bool = True
    ) -> None:
        self.program = program
        self.options = options
        self.inputs = program.inputs
        self.outputs = [spec.name for spec in program.outputs]
        #: The names of its inputs, and of the saved values that it reads.
        self.reads = [op.attrs["name"] for op in program.block if op.name in INPUT_OPS]
        #: By the device, and then on a GPU the place of each input.
        self.runners: dict[tuple[str, ...], Runner] = {}
        self._store = store or ParameterStore()
        self._new_ir = new_ir
        self._lock = Lock()

    def run(self, scope: Mapping[str, RunValue], device: str) -> list[Array]:
        """Run it once. Nothing is checked or copied, so nobody may write into an input or an output."""
        places = [] if device == HOST else [place_of(scope[spec.name]) for spec in self.inputs]
        key = (device, *places)
        if key not in self.runners:
            with self._lock:
                if key not in self.runners:
                    self.runners[key] = self._compile(device, places)
        return self.runners[key].run(scope, list)

    def _compile(self, device: str, places: Sequence[str]) -> Runner:
        program = _with_places(self.program, places)
        if not self._new_ir:
            return exported_half(program, self._store, device)
        lowered = compile_program(program, self.options, device)
        return interpreter_for(lowered, self._store, self.options, device, recycles=True)


class Pair:
    """A forward program and its backward one, which meet by name.

    `results` are the forward outputs that the caller gets, and the rest are saved for the backward program. On a GPU,
    results, gradients and what is saved stay there.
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
        self._compiled = partial(CompiledProgram, options=options, store=store or ParameterStore(), new_ir=new_ir)
        self.forward = self._compiled(forward)
        self.backward = self._compiled(backward)
        self.results = results
        #: By the results that have no gradient, a backward program that leaves their work out.
        self._variants: Recent[tuple[str, ...], CompiledProgram] = Recent(_MAX_VARIANTS)
        known_after_forward = {*self.forward.outputs, *self.forward.reads}
        self._saved = [name for name in self.backward.reads if name in known_after_forward]
        #: The results whose gradients the backward program reads.
        self._seeded = [name for name in results if name + GRAD in self.backward.reads]

        missing = set(self.backward.reads) - known_after_forward - {name + GRAD for name in results}
        missing |= set(results) - set(self.forward.outputs)
        if missing:
            raise FeedError(f"the forward program does not give {', '.join(map(repr, sorted(missing)))}")

    def __call__(self, inputs: Mapping[str, Array], device: DeviceLike = DEFAULT_DEVICE) -> Call:
        """Check the inputs and run forward, for a caller who may then change the inputs and the results."""
        place = resolve_device(device)
        checked = check_feed(self.forward.inputs, inputs, place)
        snapshots = {name: _snapshot(inputs[name], array) for name, array in checked.items()}
        scope = self.run_forward(snapshots, place)
        return Call(self, place, {name: read_only(value) for name, value in scope.items()})

    def run_forward(self, inputs: dict[str, Array], device: str) -> dict[str, Array]:
        """Run forward, with no checks or copies. Returns the results and what the backward program reads, by name."""
        outputs = self.forward.run(inputs, device)
        scope = inputs | dict(zip(self.forward.outputs, outputs))
        return {name: scope[name] for name in (*self.results, *self._saved)}

    def run_backward(self, scope: dict[str, Array], gradients: Mapping[str, Array], device: str) -> list[Array]:
        """Run backward from what `run_forward` gave. `gradients` go by the names of the results that have one."""
        absent = tuple([name for name in self._seeded if name not in gradients])
        backward = self._backward_without(absent) if absent and gradients else self.backward
        seeds = {name + GRAD: _zeros(scope[name]) if name in absent else gradients[name] for name in self._seeded}
        return backward.run(scope | seeds, device)

    def _backward_without(self, absent: tuple[str, ...]) -> CompiledProgram:
        variant = self._variants.get(absent)
        if variant is None:
            program = without_seeds(self.backward.program, [name + GRAD for name in absent])
            variant = self._variants.add(absent, self._compiled(program))
        return variant


class Call:
    """One forward run. It owns what it saved, so calls may overlap, and dropping it frees that."""

    def __init__(self, pair: Pair, device: str, scope: dict[str, Array]) -> None:
        self._pair = pair
        self._device = device
        self._scope = scope
        self.results = kept_on(device, [scope[name] for name in pair.results])

    def backward(self, gradients: Sequence[Array | None]) -> dict[str, Array]:
        """Run backward from a gradient, or None, for each result. Returns the backward program's outputs by name."""
        if len(gradients) != len(self.results):
            raise FeedError(f"there are {len(self.results)} results, but {len(gradients)} gradients")
        outputs = self._pair.run_backward(self._scope, self._checked(gradients), self._device)
        owned = hand_over(outputs) if self._device == HOST else kept_on(self._device, outputs)
        return dict(zip(self._pair.backward.outputs, owned))

    def _checked(self, gradients: Sequence[Array | None]) -> dict[str, Array]:
        """The gradients that are given, by the names of their results. Each must have its result's type."""
        specs = []
        feed = {}
        for name, result, gradient in zip(self._pair.results, self.results, gradients):
            if gradient is not None:
                specs.append(TensorSpec(name + GRAD, result.dtype, result.shape))
                feed[name + GRAD] = gradient
        checked = check_feed(specs, feed, self._device)
        return {name.removesuffix(GRAD): gradient for name, gradient in checked.items()}


def _zeros(like: Array | Tensors | Undefined) -> RunValue:
    """The gradient of a result that has none."""
    if isinstance(like, Tensors):
        return Tensors([])
    if isinstance(like, Undefined):
        return like
    place = place_of(like)
    with current(place):
        return namespace(place).zeros(like.shape, like.dtype)


def _with_places(program: Program, places: Sequence[str]) -> Program:
    """Declare where each input is. It then needs no `shadow_feed`, and a size saved on the host stays there."""
    program = program.clone() if places else program
    for op, place in zip(program.input_ops, places):
        op.attrs = {**op.attrs, "place": place}
    return program


def _snapshot(given: object, checked: Array) -> Array:
    """Copy an input that the caller may change before the backward run: any but a read-only one that is no view."""
    is_frozen = isinstance(given, np.ndarray) and is_owner(given) and not given.flags.writeable
    return checked if is_frozen else snapshot(checked)
