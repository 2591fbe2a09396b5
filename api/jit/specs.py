"""Match an `input_spec` against the arguments of a call."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from newir.dygraph import Tensor
from newir.dygraph.conversion.objects import sorted_keys
from newir.executor.runtime.feeds import describe
from newir.ir.types import Shape
from newir.static.spec import InputSpec
from newir.support.errors import FeedError, OptionError


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function to the leaves of nested lists, tuples and dicts. As in Paddle, a dict goes by sorted key."""
    if type(tree) in (list, tuple):
        return type(tree)(mapped(each, function) for each in tree)
    if type(tree) not in (dict, OrderedDict):
        return function(tree)
    values = {key: mapped(tree[key], function) for key in sorted_keys(tree)}
    return type(tree)((key, values[key]) for key in tree)


def checked_spec(input_spec: object) -> list[object] | None:
    """Check an `input_spec`, and replace each example tensor in it with the `InputSpec` that describes it."""
    if input_spec is None:
        return None
    if not isinstance(input_spec, (list, tuple)):
        raise OptionError(f"input_spec must be a list with an entry for each argument, got {input_spec!r}")
    found: list[Any] = mapped(
        list(input_spec), lambda x: InputSpec.from_tensor(x) if isinstance(x, (Tensor, np.ndarray)) else x
    )
    return found


def parameter_names(function: Any) -> list[str]:
    """The names of a function's positional parameters."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def declared_shapes(
    function: object, spec: Sequence[object], args: Sequence[object], kwargs: dict[str, object]
) -> dict[int, Shape]:
    """Check a call against the spec. Gives the declared shape of each tensor that the spec describes, by its id."""
    names = parameter_names(function)
    found: dict[int, Shape] = {}
    for index, entry in enumerate(spec):
        name = names[index] if index < len(names) else f"argument {index}"
        if index < len(args) or name in kwargs:
            found.update(_matched(name, entry, args[index] if index < len(args) else kwargs[name]))
    return found


def _matched(name: str, spec: Any, value: Any) -> Iterator[tuple[int, Shape]]:
    if isinstance(spec, InputSpec) and value is not None:
        fits = isinstance(value, Tensor) and value.dtype == spec.dtype and value.ndim == len(spec.dims)
        if not fits or any(dim not in (None, size) for dim, size in zip(spec.dims, value.shape)):
            got = describe(value.dtype, value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise FeedError(f"by input_spec, {name} must be a tensor of {describe(spec.dtype, spec.dims)}, got {got}")
        yield id(value), spec.dims
    elif isinstance(spec, (list, tuple, dict)) and value is not None:
        keys = list(spec) if isinstance(spec, dict) else range(len(spec))
        fits = (
            isinstance(value, dict) and value.keys() >= spec.keys()
            if isinstance(spec, dict)
            else isinstance(value, (list, tuple)) and len(value) >= len(spec)
        )
        if not fits:
            raise FeedError(f"by input_spec, {name} must be a {type(spec).__name__} with the entries {list(keys)}")
        for key in keys:
            yield from _matched(f"{name}[{key!r}]", spec[key], value[key])
