"""Rewrite a program until each op is one legacy op, or is part of the structure that `emit` writes itself."""

from __future__ import annotations

from dataclasses import dataclass

import newir.translator.translate  # noqa: F401  (fills the tables)
from newir.ir.builder import Builder
from newir.ir.core import Block, Operation, Value
from newir.ir.rewriter import is_dead
from newir.ir.types import F32, UNDEFINED, ArrayType, TensorType, Type, is_vague
from newir.support.errors import OpError, UnsupportedError
from newir.translator.embedded import embed
from newir.translator.export.demands import conform
from newir.translator.writer import Form, OpWriter, written_form

_STRUCTURE = frozenset(
    """pd.data pd.fetch builtin.shadow_output builtin.get_parameter builtin.frozen_parameter builtin.set_parameter
    builtin.slice pd.create_array pd.if pd.while cf.yield""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Legal:
    """An op's legacy form. Its operands are now those of the input slots and then of the attributes, in order."""

    form: Form
    counts: dict[str, int]


class Legalizer:
    """With `embeds`, an op that Paddle has no exact form for is kept as it is. See `embedded`."""

    def __init__(self, embeds: bool = False) -> None:
        self._embeds = embeds
        self.forms: dict[Operation, Legal] = {}

    def block(self, block: Block) -> None:
        """Going backwards, a writer sees its operands' producers as they were, and what it leaves unused is dropped."""
        op = block.last
        while op is not None:
            replaced = is_dead(op) or self._op(Builder(block, op, op.location), op)
            earlier = op.previous
            if replaced:
                op.erase()
            op = earlier

    def _op(self, b: Builder, op: Operation) -> bool:
        """Returns whether other ops have taken its place."""
        if op.name == "builtin.slice" and (combine := op.inputs[0].producer("builtin.combine")):
            return _replace(op, [combine.inputs[op.attrs["index"]]])
        if op.regions:
            if not self._embeds:
                _fill_undefined(op)
            for region in op.regions:
                self.block(region.block)
        if self._embeds and _is_newirs_own(op):
            self._record(op, embed(OpWriter(op, b)))
            return False
        if op.name in _STRUCTURE:
            return False
        try:
            found = self._written(b, op)
            if not isinstance(found, Form):
                return _replace(op, [found] if isinstance(found, Value) else found)
            self._record(op, found)
        except (OpError, UnsupportedError) as error:
            if self._embeds:
                self._record(op, embed(OpWriter(op, b)))
                return False
            where = f", from {op.location}," if op.location else ""
            raise UnsupportedError(f"{op.name}{where} cannot be saved: {error}") from error
        return False

    def _written(self, b: Builder, op: Operation) -> Form | Value | list[Value]:
        try:
            if (found := written_form(b, op)) is not None:
                return conform(b, found) if isinstance(found, Form) and not self._embeds else found
        except UnsupportedError:
            if op.definition.expand is None:
                raise
        if op.definition.expand is None:
            raise UnsupportedError("the legacy format has no such op, and it has no decomposition")
        if any(is_vague(operand.type) for operand in op.inputs):
            raise UnsupportedError("its decomposition needs a rank or an element type that only the run will tell")
        expansion = op.definition.expand(b, *op.operands, **op.attrs)
        return expansion if isinstance(expansion, Value) else list(expansion)

    def _record(self, op: Operation, form: Form) -> None:
        slots = {slot: [v] if isinstance(v, Value) else list(v) for slot, v in form.inputs.items() if v is not None}
        referenced = [value for value in form.attrs.values() if isinstance(value, Value)]
        op.set_operands([*(value for values in slots.values() for value in values), *referenced])
        self.forms[op] = Legal(form, {slot: len(values) for slot, values in slots.items()})


def _is_newirs_own(op: Operation) -> bool:
    """A file would lose something of it: that a variable has no value, a message, or an input's free rank."""
    if op.name == "pd.data":
        return op.result.tensor.shape is None
    return op.name in ("builtin.undefined", "cf.fail") or (op.name == "pd.assert" and bool(op.attrs["message"]))


def _replace(op: Operation, values: list[Value]) -> bool:
    for old, new in zip(op.results, values):
        if new is not None:
            new.name = new.name or old.name
            old.replace_uses_with(new)
    if op.is_used:
        raise UnsupportedError("the legacy format has no form for one of its results")
    return True


def _fill_undefined(op: Operation) -> None:
    """Paddle cannot copy a variable that has no value. Where paths meet, it gets a dummy of the other path's type."""
    loop = op.name == "pd.while"
    ends = [region.block.last for region in op.regions]
    for user in [op, *ends] if loop else ends:
        assert user is not None and user.block is not None
        b = Builder(user.block, user, op.location)
        values = user.inputs
        for position, result in enumerate(op.results, loop):
            if values[position].type == UNDEFINED:
                values[position] = _dummy(b, result.type)
        user.set_operands(values)


def _dummy(b: Builder, type_: Type) -> Value:
    if isinstance(type_, ArrayType):
        return b.create_array()
    like = type_ if isinstance(type_, TensorType) else TensorType(F32, ())
    shape = [1 if dim is None else dim for dim in like.shape or ()]
    return b.full(shape=shape, value=0, dtype=F32 if like.dtype is None else like.dtype)
