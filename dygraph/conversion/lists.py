"""Python lists as tensor arrays, for a list whose length is dynamic, or that is indexed by a dynamic number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from newir.dygraph import Number, Tensor, is_grad_enabled
from newir.dygraph.conversion.converter import current
from newir.dygraph.conversion.numbers import as_number, kind_of, widest
from newir.dygraph.conversion.values import Int, Segment, TupleSegment, choice_of, has_dynamic_length
from newir.dygraph.trace import Binding, operand
from newir.ir.autodiff.rules import is_differentiable
from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_while
from newir.ir.types import I64, ArrayType, DType

#: What the elements of a list are: tensors, or numbers that are kept in this element type.
ElementKind: TypeAlias = Literal["tensors"] | DType

#: The bound of a slice that has none.
_FAR = 2**31 - 1


def element_kind(items: Sequence[object]) -> ElementKind | None:
    """What a tensor array of these items would hold, or None if no array can hold them."""
    numbers = []
    for item in items:
        if isinstance(item, Segment) and item.array is not None:
            if item.holds_numbers:
                numbers.append(item.array._data.type.element.dtype.type(0))
        elif not (isinstance(item, Tensor) or kind_of(item)) or choice_of(item) is not None:
            return None
        elif kind_of(item):
            numbers.append(item)
    if not numbers:
        return "tensors"
    return widest(*numbers) if len(numbers) == len(items) else None


def are_numbers(kind: ElementKind) -> bool:
    return not isinstance(kind, str)


def row_form(items: Sequence[object]) -> tuple[type, int] | None:
    """The class and the length of these tuples, if that is what they all are."""
    forms = {_row_form(each) for each in items}
    form = forms.pop() if len(forms) == 1 else None
    return form if form and form[1] and not any(map(has_dynamic_length, items)) else None


def _row_form(item: object) -> tuple[type, int] | None:
    if type(item) is TupleSegment:
        return item.kind, len(item.columns)
    return (type(item), len(item)) if isinstance(item, tuple) else None


def column(items: Sequence[Any], field: int) -> list[object]:
    """The list of one field of these tuples."""
    values: list[object] = []
    for item in items:
        values += item.columns[field] if type(item) is TupleSegment else [item[field]]
    return values


def as_array(
    b: Builder, items: Sequence[object], kind: ElementKind, binding_of: Callable[[Tensor], Binding]
) -> tuple[Value, bool]:
    """Build the tensor array of a list. Also gives whether everything in it stops gradients."""
    array = None
    stop = True
    for item in items:
        tensor = item.array if isinstance(item, Segment) else item
        if isinstance(tensor, Tensor):
            binding = binding_of(tensor)
            value = operand(b, binding)
            stop = stop and binding.stop
        else:
            assert not isinstance(kind, str)
            value = b.constant(item, kind)
        if not isinstance(item, Segment):
            array = _appended(b, array or b.create_array(), value, kind)
        elif array is None and not _needs_cast(value, kind):
            array = value
        else:
            array = _extended(b, array or b.create_array(), value, kind)
    return array or b.create_array(), stop


def _needs_cast(value: Value, kind: ElementKind) -> bool:
    """Whether a number, or an array of numbers, is of a narrower type than the list's."""
    type_ = value.type.element if isinstance(value.type, ArrayType) else value.tensor
    return are_numbers(kind) and type_ is not None and type_.dtype != kind


def _appended(b: Builder, array: Value, value: Value, kind: ElementKind) -> Value:
    if _needs_cast(value, kind):
        value = b.cast(value, dtype=kind)
    return b.array_write_(array, value, b.array_length(array))


def _extended(b: Builder, array: Value, more: Value, kind: ElementKind) -> Value:
    """Append the elements of another array, in a loop."""

    def trip(b: Builder, i: Value, array: Value) -> list[Value]:
        following = b.add(i, 1)
        return [b.less_than(following, count), following, _appended(b, array, b.array_read(more, i), kind)]

    first = b.constant([0], I64)
    count = b.array_length(more)
    return build_while(b, b.less_than(first, count), [first, array], trip)[1]


class ArrayList:
    """The elements that a list has now, in a tensor array. A method that would change the list gives its new items."""

    def __init__(self, items: Sequence[object]) -> None:
        kind = element_kind(items)
        if kind is None:
            Segment(None).refuse()
        self._trace = current()
        self._items = items
        self._holds_numbers = are_numbers(kind)
        self._b = self._trace.builder("list")
        self._array, self._stop = as_array(self._b, items, kind, self._trace.binding)

    @property
    def length(self) -> Int:
        length: Int = as_number(Tensor(self._b.array_length(self._array)))
        return length

    def _position(self, index: Int) -> Value:
        """An index as a value that counts from the front."""
        index = as_number(index)
        if isinstance(index, Tensor) or index < 0:
            index = index + (index < 0) * self.length
        return self._trace.value(index) if isinstance(index, Tensor) else self._b.constant(index, I64)

    def _holding(self, value: Value, stop: bool) -> Tensor:
        """Wrap what was taken from the array. In eager mode, it would be an alias of the list's own tensors."""
        found = Tensor(value, stop or not is_differentiable(value.type))
        tensors = [each.array if isinstance(each, Segment) else each for each in self._items]
        self._trace.note_may_alias(found, [each for each in tensors if isinstance(each, Tensor) and not kind_of(each)])
        return found

    def _element(self, value: Value) -> Tensor:
        return Number(value) if self._holds_numbers else self._holding(value, self._stop)

    def _list(self, array: Value) -> list[object]:
        return [Segment(self._holding(array, self._stop), self._holds_numbers)]

    def at(self, index: Int) -> Tensor:
        return self._element(self._b.array_read(self._array, self._position(index)))

    def sliced(self, part: slice) -> list[object]:
        step = 1 if part.step is None else int(part.step)
        start = (0 if step > 0 else -1) if part.start is None else part.start
        stop = (_FAR if step > 0 else -_FAR) if part.stop is None else part.stop
        bounds = [[self._trace.value(each) if isinstance(each, Tensor) else each] for each in (start, stop, step)]
        return self._list(self._b.strided_slice_array(self._array, *bounds))

    def replaced(self, index: Int, value: object) -> list[object]:
        """`items[index] = value`. Appending and popping the value first widens the array's type to fit it."""
        wider = ArrayList([*self._items, value])
        rest, last = wider._b.call("pd.array_pop", wider._array)
        position = self._position(index)
        inside = wider._b.less_than(position, self._b.array_length(self._array))
        wider._b.call("pd.assert", inside, None, message="list assignment index out of range")
        return wider._list(wider._b.array_write_(rest, last, position))

    def popped(self, index: int) -> tuple[list[object], Tensor]:
        rest, element = self._b.call("pd.array_pop", self._array, index=index)
        return self._list(rest), self._element(element)

    def joined(self, axis: Int, *, use_stack: bool) -> Tensor:
        """`stack` or `concat` of the elements."""
        assert isinstance(self._array.type, ArrayType)
        whole, _ = self._b.call("pd.array_to_tensor", self._array, axis=int(axis), use_stack=use_stack)
        found = Tensor(whole, self._stop or not is_differentiable(whole.type))
        return found if is_grad_enabled() else self._trace.detached(found)


class _TupleList:
    """A list of tuples, as an `ArrayList` for each field."""

    def __init__(self, items: Sequence[object], kind: type, width: int) -> None:
        self._kind = kind
        self._columns = [array_list(column(items, place)) for place in range(width)]

    @property
    def length(self) -> Int:
        return self._columns[0].length

    def at(self, index: Int) -> Any:
        return tuple.__new__(self._kind, [each.at(index) for each in self._columns])

    def sliced(self, part: slice) -> list[object]:
        return [TupleSegment(self._kind, [each.sliced(part) for each in self._columns])]

    def replaced(self, index: Int, value: Any) -> list[object]:
        if row_form([value]) != (self._kind, len(self._columns)):
            Segment(None).refuse()
        return [TupleSegment(self._kind, [each.replaced(index, item) for each, item in zip(self._columns, value)])]

    def popped(self, index: int) -> tuple[list[object], object]:
        rests, items = zip(*[each.popped(index) for each in self._columns])
        return [TupleSegment(self._kind, list(rests))], tuple.__new__(self._kind, items)


def array_list(items: Sequence[object]) -> ArrayList | _TupleList:
    form = row_form(items)
    return ArrayList(items) if form is None else _TupleList(items, *form)
