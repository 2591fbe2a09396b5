"""`jit.save`: a layer or a function as an inference model, for `load_model` and for Paddle 2.6."""

from __future__ import annotations

import itertools
import os
import pickle
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from newir.dygraph import Parameter, Tensor, no_grad
from newir.dygraph.conversion.collector import collector_paused
from newir.dygraph.conversion.conversion import Conversion
from newir.dygraph.conversion.converter import current
from newir.dygraph.conversion.replay import with_parameters
from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.ir.passes.dce import dce
from newir.jit.function import StaticFunction
from newir.jit.specs import checked_spec, declared_shapes, mapped, parameter_names
from newir.jit.state import state_of
from newir.nn.layer import Layer
from newir.static.spec import InputSpec
from newir.support.errors import ConversionError, OptionError
from newir.translator.export.emit import to_legacy
from newir.translator.export.save import prefix_of, write_files
from newir.translator.files.params import serialize_params
from newir.translator.legacy.program_desc import serialize_program_desc

#: Paddle's file of what training needs to know of each parameter.
INFO = ".pdiparams.info"
#: Paddle's settings that make no difference here: hooks always run, and the program has nothing to spare.
_WITHOUT_EFFECT = frozenset({"with_hook", "combine_params", "clip_extra", "skip_prune_program"})


def save(
    layer: object,
    path: str | os.PathLike[str],
    input_spec: Sequence[object] | None = None,
    *,
    input_names_after_prune: Collection[str] | None = None,
    **paddle_settings: bool,
) -> None:
    """Write `path`.pdmodel and `path`.pdiparams, of the layer in eval mode.

    input_spec:              by default the one given to `to_static`, or else the types of the last call converted.
    input_names_after_prune: the inputs that the model takes. The others must not matter to its outputs.
    """
    if unknown := paddle_settings.keys() - _WITHOUT_EFFECT:
        raise OptionError(f"jit.save does not take {', '.join(sorted(unknown))}")
    prefix = prefix_of(path)
    function = layer.forward if isinstance(layer, Layer) else layer
    if not callable(function):
        raise OptionError(f"jit.save takes a layer or a function, got {type(layer).__name__}; newir.save writes states")
    spec, kept = _spec_for(layer, function, checked_spec(input_spec))
    if isinstance(function, StaticFunction):
        function = function.dygraph_function
    owner = layer if isinstance(layer, Layer) else getattr(function, "__self__", None)
    with collector_paused():
        with _in_eval_mode(owner), no_grad():
            program, weights = _program(layer if isinstance(layer, Layer) else function, function, spec)
        _prune_inputs(program, kept if input_names_after_prune is None else input_names_after_prune)
        _write(prefix, program, weights, owner.state_dict() if isinstance(owner, Layer) else {})


def _spec_for(
    layer: object, function: object, given: list[object] | None
) -> tuple[list[object], Collection[str] | None]:
    """The spec to convert with, and the names of the inputs to keep, if not all.

    As in Paddle, a spec with some of the names in that of `to_static` says which inputs to keep.
    """
    declared = getattr(function, "input_spec", None) or getattr(layer, "input_spec", None)
    if given is None:
        spec = declared or getattr(function, "last_spec", None)
        if spec is None:
            raise OptionError("jit.save needs an input_spec, or a converted function that has been called")
        return spec, None
    named = {each.name: each for each in _input_specs(given)}
    if named and None not in named and named.keys() < {each.name for each in _input_specs(declared)}:
        spec = mapped(declared, lambda each: named.get(each.name, each) if isinstance(each, InputSpec) else each)
        return spec, [str(name) for name in named]
    return given, None


def _input_specs(tree: object) -> list[InputSpec]:
    leaves: list[Any] = []
    mapped(tree, leaves.append)
    return [each for each in leaves if isinstance(each, InputSpec)]


@contextmanager
def _in_eval_mode(owner: object) -> Iterator[None]:
    layers = owner.sublayers(include_self=True) if isinstance(owner, Layer) else []
    modes = [each.training for each in layers]
    try:
        for each in layers:
            each.training = False
        yield
    finally:
        for each, mode in zip(layers, modes):
            each.training = mode


def _program(target: Any, function: Any, spec: list[Any]) -> tuple[Program, dict[str, Tensor]]:
    """The program of a call of `target`, whose parameters are those of `function`, and its weights by name."""
    feeds: dict[str, Tensor] = {}

    def example(name: str, entry: object) -> object:
        if not isinstance(entry, InputSpec):
            return entry
        if entry.name in feeds:
            raise OptionError(f"input_spec has the name {entry.name!r} twice")
        blank = np.broadcast_to(np.zeros((), entry.dtype), [1 if dim is None else dim for dim in entry.dims])
        return feeds.setdefault(entry.name or _unused(name, feeds), Tensor.wrap(blank))

    def two_calls(*args: Any) -> None:
        for _ in range(2):
            current().converted(target)(*args)

    names = itertools.chain(parameter_names(function), itertools.repeat("x"))
    args = tuple(mapped(entry, partial(example, name)) for entry, name in zip(spec, names))
    shapes = declared_shapes(function, spec, args, {})
    conversion = Conversion(target, args, {}, shapes, list(feeds.values()))
    if conversion.has_choice:
        raise ConversionError("a saved model has fixed outputs; return the same tensors, and no None, on every path")
    state = state_of(conversion, feeds.values(), lambda: Conversion(two_calls, args, {}, shapes))
    return _as_model(conversion, feeds, state)


def _as_model(
    conversion: Conversion, feeds: dict[str, Tensor], state: list[tuple[Tensor, int]]
) -> tuple[Program, dict[str, Tensor]]:
    """Name the program's inputs and outputs, and make parameters of the other tensors that it reads or changes."""
    program = conversion.program
    feed_names = {id(tensor): name for name, tensor in feeds.items()}
    weights: dict[str, Tensor] = {}
    weight_names: dict[int, str] = {}
    for tensor in (*conversion.inputs.values(), *(tensor for tensor, _ in state)):
        if id(tensor) not in feed_names and id(tensor) not in weight_names:
            name = _unused(tensor.name, feeds, weights)
            weight_names[id(tensor)] = name
            weights[name] = tensor

    b = Builder(program.block)
    old_outputs = program.output_ops
    for column, position in enumerate(conversion.fetched):
        name = _unused(f"save_infer_model/scale_{column}.tmp_0", feeds, weights)
        b.fetch(old_outputs[position].inputs[0], name=name, col=column)
    for tensor, position in state:
        if id(tensor) not in feed_names:
            b.set_parameter(old_outputs[position].inputs[0], name=weight_names[id(tensor)])
    for op in old_outputs:
        op.erase()
    _drop_gradient_marks(program)
    dce(program)

    input_ops = {id(conversion.inputs[op.attrs["name"]]): op for op in program.input_ops}
    for tensor_id, name in reversed(feed_names.items()):
        op = input_ops[tensor_id]
        program.block.remove(op)
        program.block.insert(op, program.block.first)
        op.attrs = {**op.attrs, "name": name}
    renamed = {name: weight_names[id(each)] for name, each in conversion.inputs.items() if id(each) in weight_names}
    return with_parameters(program, renamed), weights


def _drop_gradient_marks(program: Program) -> None:
    """A file has no form for these but a copy, and Paddle fuses no layer whose weights come through a copy."""
    for op in program.walk():
        if op.name in ("builtin.stop_gradient", "builtin.with_gradient_of"):
            op.result.replace_uses_with(op.inputs[0])


def _prune_inputs(program: Program, kept: Collection[str] | None) -> None:
    if kept is None:
        return
    inputs = {op.attrs["name"]: op for op in program.input_ops}
    if unknown := set(kept) - inputs.keys():
        raise OptionError(f"there is no input {min(unknown)!r}; the inputs are {', '.join(inputs)}")
    for name, op in inputs.items():
        if name not in kept and op.is_used:
            raise OptionError(f"the input {name!r} cannot be left out, since the outputs depend on it")
        if name not in kept:
            op.erase()


def _write(prefix: Path, program: Program, weights: dict[str, Tensor], state_dict: dict[str, Tensor]) -> None:
    legacy = to_legacy(program, {name: tensor._type for name, tensor in weights.items()})
    keys = {id(tensor): key for key, tensor in reversed(state_dict.items())}
    info = {name: _info(weights[name], keys.get(id(weights[name]), name)) for name in legacy.stored}
    records = (serialize_params([weights[name].numpy()]) for name in legacy.stored)
    # None removes a file that an earlier model with weights left.
    files = {".pdiparams": records, INFO: [pickle.dumps(info, 2)]} if info else dict.fromkeys((".pdiparams", INFO))
    write_files(prefix, serialize_program_desc(legacy), files)


def _info(tensor: Tensor, structured_name: str) -> dict[str, object]:
    trainable = {"trainable": tensor.trainable} if isinstance(tensor, Parameter) else {}
    return {"structured_name": structured_name, "stop_gradient": tensor.stop_gradient, **trainable}


def _unused(name: str, *taken: Container[str]) -> str:
    """The name, with a number after it if it is taken."""
    candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
    return next(each for each in candidates if not any(each in names for names in taken))
