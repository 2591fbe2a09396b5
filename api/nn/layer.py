"""The base of all layers."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from newir.dygraph import Parameter, Tensor, no_grad, rebind
from newir.dygraph.modes import modes
from newir.dygraph.tape import Removable
from newir.dygraph.writes import is_eager
from newir.support.caller import warn_caller
from newir.support.errors import require
from newir.tensor import storage
from newir.tensor.attributes import Unsupported, alias, refuse_ignored_overrides
from newir.tensor.dtypes import as_dtype, get_default_dtype
from newir.tensor.parameters import scoped_parameter
from newir.tensor.promotion import as_type
from newir.translator.files.bfloat16 import as_float32

Self = TypeVar("Self", bound="Layer")
_TABLES = ("_parameters", "_sub_layers", "_buffers")
_serials: dict[str, Iterator[int]] = defaultdict(itertools.count)


class Layer:
    """Parameters, buffers and sublayers are found by assigning them to attributes. Calling it runs `forward`."""

    #: Layers that are written like Paddle's own ask this for the default element type.
    _helper = SimpleNamespace(get_default_dtype=get_default_dtype)
    _non_persistable_buffer_names_set = alias("_transient")
    _apply = Unsupported("override to")
    _build_once = Unsupported("make the parameters in __init__")
    _dygraph_call_func = Unsupported("override __call__")
    _state_dict_impl = Unsupported("override state_dict")
    _to_impl = Unsupported("override to")
    _transform = Unsupported("override to")

    def __init__(self, name_scope: str | None = None, dtype: Any = "float32") -> None:
        refuse_ignored_overrides(self)
        scope = name_scope or re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        self._parameters: dict[str, Parameter | None] = {}
        self._sub_layers: dict[str, Layer | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._transient: set[str] = set()  # the buffers that a state dict leaves out
        self._forward_pre_hooks: dict[object, Callable[..., Any]] = {}
        self._forward_post_hooks: dict[object, Callable[..., Any]] = {}
        self._full_name = f"{scope}_{next(_serials[scope])}"
        self._dtype = dtype
        self.training = True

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Subclasses call this from their own."""
        vars(self).update(state)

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

    def _named(
        self, members: Callable[[Layer], Mapping[str, Any]], prefix: str, deep: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        layers = self._tree(prefix) if deep else [(prefix, self)]
        named = ((_joined(at, name), each) for at, layer in layers for name, each in members(layer).items())
        return _distinct(named) if remove_duplicate else ((name, each) for name, each in named if each is not None)

    def _tensor_attributes(self) -> dict[str, Tensor]:
        """As in Paddle, these count as buffers that a state dict leaves out."""
        return {name: each for name, each in vars(self).items() if type(each) is Tensor and is_eager(each)}

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named(lambda layer: layer._parameters, prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [each for _, each in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        def buffers_of(layer: Layer) -> dict[str, Tensor | None]:
            return layer._buffers | layer._tensor_attributes()

        return self._named(buffers_of, prefix, include_sublayers, remove_duplicate)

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

    def _replace_tensors(self, change: Callable[[Tensor], Tensor]) -> None:
        """Parameters and buffers change in place, for their optimizer's sake. A plain attribute may be the caller's."""
        with no_grad():
            for _, tensor in self._named(lambda layer: layer._parameters | layer._buffers, "", True, True):
                gradient = tensor.grad
                rebind(tensor, change(tensor))
                tensor.grad = None if gradient is None else change(gradient)
        for layer in self.sublayers(include_self=True):
            vars(layer).update({name: change(each) for name, each in layer._tensor_attributes().items()})

    def astype(self: Self, dtype: Any) -> Self:
        """Cast the floating-point parameters and buffers."""
        self._replace_tensors(lambda each: as_type(each, as_dtype(dtype)) if each.dtype.kind == "f" else each)
        for layer in self.sublayers(include_self=True):
            layer._dtype = dtype
        return self

    def to(self: Self, device: Any = None, dtype: Any = None, blocking: bool | None = None) -> Self:
        """Move and cast the parameters and buffers, in place."""
        if device is not None:
            self._replace_tensors(lambda each: storage.to(each, device))
        return self if dtype is None else self.astype(dtype)

    def state_dict(
        self, destination: dict[str, Tensor] | None = None, include_sublayers: bool = True,
        structured_name_prefix: str = "", use_hook: bool = True, keep_vars: bool = True,
    ) -> dict[str, Tensor]:  # fmt: skip
        """The parameters and the persistable buffers themselves, by dotted name. newir has no hooks on this."""
        found = {} if destination is None else destination
        for at, layer in self._tree("") if include_sublayers else [("", self)]:
            for name, tensor in (layer._parameters | layer._buffers).items():
                if tensor is not None and name not in layer._transient:
                    found[structured_name_prefix + _joined(at, name)] = tensor if keep_vars else tensor.detach()
        return found

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Returns the keys that were missing and those that were unexpected. One of another shape is both.

        Without `use_structured_name`, the keys are the tensors' own names. If an element type differs, nothing is set.
        """
        own = self.state_dict()
        if not use_structured_name:
            own = {tensor.name: tensor for tensor in own.values()}
        given = {name: np.asarray(state_dict[name]) for name in own if name in state_dict}
        given |= {name: as_float32(array) for name, array in given.items() if own[name].dtype == "float32"}
        fitting = {name: array for name, array in given.items() if list(array.shape) == own[name].shape}
        for name, array in fitting.items():
            require(array.dtype == own[name].dtype, f"{name} is a {own[name]._type}, but the state has {array.dtype}")
        for name, array in given.items():
            if name in fitting:
                own[name].set_value(array)
            else:
                problem = f"{name} has the shape {own[name].shape}, but the state has {list(array.shape)} for it"
                warn_caller(f"{problem}, so it is left as it was")
        if absent := [name for name in own if name not in given]:
            warn_caller(f"the state has no {', '.join(absent)}, so they are left as they were")
        return [name for name in own if name not in fitting], [name for name in state_dict if name not in fitting]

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
