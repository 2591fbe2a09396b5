"""Make operations: `b.add(x, 1.0)` appends a `pd.add`, with its type inferred and its literal made a constant."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import newir.ir.pickling  # noqa: F401  (declares the ops, and how a program is pickled)
from newir.ir.core import Block, Location, Operation, Region, Value
from newir.ir.inference import infer
from newir.ir.schema import OPS, OpDef, Operand
from newir.ir.types import F32, I64, DType, ListType, TensorType, Type, new_array
from newir.support.errors import OpError


class Builder:
    """Inserts into `block`, before the operation `before` or at the end."""

    def __init__(self, block: Block, before: Operation | None = None, location: Location | None = None) -> None:
        self.block = block
        self.before = before
        self.location = location

    def create(
        self, definition: OpDef, operands: Sequence[Value | None], attrs: dict[str, Any], regions: Sequence[Region] = ()
    ) -> Operation:
        """Insert an op whose operands are all values already."""
        return self._insert(definition, operands, definition.complete(attrs), regions)

    def rebuild(
        self, op: Operation, operands: Sequence[Value | None], type_: Type | None = None, /, **changes: Any
    ) -> Value:
        """Insert an op like `op`, with other operands and these attributes changed, and return its first result.

        `type_` is that of its only result, if the caller knows it. The type rule is then not run.
        """
        attrs = op.definition.complete(changes, op.attrs)
        return self._insert(op.definition, operands, attrs, (), None if type_ is None else (type_,)).result

    def _insert(
        self,
        definition: OpDef,
        operands: Sequence[Value | None],
        attrs: Mapping[str, Any],
        regions: Sequence[Region],
        types: Sequence[Type] | None = None,
    ) -> Operation:
        if types is None:
            types = infer(definition, [None if value is None else value.type for value in operands], attrs, regions)
        op = Operation(definition, operands, attrs, types, regions, self.location)
        self.block.insert(op, self.before)
        return op

    def call(self, name: str, /, *operands: Any, regions: Sequence[Region] = (), **keywords: Any) -> Any:
        """Make the named op and return its result, or the tuple of them. Operands may be given by name too."""
        definition = OPS[name]
        given = [*operands]
        if not definition.variadic and len(given) < len(definition.operands):
            given += [keywords.pop(slot.name, None) for slot in definition.operands[len(given) :]]
        values = [
            item if item is None or type(item) is Value else self._lift(slot, item, given)
            for slot, item in zip(definition.slots(len(given)), given)
        ]
        results = self.create(definition, values, keywords, regions).results
        return results[0] if definition.single else results

    def __getattr__(self, name: str) -> Callable[..., Value]:
        """Shorthand for `call`, for the ops that have one result."""
        for dialect in ("pd", "builtin"):
            if f"{dialect}.{name}" in OPS:
                return partial(self.call, f"{dialect}.{name}")
        raise AttributeError(f"there is no op pd.{name}")

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        try:
            with np.errstate(all="ignore"):  # a float that is too large becomes an infinity, as in Paddle
                is_python = dtype is None and not isinstance(value, np.ndarray)
                array = new_array(value) if is_python else np.asarray(value, dtype)
        except OverflowError as error:
            raise OpError(f"a number does not fit in {dtype}: {error}") from None
        return self.create(OPS["builtin.constant"], (), {"value": array}).result

    def int_array(self, items: Sequence[int | Value]) -> Value:
        """A vector of int64 from integers and one-element tensors."""
        if not any(isinstance(item, Value) for item in items):
            if not all(isinstance(item, (int, np.integer)) for item in items):
                raise OpError(f"expected integers, got {items!r}")
            return self.constant(items, I64)
        values = [item if isinstance(item, Value) else self.constant(item, I64) for item in items]
        return self.create(OPS["builtin.pack_ints"], [self.combine(*values)], {}).result

    def elements(self, value: Value, count: int | None = None) -> list[Value]:
        """The tensors in a list. `count` says how many there are where the type cannot."""
        if not isinstance(value.type, ListType):
            raise OpError(f"expected a list of tensors, got a {value.type}")
        if value.type.elements is not None:
            if count not in (None, len(value.type.elements)):
                raise OpError(f"gives {len(value.type.elements)} tensors, but {count} are expected")
            count = len(value.type.elements)
        if count is None:
            raise OpError("the number of results is not known before the run")
        return [self.create(OPS["builtin.slice"], [value], {"index": index}).result for index in range(count)]

    def _lift(self, slot: Operand, item: Any, siblings: Sequence[Any]) -> Value:
        """Make a value of a Python literal or list. A number takes the element type of the op's first tensor."""
        if isinstance(item, np.ndarray):
            return self.constant(item)
        if slot.kind.host == "ints":
            return self.int_array(item if isinstance(item, (list, tuple)) else [item])
        if slot.kind.form is ListType:
            return self.create(OPS["builtin.combine"], item, {}).result
        if np.asarray(item).dtype.kind not in "biufc":
            raise OpError(f"{slot.name} must be {slot.kind.description}, got {item!r}")
        if slot.kind.host == "scalar" or slot.kind.dtypes in ("iu", "b"):
            return self.constant(item)
        types = [other.type for other in siblings if isinstance(other, Value)]
        like = next((type_ for type_ in types if isinstance(type_, TensorType) and type_.kind != "b"), None)
        if like is not None and like.dtype is None:
            raise OpError("an element type is not known before the run")
        return self.constant(item, F32 if like is None else like.dtype)
