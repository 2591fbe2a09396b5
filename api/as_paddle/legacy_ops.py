"""Legacy ops that model code calls by name: eagerly as `_legacy_C_ops.NAME`, and when converted by a `LayerHelper`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from newir.dygraph import Tensor, apply, rebind
from newir.support.errors import UnsupportedError, require
from newir.tensor import get_default_dtype, zeros


class Slots(NamedTuple):
    """The legacy names of an op's operands and results. Its own name, and its attributes', are those of the IR."""

    inputs: Sequence[str]
    outputs: Sequence[str]


SLOTS = {
    "anchor_generator": Slots(["Input"], ["Anchors", "Variances"]),
    "argsort": Slots(["X"], ["Out", "Indices"]),
    "box_coder": Slots(["PriorBox", "PriorBoxVar", "TargetBox"], ["OutputBox"]),
    "matrix_nms": Slots(["BBoxes", "Scores"], ["Out", "Index", "RoisNum"]),
    "multiclass_nms3": Slots(["BBoxes", "Scores", "RoisNum"], ["Out", "Index", "NmsRoisNum"]),
}


def _function(op_type: str) -> Callable[..., Any]:
    count = len(SLOTS[op_type].inputs)

    def call(*arguments: Any) -> Any:
        """The operands, and then the name and the value of each attribute."""
        attrs = dict(zip(arguments[count::2], arguments[count + 1 :: 2], strict=True))
        return apply(f"pd.{op_type}", *arguments[:count], **attrs)

    return call


class LayerHelper:
    """Makes empty tensors, and then gives them the results of an op."""

    def __init__(self, layer_type: str, /, **keywords: object) -> None:
        self.layer_type = layer_type
        self.kwargs = keywords

    get_default_dtype = staticmethod(get_default_dtype)

    def input_dtype(self, input_param_name: str = "input") -> Any:
        tensor = self.kwargs.get(input_param_name)
        return tensor.dtype if isinstance(tensor, Tensor) else None

    def create_variable_for_type_inference(self, dtype: Any, stop_gradient: bool = False) -> Tensor:
        return zeros([0], dtype)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if type not in SLOTS:
            raise UnsupportedError(f"a LayerHelper cannot append {type!r}, only {', '.join(SLOTS)}; call a function")
        slots = SLOTS[type]
        unknown = sorted({*inputs} - {*slots.inputs}) + sorted({*outputs} - {*slots.outputs})
        require(not unknown, f"{type} has no slot {', '.join(unknown)}")
        found = apply(f"pd.{type}", *map(inputs.get, slots.inputs), **(attrs or {}))
        for slot, result in zip(slots.outputs, found if isinstance(found, tuple) else [found]):
            if slot in outputs:
                rebind(outputs[slot], result)


anchor_generator = _function("anchor_generator")
argsort = _function("argsort")
box_coder = _function("box_coder")
matrix_nms = _function("matrix_nms")
multiclass_nms3 = _function("multiclass_nms3")

__all__ = [*SLOTS]
