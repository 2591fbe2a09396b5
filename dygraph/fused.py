"""Run many small in-place ops as one compiled program, as an optimizer's step does."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from newir.dygraph.devices import device_of, moved_like
from newir.dygraph.modes import modes, set_grad_enabled
from newir.dygraph.tensor import Tensor
from newir.dygraph.trace import Trace
from newir.dygraph.writes import rebind
from newir.executor.options import CompileOptions
from newir.executor.pairs import CompiledProgram
from newir.ir.runtime.transfer import HOST
from newir.ir.types import DType


class _Traced(NamedTuple):
    program: CompiledProgram
    #: The name of the input for each tensor.
    names: list[str]
    #: The positions of the tensors that the program gives new values for.
    written: list[int]


def run_fused(function: Callable[..., None], tensors: Sequence[Tensor], *settings: Hashable) -> None:
    """Do what `function(tensors, *settings)` does under `no_grad`. It may read nothing but its arguments."""
    with set_grad_enabled(False):
        if modes.trace is not None:
            return function(tensors, *settings)
        arrays = [tensor._data for tensor in tensors]
        types = tuple([(array.shape, array.dtype) for array in arrays])
        program, names, written = _traced(function, settings, types)
        device = device_of(arrays)
        for position, array in zip(written, program.run(dict(zip(names, arrays)), device)):
            tensor = tensors[position]
            if device != HOST or tensor._view or tensor._views:
                rebind(tensor, Tensor.wrap(moved_like(array, arrays[position])))
            else:  # what `rebind` would do, at a fraction of its cost
                tensor._data = array
                tensor.inplace_version += 1


@lru_cache(maxsize=32)
def _traced(
    function: Callable[..., None], settings: tuple[Hashable, ...], types: tuple[tuple[tuple[int, ...], DType], ...]
) -> _Traced:
    """Trace the function on tensors of these shapes and element types."""
    blanks = [Tensor.wrap(np.broadcast_to(np.zeros((), dtype), shape)) for shape, dtype in types]
    trace = Trace()
    with trace.active():
        for blank in blanks:
            trace.original(blank)
        function(blanks, *settings)
        written = [position for position, blank in enumerate(blanks) if id(blank) in trace.changed]
        for column, position in enumerate(written):
            trace.builder().fetch(trace.value(blanks[position]), name=f"output.{column}", col=column)
    names = [op.attrs["name"] for op in trace.program.input_ops][::-1]  # each input was put before the earlier ones
    return _Traced(CompiledProgram(trace.program, CompileOptions()), names, written)
