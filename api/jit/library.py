"""Tell conversion, which lies below the public face, what it must know of newir's layers and tensor functions."""

from __future__ import annotations

from typing import Any

import newir.tensor
from newir.dygraph.conversion.builtins import replaces, summed
from newir.dygraph.conversion.lists import Listed
from newir.dygraph.conversion.objects import AnyLayer
from newir.dygraph.conversion.runtime import CONVERTED_TOO
from newir.dygraph.conversion.values import is_spilled
from newir.nn import RNN, Layer

AnyLayer.register(Layer)
CONVERTED_TOO.add(RNN.forward)


# These take a list whose length depends on a tensor.


@replaces(newir.tensor.stack)
def _stack(x: Any, axis: Any = 0, name: str | None = None) -> Any:
    return Listed(x).joined(axis, use_stack=True) if is_spilled(x) else NotImplemented


@replaces(newir.tensor.concat)
def _concat(x: Any, axis: Any = 0, name: str | None = None) -> Any:
    return Listed(x).joined(axis, use_stack=False) if is_spilled(x) else NotImplemented


@replaces(newir.tensor.add_n)
def _add_n(inputs: Any, name: str | None = None) -> Any:
    return summed(inputs) if is_spilled(inputs) else NotImplemented
