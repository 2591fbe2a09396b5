"""Run a model for a tool, and leave the model as it was."""

from __future__ import annotations

from functools import partial

from newir.executor.runtime.probe import Probe
from newir.executor.runtime.store import ParameterStore
from newir.model import Model, Runner
from newir.support.errors import OptionError


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise OptionError(f"expected a model from newir.load_model, got {type(model).__name__}")


def detached_store(model: Model) -> ParameterStore:
    """The model's parameters as they are now, in a store that a run may write without the model's changing."""
    return ParameterStore({name: partial(model._store.read, name) for name in model._saved.parameters})


def runner(model: Model, probe: Probe | None = None) -> Runner:
    """The model's own executor and kernels, over a detached store."""
    return model._probed(detached_store(model), probe)
