"""Run a conversion: its forward program now, as one node of the tape, and its backward program from there."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from newir.dygraph import Parameter, Tensor, rebind, set_grad_enabled
from newir.dygraph.conversion.conversion import Conversion
from newir.dygraph.conversion.results import Run
from newir.dygraph.conversion.roles import Roles
from newir.dygraph.devices import device_of, moved_like, on_device, to_host
from newir.dygraph.modes import modes
from newir.dygraph.tape import Gradients, Node, edge_of
from newir.executor.options import CompileOptions
from newir.executor.pairs import CompiledProgram, Pair
from newir.executor.runtime.store import ParameterStore
from newir.ir.autodiff.pairs import split_pair
from newir.ir.autodiff.reach import reach
from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.runtime.reference import Tensors, Undefined
from newir.ir.runtime.transfer import HOST
from newir.ir.schema import Effect, effects_of
from newir.ir.types import Array
from newir.support.errors import GradientError, OpError
from newir.support.locks import Lock, cached_property


class _TapedOutput(NamedTuple):
    """An output of one call that is on the tape."""

    name: str
    #: Which of the node's results it is. A list that grew in a loop has one for each element.
    results: int | slice
    #: The sources that its gradient reaches on the path that the call took, by position.
    sources: frozenset[int]


class _Forward(NamedTuple):
    """What a backward pass needs of one call."""

    #: The values that the forward program saved or, if it saved nothing, its inputs.
    scope: dict[str, Array]
    is_saved: bool
    device: str


class Replay:
    """Runs the program of a conversion for each call that its guards accept. It keeps no tensor of the first call.

    is_eval: a backward pass is unlikely, so nothing is saved for one, and the weights are folded and packed.
    """

    def __init__(self, conversion: Conversion, roles: Roles, is_eval: bool, new_ir: bool) -> None:
        results = conversion.results
        inputs = conversion.inputs
        self.program = conversion.program
        self._new_ir = new_ir
        self._result_recipe = conversion.result_recipe
        self._effects = conversion.replays
        self._writes = conversion.writes
        self._failures = conversion.trace.failures
        self._output_count = len(results.outputs)
        #: The name of each input, and its position among the objects that the guards find.
        self._inputs = [(name, results.position(tensor)) for name, tensor in inputs.items()]

        #: The outputs that may have a gradient, and the inputs that it may reach, by name and by position.
        self._seeded = [column for column, (_, has_gradient) in enumerate(results.outputs) if has_gradient]
        self._sources = [name for name, each in inputs.items() if self._seeded and conversion.trace.original(each).live]
        self._positions = [results.position(inputs[name]) for name in self._sources]
        self._reach = self._find_reach()
        self._names = [spec.name for spec in self.program.outputs]
        #: For each output that cannot be differentiated, why not.
        self._refused: dict[str, GradientError] = {}

        self.role = "train" if self._sources and not is_eval else "infer"
        self.options = getattr(roles, self.role)
        #: Whether the forward pass saves what the backward pass needs. Otherwise that one runs it again.
        self._saves = bool(self._sources) and not (is_eval and _is_repeatable(self.program))
        written = {write.target for write in self._writes}
        weights = [name for name, at in self._inputs if isinstance(inputs[name], Parameter) and at not in written]
        #: The inputs to compile as parameters.
        self._weights = weights if is_eval and new_ir and self.options.enabled else []

    def _find_reach(self) -> dict[int, frozenset[int] | int]:
        """For each output that may have a gradient, its sources, or else a new output with a mask that says which."""
        inputs = {op.attrs["name"]: op.result for op in self.program.input_ops}
        outputs = [op.inputs[0] for op in self.program.output_ops]
        sources = [inputs[name] for name in self._sources]
        seeded = [outputs[column] for column in self._seeded]
        b = Builder(self.program.block)
        mask_columns: dict[Value, int] = {}
        by_column: dict[int, frozenset[int] | int] = {}
        for column, reached in zip(self._seeded, reach(self.program.block, sources, seeded)):
            if isinstance(reached, Value):
                if reached not in mask_columns:
                    mask_columns[reached] = len(outputs) + len(mask_columns)
                    b.fetch(reached, name=f"output.{mask_columns[reached]}", col=mask_columns[reached])
                by_column[column] = mask_columns[reached]
            elif reached:
                by_column[column] = reached
        return by_column

    @cached_property
    def plain(self) -> CompiledProgram:
        return CompiledProgram(self.program, self.options, new_ir=self._new_ir)

    @cached_property
    def _frozen(self) -> _Frozen:
        return _Frozen(self.program, self._weights, self.options)

    @cached_property
    def pair(self) -> Pair | GradientError:
        """The forward and backward programs. As in eager mode, a missing gradient is raised only when it is needed."""
        names = [self._names[column] for column in self._reach]
        pair = self._split(names)
        if isinstance(pair, GradientError) and len(names) > 1:
            alone = {name: self._split([name]) for name in names}
            self._refused = {name: each for name, each in alone.items() if isinstance(each, GradientError)}
            if usable := [name for name in names if name not in self._refused]:
                return self._split(usable)
        return pair

    def _split(self, seeded: Sequence[str]) -> Pair | GradientError:
        try:
            halves = split_pair(self.program, self._sources, seeded)
        except GradientError as error:
            return error
        return Pair(*halves, self._names, self.options, new_ir=self._new_ir)

    def __call__(self, outer: list[Any]) -> object:
        """Make one call, on the objects that the guards found for it."""
        scope = {name: outer[position]._data for name, position in self._inputs}
        device = device_of([*scope.values()])
        try:
            arrays, forward = self._run_forward(scope, device)
        except OpError as error:
            raise self._original(error) from None
        outputs = [_wrapped(array, device) for array in arrays[: self._output_count]]
        for write in self._writes:
            if write.stop is False:  # before the node is made, which has edges only to tensors that need a gradient
                outer[write.target].stop_gradient = False
        if self._reach:
            self._record(outer, arrays, outputs, forward)
        for write in self._writes:
            if write.output is not None:
                with set_grad_enabled(write.has_history):
                    rebind(outer[write.target], outputs[write.output])
            if write.stop:
                outer[write.target].stop_gradient = True
        run = Run(outer, outputs)
        for effect in self._effects:
            effect(run)
        return self._result_recipe(run)

    def _run_forward(self, scope: dict[str, Array], device: str) -> tuple[list[Array], _Forward]:
        if self._saves and isinstance(self.pair, Pair):
            saved = self.pair.run_forward(scope, device)
            return [saved[name] for name in self._names], _Forward(saved, True, device)
        program = self._frozen if self._weights and device == HOST else self.plain
        return program.run(scope, device), _Forward(scope, False, device)

    def _original(self, error: OpError) -> BaseException:
        """What the user's own code raised on this path while it was traced, if that is what failed."""
        for message in sorted(self._failures, key=len, reverse=True):
            if message in str(error):
                original = self._failures[message]
                try:
                    return copy.copy(original).with_traceback(original.__traceback__)
                except TypeError:  # its class cannot be called with its `args`
                    return original
        return error

    def _record(self, outer: list[Any], arrays: list[Array], outputs: list[Any], forward: _Forward) -> None:
        """Put the call on the tape as one node."""
        tensors: list[Tensor] = []
        taped = []
        for column, sources in self._reach.items():
            if isinstance(sources, int):
                sources = frozenset(np.flatnonzero(to_host(arrays[sources])).tolist())
            output = outputs[column]
            if not sources or isinstance(output, Undefined):
                continue
            start = len(tensors)
            tensors += output if type(output) is list else [output]
            results = slice(start, len(tensors)) if type(output) is list else start
            taped.append(_TapedOutput(self._names[column], results, sources))
        edges = [edge_of(outer[position]) for position in self._positions]
        node = Node(partial(self._backward, forward, taped), edges, len(tensors))
        for index, tensor in enumerate(tensors):
            tensor._edge = (node, index)
            tensor._stop = False

    def _backward(self, forward: _Forward, taped: Sequence[_TapedOutput], gradients: Gradients) -> Gradients:
        if modes.grad:
            raise GradientError("a converted function has no second derivative; call the original for create_graph")
        pair = self.pair
        if isinstance(pair, GradientError):
            raise GradientError(str(pair))
        seeds: dict[str, Array] = {}
        reached: set[int] = set()
        for name, results, sources in taped:
            given = gradients[results] if isinstance(results, slice) else [gradients[results]]
            if name in self._refused and any(each is not None for each in given):
                raise GradientError(str(self._refused[name]))
            arrays = [None if each is None else each._data for each in given]
            seed = Tensors(arrays) if isinstance(results, slice) else arrays[0]
            if seed is not None:
                seeds[name] = seed
                reached |= sources
        scope, is_saved, device = forward
        saved = scope if is_saved else pair.run_forward(scope, device)
        arrays = pair.run_backward(saved, seeds, device)
        if device != HOST:
            arrays = [moved_like(array, scope.get(name, array)) for name, array in zip(self._sources, arrays)]
        return [Tensor.wrap(array) if index in reached else None for index, array in enumerate(arrays)]


def _is_repeatable(program: Program) -> bool:
    """Whether a second run gives the same values, and does nothing twice."""
    return not any(effects_of(op) & (Effect.RANDOM | Effect.ORDERED) for op in program.block if op.name != "pd.assert")


def _wrapped(array: Array, device: str) -> Any:
    if type(array) is Tensors:
        return [_wrapped(each, device) for each in array]
    return array if type(array) is Undefined else Tensor.wrap(array if device == HOST else on_device(array, device))


class _Frozen:
    """A program whose weights are parameters, so that what is computed from them is kept until they change."""

    def __init__(self, program: Program, weights: Sequence[str], options: CompileOptions) -> None:
        self._weights = weights
        self._store = ParameterStore()
        self._lock = Lock()
        self._held: dict[str, Array] = {}
        self._compiled = CompiledProgram(with_parameters(program, dict(zip(weights, weights))), options, self._store)

    def run(self, scope: dict[str, Array], device: str) -> list[Array]:
        with self._lock:
            changed = {name: scope[name] for name in self._weights if scope[name] is not self._held.get(name)}
            if changed:
                self._store.adopt({name: np.asarray(array, order="C") for name, array in changed.items()})
                self._held |= changed
            return self._compiled.run(scope, device)


def with_parameters(program: Program, names: dict[str, str]) -> Program:
    """Copy a program, and turn some of its inputs into parameters. `names` maps the old names to the new."""
    program = program.clone()
    for op in program.input_ops:
        name = names.get(op.attrs["name"])
        if name is not None:
            b = Builder(program.block, op)
            op.result.replace_uses_with(b.get_parameter(name=name, shape=op.attrs["shape"], dtype=op.attrs["dtype"]))
            op.erase()
    return program
