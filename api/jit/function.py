"""`to_static`, and the function that it gives."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from types import MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from newir.device import get_device
from newir.dygraph import Tensor
from newir.dygraph.conversion.collector import collector_paused
from newir.dygraph.conversion.conversion import Conversion
from newir.dygraph.conversion.guards import Check
from newir.dygraph.conversion.replay import Replay
from newir.dygraph.conversion.roles import Options, Roles
from newir.dygraph.modes import modes
from newir.ir.core import Program
from newir.jit.specs import checked_spec, declared_shapes, parameter_names
from newir.nn.layer import Layer
from newir.support.caller import warn_caller
from newir.support.errors import ConversionError, Error, OptionError, require
from newir.support.flags import NEW_IR, flag
from newir.support.locks import Lock
from newir.tensor import get_default_dtype, to_tensor

MAX_PROGRAMS = 32  # that a function keeps
WARN_AFTER = 10  # conversions of one function

_is_enabled = True


class _Setting(NamedTuple):
    """What a program depends on besides Python's objects."""

    records_gradients: bool
    new_ir: bool
    default_dtype: object
    device: str


class _Entry(NamedTuple):
    """One conversion in a function's cache."""

    setting: _Setting
    check: Check
    #: What each line of the check looks at.
    paths: list[str]
    #: None where the function runs eagerly.
    replay: Replay | None


class StaticFunction:
    """Converts `dygraph_function` for each kind of call, and replays the program when such a call comes again."""

    __qualname__: str
    _parts = ("dygraph_function",)

    def __init__(self, function: Any, input_spec: Sequence[object] | None, full_graph: bool, roles: Roles) -> None:
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function = function
        self.input_spec = checked_spec(input_spec)
        self._full_graph = full_graph
        self._roles = roles
        #: From the most recently used.
        self._entries: list[_Entry] = []
        self._lock = Lock()
        #: How often it has been converted.
        self.conversions = 0
        #: The types of the arguments of the last conversion, as an `input_spec`.
        self.last_spec: list[Any] | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """On a class, each instance gets a converted function of its own."""
        if instance is None:
            return self
        if modes.trace is not None:
            return MethodType(self.dygraph_function, instance)
        own = vars(instance).setdefault("_converted", {}) if hasattr(instance, "__dict__") else {}
        if self.__qualname__ not in own:
            method = MethodType(self.dygraph_function, instance)
            own[self.__qualname__] = StaticFunction(method, self.input_spec, self._full_graph, self._roles)
        return own[self.__qualname__]

    def __reduce__(self) -> Any:
        """Copy or pickle it without its programs. A method is found on its class, since this object hides it."""
        function = self.dygraph_function
        settings = (self.input_spec, self._full_graph, self._roles)
        if isinstance(function, MethodType):
            owner = next(each for each in type(function.__self__).__mro__ if _defines(each, function.__func__))
            return _of_method, (owner, function.__name__, function.__self__, *settings)
        is_decorated = getattr(function, "__globals__", {}).get(getattr(function, "__name__", "")) is self
        return self.__qualname__ if is_decorated else (StaticFunction, (function, *settings))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.dygraph_function
        if modes.trace is not None:
            return modes.trace.converted(function)(*args, **kwargs)
        if not _is_enabled:
            return function(*args, **kwargs)
        return self.run(args, kwargs)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Replay the program for such a call, converting first if there is none."""
        function = self.dygraph_function
        if self.input_spec is not None and np.ndarray in map(type, args):
            args = tuple(to_tensor(each) if type(each) is np.ndarray else each for each in args)
        setting = _Setting(modes.grad, flag(NEW_IR), get_default_dtype(), get_device())
        miss = None  # what the first check that failed was looking at
        for entry in self._entries:
            if entry.setting == setting:
                outer = entry.check(args, kwargs, function)
                if not isinstance(outer, int):
                    break
                miss = miss or entry.paths[outer]
        else:
            entry = self._entry_for(args, kwargs, setting, miss)
            outer = entry.check(args, kwargs, function)
            if isinstance(outer, int):
                raise Error(f"{entry.paths[outer]} changed while {self._name} was converted")
        if not self._entries or entry is not self._entries[0]:
            self._entries = [entry, *(each for each in self._entries if each is not entry)][:MAX_PROGRAMS]
        return function(*args, **kwargs) if entry.replay is None else entry.replay(outer)

    @property
    def _name(self) -> str:
        return str(getattr(self, "__qualname__", self.dygraph_function))

    @property
    def program(self) -> Program:
        """The program of the last call, before it is split and compiled."""
        replay = self._entries[0].replay if self._entries else None
        if replay is None:
            raise Error(f"{self._name} has no program until it has been converted, by a call")
        return replay.program

    def rollback(self) -> Callable[..., Any]:
        """Undo `to_static` on the layer that this is a method of, and on its sublayers. Returns the original."""
        owner = getattr(self.dygraph_function, "__self__", None)
        for layer in owner.sublayers(include_self=True) if isinstance(owner, Layer) else ():
            if isinstance(layer.forward, StaticFunction):
                layer.forward = layer.forward.dygraph_function  # type: ignore[method-assign]
        original: Callable[..., Any] = self.dygraph_function
        return original

    def _entry_for(
        self, args: tuple[object, ...], kwargs: dict[str, object], setting: _Setting, miss: str | None
    ) -> _Entry:
        """Convert for this call, unless another thread has done so while this one waited."""
        with self._lock, collector_paused():
            for entry in self._entries:
                if entry.setting == setting and type(entry.check(args, kwargs, self.dygraph_function)) is list:
                    return entry
            entry = self._convert(args, kwargs, setting, miss)
            self._entries = [entry, *self._entries][:MAX_PROGRAMS]
            return entry

    def _convert(
        self, args: tuple[object, ...], kwargs: dict[str, object], setting: _Setting, miss: str | None
    ) -> _Entry:
        self.conversions += 1
        if self.conversions == WARN_AFTER:
            self._warn(miss)
        try:
            own_args, own_kwargs, has_aliases = _without_aliases(args, kwargs)
            conversion = self._conversion(own_args, own_kwargs)
            if has_aliases and (conversion.depends_on_aliasing or conversion.effects):
                conversion = self._conversion(args, kwargs)
        except ConversionError as error:
            if self._full_graph:
                raise
            warn_caller(f"{self._name} runs eagerly: {error}")
            return _Entry(setting, lambda *roots: [], [], None)
        layer = getattr(self.dygraph_function, "__self__", None)
        is_eval = isinstance(layer, Layer) and not layer.training
        replay = Replay(conversion, self._roles, is_eval, setting.new_ir)
        guards = conversion.guards
        check = guards.compile(conversion.results.outer, conversion.depends_on_aliasing, bool(conversion.effects))
        self.last_spec = _spec_of_call(self.dygraph_function, args, kwargs)
        return _Entry(setting, check, guards.paths, replay)

    def _conversion(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Conversion:
        """Convert with the spec's open sizes. Code that needs to know one is converted for this call's sizes."""
        function = self.dygraph_function
        declared = declared_shapes(function, self.input_spec or (), args, kwargs)
        try:
            return Conversion(function, args, kwargs, declared)
        except (Error, TypeError) as error:
            if not any(None in shape for shape in declared.values()):
                raise
            problem = str(error)
        conversion = Conversion(function, args, kwargs, {})
        warn_caller(f"{self._name} is converted for each size, since with open sizes: {problem}")
        return conversion

    def _warn(self, path: str | None) -> None:
        """Warn of too many conversions. `path` is what the guards last found changed."""
        cause = ""
        if path:
            for index, name in enumerate(parameter_names(self.dygraph_function)):
                if path.startswith(f"args[{index}]"):
                    path = name + path.removeprefix(f"args[{index}]")
            cause = f", the last time because {path.replace('function.', 'self.', 1)} changed"
        advice = "pass a value that varies as a tensor, and declare a size that varies as None in input_spec"
        warn_caller(f"{self._name} has been converted {WARN_AFTER} times{cause}; {advice}")


def _spec_of_call(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> list[object] | None:
    """The `input_spec` that describes a call, or None if its keywords are not the next parameters."""
    following = parameter_names(function)[len(args) :][: len(kwargs)]
    if kwargs.keys() != set(following):
        return None
    return checked_spec([*args, *(kwargs[name] for name in following)])


def _without_aliases(
    args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object], bool]:
    """Copy each tensor that is passed a second time, so that the program also serves two different tensors.

    Also gives whether there was any.
    """
    seen: set[int] = set()
    copies: list[Tensor] = []

    def distinct(value: Any) -> Any:
        if type(value) in (tuple, list, dict):
            earlier_copies = len(copies)
            if type(value) is dict:
                rebuilt = {key: distinct(each) for key, each in value.items()}
            else:
                rebuilt = type(value)(map(distinct, value))
            return rebuilt if len(copies) > earlier_copies else value
        if isinstance(value, Tensor) and id(value) in seen:
            value = copy.copy(value)
            copies.append(value)
        seen.add(id(value))
        return value

    return distinct(args), distinct(kwargs), bool(copies)


def _defines(owner: type, function: Any) -> bool:
    found = vars(owner).get(function.__name__)
    return getattr(found, "dygraph_function", found) is function


def _of_method(owner: type, name: str, instance: Any, *settings: Any) -> StaticFunction:
    function = vars(owner)[name]
    return StaticFunction(MethodType(getattr(function, "dygraph_function", function), instance), *settings)


def to_static(
    function: object = None,
    input_spec: Sequence[object] | None = None,
    build_strategy: None = None,
    backend: None = None,
    *,
    full_graph: bool = True,
    train: Options = None,
    infer: Options = None,
    options: Mapping[str, Options] | None = None,
) -> Any:
    """Make a function, or a layer's `forward`, run as a compiled program. It is a decorator too.

    input_spec:   an `InputSpec` for each argument. One program then serves every size of a dimension that is None.
    full_graph:   if false, a function that cannot be converted runs eagerly, with a warning, and is no error.
    train, infer: the `CompileOptions` for calls that record gradients while training, and for all others.
    options:      the same as one dict, `{"train": {...}, "infer": {...}}`.
    """
    if build_strategy is not None or backend is not None:
        raise OptionError("newir takes neither build_strategy nor backend; give CompileOptions as train= and infer=")
    if not isinstance(full_graph, bool):
        raise OptionError(f"full_graph must be True or False, got {full_graph!r}")
    roles = Roles.of(options, train, infer)
    input_spec = checked_spec(input_spec)

    def convert(target: object) -> Any:
        if isinstance(target, Layer):
            target.forward = convert(target.forward)  # type: ignore[method-assign]
            return target
        if not callable(target) or isinstance(target, type):
            raise OptionError(f"to_static takes a function or a layer, got {target!r}")
        if not isinstance(target, StaticFunction):
            return StaticFunction(target, input_spec, full_graph, roles)
        return StaticFunction(target.dygraph_function, input_spec or target.input_spec, full_graph, roles)

    return convert if function is None else convert(function)


def not_to_static(func: object = None) -> Any:
    """Give the function back unchanged. Only Paddle's converter needs to be kept away from some code."""
    return not_to_static if func is None else func


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """As `not_to_static`, for all the functions of some modules."""


def set_dynamic_shape(variable: Tensor, shape_list: Sequence[int]) -> None:
    """Check a tensor's rank. Paddle needs this call before a loop changes the tensor's sizes; here any loop may."""
    require(len(shape_list) == variable.ndim, f"the shape {list(shape_list)} is not of {variable.ndim} dimensions")


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, converted functions run eagerly: for a debugger, or to compare."""
    global _is_enabled
    _is_enabled = bool(enable_to_static_bool)
