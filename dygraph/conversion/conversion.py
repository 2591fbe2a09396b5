"""Convert one call: trace it, take back what it did to Python's state, and note how to do that again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from newir.dygraph import Tensor
from newir.dygraph.conversion import holders
from newir.dygraph.conversion.converter import Converter
from newir.dygraph.conversion.guards import Guards
from newir.dygraph.conversion.heap import Snapshot
from newir.dygraph.conversion.holders import CONTENTS, MISSING
from newir.dygraph.conversion.results import Maker, Results, Run
from newir.ir.builder import Builder
from newir.ir.passes.assertions import drop_proven_assertions
from newir.ir.passes.canonicalize import canonicalize
from newir.ir.passes.dce import dce
from newir.ir.types import Shape
from newir.nn.layer import Layer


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


class Conversion:
    """`program` takes `inputs`, which are the first of `results.wanted`, and fetches `results.outputs`."""

    def __init__(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        declared: Mapping[int, Shape],
        feeds: Sequence[Tensor] | None = None,
    ) -> None:
        """With `feeds` the program is to stand alone: it takes them all, and gives every tensor returned."""
        self._roots = [args, kwargs, function]
        self.trace = trace = Converter()
        trace.declared.update(declared)
        trace.snapshots.append(snapshot := Snapshot(self._roots))
        self._names, self.results = snapshot.heap.names, Results(trace, snapshot)
        with trace.active():
            try:
                result = trace.converted(function)(*args, **kwargs)
            finally:
                changes = snapshot.undo()
            trace.entry = _entry_of(function)
            self.make: Maker = self.results.maker(result)
            self.has_choice = self.results.has_choice
            #: With `feeds`, the output for each tensor that is returned.
            self.fetched = [self.results.output(each) for each in self.results.tensors if feeds is not None]
            self.effects = [
                Effect(holder, key, before.get(key, MISSING), now.get(key, MISSING))
                for at, now in changes.items()
                for holder, before in [(snapshot.holders[at], snapshot.before[at])]
                for key in holder.changed_keys(before, now)
            ]
            self.replays = [self._replay(effect) for effect in self.effects]
            self.writes = [write for each in list(trace.inputs.values()) if (write := self._write(each.tensor))]
        self._finish({id(trace.original(each).tensor) for each in feeds or ()})

    def _is_log(self, effect: Effect) -> bool:
        """Whether a list was only added to, whichever path is taken."""
        holder, _, old, new = effect
        is_longer = type(holder.target) is list and holder.is_same(old, new[: len(old)])
        return is_longer and (id(holder.target), CONTENTS) not in self.trace.merged

    def _replay(self, effect: Effect) -> Callable[[Run], None]:
        (holder, key, old, new), results = effect, self.results
        target = results.position(holder.target)
        if self._is_log(effect):
            more = results.items(new[len(old) :])
            return lambda run: run.found[target].extend(more(run))
        make = results.items(new) if isinstance(holder, holders.Items) else results.maker(new)
        name = results.maker(key)
        return lambda run: holder.put(run.found[target], name(run), make(run))

    def _write(self, tensor: Tensor) -> Write | None:
        trace = self.trace
        if id(tensor) not in trace.changed:
            return None
        old, new, has_history = trace.original(tensor), trace.binding(tensor), id(tensor) in trace.rewritten
        output = None if new.value is old.value else self.results.output(tensor, cut=not has_history)
        stop = None if has_history or new.stop == old.stop else new.stop
        return Write(self.results.position(tensor), output, has_history, stop)

    def _finish(self, kept: set[int]) -> None:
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
        """Whether the next call may see this change."""
        holder, key, names = effect.holder, effect.key, self._names
        if self._is_log(effect):
            return id(holder.target) not in self.guards().logs
        is_only_set = key in names.stores | names.global_stores and key not in names.loads | names.global_loads
        return not is_only_set or bool(names.reflection) or (id(holder.target), key) in self.trace.merged

    def guards(self) -> Guards:
        """An entry that is set and never read does not matter, and nor does a list that is only appended to."""
        entries = [effect for effect in self.effects if not self._is_log(effect)]
        ignored = {(id(effect.holder.target), effect.key) for effect in entries if not self.is_read(effect)}
        # A layer keeps its converted function, or a wrapper of that, under this name.
        layer = getattr(self._roots[2], "__self__", None)
        if isinstance(layer, Layer) and id(vars(layer).get("forward")) not in self.trace.called:
            ignored.add((id(vars(layer)), "forward"))
        logs = {id(effect.holder.target) for effect in self.effects if self._is_log(effect)}
        return Guards(self._roots, self._names, self.trace.declared, ignored, logs)


def _entry_of(function: Any) -> tuple[str, int, str] | None:
    code = getattr(function, "__code__", None)
    return code and (code.co_filename, code.co_firstlineno, code.co_name)
