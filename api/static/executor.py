"""Run a program in a scope."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from newir.device import get_device
from newir.executor.compiler.pipeline import compile_program
from newir.executor.device import DeviceLike, resolve_device
from newir.executor.legacy import LegacyExecutor
from newir.executor.options import CompileOptions
from newir.executor.runtime.feeds import blaming_depths, check_feed, other_depths
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.lod_tensor import LoDTensor, fetching_lods, with_lods
from newir.ir.types import Array, TensorType
from newir.places import as_place
from newir.static.program import Program, Variables, names_in, require_program
from newir.static.scope import Scope, global_scope, require_scope
from newir.support.caller import warn_caller
from newir.support.errors import FeedError, OptionError
from newir.support.flags import NEW_IR, flag
from newir.translator.legacy.program import LegacyProgram
from newir.translator.legacy.static import required_inputs, unset_reads, used_state, with_boundary
from newir.translator.translate import require_supported, simplified, translate

_KEPT = 16  # runners for one program in one scope


class _Runner:
    """A program with its inputs and outputs chosen. It is compiled again for other types or depths of LoD."""

    def __init__(self, legacy: LegacyProgram, fed: Sequence[str], fetched: Sequence[str], device: str, new_ir: bool):
        require_supported(legacy := simplified(legacy))
        names = list(dict.fromkeys([*required_inputs(legacy), *fed]))
        self._legacy = with_boundary(legacy, names, fetched)
        self._device = device
        self._new_ir = new_ir
        self._inputs = [legacy.spec(name) for name in names]
        stored = legacy.stored
        self._declared = {name: stored[name].type for name in used_state(self._legacy)}
        self._needed = [name for name in unset_reads(self._legacy) if name in stored]
        self._outputs = len(fetched)
        self._ready: tuple[tuple[dict[str, TensorType], dict[str, int]], Interpreter | LegacyExecutor] | None = None

    def run(self, feed: Mapping[str, Any], scope: Scope) -> list[Array]:
        feed = check_feed(self._inputs, feed, self._device)
        types = {name: TensorType(value.dtype, value.shape) for name, value in scope._held(self._needed).items()}
        depths = other_depths(self._inputs, feed)
        with blaming_depths(self._inputs, depths):
            if (ready := self._ready) is None or ready[0] != (types, depths):
                legacy = self._legacy.with_lod_levels(depths)
                ready = self._ready = (types, depths), self._compile(legacy, self._declared | types, scope)
            return with_lods(ready[1].run(feed), self._outputs)

    def _compile(
        self, legacy: LegacyProgram, types: Mapping[str, TensorType], scope: Scope
    ) -> Interpreter | LegacyExecutor:
        if not self._new_ir:
            return LegacyExecutor(legacy, types, scope._store, device=self._device)
        program = fetching_lods(translate(legacy, types))
        return Interpreter(compile_program(program, CompileOptions(), self._device), scope._store)


class Executor:
    def __init__(self, place: DeviceLike | None = None) -> None:
        self._device = resolve_device(get_device() if place is None else place)
        self.place = as_place(self._device)

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Variables = None,
        scope: Scope | None = None,
        *,
        return_numpy: bool = True,
        use_program_cache: bool = False,
    ) -> list[Array]:
        """Run every op of the program once, on the executor that the flag now chooses.

        The results are NumPy arrays: `LoDTensor`s if they have LoD, or if `return_numpy` is false. Compiled programs
        are kept, whatever `use_program_cache` says.
        """
        program = require_program(program)
        scope = global_scope() if scope is None else require_scope(scope)
        if not isinstance(feed := {} if feed is None else feed, Mapping):
            raise FeedError(f"the feed must be a dict of arrays by name, got {type(feed).__name__}")
        if not all(isinstance(name, str) for name in feed):
            raise OptionError("the keys of the feed must be the names of variables")
        known = {name: value for name, value in feed.items() if program.global_block().has_var(name)}
        if unknown := [repr(name) for name in feed if name not in known]:
            warn_caller(f"the program has no variable {' or '.join(unknown)} to feed")
        key = tuple(sorted(known)), tuple(names_in(program, fetch_list)), self._device, flag(NEW_IR)
        with scope._store.lock:
            runners = scope._runners.setdefault(program, {})
            runner = runners[key] = runners.pop(key, None) or _Runner(program._legacy, *key)
            if len(runners) > _KEPT:
                del runners[next(iter(runners))]
        results: list[Array] = runner.run(known, scope)
        if return_numpy:
            return results
        return [LoDTensor(each) if type(each) is np.ndarray else each for each in results]

    def close(self) -> None:
        """There is nothing to release: compiled programs go with their scope, or with their program."""
