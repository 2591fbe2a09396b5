"""Type inference: an op's rule, and then the contents of small results, so that shape arithmetic is seen through."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.ir.core import Region
from newir.ir.runtime.reference import Reference
from newir.ir.types import I32, I64, MAX_KNOWN, ListType, TensorType, Type
from newir.support.errors import FAILURES

if TYPE_CHECKING:
    from newir.ir.schema import OpDef

# Stands for an unknown element while an op moves it about. A real element of this value merely becomes unknown.
_HOLE = -(2**31) + 7


def infer(
    definition: OpDef, types: Sequence[Type | None], attrs: Mapping[str, Any], regions: Sequence[Region] = ()
) -> tuple[Type, ...]:
    """The types of an op's results, with the contents of a small result where the operands' types give them."""
    results = definition.infer(types, attrs, regions)
    result = results[0] if len(results) == 1 else None
    if not (isinstance(result, TensorType) and definition.pure and definition.compute and result.known is None):
        return results
    size = result.size
    if size is None or size > MAX_KNOWN:
        return results
    holes = definition.moves_data and result.kind == "i" and result.dtype in (I32, I64)
    operands = []
    for position, type_ in enumerate(types):
        operands.append(None if type_ is None else _stand_in(type_, holes and position == 0))
        if type_ is not None and operands[-1] is None:
            return results
    try:
        with np.errstate(all="ignore"):
            (array,) = Reference(definition, attrs, len(operands))(operands)
    except FAILURES:  # an error only if the op is reached
        return results
    known = tuple(None if holes and item == _HOLE else item for item in array.ravel().tolist())
    return (TensorType(result.dtype, result.shape, known),)


def _stand_in(type_: Type, holes: bool) -> Any:
    """An array with what is known of the contents, or None if that is not enough."""
    if isinstance(type_, ListType) and type_.elements is not None:
        arrays = []
        for element in type_.elements:
            array = _stand_in(element, holes)
            if array is None:
                return None
            arrays.append(array)
        return arrays
    if not isinstance(type_, TensorType) or type_.size is None or type_.size > MAX_KNOWN or None in type_.dims:
        return None
    items = type_.contents
    if items is None and holes and type_.kind == "i" and type_.dtype in (I32, I64):
        items = tuple(_HOLE if item is None else item for item in type_.items or ())
    return None if items is None else np.array(items, type_.dtype).reshape(type_.dims)
