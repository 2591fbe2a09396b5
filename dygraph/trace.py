"""Record ops into a program in place of running them. Tensors from outside become inputs, and are left untouched."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from newir.dygraph.devices import to_host
from newir.dygraph.modes import modes
from newir.dygraph.tensor import Number, Parameter, Tensor
from newir.dygraph.writes import LEAF_WRITTEN
from newir.ir.autodiff.rules import is_constant, is_differentiable
from newir.ir.builder import Builder
from newir.ir.core import Block, Location, Program, Value
from newir.ir.rules.adjoints import dim_of
from newir.ir.schema import OPS
from newir.ir.types import BOOL, F64, I64, Array, DType, ListType, Shape, TensorType
from newir.support.errors import ConversionError, OpError

#: How a Python number is held, by NumPy's letter for its kind.
NUMBER_TYPES = {"b": BOOL, "i": I64, "u": I64, "f": F64}


class Binding(NamedTuple):
    """What a tensor holds at this point of the trace."""

    tensor: Tensor
    value: Value
    #: Its `stop_gradient`.
    stop: bool
    #: Whether the value depends on an input that needs a gradient. If the tensor stops that, an op must cut it off.
    live: bool
    #: Why it cannot be read, if it cannot.
    stale: str = ""


def user_frame() -> FrameType:
    """The innermost frame that is not newir's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("newir", "numpy", "contextlib"):
        frame = frame.f_back
    return frame


def user_line() -> tuple[str, int, str]:
    """The file, line and function that the user's code is at."""
    frame = user_frame()
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


class Trace:
    """A program that is being recorded, and the value that each tensor has in it."""

    def __init__(self) -> None:
        self.program = Program()
        #: The blocks that are open, from the outermost.
        self.blocks = [self.program.block]
        #: By id: each tensor from outside as it came, and each tensor that was changed as it is now.
        self.inputs: dict[int, Binding] = {}
        self.changed: dict[int, Binding] = {}
        #: The ids of the tensors that were written while gradients were on, which gave them another history.
        self.rewritten: set[int] = set()
        #: Shapes to give inputs in place of their own, by id.
        self.declared: dict[int, Shape] = {}
        #: The ids of the inputs that stop gradients when they come, and are then told not to.
        self.promoted: set[int] = set()
        #: The first refusal. It ends the conversion even if the user's code catches it.
        self.refusal: ConversionError | None = None
        #: Once the function has returned, its own first line, for a refusal to point at.
        self.entry: tuple[str, int, str] | None = None
        self._count = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        """Record this thread's ops for a while."""
        outer = modes.trace
        modes.trace = self
        try:
            yield
        finally:
            modes.trace = outer
        if self.refusal:
            raise self.refusal

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Run ops eagerly for a while."""
        modes.trace = None
        try:
            yield
        finally:
            modes.trace = self

    def refuse(self, problem: str, instead: str) -> NoReturn:
        """Raise a `ConversionError` that points at the user's line, and says what to write instead."""
        file, line, function = self.entry or user_line()
        error = ConversionError(f"{file}:{line}, in {function}: {problem}; {instead}")
        self.refusal = self.refusal or error
        raise error

    def converted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The form of a user's function that library code is to call."""
        return function

    def builder(self, name: str = "python", block: Block | None = None) -> Builder:
        """A builder for the innermost open block, whose ops carry the user's current line."""
        self._count += 1
        callstack = ['File "{}", line {}, in {}'.format(*user_line()).encode(errors="replace")]
        return Builder(block or self.blocks[-1], location=Location(name, 0, self._count, {}, {}, callstack))

    def apply(self, name: str, operands: Sequence[object], keywords: Mapping[str, object]) -> Any:
        """Record an op, and give its results as `dispatch.apply` does."""
        short_name = name.split(".")[-1]
        b = self.builder(short_name)
        definition = OPS[name]
        has_gradient = modes.grad and not is_constant(definition)
        live = False

        def with_values(argument: object) -> Any:
            nonlocal live
            if isinstance(argument, (list, tuple)):
                return [with_values(each) for each in argument]
            if not isinstance(argument, Tensor):
                return argument
            binding = self.read(b, argument)
            live = live or (has_gradient and not binding.stop)
            return operand(b, binding, cut=not has_gradient)

        try:
            positional = [with_values(each) for each in operands]
            named = {key: with_values(each) for key, each in keywords.items()}
            results = b.call(name, *positional, **named)
            if definition.single:
                return self._wrapped(b, results, live)
            return tuple([self._wrapped(b, value, live) for value in results])
        except OpError as error:
            raise OpError(f"{short_name}: {error}") from None

    def _wrapped(self, b: Builder, value: Value, live: bool) -> Any:
        if isinstance(value.type, ListType):
            return [self._wrapped(b, element, live) for element in b.elements(value)]
        return Tensor(value, not (live and is_differentiable(value.type)))

    def created(self, tensor: Tensor) -> None:
        """Turn the array of a tensor that is made during the trace into a constant."""
        if isinstance(tensor, Parameter):
            self.refuse("a parameter is made here, anew on each call", "make it, or its layer, in __init__")
        if type(tensor._data) is not Value:
            tensor._data = self.builder("constant").constant(to_host(tensor._data))

    def original(self, tensor: Tensor) -> Binding:
        """What the tensor held before any change. A tensor from outside becomes an input when it is first asked for."""
        if type(tensor._data) is Value:
            return Binding(tensor, tensor._data, tensor._stop, not tensor._stop)
        if id(tensor) not in self.inputs:
            shape = [-1 if dim is None else dim for dim in self.declared.get(id(tensor), tensor._data.shape)]
            top = Builder(self.program.block, self.program.block.first)
            value = top.data(name=f"input.{len(self.inputs)}", shape=shape, dtype=tensor._data.dtype)
            stop = tensor._stop or not is_differentiable(value.type)
            self.inputs[id(tensor)] = Binding(tensor, value, stop, not stop or id(tensor) in self.promoted)
        return self.inputs[id(tensor)]

    def binding(self, tensor: Tensor) -> Binding:
        """What the tensor holds now. One that cannot be read here is refused."""
        found = self.changed.get(id(tensor)) or self.original(tensor)
        if found.stale:
            self.refuse(found.stale, "clone() it where the paths part")
        if not self.is_visible(found.value):
            problem = "this tensor was made in a branch, a loop or a conversion that has ended"
            self.refuse(problem, "hand it out through a variable, a list, a dict or an attribute")
        return found

    def read(self, b: Builder, tensor: Tensor) -> Binding:
        """The binding of a tensor that an op is about to use."""
        return self.binding(tensor)

    def is_visible(self, value: Value) -> bool:
        return value.block in self.blocks

    def is_local(self, tensor: Tensor) -> bool:
        """Whether it was made by this trace, and can still be used."""
        return type(tensor._data) is Value and self.is_visible(tensor._data)

    def value(self, tensor: Tensor) -> Value:
        return self.binding(tensor).value

    def stops(self, tensor: Tensor) -> bool:
        return self.binding(tensor).stop

    def set_stop(self, tensor: Tensor, stop: bool) -> None:
        binding = self.binding(tensor)
        if not stop and binding.stop and id(tensor) in self.inputs and is_differentiable(binding.value.type):
            if not binding.live and len(self.blocks) > 1:
                problem = "a tensor from outside cannot begin to need a gradient on some paths only"
                self.refuse(problem, "set that before the branch or the loop")
            if not self.original(tensor).live:
                self.promoted.add(id(tensor))
        if stop != binding.stop:
            self.changed[id(tensor)] = binding._replace(stop=stop)

    def write(self, tensor: Tensor, new: Tensor) -> None:
        """Record an in-place change, after which `tensor` holds what `new` does."""
        b = self.builder("assign")
        old = self.binding(tensor)
        source = self.binding(new)
        value = operand(b, source, cut=not modes.grad)
        if not modes.grad:
            value = b.with_gradient_of(value, old.value) if old.live else value
            self.changed[id(tensor)] = old._replace(value=value)
            return
        if not old.stop and id(tensor) in self.inputs and id(tensor) not in self.rewritten and tensor.is_leaf:
            raise OpError(LEAF_WRITTEN)
        self.rewritten.add(id(tensor))
        self.changed[id(tensor)] = Binding(tensor, value, source.stop, not source.stop)

    def detached(self, tensor: Tensor) -> Tensor:
        return Tensor(operand(self.builder("detach"), self.binding(tensor), cut=True))

    def rank(self, tensor: Tensor) -> int:
        shape = self.value(tensor).tensor.shape
        if shape is None:
            self.refuse("the rank of this tensor depends on the path taken", "give it one rank on every path")
        return len(shape)

    def dtype(self, tensor: Tensor) -> DType:
        dtype = self.value(tensor).tensor.dtype
        if dtype is None:
            self.refuse("the element type of this tensor depends on the path taken", "cast it to one on every path")
        return dtype

    def shape(self, tensor: Tensor) -> list[Any]:
        """An int for each size that is known, and a `Number` for each of the others."""
        b = self.builder("shape")
        value = self.value(tensor)
        dims = [dim_of(b, value, axis) for axis in range(self.rank(tensor))]
        return [Number(b.reshape(dim, [])) if isinstance(dim, Value) else dim for dim in dims]

    def number(self, tensor: Tensor) -> Any:
        """The only element, as a Python number if it is known, and otherwise as a `Number`."""
        b = self.builder("item")
        binding = self.read(b, tensor)
        type_ = binding.value.tensor
        if type_.size not in (1, None):
            raise OpError(f"expected a tensor of one element, got {type_}")
        if type_.contents is not None:
            return type_.item
        dtype = NUMBER_TYPES[self.dtype(tensor).kind]
        value = operand(b, binding, cut=True)
        value = value if type_.shape == () else b.reshape(value, [])
        return Number(value if type_.dtype == dtype else b.cast(value, dtype=dtype))

    def knows_contents(self, tensor: Tensor) -> bool:
        value = self.value(tensor)
        return value.producer("builtin.constant") is not None or value.tensor.contents is not None

    def contents(self, tensor: Tensor) -> Array:
        """The elements of a tensor that are known before the run. Any other tensor is refused."""
        value = self.value(tensor)
        if constant := value.producer("builtin.constant"):
            return constant.attrs["value"]
        if value.tensor.contents is None:
            problem = "Python needs the value of a tensor here, which only the run will tell"
            self.refuse(problem, "compute with tensor functions, or return the tensor and read it afterwards")
        return np.array(value.tensor.contents, value.tensor.dtype).reshape(value.tensor.dims)


def operand(b: Builder, binding: Binding, *, cut: bool = False) -> Value:
    """The value for an op to read: one that passes no gradient back if the tensor stops it."""
    is_cut = binding.live and (cut or binding.stop) and isinstance(binding.value.type, TensorType)
    return b.stop_gradient(binding.value) if is_cut else binding.value
