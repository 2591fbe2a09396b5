"""Check a run's inputs before any op sees them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from newir.executor.backends.gpu.card import current, gpu_array, holder_of, namespace
from newir.ir.core import TensorSpec
from newir.ir.rules.shapes import show
from newir.ir.runtime.transfer import HOST, place_of
from newir.ir.types import Array
from newir.support.errors import FeedError


def check_feed(specs: Sequence[TensorSpec], feed: Mapping[str, Any], device: str = HOST) -> dict[str, Array]:
    """Read-only views of the declared element types. For a run on a GPU, an input that is on one stays there."""
    if not isinstance(feed, Mapping):
        raise FeedError(f"the feed must be a dict of arrays by name, got {type(feed).__name__}; {_listing(specs)}")
    if len(feed) != len(specs) or any(spec.name not in feed for spec in specs):
        names = [spec.name for spec in specs]
        problems = [f"there is no input {name!r}" for name in feed if name not in names]
        problems += [f"the input {name!r} is missing" for name in names if name not in feed]
        raise FeedError(f"{', and '.join(problems)}; {_listing(specs)}")
    return {spec.name: _checked(spec, feed[spec.name], device) for spec in specs}


def describe(dtype: Any, shape: Sequence[int | None] | None) -> str:
    return f"{'any type' if dtype is None else dtype} {'of any shape' if shape is None else show(shape)}"


def _listing(specs: Sequence[TensorSpec]) -> str:
    return "the model's inputs are " + (
        ", ".join(f"{s.name!r} ({describe(s.dtype, s.shape)})" for s in specs) or "none"
    )


def _checked(spec: TensorSpec, value: Any, device: str) -> Array:
    def refusal(got: str) -> FeedError:
        return FeedError(f"the input {spec.name!r} must be {describe(spec.dtype, spec.shape)}, got {got}")

    place = HOST if (is_plain := type(value) is np.ndarray) else holder_of(value)
    if device == HOST != place:
        raise FeedError(f"the input {spec.name!r} is on {place}, and the model runs on the CPU")
    try:
        array = value if is_plain else _as_array(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise refusal(f"a {type(value).__name__} that is not an array ({error})") from error
    if array.dtype.kind not in "biufc":
        raise refusal(f"a {type(value).__name__} that does not hold numbers")
    if spec.shape is not None and not _fits(array.shape, spec.shape):
        hint = ""
        if array.ndim == len(spec.shape):  # exporters often declare the one size that they traced
            free = [want if want == got else None for want, got in zip(spec.shape, array.shape)]
            hint = f"; if the model works at other sizes, load it with shapes={{{spec.name!r}: {free}}}"
        raise refusal(describe(array.dtype, array.shape) + hint)
    if array.dtype != spec.dtype:
        if (cast := _cast(array, spec.dtype)) is None:
            raise refusal(f"{describe(array.dtype, array.shape)}, whose values a cast would change")
        array = cast
    array = array.view()
    if place == HOST:
        array.flags.writeable = False
    return array


def _fits(shape: Sequence[int], declared: Sequence[int | None]) -> bool:
    return len(shape) == len(declared) and all(want in (None, got) for want, got in zip(declared, shape))


def _as_array(value: Any) -> Array:
    if (array := gpu_array(value)) is not None:
        return array
    speaks_only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    return np.from_dlpack(value) if speaks_only_dlpack else np.asarray(value)


def _cast(array: Array, dtype: Any) -> Array | None:
    """Floats may be rounded to another width. Any other cast must keep every value."""
    if array.dtype.kind == "c" and dtype.kind != "c":
        return None
    xp = namespace(place := place_of(array))
    with np.errstate(all="ignore"), current(place):
        cast = array.astype(dtype)
        if array.dtype.kind in "fc" and dtype.kind in "fc":
            return cast if (xp.isfinite(cast) == xp.isfinite(array)).all() else None
        return cast if ((cast == array) & (cast.real.astype(array.dtype) == array)).all() else None
