"""The base of all layers."""

from __future__ import annotations

import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from newir.dygraph import Parameter, Tensor, no_grad, ops, rebind
from newir.dygraph.modes import modes
from newir.dygraph.tape import Removable
from newir.support.errors import OpError, require
from newir.tensor.parameters import scoped_parameter

Self = TypeVar("Self", bound="Layer")
_TABLES = ("_parameters", "_sub_layers", "_buffers")
_serials: dict[str, Iterator[int]] = defaultdict(itertools.count)


class Layer:
    """Parameters, buffers and sublayers are found by assigning them to attributes. Calling it runs `forward`."""

    def __init__(self, name_scope: str | None = None, dtype: Any = "float32") -> None:
        scope = name_scope or re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        self._parameters: dict[str, Parameter | None] = {}
        self._sub_layers: dict[str, Layer | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._transient: set[str] = set()  # the buffers that a state dict leaves out
        self._forward_pre_hooks: dict[object, Callable[..., Any]] = {}
        self._forward_post_hooks: dict[object, Callable[..., Any]] = {}
        self._full_name, self._dtype, self.training = f"{scope}_{next(_serials[scope])}", dtype, True

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        usable = _as_it_is if modes.trace is None else modes.trace.converted
        for hook in list(self._forward_pre_hooks.values()):
            if (changed := usable(hook)(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        outputs = usable(self.forward)(*inputs, **kwargs)
        for hook in list(self._forward_post_hooks.values()):
            if (changed := usable(hook)(self, inputs, outputs)) is not None:
                outputs = changed
        return outputs

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Removable:
        """`hook(layer, inputs)` may return other inputs."""
        return Removable(self._forward_pre_hooks, hook)

    def register_forward_post_hook(self, hook: Callable[..., Any]) -> Removable:
        """`hook(layer, inputs, outputs)` may return other outputs."""
        return Removable(self._forward_post_hooks, hook)

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for table in _TABLES:
            if name in own.get(table, ()):
                return own[table][name]
        return object.__getattribute__(self, name)  # which fails with the real cause, also for a property

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        home = next((table for table in _TABLES if name in own.get(table, ())), None)
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif isinstance(value, (Parameter, Layer)):
            self._register("_parameters" if isinstance(value, Parameter) else "_sub_layers", name, value)
        elif home is None:
            object.__setattr__(self, name, value)
        elif value is None or (home == "_buffers" and isinstance(value, Tensor)):
            own[home][name] = value
        else:
            raise TypeError(f"{name!r} is among the layer's {home.strip('_')}, and cannot be a {type(value).__name__}")

    def __delattr__(self, name: str) -> None:
        for table in _TABLES:
            if name in self.__dict__[table]:
                del self.__dict__[table][name]
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._sub_layers, *self._buffers]

    def _register(self, table: str, name: str, value: Any) -> None:
        own = self.__dict__
        require(table in own, f"call super().__init__() before giving a {type(self).__name__} its {name!r}")
        require(isinstance(name, str) and name, f"a name must be a string that is not empty, got {name!r}")
        for other in (own, *(own[each] for each in _TABLES if each != table)):
            other.pop(name, None)
        own[table][name] = value

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Any = None,
    ) -> Any:
        return scoped_parameter(self._full_name, shape, dtype, attr, is_bias, default_initializer)

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        require(parameter is None or isinstance(parameter, Parameter), f"{name!r} must be a Parameter or None")
        self._register("_parameters", name, parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        require(sublayer is None or isinstance(sublayer, Layer), f"{name!r} must be a Layer or None")
        self._register("_sub_layers", name, sublayer)
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """State that is no parameter. It is in the state dict if it is `persistable`."""
        require(tensor is None or isinstance(tensor, Tensor), f"the buffer {name!r} must be a Tensor or None")
        self._register("_buffers", name, tensor)
        (self._transient.discard if persistable else self._transient.add)(name)

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        return _distinct(self._sub_layers.items())

    def children(self) -> Iterator[Layer]:
        return (layer for _, layer in self.named_children())

    def _tree(self, prefix: str, above: tuple[Layer, ...] = ()) -> Iterator[tuple[str, Layer]]:
        """A shared layer comes once under each of its names."""
        yield prefix, self
        for name, layer in self._sub_layers.items():
            if layer is not None and not any(layer is each for each in (*above, self)):
                yield from layer._tree(_joined(prefix, name), (*above, self))

    def named_sublayers(self, prefix: str = "", include_self: bool = False) -> Iterator[tuple[str, Layer]]:
        return itertools.islice(_distinct(self._tree(prefix)), not include_self, None)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _named(self, table: str, prefix: str, deep: bool) -> Iterator[tuple[str, Any]]:
        layers = self._tree(prefix) if deep else [(prefix, self)]
        return _distinct((_joined(at, name), each) for at, layer in layers for name, each in vars(layer)[table].items())

    def named_parameters(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Parameter]]:
        return self._named("_parameters", prefix, include_sublayers)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [each for _, each in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(self, prefix: str = "", include_sublayers: bool = True) -> Iterator[tuple[str, Tensor]]:
        return self._named("_buffers", prefix, include_sublayers)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return [each for _, each in self.named_buffers(include_sublayers=include_sublayers)]

    def apply(self: Self, fn: Callable[[Layer], Any]) -> Self:
        """Call `fn` on each sublayer, children first, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def train(self: Self) -> Self:
        for layer in self.sublayers(include_self=True):
            layer.training = True
        return self

    def eval(self: Self) -> Self:
        for layer in self.sublayers(include_self=True):
            layer.training = False
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    def astype(self: Self, dtype: Any) -> Self:
        """Cast the floating-point parameters and buffers."""
        with no_grad():
            for tensor in (*self.parameters(), *self.buffers()):
                if tensor.dtype.kind == "f":
                    rebind(tensor, ops.cast(tensor, dtype=np.dtype(dtype)))
                    tensor.clear_gradient(False)
        for layer in self.sublayers(include_self=True):
            layer._dtype = dtype
        return self

    def to(self: Self, device: Any = None, dtype: Any = None, blocking: bool | None = None) -> Self:
        """Move and cast the parameters and buffers, in place."""
        with no_grad():
            for tensor in (*self.parameters(), *self.buffers()) if device is not None else ():
                rebind(tensor, tensor.to(device))
                tensor.grad = None if tensor.grad is None else tensor.grad.to(device)
        return self if dtype is None else self.astype(dtype)

    def state_dict(self, *, include_sublayers: bool = True, structured_name_prefix: str = "") -> dict[str, Tensor]:
        """The parameters and the persistable buffers themselves, by dotted name."""
        return {
            structured_name_prefix + _joined(at, name): tensor
            for at, layer in (self._tree("") if include_sublayers else [("", self)])
            for name, tensor in (*layer._parameters.items(), *layer._buffers.items())
            if tensor is not None and name not in layer._transient
        }

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Returns the keys that were missing and those that were unexpected. If one does not fit, nothing is set."""
        own = self.state_dict()
        given = {name: np.asarray(state_dict[name]) for name in own if name in state_dict}
        for name, array in given.items():
            if (list(array.shape), array.dtype) != (own[name].shape, own[name].dtype):
                raise OpError(f"{name} is a {own[name]._type}, but the state has a {Tensor(array)._type} for it")
        for name, array in given.items():
            own[name].set_value(array)
        if missing := [name for name in own if name not in given]:
            warnings.warn(f"the state has no {', '.join(missing)}, so they are left as they were", stacklevel=2)
        return missing, [name for name in state_dict if name not in own]

    set_dict = load_dict = set_state_dict

    def full_name(self) -> str:
        return self._full_name

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        children = "".join(f"\n({name}): {layer!r}".replace("\n", "\n  ") for name, layer in self._sub_layers.items())
        return f"{type(self).__name__}({self.extra_repr()}{children}{children and chr(10)})"


def _as_it_is(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Any) -> Iterator[tuple[str, Any]]:
    seen = {id(None)}
    for name, each in named:
        if id(each) not in seen:
            seen.add(id(each))
            yield name, each
