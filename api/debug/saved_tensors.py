"""Pair the tensors that a user has saved from Paddle with those of a run of the same model."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from newir.debug.running import detached_store
from newir.debug.text import origins
from newir.ir.core import Location
from newir.ir.rules.sequences import LOD
from newir.ir.runtime.transfer import to_host
from newir.ir.types import Array
from newir.lod import apart, joined
from newir.model import Model
from newir.support.errors import FeedError, OptionError
from newir.tools.arrays import named, read_arrays
from newir.translator.saved import SavedModel

#: `numpy.savez` gives these names to the arrays that it is passed without any.
_POSITIONAL = re.compile(r"arr_(\d+)")


class Pair(NamedTuple):
    name: str
    #: The ops of the file that compute it. Empty for an output.
    ops: str
    computed: Array
    saved: Array


class Paired(NamedTuple):
    #: Inputs and inner variables, in the order in which the model computes them.
    variables: list[Pair]
    outputs: list[Pair]
    #: The outputs for which nothing was saved.
    unsaved: list[str]


def read_saved(source: Mapping[str, ArrayLike] | str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays by name. That of a `.npy` file is `arr_0`."""
    found = source if isinstance(source, Mapping) else read_arrays(os.fspath(source))
    arrays = {}
    for name, value in found.items() if isinstance(found, Mapping) else [("arr_0", found)]:
        array = np.asarray(value)
        if array.dtype.kind not in "biufc":
            raise FeedError(f"the saved tensor {name!r} holds {array.dtype}, and not numbers")
        key = f"{name}0" if name.endswith(LOD) else name
        arrays[key] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return arrays


def inputs_among(saved: Mapping[str, Array], model: Model) -> dict[str, Array]:
    """As a feed, the model's inputs that were saved with its results."""
    names = {spec.name for spec in model.inputs}
    return joined({key: array for key, array in saved.items() if _variable_of(key) in names})


def pair_with_run(model: Model, saved: Mapping[str, Array], feed: Mapping[str, ArrayLike]) -> Paired:
    """Every saved tensor is paired with something, or else it is an error."""
    saved_inputs = inputs_among(saved, model)
    whole_feed = {**saved_inputs, **feed}
    results = _run(model, model._saved, whole_feed)
    left = {key: array for key, array in saved.items() if _variable_of(key) not in saved_inputs or key in results}
    if not left:
        raise OptionError(
            f"there is nothing to compare: the saved tensors are {list(saved)}, with no output among them"
        )

    # An input that was prepared otherwise is the likeliest cause of all that differs after it.
    given = {name: np.asarray(to_host(feed[name])) for name in saved_inputs if name in feed}
    variables = [_pair(name, "the inputs", array, saved[name]) for name, array in given.items()]

    writers = _writers(model)
    unknown = [key for key in left if key not in results and _variable_of(key) not in writers]
    keys = {name: name for name in results if name in left}
    keys = keys or _by_position(unknown, [name for name in results if LOD not in name])
    labels = {name: name if key == name else f"{name} (saved as {key})" for name, key in keys.items()}
    outputs = [_pair(labels[name], "", results[name], left.pop(key)) for name, key in keys.items()]
    unsaved = [name for name in results if name not in keys and LOD not in name]

    if left:
        order = {name: position for position, name in enumerate(writers)}
        names = sorted(dict.fromkeys(map(_variable_of, left)), key=lambda name: order.get(name, -1))
        inner = _run(model, _cut(model, names), whole_feed)
        if missing := [key for key in left if key not in inner]:
            raise OptionError(f"{missing[0]!r} was saved, but the run gives only {list(inner)}")
        for key in filter(left.__contains__, inner):
            variables.append(_pair(key, origins(writers.get(_variable_of(key))), inner[key], left[key]))
    return Paired(variables, outputs, unsaved)


def _variable_of(key: str) -> str:
    """The offsets of a batch of sequences are saved beside it, as `NAME@LOD0`."""
    return key.partition(LOD)[0]


def _writers(model: Model) -> dict[str, Location | None]:
    """The op that last writes each variable, in the order in which they do."""
    writers: dict[str, Location | None] = {}
    for op in model.program.walk():
        for value in op.results:
            if value.name:
                writers.pop(value.name, None)
                writers[value.name] = op.location
    return writers


def _by_position(unknown: list[str], outputs: list[str]) -> dict[str, str]:
    """The key of each output, in a file that has no output's name. Keys are taken in order, if they are as many."""
    numbered = {int(match[1]): key for key in unknown if (match := _POSITIONAL.fullmatch(key))}
    if numbered:
        return {name: numbered[position] for position, name in enumerate(outputs) if position in numbered}
    return dict(zip(outputs, unknown)) if len(unknown) == len(outputs) else {}


def _cut(model: Model, names: list[str]) -> SavedModel:
    try:
        return model._saved.with_outputs(names)
    except OptionError as error:
        outputs = ", ".join(repr(spec.name) for spec in model.outputs)
        raise OptionError(f"a saved tensor cannot be compared: {error}\nThe model's outputs are {outputs}.") from error


def _run(model: Model, graph: SavedModel, feed: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Run the model, or a cut of it, without changing its parameters. The results are named as `run -o` saves them."""
    copy = Model(graph, model.device, model.options, model.executor == "new_ir", detached_store(model))
    dropped = {spec.name for spec in model.inputs} - {spec.name for spec in copy.inputs}
    results = copy.run({name: array for name, array in feed.items() if name not in dropped})
    return {key: np.asarray(part) for name, array in named(copy.outputs, results) for key, part in apart(name, array)}


def _pair(name: str, ops: str, computed: Array, saved: Array) -> Pair:
    """Floats of two widths are compared at the greater, since a tensor that went through a list is saved as float64."""
    if computed.dtype.kind == saved.dtype.kind == "f":
        wider = np.promote_types(computed.dtype, saved.dtype)
        computed = computed.astype(wider, copy=False)
        saved = saved.astype(wider, copy=False)
    return Pair(name, ops, computed, saved)
