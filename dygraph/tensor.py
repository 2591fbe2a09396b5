"""The tensor of eager mode. `newir.tensor` gives it its operators, and each method that needs an op or the tape."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from newir.dygraph.devices import filled_like, on_device, place_of, to_host
from newir.dygraph.modes import modes
from newir.ir.core import Value
from newir.ir.types import Array, DType, TensorType
from newir.support.errors import ConversionError, OpError, require

if TYPE_CHECKING:
    import weakref

    from newir.dygraph.tape import Edge
    from newir.dygraph.writes import View
    from newir.places import Place

_serial = itertools.count()
#: The gradient of a tensor after `clear_gradient`: zeros, which are made only if someone looks.
CLEARED: Any = object()


class Tensor:
    """An array and its place on the tape. The array is never written: an in-place op binds the tensor to another."""

    __array_ufunc__ = None  # so that `array * tensor` is the tensor's to compute
    persistable = False
    #: Initialisers take the static block that a parameter is in. An eager one is in none.
    block = None
    inplace_version = 0
    #: An array, or a value of the program that is being traced.
    _data: Any
    _name: str | None = None
    _edge: Edge | None = None
    _grad: Any = None
    _view: View | None = None
    _views: list[weakref.ref[Tensor]] | None = None

    def __init__(
        self, data: Array | Tensor, stop_gradient: bool = True, *, place: Any = None, zero_copy: bool = False,
        name: str | None = None,
    ) -> None:  # fmt: skip
        """A copy of an array, or a tensor's elements without its history. With `zero_copy`, the array itself."""
        if isinstance(data, Tensor):
            data = data._array if modes.trace is None else modes.trace.detached(data)._data
        elif isinstance(data, np.generic):
            data = np.array(data)
        elif not isinstance(data, Value):
            require(hasattr(data, "dtype"), f"Tensor takes an array, got a {type(data).__name__}; use to_tensor")
            data = data if zero_copy else data.copy()
        self._data = data if place is None else on_device(data, place)
        self._stop = stop_gradient
        if name is not None:
            self._name = name
        if modes.trace is not None:
            modes.trace.created(self)

    @classmethod
    def wrap(cls, data: Array, stop_gradient: bool = True) -> Tensor:
        """A tensor of this very array, which nobody may write from now on. `Tensor(array)` makes a copy."""
        tensor = object.__new__(cls)
        tensor._data = data
        tensor._stop = stop_gradient
        if modes.trace is not None:
            modes.trace.created(tensor)
        return tensor

    @property
    def _type(self) -> TensorType:
        if modes.trace is not None:
            return modes.trace.value(self).tensor
        return TensorType(self._array.dtype, self._data.shape)

    @property
    def _array(self) -> Array:
        if modes.trace is not None:
            return modes.trace.contents(self)
        if type(self._data) is Value:
            raise ConversionError("this tensor was made while a function was converted, and has no value; return it")
        return self._data

    @property
    def shape(self) -> list[Any]:
        return list(self._array.shape) if modes.trace is None else modes.trace.shape(self)

    @property
    def ndim(self) -> int:
        return len(self.shape) if modes.trace is None else modes.trace.rank(self)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self._data.dtype if modes.trace is None else modes.trace.dtype(self)
        return dtype

    @property
    def place(self) -> Place:
        return place_of(self._data)

    @property
    def name(self) -> str:
        self._name = self._name or f"generated_tensor_{next(_serial)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def stop_gradient(self) -> bool:
        return self._stop if modes.trace is None else modes.trace.stops(self)

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if modes.trace is None:
            self._stop = bool(stop)
        else:
            modes.trace.set_stop(self, bool(stop))

    @property
    def requires_grad(self) -> bool:
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self, requires: bool) -> None:
        self.stop_gradient = not requires

    @property
    def is_leaf(self) -> bool:
        return self._edge is None or self._edge[0].is_leaf

    @property
    def grad(self) -> Tensor | None:
        if modes.trace is not None:
            modes.trace.refuse("a gradient cannot be read here", "read it outside the converted function")
        if self._grad is CLEARED:
            self._grad = Tensor.wrap(filled_like(self._data, 0))
        found: Tensor | None = self._grad
        return found

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        fits = gradient is None or (isinstance(gradient, Tensor) and gradient._type == self._type)
        require(fits, f"the gradient of a {self._type} must be such a tensor, or None")
        self._grad = gradient

    def gradient(self) -> Array | None:
        return None if self.grad is None else self.grad.numpy()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        if modes.trace is not None:
            modes.trace.refuse("a gradient cannot be cleared here", "clear it outside the converted function")
        self._grad = CLEARED if set_to_zero and self._grad is not None else None

    clear_grad = clear_gradient

    def numpy(self) -> Array:
        """A copy of the elements."""
        return to_host(self._array)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self, *index: int) -> Any:
        if modes.trace is not None and not index:
            return modes.trace.number(self)
        return self.numpy().item(*index) if index else self._only("item()")

    def _only(self, use: str) -> Any:
        """The only element, as a Python number. `use` says what needs it, for the error."""
        array = self._array
        if array.size != 1:
            raise OpError(f"{use} needs a tensor of one element, got the shape {list(array.shape)}")
        return array.item()

    def __bool__(self) -> bool:
        return bool(self._only("a truth value"))

    def __int__(self) -> int:
        return int(self._only("int()"))

    def __float__(self) -> float:
        return float(self._only("float()"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iub":
            raise TypeError(f"a tensor of {self.dtype} cannot be an index")
        return int(self._only("an index"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-D tensor has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        duplicate = memo[id(self)] = copy.copy(self)
        # As in Paddle, the old name stays in the new one, since weight decay is often chosen by it.
        duplicate._name = self._name and f"{self._name}_deep_copy_{next(_serial)}"
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the elements and the settings, and no history."""
        if modes.trace is not None:
            modes.trace.refuse("a tensor cannot be copied by `copy` or `pickle` here", "write x.clone()")
        return {key: value for key, value in vars(self).items() if key not in ("_edge", "_grad", "_view", "_views")}

    def __format__(self, spec: str) -> str:
        return format(self._only("a format"), spec) if spec else str(self)

    def __repr__(self) -> str:
        if modes.trace is not None or type(self._data) is Value:
            return f"Tensor({self._type if modes.trace else self._data.type}, traced)"
        elements = np.array2string(self.numpy(), separator=", ", prefix=" " * 7)
        head = f"shape={self.shape}, dtype={self.dtype}, place={self.place}, stop_gradient={self._stop}"
        return f"{type(self).__name__}({head},\n       {elements})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __eq__(self, other: object) -> Any: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Any) -> Tensor: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __mod__ = __pow__ = __rpow__ = __matmul__ = __and__ = __or__ = __add__
        __rand__ = __rfloordiv__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __invert__ = __abs__ = __neg__


class Parameter(Tensor):
    """A tensor that a layer owns and an optimizer changes."""

    persistable = True
    is_distributed = False

    def __init__(
        self, data: Array | Tensor, trainable: bool = True, name: str | None = None, *, requires_grad: bool = True
    ) -> None:
        super().__init__(data, not (trainable and requires_grad), name=name)
        self.optimize_attr = {"learning_rate": 1.0}
        self.need_clip = True
        self.regularizer: Any = None

    @classmethod
    def from_tensor(cls, tensor: Tensor, trainable: bool = True, name: str | None = None) -> Parameter:
        return cls(tensor, trainable, name)

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable


class Number(Tensor):
    """While tracing, a Python number that only the run will tell: a 0-D bool, int64 or float64."""
