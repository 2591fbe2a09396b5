"""`jit.save`: a layer or a function as an inference model, for `load_model` and for Paddle 2.6."""

from __future__ import annotations

import itertools
import os
import pickle
from typing import Any

import numpy as np

from newir.dygraph import Parameter, Tensor, no_grad
from newir.dygraph.conversion.conversion import Conversion
from newir.dygraph.conversion.replay import with_parameters
from newir.dygraph.conversion.values import choice_of
from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.passes.dce import dce
from newir.ir.types import compatible
from newir.jit.function import StaticFunction
from newir.jit.specs import checked_spec, declared_shapes, mapped, parameter_names
from newir.nn.layer import Layer
from newir.static.spec import InputSpec
from newir.support.errors import ConversionError, OptionError
from newir.translator.export.emit import to_legacy
from newir.translator.export.save import prefix_of, write_files
from newir.translator.files.params import serialize_params
from newir.translator.legacy.program_desc import serialize_program_desc

#: Paddle's file of what training needs to know of each parameter.
INFO = ".pdiparams.info"


def save(layer: Any, path: str | os.PathLike[str], input_spec: Any = None) -> None:
    """Write `path`.pdmodel and `path`.pdiparams, of the layer in eval mode.

    Without an `input_spec`, it takes the one given to `to_static`, or else the types of the last call converted.
    """
    prefix, function = prefix_of(path), layer.forward if isinstance(layer, Layer) else layer
    if not callable(function):
        raise OptionError(f"jit.save takes a layer or a function, got {type(layer).__name__}; newir.save writes states")
    spec = checked_spec(input_spec)
    for own in ("input_spec", "last_spec"):
        spec = getattr(function, own, None) or getattr(layer, own, None) if spec is None else spec
    if spec is None:
        raise OptionError("jit.save needs an input_spec, or a converted function that has been called")
    function = function.dygraph_function if isinstance(function, StaticFunction) else function
    owner = layer if isinstance(layer, Layer) else getattr(function, "__self__", None)
    layers = owner.sublayers(include_self=True) if isinstance(owner, Layer) else []
    modes = [each.training for each in layers]
    try:
        for each in layers:
            each.training = False
        program, tensors = _program(layer if isinstance(layer, Layer) else function, function, spec)
    finally:
        for each, mode in zip(layers, modes):
            each.training = mode
    legacy = to_legacy(program, {name: tensor._type for name, tensor in tensors.items()})
    known = (
        {id(tensor): name for name, tensor in reversed(owner.state_dict().items())} if isinstance(owner, Layer) else {}
    )
    info = {name: _info(tensors[name], known.get(id(tensors[name]), name)) for name in legacy.stored}
    records = (serialize_params([tensors[name].numpy()]) for name in legacy.stored)
    files = {".pdiparams": records, INFO: [pickle.dumps(info, 2)]} if info else dict.fromkeys((".pdiparams", INFO))
    write_files(prefix, serialize_program_desc(legacy), files)


def _info(tensor: Tensor, structured_name: str) -> dict[str, Any]:
    trainable = {"trainable": tensor.trainable} if isinstance(tensor, Parameter) else {}
    return {"structured_name": structured_name, "stop_gradient": tensor.stop_gradient, **trainable}


def _program(target: Any, function: Any, spec: list[Any]) -> tuple[Program, dict[str, Tensor]]:
    """The program, and its parameters by name."""
    feeds: dict[str, Tensor] = {}

    def example(entry: Any, name: str) -> Any:
        if not isinstance(entry, InputSpec):
            return entry
        if entry.name in feeds:
            raise OptionError(f"input_spec has the name {entry.name!r} twice")
        blank = np.broadcast_to(np.zeros((), entry.dtype), [1 if dim is None else dim for dim in entry.dims])
        return feeds.setdefault(entry.name or _unused(name, feeds), Tensor.wrap(blank))

    names = itertools.chain(parameter_names(function), itertools.repeat("x"))
    args = tuple(mapped(entry, lambda each, name=name: example(each, name)) for entry, name in zip(spec, names))  # type: ignore[misc]
    with no_grad():
        conversion = Conversion(target, args, {}, declared_shapes(function, spec, args, {}), list(feeds.values()))
    return _as_model(conversion, feeds)


def _as_model(conversion: Conversion, feeds: dict[str, Tensor]) -> tuple[Program, dict[str, Tensor]]:
    program = conversion.program
    if conversion.has_choice:
        raise ConversionError("a saved model has fixed outputs; return the same tensors, and no None, on every path")
    state = _state(conversion)
    fed = {id(tensor): name for name, tensor in feeds.items()}
    tensors: dict[str, Tensor] = {}
    stored = {}
    for tensor in (*conversion.inputs.values(), *(tensor for tensor, _ in state)):
        if id(tensor) not in fed and id(tensor) not in stored:
            stored[id(tensor)] = _unused(tensor.name, feeds | tensors)
            tensors[stored[id(tensor)]] = tensor

    b, old = Builder(program.block), program.output_ops
    for column, position in enumerate(conversion.fetched):
        name = _unused(f"save_infer_model/scale_{column}.tmp_0", feeds | tensors)
        b.fetch(old[position].inputs[0], name=name, col=column)
    for tensor, position in state:
        if id(tensor) not in fed:
            b.set_parameter(old[position].inputs[0], name=stored[id(tensor)])
    for op in old:
        op.erase()
    dce(program)
    inputs = {id(conversion.inputs[op.attrs["name"]]): op for op in program.input_ops}
    for key, name in reversed(fed.items()):
        program.block.remove(op := inputs[key])
        program.block.insert(op, program.block.first)
        op.attrs = {**op.attrs, "name": name}
    renamed = {name: stored[id(tensor)] for name, tensor in conversion.inputs.items() if id(tensor) in stored}
    return with_parameters(program, renamed), tensors


def _state(conversion: Conversion) -> list[tuple[Tensor, int]]:
    """The tensors that each run changes, in place or by putting another in their place, with the new value's output."""
    found = [
        (conversion.results.wanted[each.target], each.output) for each in conversion.writes if each.output is not None
    ]
    for effect in conversion.effects:
        old, new = effect.old, effect.new
        if not conversion.is_read(effect):
            continue
        is_traced = isinstance(old, Tensor) and type(new) is Tensor and type(new._data) is Value
        if is_traced and choice_of(new) is None and compatible(new._data.type, old._type):
            found.append((old, conversion.results.output(new)))
        else:
            raise ConversionError(
                f"each call changes {effect.key!r} and reads it, which a saved model cannot do; "
                "keep it in a buffer of a fixed shape"
            )
    return found


def _unused(name: str, taken: dict[str, Any]) -> str:
    return next(
        each for each in itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1))) if each not in taken
    )
