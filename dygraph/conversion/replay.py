"""Run a conversion: its forward program now, as one node of the tape, and its backward program from there."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from newir.dygraph import Parameter, Tensor, rebind, set_grad_enabled
from newir.dygraph.conversion.conversion import Conversion
from newir.dygraph.conversion.results import Run
from newir.dygraph.conversion.roles import Roles
from newir.dygraph.devices import device_of, moved_like, on_device, to_host
from newir.dygraph.modes import modes
from newir.dygraph.tape import Gradients, Node, edge_of
from newir.executor.options import CompileOptions
from newir.executor.pairs import Half, Pair
from newir.executor.runtime.store import ParameterStore
from newir.ir.autodiff.pairs import split_pair
from newir.ir.autodiff.reach import reach
from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.runtime.reference import Tensors, Undefined
from newir.ir.runtime.transfer import HOST
from newir.ir.schema import Effect, effects_of
from newir.support.errors import GradientError, OpError
from newir.support.locks import Lock, cached_property


class Replay:
    """It keeps no tensor of the call that it was converted on.

    is_eval: a backward pass is unlikely, so nothing is saved for one, and the weights are folded and packed.
    """

    def __init__(self, conversion: Conversion, roles: Roles, is_eval: bool, new_ir: bool) -> None:
        results = conversion.results
        inputs = conversion.inputs
        self.program = conversion.program
        self._new_ir = new_ir
        self._make = conversion.make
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
        """For each output that may have a gradient, its sources, or the column of the mask that says which."""
        named = {op.attrs["name"]: op.result for op in self.program.input_ops}
        outputs = [op.inputs[0] for op in self.program.output_ops]
        b = Builder(self.program.block)
        found = reach(self.program.block, [named[name] for name in self._sources], [outputs[c] for c in self._seeded])
        columns: dict[Value, int] = {}
        for mask in found:
            if isinstance(mask, Value) and mask not in columns:
                columns[mask] = len(outputs) + len(columns)
                b.fetch(mask, name=f"output.{columns[mask]}", col=columns[mask])
        self._names = [spec.name for spec in self.program.outputs]
        return {c: columns[each] if isinstance(each, Value) else each for c, each in zip(self._seeded, found) if each}

    @cached_property
    def plain(self) -> Half:
        return Half(self.program, self.options, new_ir=self._new_ir)

    @cached_property
    def _frozen(self) -> _Frozen:
        return _Frozen(self.program, self._weights, self.options)

    @cached_property
    def pair(self) -> Pair | GradientError:
        """As in eager mode, an op that has no gradient is an error only once a backward pass reaches it."""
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

    def __call__(self, found: list[Any]) -> Any:
        scope = {name: found[position]._data for name, position in self._inputs}
        device = device_of([*scope.values()])
        saved = None
        try:
            if self._saves and isinstance(pair := self.pair, Pair):
                saved = pair.run_forward(scope, device)
                arrays = [saved[name] for name in self._names]
            else:
                arrays = (self._frozen if self._weights and device == HOST else self.plain).run(scope, device)
        except OpError as error:
            raise self._original(error) from None
        outputs = [_wrapped(array, device) for array in arrays[: self._output_count]]
        for target, _, _, stop in self._writes:
            if stop is False:  # before the node is made, which has edges only to tensors that need a gradient
                found[target].stop_gradient = False
        if self._reach:
            self._record(found, arrays, outputs, partial(self._backward, saved or scope, saved is None, device))
        for target, output, has_history, stop in self._writes:
            if output is not None:
                with set_grad_enabled(has_history):
                    rebind(found[target], outputs[output])
            if stop:
                found[target].stop_gradient = True
        run = Run(found, outputs)
        for effect in self._effects:
            effect(run)
        return self._make(run)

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

    def _record(self, found: list[Any], arrays: list[Any], outputs: list[Any], backward: Any) -> None:
        """A list that grew in a loop has a place on the tape for each element."""
        tensors: list[Tensor] = []
        layout = []
        for column, sources in self._reach.items():
            if isinstance(sources, int):
                sources = frozenset(np.flatnonzero(to_host(arrays[sources])).tolist())
            if sources and not isinstance(output := outputs[column], Undefined):
                span = slice(len(tensors), len(tensors) + len(output)) if type(output) is list else len(tensors)
                layout.append((self._names[column], span, sources))
                tensors += output if type(output) is list else [output]
        edges = [edge_of(found[position]) for position in self._positions]
        node = Node(partial(backward, layout), edges, len(tensors))
        for index, tensor in enumerate(tensors):
            tensor._edge, tensor._stop = (node, index), False

    def _backward(
        self, scope: dict[str, Any], is_unsaved: bool, device: str, layout: Sequence[Any], gradients: Gradients
    ) -> Gradients:
        if modes.grad:
            raise GradientError("a converted function has no second derivative; call the original for create_graph")
        if isinstance(pair := self.pair, GradientError):
            raise GradientError(str(pair))
        seeds = {}
        reached: set[int] = set()
        for name, span, sources in layout:
            if (seed := gradients[span]) is not None:
                if name in self._refused and (type(seed) is not list or any(each is not None for each in seed)):
                    raise GradientError(str(self._refused[name]))
                is_list = type(seed) is list
                seeds[name] = Tensors([None if x is None else x._data for x in seed]) if is_list else seed._data
                reached |= sources
        arrays = pair.run_backward(pair.run_forward(scope, device) if is_unsaved else scope, seeds, device)
        if device != HOST:
            arrays = [moved_like(array, scope.get(name, array)) for name, array in zip(self._sources, arrays)]
        return [Tensor.wrap(array) if index in reached else None for index, array in enumerate(arrays)]


def _is_repeatable(program: Program) -> bool:
    """Whether a second run gives the same values, and does nothing twice."""
    return not any(effects_of(op) & (Effect.RANDOM | Effect.ORDERED) for op in program.block if op.name != "pd.assert")


def _wrapped(array: Any, device: str) -> Any:
    if type(array) is Tensors:
        return [_wrapped(each, device) for each in array]
    return array if type(array) is Undefined else Tensor.wrap(array if device == HOST else on_device(array, device))


class _Frozen:
    """A program whose weights are parameters, so that what is computed from them is kept until they change."""

    def __init__(self, program: Program, weights: Sequence[str], options: CompileOptions) -> None:
        self._weights = weights
        self._store = ParameterStore()
        self._lock = Lock()
        self._held: dict[str, Any] = {}
        self._half = Half(with_parameters(program, dict(zip(weights, weights))), options, self._store)

    def run(self, scope: dict[str, Any], device: str) -> list[Any]:
        with self._lock:
            if changed := {name: scope[name] for name in self._weights if scope[name] is not self._held.get(name)}:
                self._store.adopt({name: np.asarray(array, order="C") for name, array in changed.items()})
                self._held |= changed
            return self._half.run(scope, device)


def with_parameters(program: Program, names: dict[str, str]) -> Program:
    """A copy in which some inputs are parameters, of these names."""
    program = program.clone()
    for op in program.input_ops:
        if (name := names.get(op.attrs["name"])) is not None:
            b = Builder(program.block, op)
            op.result.replace_uses_with(b.get_parameter(name=name, shape=op.attrs["shape"], dtype=op.attrs["dtype"]))
            op.erase()
    return program
