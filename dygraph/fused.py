"""Run many small in-place ops as one compiled program, as an optimizer's step does."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from newir.dygraph.devices import device_of, moved_like
from newir.dygraph.modes import modes, set_grad_enabled
from newir.dygraph.tensor import Tensor
from newir.dygraph.trace import Trace
from newir.dygraph.writes import rebind
from newir.executor.options import CompileOptions
from newir.executor.pairs import Half
from newir.ir.runtime.transfer import HOST


def run_fused(function: Callable[..., None], tensors: Sequence[Tensor], *settings: Hashable) -> None:
    """Do what `function(tensors, *settings)` does under `no_grad`. It may read nothing but its arguments."""
    with set_grad_enabled(False):
        if modes.trace is not None:
            return function(tensors, *settings)
        arrays = [tensor._data for tensor in tensors]
        half, names, written = _traced(function, settings, tuple([(each.shape, each.dtype) for each in arrays]))
        device = device_of(arrays)
        for position, array in zip(written, half.run(dict(zip(names, arrays)), device)):
            tensor = tensors[position]
            if device != HOST or tensor._view or tensor._views:
                rebind(tensor, Tensor.wrap(moved_like(array, arrays[position])))
            else:
                tensor._data, tensor.inplace_version = array, tensor.inplace_version + 1


@lru_cache(maxsize=32)
def _traced(function: Any, settings: tuple[Any, ...], types: tuple[Any, ...]) -> tuple[Half, list[str], list[int]]:
    """The program, the name of each input, and the positions of the tensors that it gives new values for."""
    blanks, trace = [Tensor.wrap(np.broadcast_to(np.zeros((), dtype), shape)) for shape, dtype in types], Trace()
    with trace.active():
        for blank in blanks:
            trace.original(blank)
        function(blanks, *settings)
        written = [position for position, blank in enumerate(blanks) if id(blank) in trace.changed]
        for column, position in enumerate(written):
            trace.builder().fetch(trace.value(blanks[position]), name=f"output.{column}", col=column)
    names = [op.attrs["name"] for op in trace.program.input_ops][::-1]
    return Half(trace.program, CompileOptions()), names, written
