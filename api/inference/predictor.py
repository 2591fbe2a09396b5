"""Predictors: a shared model, and handles of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from newir.executor.backends.gpu.card import gpu_array
from newir.executor.device import resolve_device
from newir.executor.options import CompileOptions
from newir.executor.runtime.feeds import layout_hint
from newir.executor.runtime.lod_tensor import LoDTensor
from newir.inference.config import Config
from newir.inference.tensor import Tensor
from newir.ir.rules.shapes import show
from newir.ir.runtime.transfer import to_host
from newir.ir.types import Array, Shape
from newir.kernels.cpu.system import usable_cores
from newir.model import Model
from newir.support.caller import warn_caller
from newir.support.errors import FeedError, OptionError
from newir.support.locks import Lock
from newir.translator.opening import open_model


class _Engine:
    """What a predictor shares with its clones: the model, which is replaced when an input outgrows its declaration."""

    def __init__(self, config: Config) -> None:
        try:
            device = resolve_device(config.device)
        except OptionError as error:
            hint = "; call disable_gpu() to run on the CPU" if config.use_gpu() else ""
            why = f"but {error}" if config.use_gpu() else "where newir cannot run"
            raise type(error)(f"the Config asks for {config.device}, {why}{hint}") from error
        # Scripts ask for ten threads whatever the machine.
        threads = max(1, min(config.cpu_math_library_num_threads(), usable_cores()))
        precision = config._gpu_precision if config.use_gpu() else config.precision
        options = CompileOptions(threads=threads, precision=precision)
        self._model = Model(open_model(*config.files), device, options, new_ir=True)
        self._lock = Lock()
        self._warned = False
        self.inputs, self.outputs = self._model.inputs, self._model.outputs

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        model = self._model
        if not _widened(model, feed):
            return model.run(feed)
        with self._lock:
            shapes = _widened(self._model, feed)
            model = self._model.with_shapes(shapes) if shapes else self._model
            results = model.run(feed)
            self._model = model  # only now, so that an input that is simply wrong leaves no trace
            if shapes and not self._warned:
                self._warned = True
                spec = next(spec for spec in self.inputs if spec.name in shapes)
                warn_caller(
                    f"the input {spec.name!r} is declared as {show(spec.shape or ())}, but was given "
                    f"{show(feed[spec.name].shape)}; shapes were inferred again for {show(shapes[spec.name])}"
                )
        return results

    def release_memory(self) -> int:
        return self._model.release_memory()


def _widened(model: Model, feed: Mapping[str, Array]) -> dict[str, Shape]:
    """For each input that contradicts its declaration, a shape that leaves the dimensions in question open."""
    shapes = {}
    for spec in model.inputs:
        given = feed[spec.name].shape
        if spec.shape is not None and len(given) == len(spec.shape) and not layout_hint(given, spec.shape):
            shape = tuple(dim if dim == size else None for dim, size in zip(spec.shape, given))
            if shape != spec.shape:
                shapes[spec.name] = shape
    return shapes


class Predictor:
    """Runs a model on what its input handles hold. Each thread needs its own, from `clone`."""

    def __init__(self, config: Config | Predictor) -> None:
        if not isinstance(config, (Config, Predictor)):
            raise OptionError(f"a predictor is made from a newir.inference.Config, got {type(config)}")
        self._engine: _Engine = config._engine if isinstance(config, Predictor) else _Engine(config)
        self._inputs = {spec.name: Tensor(spec) for spec in self._engine.inputs}
        self._outputs = {spec.name: Tensor(spec) for spec in self._engine.outputs}

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return [spec.name for spec in self._engine.outputs]

    def get_input_handle(self, name: str) -> Tensor:
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _handle(self._outputs, name, "output")

    def run(self, inputs: Sequence[Array] | None = None) -> list[Array] | None:
        """Fill the output handles. Given arrays in the order of the input names, also return the outputs."""
        if inputs is not None:
            if isinstance(inputs, np.ndarray) or len(inputs) != len(self._inputs):
                raise FeedError(f"run takes a list with one array for each of the inputs {list(self._inputs)}")
            for handle, array in zip(self._inputs.values(), inputs):
                handle.set_lod([])
                if gpu_array(array) is None:
                    handle.copy_from_cpu(np.asanyarray(array))
                else:
                    handle.share_external_data(array)
        results = self._engine.run({name: _feed(name, handle) for name, handle in self._inputs.items()})
        names = self.get_output_names()
        for name, array in zip(names, results):
            self._outputs[name].hold(array, array.lod() if isinstance(array, LoDTensor) else ())
        return None if inputs is None else [self._outputs[name].copy_to_cpu() for name in names]

    def clone(self, stream: object = None) -> Predictor:
        """Another predictor, with the same weights and compiled kernels and its own handles."""
        return Predictor(self)

    def __copy__(self) -> Predictor:
        """Shared handles would mix up the inputs of two threads."""
        return self.clone()

    def try_shrink_memory(self) -> int:
        """Free the memory for intermediate tensors that no run is using. Returns the number of bytes."""
        return self._engine.release_memory()

    def clear_intermediate_tensor(self) -> None:
        """A run keeps no intermediate tensor, only the memory that `try_shrink_memory` frees."""


def _feed(name: str, handle: Tensor) -> Array:
    if not (lod := handle.lod()):
        return handle.array
    array = to_host(handle.array)
    try:
        return LoDTensor(array, lod)
    except FeedError as error:
        raise FeedError(f"in the input {name!r}, {error}") from None


def _handle(handles: Mapping[str, Tensor], name: str, kind: str) -> Tensor:
    if name not in handles:
        raise FeedError(f"there is no {kind} {name!r}; the model's {kind}s are {list(handles)}")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


class PredictorPool:
    """`size` predictors that share one model."""

    def __init__(self, config: Config, size: int = 1) -> None:
        if size < 1:
            raise OptionError(f"a pool must have at least one predictor, got {size}")
        first = create_predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, idx: int) -> Predictor:
        if not 0 <= idx < len(self._predictors):
            raise OptionError(f"a pool of {len(self._predictors)} has no predictor {idx}")
        return self._predictors[idx]

    retrive = retrieve  # as Paddle 2 spells it
