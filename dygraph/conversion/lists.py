"""Lists as tensor arrays: one whose length depends on a tensor, or one that a tensor indexes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from newir.dygraph import Number, Tensor, is_grad_enabled
from newir.dygraph.conversion.converter import current
from newir.dygraph.conversion.numbers import as_number, kind_of, widest
from newir.dygraph.conversion.values import Rows, Spill, choice_of, is_spilled
from newir.dygraph.trace import Binding, operand
from newir.ir.autodiff.rules import is_differentiable
from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_while
from newir.ir.types import I64, ArrayType

#: The bound of a slice that has none.
_FAR = 2**31 - 1


def element_kind(items: Sequence[Any]) -> Any:
    """`Tensor`, or the element type that holds all these numbers, or None if no array can hold them."""
    numbers = []
    for each in items:
        if isinstance(each, Spill) and each.array is not None:
            element = each.array._data.type.element
            numbers += [element.dtype.type(0)] if each.holds_numbers else []
        elif not (isinstance(each, Tensor) or kind_of(each)) or choice_of(each) is not None:
            return None
        elif kind_of(each):
            numbers.append(each)
    return Tensor if not numbers else widest(*numbers) if len(numbers) == len(items) else None


def row_form(items: Sequence[Any]) -> tuple[type, int] | None:
    """The class and the length of these tuples, if that is what they all are."""
    forms = {_row_form(each) for each in items}
    form = forms.pop() if len(forms) == 1 else None
    return form if form and form[1] and not any(map(is_spilled, items)) else None


def _row_form(item: Any) -> tuple[type, int] | None:
    if type(item) is Rows:
        return item.kind, len(item.columns)
    return (type(item), len(item)) if isinstance(item, tuple) else None


def column(items: Sequence[Any], place: int) -> list[Any]:
    """The list of what these tuples have in one place."""
    return [item for each in items for item in (each.columns[place] if type(each) is Rows else [each[place]])]


def as_array(
    b: Builder, items: Sequence[Any], kind: Any, binding_of: Callable[[Tensor], Binding]
) -> tuple[Value, bool]:
    """The array, and whether all in it stops gradients. `kind` is their `element_kind`."""
    array = None
    stop = True
    for each in items:
        tensor = each.array if isinstance(each, Spill) else each
        binding = binding_of(tensor) if isinstance(tensor, Tensor) else None
        value = b.constant(each, kind) if binding is None else operand(b, binding)
        stop = stop and (binding is None or binding.stop)
        if not isinstance(each, Spill):
            array = _appended(b, array or b.create_array(), value, kind)
        elif array is None and (kind is Tensor or value.type.element.dtype == kind):  # type: ignore[union-attr]
            array = value
        else:
            array = _extended(b, array or b.create_array(), value, kind)
    return array or b.create_array(), stop


def _appended(b: Builder, array: Value, value: Value, kind: Any) -> Value:
    value = value if kind is Tensor or value.tensor.dtype == kind else b.cast(value, dtype=kind)
    return b.array_write_(array, value, b.array_length(array))


def _extended(b: Builder, array: Value, more: Value, kind: Any) -> Value:
    """Append the elements of another array, in a loop."""

    def trip(b: Builder, i: Value, array: Value) -> list[Value]:
        following = b.add(i, 1)
        return [b.less_than(following, count), following, _appended(b, array, b.array_read(more, i), kind)]

    first = b.constant([0], I64)
    count = b.array_length(more)
    return build_while(b, b.less_than(first, count), [first, array], trip)[1]


class Listed:
    """The elements of a list, as they are now, in an array."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._trace = current()
        self._items = items
        self._kind = element_kind(items)
        if self._kind is None:
            Spill(None).refuse()
        self._b = self._trace.builder("list")
        self._array, self._stop = as_array(self._b, items, self._kind, self._trace.binding)

    @property
    def length(self) -> Any:
        return as_number(Tensor(self._b.array_length(self._array)))

    def _position(self, index: Any) -> Value:
        index = as_number(index)
        if isinstance(index, Tensor) or index < 0:
            index = index + (index < 0) * self.length
        return self._trace.value(index) if isinstance(index, Tensor) else self._b.constant(index, I64)

    def _holding(self, value: Value, stop: bool) -> Tensor:
        """Eagerly, it would be one of the list's own tensors."""
        found = Tensor(value, stop or not is_differentiable(value.type))
        tensors = [each.array if isinstance(each, Spill) else each for each in self._items]
        self._trace.may_be(found, [each for each in tensors if isinstance(each, Tensor) and not kind_of(each)])
        return found

    def _element(self, value: Value) -> Tensor:
        return self._holding(value, self._stop) if self._kind is Tensor else Number(value)

    def _list(self, array: Value) -> list[Any]:
        return [Spill(self._holding(array, self._stop), self._kind is not Tensor)]

    def at(self, index: Any) -> Tensor:
        return self._element(self._b.array_read(self._array, self._position(index)))

    def sliced(self, part: slice) -> list[Any]:
        step = 1 if part.step is None else int(part.step)
        start = (0 if step > 0 else -1) if part.start is None else part.start
        stop = (_FAR if step > 0 else -_FAR) if part.stop is None else part.stop
        bounds = [[self._trace.value(each) if isinstance(each, Tensor) else each] for each in (start, stop, step)]
        return self._list(self._b.strided_slice_array(self._array, *bounds))

    def replaced(self, index: Any, value: Any) -> list[Any]:
        """The value joins the list first, and is popped again, so that the array is of a type for both."""
        wider = Listed([*self._items, value])
        rest, last = wider._b.call("pd.array_pop", wider._array)
        position = self._position(index)
        inside = wider._b.less_than(position, self._b.array_length(self._array))
        wider._b.call("pd.assert", inside, None, message="list assignment index out of range")
        return wider._list(wider._b.array_write_(rest, last, position))

    def popped(self, index: int) -> tuple[list[Any], Tensor]:
        rest, element = self._b.call("pd.array_pop", self._array, index=index)
        return self._list(rest), self._element(element)

    def joined(self, axis: Any, *, use_stack: bool) -> Tensor:
        assert isinstance(self._array.type, ArrayType)
        whole, _ = self._b.call("pd.array_to_tensor", self._array, axis=int(axis), use_stack=use_stack)
        found = Tensor(whole, self._stop or not is_differentiable(whole.type))
        return found if is_grad_enabled() else self._trace.detached(found)


class _ListedRows:
    """Does to each column what `Listed` does."""

    def __init__(self, items: Sequence[Any], kind: type, width: int) -> None:
        self._kind = kind
        self._columns = [listed(column(items, place)) for place in range(width)]

    @property
    def length(self) -> Any:
        return self._columns[0].length

    def at(self, index: Any) -> Any:
        return tuple.__new__(self._kind, [each.at(index) for each in self._columns])

    def sliced(self, part: slice) -> list[Any]:
        return [Rows(self._kind, [each.sliced(part) for each in self._columns])]

    def replaced(self, index: Any, value: Any) -> list[Any]:
        if row_form([value]) != (self._kind, len(self._columns)):
            Spill(None).refuse()
        return [Rows(self._kind, [each.replaced(index, item) for each, item in zip(self._columns, value)])]

    def popped(self, index: int) -> tuple[list[Any], Any]:
        rests, items = zip(*[each.popped(index) for each in self._columns])
        return [Rows(self._kind, list(rests))], tuple.__new__(self._kind, items)


def listed(items: Sequence[Any]) -> Listed | _ListedRows:
    return _ListedRows(items, *form) if (form := row_form(items)) else Listed(items)
