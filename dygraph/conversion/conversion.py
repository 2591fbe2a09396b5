"""Convert one call: trace it, take back what it did to Python's state, and note how to do that again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from newir.dygraph import Tensor
from newir.dygraph.conversion import control, holders, runtime
from newir.dygraph.conversion.converter import Converter
from newir.dygraph.conversion.guards import Guards
from newir.dygraph.conversion.holders import CONTENTS, MISSING
from newir.dygraph.conversion.objects import is_layer
from newir.dygraph.conversion.results import Maker, Results, Run
from newir.dygraph.conversion.snapshot import Contents, Snapshot
from newir.dygraph.conversion.values import tensors_in
from newir.ir.builder import Builder
from newir.ir.passes.assertions import drop_proven_assertions
from newir.ir.passes.canonicalize import canonicalize
from newir.ir.passes.dce import dce
from newir.ir.types import Shape
from newir.support.locks import cached_property


class Write(NamedTuple):
    """An in-place change to a tensor from outside, by positions in a `Run`. Either part may be None."""

    target: int
    output: int | None
    has_history: bool
    stop: bool | None


class Effect(NamedTuple):
    """A change to a Python object from outside."""

    holder: holders.Holder
    key: Any
    old: Any
    new: Any


class _Converter(Converter):
    """Joins the trace to the runtime, which is itself built on `Converter`."""

    def converted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.called[id(function)] = function
        found: Callable[..., Any] = runtime.callee(function)
        return found

    def switch(self, selector: Any, cases: Sequence[int], body: Callable[[int], Any]) -> Any:
        return control.switch(selector, cases, body)


class Conversion:
    """`program` takes `inputs`, which are the first of `results.wanted`, and fetches `results.outputs`.

    declared: shapes to give tensors from outside in place of their own, by id.
    feeds:    for a program that is to stand alone. It takes them all, and gives every tensor that is returned.
    """

    def __init__(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        declared: Mapping[int, Shape],
        feeds: Sequence[Tensor] | None = None,
    ) -> None:
        self._roots = (args, kwargs, function)
        self._trace_call(declared, awakened=set())
        # An input that the function tells to need a gradient was traced as one that can never have any.
        if self.trace.awakened and any(has_gradient for _, has_gradient in self.results.outputs):
            self._trace_call(declared, self.trace.awakened)
        #: With `feeds`, the output for each tensor that is returned.
        self.fetched = [] if feeds is None else [self.results.output(each) for each in tensors_in(self._result)]
        self._finish({id(self.trace.original(each).tensor) for each in feeds or ()})

    def _trace_call(self, declared: Mapping[int, Shape], awakened: set[int]) -> None:
        args, kwargs, function = self._roots
        self.trace = trace = _Converter()
        trace.declared.update(declared)
        trace.awakened.update(awakened)
        self._snapshot = Snapshot(self._roots)
        trace.snapshots.append(self._snapshot)
        self.results = Results(trace, self._snapshot)
        with trace.active():
            try:
                self._result = trace.converted(function)(*args, **kwargs)
            finally:
                changes = self._snapshot.undo()
            trace.entry = _entry_of(function)
            self.make: Maker = self.results.maker(self._result)
            self.has_choice = self.results.has_choice
            self.effects = list(self._effects(changes))
            self.replays = [self._replay(effect) for effect in self.effects]
            written = [each.tensor for each in trace.inputs.values() if id(each.tensor) in trace.changed]
            self.writes = [self._write(tensor) for tensor in written]

    def _effects(self, changes: Contents) -> Iterator[Effect]:
        for holder_id, now in changes.items():
            holder = self._snapshot.holders[holder_id]
            before = self._snapshot.before[holder_id]
            for key in holder.changed_keys(before, now):
                yield Effect(holder, key, before.get(key, MISSING), now.get(key, MISSING))

    def _is_log(self, effect: Effect) -> bool:
        """Whether a list was only added to, whichever path is taken."""
        holder, _key, old, new = effect
        is_longer = type(holder.target) is list and holder.is_same(old, new[: len(old)])
        return is_longer and (id(holder.target), CONTENTS) not in self.trace.kept

    def _replay(self, effect: Effect) -> Callable[[Run], None]:
        """How each call makes this change."""
        holder, key, old, new = effect
        results = self.results
        target = results.position(holder.target)
        if self._is_log(effect):
            more = results.items(new[len(old) :])
            return lambda run: run.found[target].extend(more(run))
        make = results.items(new) if isinstance(holder, holders.Items) else results.maker(new)
        name = results.maker(key)
        return lambda run: holder.put(run.found[target], name(run), make(run))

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
        for each in (drop_proven_assertions, dce, canonicalize, dce):
            each(self.program)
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
    def minds_identity(self) -> bool:
        """Whether it would matter if two of the tensors from outside were one."""
        return bool(self.writes) or self.trace.compares_tensors

    def is_read(self, effect: Effect) -> bool:
        """Whether the next call may see this change, because this one may have seen the value before it."""
        holder, key = effect.holder, effect.key
        names = self._snapshot.names
        if self._is_log(effect):
            return id(holder.target) not in self.guards.logs
        entry = (id(holder.target), key)
        if entry in self.trace.kept or id(holder.target) in self._snapshot.exposed:
            return True
        if id(holder.target) in self._snapshot.attribute_tables and entry in self.trace.overwritten:
            return entry in self.trace.read_first
        is_named = id(holder.target) in self._snapshot.attribute_tables or id(holder.target) in self._snapshot.globals
        if is_named or isinstance(holder, (holders.Class, holders.Slots)):
            return bool(names.reflection) or key in names.loads or key in names.global_loads
        return True

    @cached_property
    def guards(self) -> Guards:
        """An entry that is set before it is read does not matter, and nor does a list that is only appended to."""
        ignored: dict[int, set[str]] = defaultdict(set)
        logs = set()
        for effect in self.effects:
            if self._is_log(effect):
                logs.add(id(effect.holder.target))
            elif not self.is_read(effect):
                ignored[id(effect.holder.target)].add(effect.key)
        # A layer keeps its converted function, or a wrapper of that, under this name.
        layer = getattr(self._roots[2], "__self__", None)
        if is_layer(layer) and id(vars(layer).get("forward")) not in self.trace.called:
            ignored[id(vars(layer))].add("forward")
        return Guards(self._roots, self._snapshot, self.trace.declared, ignored, logs)


def _entry_of(function: Any) -> tuple[str, int, str] | None:
    code = getattr(function, "__code__", None)
    return code and (code.co_filename, code.co_firstlineno, code.co_name)
