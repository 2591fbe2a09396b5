"""Convert one call: trace it, undo what it did to Python's state, and record how a later call does that again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from newir.dygraph import Tensor
from newir.dygraph.conversion import control, mutables, runtime
from newir.dygraph.conversion.converter import Converter
from newir.dygraph.conversion.guards import Guards
from newir.dygraph.conversion.mutables import CONTENTS, MISSING
from newir.dygraph.conversion.objects import is_layer
from newir.dygraph.conversion.results import Recipe, Results, Run
from newir.dygraph.conversion.snapshot import Contents, Snapshot
from newir.dygraph.conversion.values import tensors_in
from newir.ir.builder import Builder
from newir.ir.passes.assertions import drop_proven_assertions
from newir.ir.passes.canonicalize import canonicalize
from newir.ir.passes.dce import dce
from newir.ir.types import Shape
from newir.support.locks import cached_property


class Write(NamedTuple):
    """An in-place change to a tensor from outside."""

    #: The tensor's position in `Run.outer`.
    target: int
    #: The position of its new value in `Run.outputs`, or None if it keeps its value.
    output: int | None
    #: Whether it was written while gradients were on, and so takes the new value's place on the tape.
    has_history: bool
    #: Its new `stop_gradient`, or None if that stays.
    stop: bool | None


class Effect(NamedTuple):
    """A change to a Python object from outside."""

    mutable: mutables.Mutable
    key: Any
    old: Any
    new: Any


class _Converter(Converter):
    """Joins the trace to the runtime, which is itself built on `Converter`."""

    def converted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.called[id(function)] = function
        found: Callable[..., Any] = runtime.callee(function)
        return found

    def switch(self, selector: Tensor, cases: Sequence[int], body: Callable[[int], Any]) -> Any:
        return control.switch(selector, cases, body)


class Conversion:
    """One traced call. `program` takes `inputs`, and fetches `results.outputs`.

    declared: shapes to give tensors from outside in place of their own, by id.
    feeds:    for a program that is to be saved. It takes all of these, and gives every tensor that is returned.
    """

    def __init__(
        self,
        function: Callable[..., object],
        args: tuple[object, ...],
        kwargs: dict[str, object],
        declared: Mapping[int, Shape],
        feeds: Sequence[Tensor] | None = None,
    ) -> None:
        self._roots = (args, kwargs, function)
        self._trace_call(declared, promoted=set())
        # An input on which the function sets `stop_gradient = False` was traced as one that has no gradient.
        if self.trace.promoted and any(has_gradient for _, has_gradient in self.results.outputs):
            self._trace_call(declared, self.trace.promoted)
        #: With `feeds`, the output for each tensor that is returned.
        self.fetched = [] if feeds is None else [self.results.output(each) for each in tensors_in(self._result)]
        self._finish({id(self.trace.original(each).tensor) for each in feeds or ()})

    def _trace_call(self, declared: Mapping[int, Shape], promoted: set[int]) -> None:
        args, kwargs, function = self._roots
        self.trace = trace = _Converter()
        trace.declared.update(declared)
        trace.promoted.update(promoted)
        self._snapshot = Snapshot(self._roots)
        trace.snapshots.append(self._snapshot)
        self.results = Results(trace, self._snapshot)
        with trace.active():
            try:
                self._result = trace.converted(function)(*args, **kwargs)
            finally:
                changes = self._snapshot.undo()
            trace.entry = _entry_of(function)
            self.result_recipe: Recipe = self.results.recipe(self._result)
            self.has_choice = self.results.has_choice
            self.effects = list(self._effects(changes))
            self.replays = [self._replay(effect) for effect in self.effects]
            written = [each.tensor for each in trace.inputs.values() if id(each.tensor) in trace.changed]
            self.writes = [self._write(tensor) for tensor in written]

    def _effects(self, changes: Contents) -> Iterator[Effect]:
        for mutable_id, now in changes.items():
            mutable = self._snapshot.mutables[mutable_id]
            before = self._snapshot.before[mutable_id]
            for key in mutable.changed_keys(before, now):
                yield Effect(mutable, key, before.get(key, MISSING), now.get(key, MISSING))

    def _is_log(self, effect: Effect) -> bool:
        """Whether a list was only added to, whichever path is taken."""
        mutable, _key, old, new = effect
        is_longer = type(mutable.target) is list and mutable.is_same(old, new[: len(old)])
        return is_longer and (id(mutable.target), CONTENTS) not in self.trace.kept

    def _replay(self, effect: Effect) -> Callable[[Run], None]:
        """The function by which each call makes this change."""
        mutable, key, old, new = effect
        results = self.results
        target = results.position(mutable.target)
        if self._is_log(effect):
            more = results.items(new[len(old) :])
            return lambda run: run.outer[target].extend(more(run))
        make = results.items(new) if isinstance(mutable, mutables.ListItems) else results.recipe(new)
        name = results.recipe(key)
        return lambda run: mutable.put(run.outer[target], name(run), make(run))

    def _write(self, tensor: Tensor) -> Write:
        old = self.trace.original(tensor)
        new = self.trace.binding(tensor)
        has_history = id(tensor) in self.trace.rewritten
        output = None if new.value is old.value else self.results.output(tensor, cut=not has_history)
        stop = None if has_history or new.stop == old.stop else new.stop
        return Write(self.results.position(tensor), output, has_history, stop)

    def _finish(self, kept: set[int]) -> None:
        """Fetch the outputs, tidy the program, and drop the inputs that it does not use, unless they are `kept`."""
        self.program = self.trace.program
        b = Builder(self.program.block)
        for column, (value, _) in enumerate(self.results.outputs):
            b.fetch(value, name=f"output.{column}", col=column)
        for run_pass in (drop_proven_assertions, dce, canonicalize, dce):
            run_pass(self.program)
        #: The tensors that the program reads, by the names of its inputs.
        self.inputs: dict[str, Tensor] = {}
        for binding in self.trace.inputs.values():
            op = binding.value.producer()
            assert op is not None
            if op.is_used or id(binding.tensor) in kept:
                self.inputs[op.attrs["name"]] = binding.tensor
                self.results.position(binding.tensor)
            else:
                op.erase()

    @property
    def depends_on_aliasing(self) -> bool:
        """Whether it would matter if two of the tensors from outside were one."""
        return bool(self.writes) or self.trace.compares_tensors

    def is_read(self, effect: Effect) -> bool:
        """Whether the next call may see this change, because this call may have seen the value before it."""
        snapshot = self._snapshot
        target = id(effect.mutable.target)
        entry = (target, effect.key)
        if self._is_log(effect):
            return target not in self.guards.logs
        if entry in self.trace.kept or target in snapshot.exposed:
            return True
        if target in snapshot.attribute_tables and entry in self.trace.overwritten:
            return entry in self.trace.read_first
        is_table_of_names = target in snapshot.attribute_tables or target in snapshot.globals
        if is_table_of_names or isinstance(effect.mutable, (mutables.Class, mutables.Slots)):
            names = snapshot.names
            return bool(names.reflection) or effect.key in names.loads or effect.key in names.global_loads
        return True

    @cached_property
    def guards(self) -> Guards:
        """What the program depends on, without entries that are set before they are read and append-only lists."""
        ignored: dict[int, set[str]] = defaultdict(set)
        logs = set()
        for effect in self.effects:
            if self._is_log(effect):
                logs.add(id(effect.mutable.target))
            elif not self.is_read(effect):
                ignored[id(effect.mutable.target)].add(effect.key)
        # A layer keeps its converted function, or a wrapper of that, under this name.
        _args, _kwargs, function = self._roots
        layer = getattr(function, "__self__", None)
        if is_layer(layer) and id(vars(layer).get("forward")) not in self.trace.called:
            ignored[id(vars(layer))].add("forward")
        return Guards(self._roots, self._snapshot, self.trace.declared, ignored, logs)


def _entry_of(function: object) -> tuple[str, int, str] | None:
    """The file, the first line and the name of a function."""
    code = getattr(function, "__code__", None)
    return None if code is None else (code.co_filename, code.co_firstlineno, code.co_name)
