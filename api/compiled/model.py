"""`load_compiled`, and the model that it gives. Starting must be quick, so none of the compiler is imported."""

from __future__ import annotations

import os
import pickle
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from newir.compiled.build import Build, Constants, Host, LoadedCode, stamp
from newir.compiled.objects import Details, ObjectReader
from newir.executor.backends.cpu.arenas import release_idle
from newir.executor.backends.cpu.native import NativeProgram
from newir.executor.backends.protocol import Settings
from newir.executor.options import CompileOptions
from newir.executor.runtime.failures import ShapeFailure
from newir.executor.runtime.feeds import check_feed, depth_problem, other_depths
from newir.executor.runtime.frame import Frame, Weights
from newir.executor.runtime.lod_tensor import with_lods
from newir.executor.runtime.results import commit
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Value
from newir.ir.runtime.transfer import HOST
from newir.ir.types import Array
from newir.kernels.cpu.processor import HOST_SYSTEM, host_processor
from newir.release import VERSION
from newir.support.caller import warn_caller
from newir.support.collector import collector_paused
from newir.support.container import Container
from newir.support.errors import DeviceError, FeedError, ModelFileError, OptionError
from newir.support.flags import CHECK_NAN, flag
from newir.support.limits import out_of_memory, time_limit
from newir.support.locks import Lock

if TYPE_CHECKING:
    from newir.model import Model

__all__ = ["CompiledModel", "load_compiled"]

Key = TypeVar("Key")
Item = TypeVar("Item")


def load_compiled(
    path: str | os.PathLike[str], threads: int | None = None, *, verify: bool = False
) -> CompiledModel | Model:
    """Open a file that `newir compile` or `Model.compile` wrote. It holds machine code, so it must be one you trust.

    threads: for the kernels; by default, the cores that the process may use.
    verify:  check the weights for damage too, which reads them all. The program and the code are always checked.

    A file of another release is compiled again from the IR in it, with a warning. That gives a `Model`.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise ModelFileError(f"a compiled model is opened from its path, got {type(path).__name__}")
    container = Container(path)
    options = CompileOptions(threads=threads, **container.index["options"])
    if container.index["stamp"] != stamp():
        return _compiled_again(container, options)
    with collector_paused():
        return CompiledModel(container, _best_build(container), options, verify)


def _best_build(container: Container) -> Build:
    builds = [Build.from_json(entry) for entry in container.index["builds"]]
    host = host_processor()
    native = [build for build in builds if (build.system, build.architecture) == (HOST_SYSTEM, host.architecture)]
    if fitting := [build for build in native if host.runs(build.architecture, build.features)]:
        return max(fitting, key=lambda build: len(build.features))
    from newir.kernels.cpu.target import host_class

    held = ", ".join(f"{build.cpu} on {build.system}" for build in builds)
    raise DeviceError(
        f"{container.name} has code for {held}, and this machine is {host_class()} on {HOST_SYSTEM}; "
        f"compile it with --cpu {host_class()} --system {HOST_SYSTEM}"
    )


def _compiled_again(container: Container, options: CompileOptions) -> Model:
    release = container.index["release"]
    maker = f"newir {release}" if release != VERSION else f"another build of newir {release}"
    problem = f"{container.name} was compiled by {maker}, and this is {VERSION}"
    try:
        from newir.kernels.cpu import llvm
        from newir.model import load_model
        from newir.translator.opening import TrustedPath

        llvm.require_usable()
    except (ImportError, DeviceError) as error:
        raise ModelFileError(f"{problem}, which needs llvmlite and protobuf to compile it again: {error}") from error
    remedy = "`newir compile FILE --trust -o FILE` brings the file up to date"
    warn_caller(f"{problem}, so it is compiled again at each start; {remedy}")
    return load_model(TrustedPath(container.name), options=options, new_ir=True)


class CompiledModel:
    """A model that was compiled ahead of time. `inputs` and `outputs` are as in `Model`. Threads may share it."""

    device = HOST
    executor = "new_ir"

    def __init__(self, container: Container, build: Build, options: CompileOptions, checks_weights: bool) -> None:
        #: The class of processor whose code it runs.
        self.cpu = build.cpu
        self.options = options
        self._path = os.path.abspath(container.name)
        parts = self._parts = _Parts(container, build, checks_weights)
        self.inputs = parts.host.inputs
        self.outputs = parts.host.outputs
        self._store = ParameterStore({name: array.view for name, array in parts.host.parameters.items()})
        self._lock = self._store.lock if parts.host.writes_parameters else nullcontext()
        self._weights = _StoredWeights(self._store, parts.constants)
        encoded = parts.host.encoded._replace(
            ops=_Deferred({}, lambda: parts.details().ops),
            sizes=_Deferred(parts.constants.sizes, lambda: parts.details().sizes),
        )
        self._program = NativeProgram(encoded, self._weights, parts.code, Settings(options.threads, options.mode))

    def run(
        self, feed: Mapping[str, Any], fetch: Sequence[str] | None = None, timeout: float | None = None
    ) -> list[Array]:
        """Run on a dict of inputs by name, as `Model.run` does. `fetch` can name only outputs."""
        if timeout is not None:
            with time_limit(timeout):
                return self.run(feed, fetch)
        if fetch is not None:
            positions = self._positions(fetch)
            results = self.run(feed)
            return [results[position] for position in positions]
        if flag(CHECK_NAN):
            raise OptionError(f"{CHECK_NAN} is on, and needs a model from load_model: a compiled one has fused its ops")
        feeds = check_feed(self.inputs, feed)
        if depths := other_depths(self.inputs, feeds):
            undeclared = f"the input {next(iter(depths))!r} has LoD, and the model was compiled for none"
            raise FeedError(depth_problem(self.inputs, depths) or undeclared)
        try:
            with self._lock, np.errstate(all="ignore"):
                frame = Frame(self._weights, feeds)
                self._program.run(frame)
                results = commit(frame, [frame.outputs[op] for op in self._parts.host.output_ops])
        except ShapeFailure as failure:
            raise failure.as_translated(self._parts.details().translated, feeds) from None
        except MemoryError as error:
            raise out_of_memory(error) from error
        return with_lods(results, len(self.outputs))

    def _positions(self, fetch: Sequence[str]) -> list[int]:
        names = [spec.name for spec in self.outputs]
        if not isinstance(fetch, (list, tuple)) or not all(name in names for name in fetch):
            raise OptionError(f"a compiled model can fetch only its outputs, which are {names}; got {fetch!r}")
        return [names.index(name) for name in fetch]

    def release_memory(self) -> int:
        """Free the working memory that no run is using, which all the models of a process share. Returns its bytes."""
        return release_idle()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the file's path, which is opened again."""
        if self._store.versions:
            raise pickle.PicklingError("this compiled model has changed its parameters, which its file does not hold")
        return load_compiled, (self._path, self.options.threads)

    def __repr__(self) -> str:
        return f"<newir.CompiledModel {self._path!r} for {self.cpu}>"


class _Parts:
    """The sections of one build. All are checked before any is unpickled."""

    def __init__(self, container: Container, build: Build, checks_weights: bool) -> None:
        host = container.read(build.host, "its program")
        constants = container.read(build.constants, "its program")
        code = container.read(build.code, "its machine code")
        self._packed_details = container.read(build.details, "its program")
        self._details: Details | None = None
        self._lock = Lock()
        parts = weakref.proxy(self)  # a cycle through the ops would keep the file mapped after its model is dropped
        self._objects = ObjectReader(container, lambda: parts.details(), checks_weights)
        self.host: Host = self._objects.loads(host)
        self.constants: Constants = self._objects.loads(constants)
        self.code = LoadedCode(self._objects.loads(code))

    def details(self) -> Details:
        with self._lock:
            if self._details is None:
                self._details = self._objects.loads(zlib.decompress(self._packed_details))
            return self._details


class _StoredWeights(Weights):
    def __init__(self, store: ParameterStore, constants: Constants) -> None:
        super().__init__(store)
        self.update(constants.weights)
        self._failures = constants.failures

    def __missing__(self, wanted: Value) -> Any:
        error = self._failures[wanted]
        raise type(error)(*error.args)


class _Deferred(Mapping[Key, Item]):
    """Some entries are at hand, and the whole is read when another is wanted."""

    def __init__(self, at_hand: Mapping[Key, Item], whole: Callable[[], Mapping[Key, Item]]) -> None:
        self._at_hand = at_hand
        self._whole = whole

    def __getitem__(self, key: Key) -> Item:
        return self._at_hand[key] if key in self._at_hand else self._whole()[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._whole())

    def __len__(self) -> int:
        return len(self._whole())
