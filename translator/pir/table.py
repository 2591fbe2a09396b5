"""How Paddle 3's ops map to the IR. Most are the IR's op of the same name; `ops.py` lists those that differ."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.schema import OPS
from newir.ir.types import F32, ListType
from newir.support.errors import OpError, UnsupportedError
from newir.translator.legacy.program import DTYPE_CODES, LegacyBlock, LegacyOp, LegacyProgram
from newir.translator.pir.program import PirOp
from newir.translator.translate import Translation

#: Called as `(builder, *operands, **attributes)`. Trailing results that nothing could use may be left out.
Rule: TypeAlias = Callable[..., "Value | Sequence[Value]"]

# Bookkeeping, placement, and choices among Paddle's kernels.
WITHOUT_EFFECT = frozenset(
    """struct_name op_role op_role_var op_namescope op_device chunk_id origin_id sym_shape_str stop_gradient
    persistable place force_cpu force_backend use_cudnn use_mkldnn use_onednn""".split()  # noqa: SIM905
)
_LAYOUTS = ("data_format", "data_layout")


@dataclass(frozen=True)
class Twin:
    """The IR op with the same operands, attributes and results, but for those listed."""

    to: str
    ignore: Sequence[str] = ()  # attributes that cannot change the result
    rename: Mapping[str, str] = field(default_factory=dict)  # Paddle's name for an attribute, and the IR's
    given: Mapping[str, Any] = field(default_factory=dict)  # the IR op's own attributes, at Paddle 3's meaning
    operands: slice = field(default_factory=lambda: slice(None))  # those that it computes with

    def __call__(self, b: Builder, /, *operands: Value | None, **attrs: Any) -> Any:
        definition = OPS[self.to]
        operands = operands[self.operands]
        attrs = {self.rename.get(name, name): value for name, value in attrs.items() if name not in self.ignore}
        attrs |= {name: "NCHW" for name in _LAYOUTS if str(attrs.get(name)).upper() == "ANYLAYOUT"}
        # What is an operand now was an attribute in an earlier release.
        later = [] if definition.variadic else [slot.name for slot in definition.operands[len(operands) :]]
        _refuse(attrs, [*definition.attributes, *later])
        if not definition.variadic:
            if any(operands[len(definition.operands) :]):
                raise UnsupportedError(f"newir handles only the operands {', '.join(definition.positions)}")
            pairs = zip(definition.operands, operands)
            operands = tuple(_packed(b, value) if slot.kind.host == "ints" else value for slot, value in pairs)
        return b.call(self.to, *operands, **{**self.given, **attrs})


@dataclass(frozen=True)
class ViaLegacy:
    """An op with no twin in the IR, which the handler of its legacy form builds from other ops."""

    op_type: str
    inputs: Sequence[str]  # the slot of each operand
    outputs: Sequence[str]  # the slots of the leading results

    def __call__(self, b: Builder, /, *operands: Value | None, **attrs: Any) -> list[Value]:
        translation = Translation(LegacyProgram([LegacyBlock()], version=3_000_000), b)
        given = {slot: value for slot, value in zip(self.inputs, operands) if value}
        translation.assign(given, given.values())
        inputs, outputs = ({slot: [slot] for slot in slots} for slots in (given, self.outputs))
        attrs = {name: DTYPE_CODES[value] if isinstance(value, np.dtype) else value for name, value in attrs.items()}
        translation.expand(b, LegacyOp(self.op_type, inputs, outputs, attrs))
        return [translation.read(slot) for slot in self.outputs]


def _packed(b: Builder, value: Value | None) -> Value | None:
    """Integers may come as a tensor, as a list of single ones, or as a list of one tensor that has them all."""
    if value is None or not isinstance(value.type, ListType):
        return value
    return b.elements(value)[0] if len(value.type.elements or ()) == 1 else b.pack_ints(value)


def _refuse(attrs: Mapping[str, Any], known: Sequence[str]) -> None:
    if unknown := [f"the attribute {name} = {value!r}" for name, value in attrs.items() if name not in known]:
        raise UnsupportedError(f"newir does not handle {' or '.join(unknown)}")


_RULES: dict[str, Rule] = {}
_DIALECTS = {"pd_op": "pd", "custom_op": "custom", "builtin": "builtin"}  # Paddle's, and the IR's


def rule_for(op_type: str) -> Rule | None:
    """An op that works in place, named with a trailing underscore, computes what its plain form does."""
    dialect, _, name = op_type.partition(".")
    prefix = _DIALECTS.get(dialect)
    for candidate in (f"{prefix}.{name}", f"{prefix}.{name.removesuffix('_')}"):
        if candidate in _RULES or (candidate in OPS and dialect != "builtin"):
            rule = _RULES.get(candidate) or Twin(candidate)
            return rule if candidate == "pd.cast" else partial(_bfloat16_as_float32, rule)
    return None


def _bfloat16_as_float32(rule: Rule, b: Builder, /, *operands: Value | None, **attrs: Any) -> Value | Sequence[Value]:
    types = {name: F32 for name, value in attrs.items() if "dtype" in name and str(value) == "bfloat16"}
    return rule(b, *operands, **(attrs | types))


def names_with_rules() -> list[str]:
    names = [(prefix, name) for prefix, _, name in (each.partition(".") for each in {*OPS, *_RULES})]
    spelled = [f"{dialect}.{name}" for dialect in _DIALECTS for prefix, name in names if prefix == _DIALECTS[dialect]]
    return list(filter(rule_for, spelled))


def overwritten(op: PirOp) -> dict[int, int]:
    """The number of each result that takes the place of an operand, and that operand's."""
    if op.type in ("pd_op.batch_norm_", "pd_op.sync_batch_norm_"):
        places = {} if op.attrs.get("is_test") and not op.attrs.get("trainable_statistics") else {1: 1, 2: 2}
    elif op.type == "pd_op.assign_out_":
        places = {0: 1}
    elif op.type == "pd_op.rnn_" or ("quantize" in op.type and op.type.endswith("_")):
        # What these update is not their input, but scratch memory, or in training their running scales.
        if "quantize" in op.type and not op.attrs.get("is_test"):
            raise UnsupportedError(f"newir does not handle {op.type} with is_test = False")
        places = {}
    else:
        places = {0: 0} if op.type.endswith("_") or op.type == "pd_op.array_pop" else {}
    return {
        op.results[result]: op.operands[operand]
        for result, operand in places.items()
        if result < len(op.results) and operand < len(op.operands) and op.operands[operand]
    }


class Variables(dict[int, int]):
    """For each number, the first that its tensor had."""

    def __init__(self, ops: Iterable[PirOp]) -> None:
        for op in ops:
            for result, operand in overwritten(op).items():
                self[result] = self[operand]

    def __missing__(self, number: int) -> int:
        return number


def twin(name: str, to: str | None = None, **differences: Any) -> None:
    _RULES[name] = Twin(to or name, **differences)


def via_legacy(op_type: str, inputs: Sequence[str], outputs: str = "Out", name: str | None = None) -> None:
    """`outputs` has slots with spaces between them."""
    _RULES[f"pd.{name or op_type}"] = ViaLegacy(op_type, inputs, outputs.split())


def special(*names: str) -> Callable[[Rule], Rule]:
    """The function's keyword-only parameters are all the attributes that the op may have, unless it takes any.

    An operand that is annotated as `Value` must be there, and one that is `Value | None` may be absent.
    """

    def register(function: Rule) -> Rule:
        signature = inspect.signature(function)
        known = [name for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY]
        required = [name for name, each in signature.parameters.items() if each.annotation in (Value, "Value")]

        def checked(b: Builder, /, *operands: Value | None, **attrs: Any) -> Value | Sequence[Value]:
            if "attrs" not in signature.parameters:
                _refuse(attrs, known)
            try:
                arguments = signature.bind(b, *operands, **attrs).arguments
            except TypeError as error:
                raise OpError(str(error)) from None
            for name in required:
                if arguments[name] is None:
                    raise OpError(f"the operand {name} is missing")
            return function(b, *operands, **attrs)

        _RULES.update(dict.fromkeys(names, checked))
        return function

    return register
