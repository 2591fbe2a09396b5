"""Check a run's inputs before any op sees them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from newir.executor.backends.gpu.card import current, gpu_array, namespace, place_of_foreign
from newir.executor.runtime.lod_tensor import fed_lod
from newir.ir.core import TensorSpec
from newir.ir.rules.sequences import LOD, SequenceSpec
from newir.ir.rules.shapes import show
from newir.ir.runtime.transfer import HOST, place_of
from newir.ir.types import Array, has_shape
from newir.support.errors import FeedError, OpError, TranslationError


def check_feed(specs: Sequence[TensorSpec], feed: Mapping[str, Any], device: str = HOST) -> dict[str, Array]:
    """Read-only views of the declared element types, and any LoD. In a run on a GPU, an input that is on one stays."""
    if not isinstance(feed, Mapping):
        raise FeedError(f"the feed must be a dict of arrays by name, got {type(feed).__name__}; {_listing(specs)}")
    if len(feed) != len(specs) or any(spec.name not in feed for spec in specs):
        names = [spec.name for spec in specs]
        problems = [f"there is no input {name!r}" for name in feed if name not in names]
        problems += [f"the input {name!r} is missing" for name in names if name not in feed]
        raise FeedError(f"{', and '.join(problems)}; {_listing(specs)}")
    feeds = {}
    for spec in specs:
        feeds[spec.name] = _checked(spec, feed[spec.name], device)
        if (lod := fed_lod(spec, feed[spec.name])) is not None:
            feeds[spec.name + LOD] = lod
    return feeds


def other_depths(specs: Sequence[TensorSpec], feeds: Mapping[str, Array]) -> dict[str, int]:
    """The number of LoD levels of each input in a checked feed that has not as many as it is declared with."""
    if len(feeds) == len(specs):
        return {}
    given = {spec: len(feeds[spec.name + LOD]) for spec in specs if spec.name + LOD in feeds}
    return {spec.name: depth for spec, depth in given.items() if depth != declared_depth(spec)}


def declared_depth(spec: TensorSpec) -> int:
    return spec.lod_level if isinstance(spec, SequenceSpec) else 0


def depth_problem(specs: Sequence[TensorSpec], depths: Mapping[str, int]) -> str | None:
    """Which input that is declared with LoD is given another number of levels, if any is."""
    for spec in specs:
        if spec.name in depths and declared_depth(spec):
            return (
                f"the input {spec.name!r} is declared with LoD of depth {declared_depth(spec)}, and was given depth "
                f"{depths[spec.name]}; feed it as newir.LoDTensor(array, [offsets]), with a list for each level"
            )
    return None


@contextmanager
def blaming_depths(specs: Sequence[TensorSpec], depths: Mapping[str, int]) -> Iterator[None]:
    """As in Paddle, an input may have other LoD than it declares. But if an op then fails, that is the likely cause."""
    try:
        yield
    except (OpError, TranslationError) as error:
        if problem := depth_problem(specs, depths):
            raise FeedError(f"{problem}. Without that, {error}") from error
        raise


def layout_hint(shape: Sequence[int], declared: Sequence[int | None]) -> str | None:
    """How to transpose an image whose channels are at the wrong end."""
    if len(shape) != len(declared) or len(shape) < 3:
        return None
    first, last = (1 if len(shape) > 3 else 0), len(shape) - 1
    for source, target, given, wanted in ((last, first, "last", "first"), (first, last, "first", "last")):
        if declared[target] in (1, 2, 3, 4) and shape[source] == declared[target] != shape[target]:
            axes = [axis for axis in range(len(shape)) if axis != source]
            axes.insert(target, source)
            return f"its channels seem to come {given}, and the model takes them {wanted}: pass x.transpose{(*axes,)}"
    return None


def describe(dtype: Any, shape: Sequence[int | None] | None) -> str:
    return f"{'any type' if dtype is None else dtype} {'of any shape' if shape is None else show(shape)}"


def _listing(specs: Sequence[TensorSpec]) -> str:
    return "the model's inputs are " + (
        ", ".join(f"{s.name!r} ({describe(s.dtype, s.shape)})" for s in specs) or "none"
    )


def _checked(spec: TensorSpec, value: Any, device: str) -> Array:
    def refusal(got: str) -> FeedError:
        return FeedError(f"the input {spec.name!r} must be {describe(spec.dtype, spec.shape)}, got {got}")

    place = HOST if (is_plain := type(value) is np.ndarray) else place_of_foreign(value)
    if device == HOST != place:
        raise FeedError(f"the input {spec.name!r} is on {place}, and the model runs on the CPU")
    try:
        array = value if is_plain else _as_array(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise refusal(f"a {type(value).__name__} that is not an array ({error})") from error
    if array.dtype.kind not in "biufc":
        raise refusal(f"a {type(value).__name__} that does not hold numbers")
    if spec.shape is not None and not has_shape(array.shape, spec.shape):
        hint = ""
        if layout := layout_hint(array.shape, spec.shape):
            hint = f"; {layout}"
        elif array.ndim == len(spec.shape):  # exporters often declare the one size that they traced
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
