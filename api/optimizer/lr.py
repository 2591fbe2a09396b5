"""Learning rates that change. An optimizer only reads its scheduler: call the scheduler's `step` yourself."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from newir.support.errors import require
from newir.tensor.arguments import choice, missing_from

__all__ = [
    "CosineAnnealingDecay", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialDecay", "InverseTimeDecay",
    "LRScheduler", "LambdaDecay", "LinearLR", "LinearWarmup", "MultiStepDecay", "MultiplicativeDecay",
    "NaturalExpDecay", "NoamDecay", "OneCycleLR", "PiecewiseDecay", "PolynomialDecay", "ReduceOnPlateau", "StepDecay",
]  # fmt: skip
__getattr__ = missing_from(__name__)


class LRScheduler:
    """A subclass gives `get_lr`, from `base_lr` and `last_epoch`."""

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        require(learning_rate >= 0, f"a learning rate cannot be negative, got {learning_rate}")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = last_epoch
        self.verbose = verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        raise NotImplementedError

    def step(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set(self.get_lr())

    def _set(self, rate: float) -> None:
        self.last_lr = rate
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {rate}.")

    def state_keys(self) -> None:
        """Sets `keys` to the attributes that the state dict has."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.state_keys()
        require(state_dict.keys() >= {*self.keys}, f"the state of {type(self).__name__} needs {', '.join(self.keys)}")
        vars(self).update({key: state_dict[key] for key in self.keys})

    set_dict = set_state_dict


def _between(start: float, end: float, share: float) -> float:
    return start + (end - start) * share


def _eased(share: float) -> float:
    return (1 - math.cos(math.pi * share)) / 2


class _Gamma(LRScheduler):
    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)


class ExponentialDecay(_Gamma):
    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(_Gamma):
    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_Gamma):
    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class StepDecay(_Gamma):
    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        require(step_size > 0, f"step_size must be positive, got {step_size}")
        self.step_size = step_size
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(_Gamma):
    def __init__(
        self, learning_rate: float, milestones: Any, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        require(list(milestones) == sorted(milestones), f"the milestones must rise, got {milestones}")
        self.milestones = milestones
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class PiecewiseDecay(LRScheduler):
    def __init__(self, boundaries: Any, values: Sequence[float], last_epoch: int = -1, verbose: bool = False) -> None:
        require(len(values) > len(boundaries) > 0, "there must be a value for each boundary, and one for the rest")
        self.boundaries = boundaries
        self.values = values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        return next((rate for end, rate in zip(self.boundaries, self.values) if self.last_epoch < end), self.values[-1])


class LambdaDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(LambdaDecay):
    def get_lr(self) -> float:
        return self.base_lr * math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)))


class NoamDecay(LRScheduler):
    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        require(d_model > 0 and warmup_steps > 0, "d_model and warmup_steps must be positive")
        self.d_model = d_model
        self.warmup_steps = warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rise = min(1.0, self.last_epoch / self.warmup_steps)
        return self.base_lr * rise / math.sqrt(self.d_model * max(self.last_epoch, self.warmup_steps))


class PolynomialDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, decay_steps: int, end_lr: float = 1e-4, power: float = 1.0, cycle: bool = False,
        last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        require(decay_steps > 0 and power > 0, "decay_steps and power must be positive")
        self.decay_steps = decay_steps
        self.end_lr = end_lr
        self.power = power
        self.cycle = cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        span = self.decay_steps * (max(1, math.ceil(self.last_epoch / self.decay_steps)) if self.cycle else 1)
        return _between(self.end_lr, self.base_lr, max(0.0, 1 - self.last_epoch / span) ** self.power)


class LinearLR(LRScheduler):
    def __init__(
        self, learning_rate: float, total_steps: int, start_factor: float = 1 / 3, end_factor: float = 1.0,
        last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        require(total_steps > 0, f"total_steps must be positive, got {total_steps}")
        self.total_steps = total_steps
        self.start_factor = start_factor
        self.end_factor = end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * _between(self.start_factor, self.end_factor, min(1, self.last_epoch / self.total_steps))


class LinearWarmup(LRScheduler):
    """After the warm-up comes `learning_rate`: a number, or a scheduler that starts from there."""

    def __init__(
        self, learning_rate: float | LRScheduler, warmup_steps: int, start_lr: float, end_lr: float,
        last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        self.learning_rate = learning_rate
        self.warmup_steps = warmup_steps
        self.start_lr = start_lr
        self.end_lr = end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return _between(self.start_lr, self.end_lr, self.last_epoch / self.warmup_steps)
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        inner = self.learning_rate
        return super().state_dict() | (
            {"LinearWarmup_LR": inner.state_dict()} if isinstance(inner, LRScheduler) else {}
        )

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().set_state_dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict.get("LinearWarmup_LR", {}))


class CosineAnnealingDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        require(T_max > 0, f"T_max must be positive, got {T_max}")
        self.T_max = T_max
        self.eta_min = eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _between(self.base_lr, self.eta_min, _eased(self.last_epoch / self.T_max))


class CosineAnnealingWarmRestarts(LRScheduler):
    def __init__(
        self, learning_rate: float, T_0: int, T_mult: int = 1, eta_min: float = 0, last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:  # fmt: skip
        require(T_0 > 0 and T_mult >= 1, "T_0 must be positive, and T_mult at least 1")
        self.T_0 = T_0
        self.T_mult = T_mult
        self.eta_min = eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        period = self.T_0
        while epoch >= period:
            epoch = epoch - period
            period = period * self.T_mult
        return _between(self.base_lr, self.eta_min, _eased(epoch / period))


class OneCycleLR(LRScheduler):
    def __init__(
        self, max_learning_rate: float, total_steps: int, divide_factor: float = 25.0, end_learning_rate: float = 1e-4,
        phase_pct: float = 0.3, anneal_strategy: str = "cos", three_phase: bool = False, last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:  # fmt: skip
        first = max_learning_rate / divide_factor
        peak = phase_pct * total_steps - 1
        back = [(2 * peak, first)] * three_phase
        self._knots = [(0.0, first), (peak, max_learning_rate), *back, (total_steps - 1, end_learning_rate)]
        rises = all(a[0] < b[0] for a, b in zip(self._knots[1:], self._knots[2:])) and peak != 0 and phase_pct >= 0
        require(rises, f"a phase_pct of {phase_pct} leaves a phase of {total_steps} steps empty")
        self.total_steps = total_steps
        self._is_eased = choice("anneal_strategy", anneal_strategy, ["cos", "linear"]) == "cos"
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        require(self.last_epoch <= self.total_steps, f"the cycle has only {self.total_steps} steps")
        phases = list(zip(self._knots, self._knots[1:]))
        (start, low), (end, high) = next((each for each in phases if self.last_epoch <= each[1][0]), phases[-1])
        share = (self.last_epoch - start) / (end - start)
        return _between(low, high, _eased(share) if self._is_eased else share)


class CyclicLR(LRScheduler):
    def __init__(
        self, base_learning_rate: float, max_learning_rate: float, step_size_up: int, step_size_down: int | None = None,
        mode: str = "triangular", exp_gamma: float = 1.0, scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle", last_epoch: int = -1, verbose: bool = False,
    ) -> None:  # fmt: skip
        self._up = step_size_up
        self._down = step_size_up if step_size_down is None else step_size_down
        require(self._up > 0 and self._down > 0, "step_size_up and step_size_down must be positive")
        self.mode = mode if scale_fn else choice("mode", mode, ["triangular", "triangular2", "exp_range"])
        self.scale_fn = scale_fn
        self.scale_mode = choice("scale_mode", scale_mode, ["cycle", "iterations"])
        self.max_lr = max_learning_rate
        self.gamma = exp_gamma
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        done, step = divmod(self.last_epoch, self._up + self._down)
        if self.scale_fn:
            scale = self.scale_fn(done + 1 if self.scale_mode == "cycle" else self.last_epoch)
        else:
            scale = {"triangular2": 0.5**done, "exp_range": self.gamma**self.last_epoch}.get(self.mode, 1.0)
        return _between(self.base_lr, self.max_lr, scale * min(step / self._up, 1 - (step - self._up) / self._down))


class ReduceOnPlateau(LRScheduler):
    """Its `step` takes the loss, or another metric."""

    def __init__(
        self, learning_rate: float, mode: str = "min", factor: float = 0.1, patience: int = 10, threshold: float = 1e-4,
        threshold_mode: str = "rel", cooldown: int = 0, min_lr: float = 0, epsilon: float = 1e-8, verbose: bool = False,
    ) -> None:  # fmt: skip
        require(factor < 1, f"factor must be below 1, got {factor}")
        self.mode = choice("mode", mode.lower(), ["min", "max"])
        self.threshold_mode = choice("threshold_mode", threshold_mode.lower(), ["rel", "abs"])
        self.factor = factor
        self.patience = patience
        self.threshold = threshold
        self.cooldown = cooldown
        self.min_lr = min_lr
        self.epsilon = epsilon
        self.verbose = verbose
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        value = metrics.item() if hasattr(metrics, "item") else metrics
        self.num_bad_epochs = self.num_bad_epochs + 1
        gain = 0.0 if self.best is None else (self.best - value) * (1 if self.mode == "min" else -1)
        if self.best is None or gain > self.threshold * (self.best if self.threshold_mode == "rel" else 1):
            self.best = value
            self.num_bad_epochs = 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter = self.cooldown
            self.num_bad_epochs = 0
            if self.last_lr - (lower := max(self.last_lr * self.factor, self.min_lr)) > self.epsilon:
                self._set(lower)
