"""`load_model`, and the model that it gives."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from newir.executor.backends.cpu.arenas import release_idle
from newir.executor.backends.cpu.recycling import release_recycled
from newir.executor.compiler.pipeline import compile_program, lower
from newir.executor.device import DEFAULT_DEVICE, DeviceLike, resolve_device
from newir.executor.legacy import LegacyExecutor
from newir.executor.modes import interpreter_for
from newir.executor.options import CompileOptions
from newir.executor.runtime.feeds import blaming_depths, check_feed, depth_problem, other_depths
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.lod_tensor import fetching_lods, with_lods
from newir.executor.runtime.recent import Recent
from newir.executor.runtime.results import kept_on
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program
from newir.ir.rules.sequences import caller_inputs
from newir.ir.runtime.transfer import HOST
from newir.ir.types import Array, Shape
from newir.support.caller import warn_caller
from newir.support.collector import collector_paused
from newir.support.errors import FeedError, OptionError
from newir.support.flags import CHECK_NAN, NEW_IR, flag
from newir.support.limits import enough_memory, out_of_memory, time_limit
from newir.support.locks import cached_property
from newir.translator.files.bfloat16 import as_float32
from newir.translator.opening import File, open_model
from newir.translator.saved import SavedModel

if TYPE_CHECKING:
    from newir.debug.graph import Dataflow
    from newir.executor.backends.cpu.autotune import TuningInterpreter
    from newir.executor.runtime.probe import Probe

__all__ = ["Model", "load_model"]

_MAX_CUTS = 4  # each list of fetches is compiled apart, with packed weights of its own

#: Shapes by input name. None or -1 is a dimension of any size.
Shapes: TypeAlias = Mapping[str, Sequence[int | None]]
Runner: TypeAlias = "Interpreter | TuningInterpreter | LegacyExecutor"


class Model:
    """A loaded model. `inputs` and `outputs` list each one's name, dtype and shape. Threads may share it."""

    @enough_memory()
    def __init__(
        self, saved: SavedModel, device: str, options: CompileOptions, new_ir: bool, store: ParameterStore | None = None
    ) -> None:
        self._saved = saved
        self.device = device
        self.options = options
        #: Which executor runs it.
        self.executor: Literal["new_ir", "legacy"] = "new_ir" if new_ir or saved.legacy is None else "legacy"
        self._store = store or ParameterStore(saved.parameters)
        self._bfloat16_inputs = saved.bfloat16_inputs
        self._runner: Runner
        if new_ir or saved.legacy is None:
            self._runner = interpreter_for(self.lowered, self._store, options, device)
            self.inputs, self.outputs = caller_inputs(self.program.inputs), self.program.outputs
        else:
            self._runner = LegacyExecutor(saved.legacy, saved.parameter_types, self._store, device=device)
            self.inputs, self.outputs = self._runner.inputs, self._runner.outputs
        self._fetching: Recent[tuple[str, ...], Model] = Recent(_MAX_CUTS)
        self._redeclared: Recent[tuple[tuple[str, int], ...], Model] = Recent(_MAX_CUTS)

    def _probed(self, store: ParameterStore, probe: Probe | None) -> Runner:
        """Another executor like the model's own, with the kernels that tuning has chosen so far."""
        if self.executor == "new_ir" or self._saved.legacy is None:
            program = self.lowered if isinstance(self._runner, LegacyExecutor) else self._runner.program
            return Interpreter(program, store, self.options.threads, self.options.mode, probe)
        return LegacyExecutor(self._saved.legacy, self._saved.parameter_types, store, probe, self.device)

    @cached_property
    def program(self) -> Program:
        """The IR as translated, before any pass."""
        return self._saved.to_ir()

    @cached_property
    def lowered(self) -> Program:
        """The kernel dialect, after the passes."""
        return compile_program(fetching_lods(self.program), self.options, self.device, parameters=self._store)

    def run(
        self,
        feed: Mapping[str, Any],
        fetch: Sequence[str] | None = None,
        timeout: float | None = None,
        *,
        to_host: bool = True,
    ) -> list[Array]:
        """Run on a dict of inputs by name. Returns NumPy arrays in the order of `outputs`, the caller's to keep.

        An input that is a batch of sequences is given as a `LoDTensor`, and an output that has LoD is one.

        fetch:   the variables to return in place of `outputs`. Any will do, even one that fusion would remove.
        timeout: seconds after which the run ends in `RunTimeoutError`, with no parameter changed.
        to_host: if false, a model on a GPU returns CuPy arrays, without waiting for the card to fill them.
        """
        if timeout is not None:
            with time_limit(timeout):
                return self.run(feed, fetch, to_host=to_host)
        if self._bfloat16_inputs and isinstance(feed, Mapping):
            feed = {name: as_float32(value) if name in self._bfloat16_inputs else value for name, value in feed.items()}
        feeds = check_feed(self.inputs, feed, self.device)
        if fetch is not None:
            cut = self._cut_for(_names("fetch", fetch))
            return cut.run({spec.name: feed[spec.name] for spec in cut.inputs}, to_host=to_host)[: len(fetch)]
        if (depths := other_depths(self.inputs, feeds)) and (other := self._with_depths(depths)):
            with blaming_depths(self.inputs, depths):
                return other.run(feed, to_host=to_host)
        runner = self._checking if flag(CHECK_NAN) else self._runner
        try:
            results = runner.run(feeds, None if to_host or self.device == HOST else partial(kept_on, self.device))
        except MemoryError as error:
            raise out_of_memory(error) from error
        return with_lods(results, len(self.outputs))

    def _with_depths(self, depths: Mapping[str, int]) -> Model | None:
        """The model with these inputs declared with so many levels of LoD. Only a legacy graph can be changed so."""
        if self._saved.legacy is None:
            if problem := depth_problem(self.inputs, depths):
                raise FeedError(problem)
            return None
        key = tuple(depths.items())
        if (model := self._redeclared.get(key)) is None:
            saved = replace(self._saved, graph=self._saved.legacy.with_lod_levels(depths))
            model = Model(saved, self.device, self.options, self.executor == "new_ir", self._store)
            self._redeclared.add(key, model)
        return model

    def _cut_for(self, names: tuple[str, ...]) -> Model:
        """It shares this model's parameters, and updates those that this model does."""
        if (cut := self._fetching.get(names)) is None:
            written = [op.attrs["name"] for op in self.program.block if op.name == "builtin.set_parameter"]
            saved = self._saved.with_outputs([*names, *written])
            cut = Model(saved, self.device, self.options, self.executor == "new_ir", self._store)
            self._fetching.add(names, cut)
        return cut

    @cached_property
    def _checking(self) -> Runner:
        """No pass runs, since fusion would hide which op it was."""
        from newir.executor.runtime.nan_check import NanCheck

        if self.executor == "legacy":
            return self._probed(self._store, NanCheck())
        return Interpreter(lower(fetching_lods(self.program), self.device), self._store, probe=NanCheck())

    def to_networkx(self, stage: str = "ir") -> Dataflow:
        """The dataflow graph at the stage ir, optimized or kernel, as an acyclic `networkx.MultiDiGraph`.

        Each op is a node, numbered in the order of the program, with these attributes:

        name:      the op's, such as "pd.conv2d".
        variables: the name of each result, or None, and `types` the type of each, as text.
        location:  the op of the file that it came from, as text.
        parent:    the node of the loop or the branch that it is in, and `region` "body", "then" or "else"; or None.
        constant:  whether it only gives or prepares weights and constants.

        Each operand is an edge whose key is its position, with a `variable` and a `type`. The IR's own objects are
        there as a node's `op` and an edge's `value`; they may change from one release to the next.
        """
        from newir.debug.graph import dataflow
        from newir.debug.stages import model_program

        return dataflow(model_program(self, stage))

    def release_memory(self) -> int:
        """Free the working memory that no run is using, which all the models of a process share. Returns its bytes."""
        return release_idle() + release_recycled()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `path`.pdmodel and `path`.pdiparams for Paddle 2.6, with the parameters as they are now."""
        from newir.translator.export.emit import parameter_names
        from newir.translator.export.save import save_program

        with self._store.lock:
            parameters = {name: self._store.read(name) for name in parameter_names(self.program)}
        save_program(self.program, parameters, path)

    def compile(
        self,
        path: str | os.PathLike[str],
        cpu: str | Sequence[str] | None = None,
        system: str | Sequence[str] | None = None,
    ) -> None:
        """Write one file for `load_compiled`, with the parameters as they are now and machine code for every size.

        cpu:    one class of processor or several: "avx512", "avx2", "sse2", "neon". By default, this machine's.
        system: one or several of "linux", "windows" and "macos". By default, this one.
        """
        from newir.compiled.writing import write_compiled

        write_compiled(path, self.program, self._store, self.options, cpu, system)

    def with_shapes(self, shapes: Shapes) -> Model:
        """The model loaded again, from the files that it has open, with other declared shapes for these inputs."""
        return Model(reshaped(self._saved, shapes), self.device, self.options, self.executor == "new_ir")

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the graph and the parameters as they are now, and is compiled where it is opened."""
        return Model, (self._saved, self.device, self.options, self.executor == "new_ir", self._store)

    def __repr__(self) -> str:
        return f"<newir.Model {self._saved.name!r} on the {self.executor} executor, {self.device}>"


@collector_paused()
def load_model(
    path: File,
    device: DeviceLike | None = None,
    options: CompileOptions | Mapping[str, Any] | None = None,
    new_ir: bool | None = None,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    shapes: Shapes | None = None,
    params: File | None = None,
) -> Model:
    """Open a Paddle inference model.

    path:    a graph or params file, their common prefix, a folder, an archive, or the bytes of a graph or archive.
    device:  "cpu" (the default), "gpu", "gpu:N", "auto", a place, a `Device` or a dict of its fields.
    options: `CompileOptions`, or a dict of its fields, which may hold the "device" too.
    new_ir:  chooses the executor; left out, `FLAGS_enable_new_ir_in_executor` does, as it stands now.
    inputs:  variables to make inputs of. The ops that computed them are dropped, and inputs that only those read.
    outputs: the variables to compute, in place of the graph's outputs. Ops that they do not need are dropped.
    shapes:  replaces the declared shapes of these inputs. None or -1 is a dimension of any size.
    params:  the path or the bytes of the params file, where it cannot be found from `path`.
    """
    if new_ir not in (None, True, False):
        raise OptionError(f"new_ir must be True, False or None, got {new_ir!r}")
    new_ir = flag(NEW_IR) if new_ir is None else new_ir
    device, options = _apart(device, options)
    settings = resolve_device(device), options, new_ir
    saved = open_cut(path, params, inputs, outputs, shapes)
    if not new_ir and saved.legacy is None:
        message = (
            f"{saved.name} is {saved.form} and has no legacy form, so it runs on the IR, and not on the legacy executor"
        )
        warn_caller(message)
    elif not new_ir and options.precision != "float32":
        warn_caller("the precision is float32, since the legacy executor generates no kernels")
    return Model(saved, *settings)


def _apart(
    device: DeviceLike | None, options: CompileOptions | Mapping[str, Any] | None
) -> tuple[DeviceLike, CompileOptions]:
    """The device may be among the options, whose dict is the caller's and is left as it is."""
    if isinstance(options, Mapping) and "device" in options:
        if device is not None:
            raise OptionError("the device is given twice: as an argument, and in the options")
        device = options["device"]
        options = {key: value for key, value in options.items() if key != "device"}
    return DEFAULT_DEVICE if device is None else device, CompileOptions.of(options)


def open_cut(
    path: File, params: File | None, inputs: Sequence[str] | None, outputs: Sequence[str] | None, shapes: Shapes | None
) -> SavedModel:
    """The model's files, after the surgery that `load_model` describes."""
    saved = open_model(path, params, None if outputs is None else _names("outputs", outputs))
    if inputs is not None and _names("inputs", inputs):
        saved = saved.with_inputs(inputs)
    return saved if shapes is None else reshaped(saved, shapes)


def _names(argument: str, names: Any) -> tuple[str, ...]:
    if not (isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names)):
        raise OptionError(f"{argument} must be a list of variable names, got {names!r}")
    return tuple(names)


def reshaped(saved: SavedModel, shapes: Shapes) -> SavedModel:
    """With other declared shapes, which are checked as a user's."""
    if not isinstance(shapes, Mapping):
        raise OptionError(f"shapes must be a dict of shapes by input name, got {shapes!r}")
    names = [spec.name for spec in saved.inputs]
    if unknown := [repr(name) for name in shapes if name not in names]:
        listed = ", ".join(map(repr, names)) or "none"
        raise OptionError(f"there is no input {' or '.join(unknown)} to give a shape; the model's inputs are {listed}")
    return saved.with_shapes({name: _shape(name, shape) for name, shape in shapes.items()})


def _shape(name: str, shape: Any) -> Shape:
    def is_dim(dim: Any) -> bool:
        return dim is None or (isinstance(dim, Integral) and not isinstance(dim, bool) and -1 <= int(dim) < 2**63)

    if not isinstance(shape, (list, tuple)) or not all(map(is_dim, shape)):
        raise OptionError(f"the shape for {name!r} must be a list of sizes, with None or -1 for any, got {shape!r}")
    return tuple(None if dim in (None, -1) else int(dim) for dim in shape)
