"""Stands in for `paddle.amp`. Nothing is cast to a lower precision, so a float32 model computes in float32."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from newir.absent import missing_from
from newir.dygraph import Tensor, no_grad
from newir.optimizer import Optimizer
from newir.support.errors import require
from newir.tensor.arguments import choice

__all__ = ["GradScaler", "auto_cast", "decorate", "is_bfloat16_supported", "is_float16_supported"]
__getattr__ = missing_from(__name__)

Models = TypeVar("Models")
Optimizers = TypeVar("Optimizers")


@contextlib.contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: Collection[str] | None = None,
    custom_black_list: Collection[str] | None = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """Each op inside computes in the type of its operands, as it does outside."""
    _check_precision(level, dtype)
    yield


def decorate(
    models: Models,
    optimizers: Optimizers | None = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    save_dtype: str | None = None,
    master_grad: bool = False,
    excluded_layers: object = None,
) -> Models | tuple[Models, Optimizers]:
    """Returns what it was given. Parameters keep their type, and so are their own master weights."""
    _check_precision(level, dtype)
    choice("save_dtype", save_dtype, [None, "float32"])
    return models if optimizers is None else (models, optimizers)


def _check_precision(level: str, dtype: str) -> None:
    choice("level", level.upper(), ["O0", "OD", "O1", "O2"])
    choice("dtype", str(dtype).lower(), ["float16", "bfloat16"])


def is_float16_supported(device: object = None) -> bool:
    """Whether `auto_cast` would use it."""
    return False


is_bfloat16_supported = is_float16_supported


class GradScaler:
    """Multiplies the loss by a scale and divides the gradients by it, and skips a step whose gradients are not finite.

    The scale falls after skipped steps, and rises after a long run of good ones.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        require(init_loss_scaling > 0, f"init_loss_scaling must be above 0, got {init_loss_scaling}")
        require(0 < decr_ratio < 1 < incr_ratio, "decr_ratio must be between 0 and 1, and incr_ratio above 1")
        self._enable = enable
        self._scale = float(init_loss_scaling)
        #: Under the keys of Paddle's `state_dict`. The counts are of good steps and of skipped steps in a row.
        self._schedule: dict[str, float] = {
            "incr_ratio": incr_ratio,
            "decr_ratio": decr_ratio,
            "incr_every_n_steps": incr_every_n_steps,
            "decr_every_n_nan_or_inf": decr_every_n_nan_or_inf,
            "incr_count": 0,
            "decr_count": 0,
            "use_dynamic_loss_scaling": use_dynamic_loss_scaling,
        }
        #: For each optimizer that is unscaled and has not yet stepped, whether its gradients are finite.
        self._unscaled: dict[Optimizer, bool] = {}
        self._has_skipped = False

    def scale(self, var: Tensor) -> Tensor:
        return var * self._scale if self._enable else var

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients now, for code that reads or clips them before `step`."""
        if not self._enable:
            return
        require(optimizer not in self._unscaled, "unscale_ was already called for this optimizer's next step")
        is_finite = True
        with no_grad(), np.errstate(all="ignore"):
            for parameter in optimizer._parameter_list:
                if parameter.grad is not None:
                    gradient = (parameter.grad.astype(_wide_enough(parameter)) / self._scale).astype(parameter.dtype)
                    parameter.grad = gradient
                    is_finite = is_finite and bool(gradient.isfinite().all())
        self._unscaled[optimizer] = is_finite

    def step(self, optimizer: Optimizer) -> None:
        if optimizer not in self._unscaled:
            self.unscale_(optimizer)
        if self._unscaled.pop(optimizer, True):
            optimizer.step()
        else:
            self._has_skipped = True

    def update(self) -> None:
        """Adjust the scale, once all optimizers have stepped."""
        has_skipped = self._has_skipped
        self._has_skipped = False
        self._unscaled.clear()
        if not self.is_use_dynamic_loss_scaling():
            return
        schedule = self._schedule
        schedule["incr_count"] = 0 if has_skipped else schedule["incr_count"] + 1
        schedule["decr_count"] = schedule["decr_count"] + 1 if has_skipped else 0
        if schedule["decr_count"] >= schedule["decr_every_n_nan_or_inf"]:
            self._scale *= schedule["decr_ratio"]
            schedule["decr_count"] = 0
        elif schedule["incr_count"] >= schedule["incr_every_n_steps"]:
            self._scale *= schedule["incr_ratio"]
            schedule["incr_count"] = 0

    def minimize(self, optimizer: Optimizer, loss: Tensor | None = None) -> None:
        """`step` and `update`. Call `backward` on the scaled loss first."""
        self.step(optimizer)
        self.update()

    def is_enable(self) -> bool:
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        return self._enable and bool(self._schedule["use_dynamic_loss_scaling"])

    def state_dict(self) -> dict[str, object]:
        return {"scale": np.array([self._scale], np.float32), **self._schedule} if self._enable else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if not self._enable:
            return
        absent = [key for key in ("scale", *self._schedule) if key not in state_dict]
        require(not absent, f"the state has no {', '.join(absent)}; was its GradScaler enabled?")
        self._scale = np.asarray(state_dict["scale"]).item()
        self._schedule = {key: state_dict[key] for key in self._schedule}


def _wide_enough(parameter: Tensor) -> np.dtype[Any]:
    """The usual scale is past the range of float16."""
    return np.promote_types(parameter.dtype, np.float32)
