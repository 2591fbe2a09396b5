"""The unit of work: a model as a function from a dict of arrays to a dict of arrays."""

from __future__ import annotations

import functools
import hashlib
import os
import runpy
import uuid
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from newir.executor.device import DeviceLike
from newir.executor.options import CompileOptions
from newir.ir.core import Program
from newir.ir.types import Array
from newir.model import Model, Shapes, load_model, open_cut
from newir.pictures import PictureReader
from newir.support.errors import ModelFileError, OptionError
from newir.support.flags import CHECK_NAN, NEW_IR, flag, flags_guard
from newir.support.limits import get_limits, set_limits
from newir.support.locks import Lock
from newir.tools.arrays import named
from newir.translator.opening import TrustedPath
from newir.translator.saved import SavedModel

_KEPT = 8  # models in a process: a worker may outlive many batches
_PROCESS = uuid.uuid4()
_loaded: dict[tuple[str, str], Model] = {}
_loading = Lock()


class Task:
    """Maps a dict of a model's inputs to a dict of its outputs. The arguments are those of `load_model`.

    Its pickle holds the model's path and digest, and no weights. However many copies a process receives, it loads the
    model once, on the first call. The flags and limits are taken as they stand now.

    plugins:  the Python files that have added ops to this process. Every other process runs them first.
    pictures: how `run` prepares the files that are pictures. By default, as the settings beside the model say.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: DeviceLike | None = None,
        options: CompileOptions | Mapping[str, Any] | None = None,
        *,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        shapes: Shapes | None = None,
        params: str | os.PathLike[str] | None = None,
        plugins: Sequence[str | os.PathLike[str]] = (),
        pictures: PictureReader | None = None,
    ) -> None:
        files = {"path": _absolute(path), "params": None if params is None else _absolute(params)}
        self._opening: dict[str, Any] = {**files, "inputs": inputs, "outputs": outputs, "shapes": shapes}
        # The device is for each worker to find: this machine may have none.
        self._settings: dict[str, Any] = {"device": device, "options": options, "new_ir": flag(NEW_IR)}
        self._check_nan = flag(CHECK_NAN)
        self._limits = get_limits()
        self._plugins = [_absolute(plugin) for plugin in plugins]
        self._origin = _PROCESS
        self._pictures = pictures or PictureReader(files["path"])
        saved = open_cut(**self._opening)
        program = saved.to_ir()
        if any(op.name == "builtin.set_parameter" for op in program.walk()):
            message = f"{saved.name} changes its parameters as it runs, so a result may depend on the inputs before it"
            warnings.warn(message, stacklevel=2)
        self.inputs = program.inputs
        self.outputs = program.outputs
        self._digest = _digest(saved, program)

    def __call__(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        model = self._model()
        with flags_guard({CHECK_NAN: self._check_nan}):
            return dict(named(model.outputs, model.run(feed)))

    def _model(self) -> Model:
        """The loaded model, from a cache of those that this process has used most recently."""
        # A loaded model may read its files again, so it cannot stand in for a copy that lies elsewhere.
        key = self._digest, repr((self._opening, self._settings))
        with _loading:
            model = _loaded[key] = _loaded.pop(key) if key in _loaded else self._load()
            if len(_loaded) > _KEPT:
                del _loaded[next(iter(_loaded))]
        return model

    def _load(self) -> Model:
        if self._origin != _PROCESS:
            set_limits(self._limits)
            for plugin in self._plugins:
                _run_once(plugin)
        model = load_model(**self._opening, **self._settings)
        if _digest(model._saved, model.program) != self._digest:
            raise ModelFileError(f"{self._opening['path']} is not the model that it was when the task was made")
        return model

    def __repr__(self) -> str:
        return f"<newir.batch.Task {self._opening['path']!r}>"


_run_once = functools.cache(runpy.run_path)


def _absolute(path: object) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise OptionError(f"a task needs a path, which each worker opens for itself; got a {type(path).__name__}")
    absolute = str(os.path.abspath(path))
    return TrustedPath(absolute) if isinstance(path, TrustedPath) else absolute


def _digest(saved: SavedModel, program: Program) -> str:
    """A digest of the program and its weights, which is the same wherever the model's files lie."""
    digest = hashlib.sha256(str(program).encode(errors="backslashreplace"))
    for name in sorted(saved.parameters):
        digest.update(np.ascontiguousarray(saved.parameters[name]()).data)
    return digest.hexdigest()[:32]
