"""A legacy op as its handler sees it. Whatever the handler does not read is refused, never ignored."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.schema import REQUIRED
from newir.ir.signature import coercion
from newir.ir.types import DType
from newir.support.errors import OpError, UnsupportedError
from newir.translator.legacy.program import EMPTY, LegacyOp, LegacyVar, VarRef, dtype_from_code

if TYPE_CHECKING:
    from newir.translator.translate import Translation

# Bookkeeping, and choices among Paddle's kernels. `is_test` changes only the ops whose handlers read it.
_WITHOUT_EFFECT = frozenset(
    """op_role op_role_var op_namescope op_device op_callstack with_quant_attr out_threshold skip_quant
    quantization_type is_test use_cudnn use_mkldnn use_onednn use_quantizer use_addto exhaustive_search
    workspace_size_MB force_fp32_output force_cpu x_data_format y_data_format fuse_alpha fuse_beta
    fuse_brelu_threshold Scale_in Scale_in_eltwise Scale_out Scale_weights Scale_x Scale_y scale_out scale_x
    scale_y fuse_activation_alpha fuse_activation_beta fuse_activation_scale""".split()  # noqa: SIM905
)
# What quantisers note on a float op for the tools that deploy it in int8: widths, and the ranges that they saw, by slot
# (`Out0_threshold`) or by variable (`x.max`). The ops that change values are in the graph beside it.
_QUANTISERS_NOTES = (
    r"\w+\d_threshold|.+\.(min|max)|out_(min|max)|.+_quant_scale"
    r"|activation_bits|quantize_weight_bits|bit_length|support_int8"
)
# Switches of Paddle's fused and low-precision kernels, with the values at which they are off.
_SWITCHED_OFF: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("fuse_relu", "fuse_with_relu", "fuse_brelu", "fuse_residual_connection"), (False,)),
    **{f"fused_{kind}_{slot}": ([],) for kind in ("reshape", "transpose") for slot in ("X", "Y", "Out")},
    "fuse_relu_before_depthwise_conv": (False,),
    "fuse_activation": ("",),
    "fuse_activation_type": ("",),
    "head_number": (1,),
    "mkldnn_data_type": ("float32", ""),
    "onednn_data_type": ("float32", ""),
}


class OpReader:
    def __init__(self, legacy: LegacyOp, translation: Translation, b: Builder) -> None:
        self.legacy = legacy
        self.translation = translation
        self._b = b
        self.type = legacy.type
        self.release = translation.program.release
        self._slots_read: set[str] = set()
        self._attrs_read: set[str] = set()

    def retyped(self, op_type: str, ignored: Collection[str]) -> OpReader:
        """This op for the handler of another type, which ignores `ignored`. What that reads counts as read here."""
        self._attrs_read.update(ignored)
        self._slots_read.update(ignored)
        other = copy.copy(self)
        other.type = op_type
        return other

    def names(self, slot: str) -> list[str]:
        """The variables in an input slot."""
        self._slots_read.add(slot)
        return [name for name in self.legacy.inputs.get(slot, ()) if name != EMPTY]

    def inputs(self, slot: str) -> list[Value]:
        return [self.translation.read(name) for name in self.names(slot)]

    def optional(self, slot: str) -> Value | None:
        values = self.inputs(slot)
        if len(values) > 1:
            raise OpError(f"the input {slot} takes one variable, got {len(values)}")
        return values[0] if values else None

    def input(self, slot: str) -> Value:
        if (value := self.optional(slot)) is None:
            raise OpError(f"the input {slot} is missing")
        return value

    def outputs(self, slot: str) -> list[str]:
        return self.legacy.outputs.get(slot, [])

    def output(self, slot: str) -> LegacyVar:
        """The declaration of the one variable in an output slot."""
        names = self.outputs(slot)
        if len(names) != 1 or (var := self.translation.program.var(names[0], self.legacy.block)) is None:
            raise OpError(f"the output {slot} must be one declared variable, got {names}")
        return var

    def attr(self, name: str, default: Any = REQUIRED) -> Any:
        """`default` is Paddle's, for files older than the attribute. A value must be of the default's type."""
        self._attrs_read.add(name)
        value = self.legacy.attrs.get(name, default)
        if value is REQUIRED:
            raise OpError(f"the attribute {name} is missing")
        kind: Any = type(default)
        if kind in (bool, int, float, str) and not isinstance(value, VarRef):
            try:
                return coercion(kind)(value)
            except OpError as error:
                raise OpError(f"the attribute {name} {error}") from None
        return value

    def ints(self, name: str, default: Any = REQUIRED) -> list[int]:
        value = self.attr(name, default)
        if not isinstance(value, (list, tuple)) or not all(isinstance(item, int) for item in value):
            raise OpError(f"the attribute {name} must be a list of integers, got {value!r}")
        return list(value)

    def dtype(self, name: str = "dtype", default: int = -1) -> DType | None:
        """An element type given by its code, or None for -1."""
        code = self.attr(name, default)
        return None if code == -1 else dtype_from_code(code)

    def layout(self, name: str = "data_format") -> str:
        layout: str = self.attr(name, "NCHW")
        return "NCHW" if layout.upper() == "ANYLAYOUT" else layout.upper()

    def mutable(self, *slots: str, attr: str, default: Any = REQUIRED) -> Any:
        """A tensor-or-attribute operand: the first of `slots` that is filled, else the attribute, stale otherwise.

        A slot whose name ends in `[]` holds one tensor for each element. The result suits an `IntArray` or `Scalar`.
        """
        filled = [(slot, values) for slot in slots if (values := self.inputs(slot.removesuffix("[]")))]
        self._attrs_read.add(attr)
        if filled:
            slot, values = filled[0]
            return self._b.int_array(values) if slot.endswith("[]") else self.input(slot)
        value = self.legacy.attrs.get(attr, default)
        if isinstance(value, VarRef):
            values = [self.translation.read(name) for name in value.names]
            return self._b.int_array(values) if value.many else values[0]
        return self.attr(attr, REQUIRED) if default is REQUIRED else value

    def refuse_unread(self, ignored: Collection[str]) -> None:
        legacy = self.legacy
        unread = [
            f"the attribute {name} = {legacy.attrs[name]!r}"
            for name in sorted(legacy.attrs.keys() - self._attrs_read - _WITHOUT_EFFECT)
            if name not in ignored and legacy.attrs[name] not in _SWITCHED_OFF.get(name, ())
            if not re.fullmatch(_QUANTISERS_NOTES, name)
        ]
        unread += [
            f"the input {slot}"
            for slot in sorted(legacy.inputs.keys() - self._slots_read)
            if slot not in ignored and self.names(slot)
        ]
        if unread:
            raise UnsupportedError(f"newir does not handle {' or '.join(unread)}")
