"""The optimizers. Each one's arithmetic is made of ops of the IR."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from newir.dygraph import Tensor, apply, ops
from newir.optimizer.base import Optimizer, Treatment, group_setting
from newir.regularizer import L2Decay
from newir.support.errors import require
from newir.tensor.arguments import Name, refuse
from newir.tensor.attributes import Unsupported


class SGD(Optimizer):
    def __init__(
        self, learning_rate: Any = 0.001, parameters: Any = None, weight_decay: Any = None, grad_clip: Any = None,
        multi_precision: bool = False, name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._refuse_masters(multi_precision)

    @staticmethod
    def _update(parameter: Tensor, gradient: Tensor, rate: Tensor) -> Any:
        return [ops.sgd_(parameter, rate, gradient)]


class Momentum(Optimizer):
    _state_names = ("velocity",)
    _momentum = group_setting("momentum")
    _use_nesterov = group_setting("use_nesterov")
    _regularization_coeff = Unsupported("set regularization")
    _regularization_method = Unsupported("set regularization")
    _rescale_grad = Unsupported("scale the loss")

    def __init__(
        self, learning_rate: Any = 0.001, momentum: float = 0.9, parameters: Any = None, use_nesterov: bool = False,
        weight_decay: Any = None, grad_clip: Any = None, multi_precision: bool = False, rescale_grad: float = 1.0,
        use_multi_tensor: bool = False, name: Name = None,
    ) -> None:  # fmt: skip
        refuse(rescale_grad != 1, "rescale_grad, which Paddle heeds on a GPU only; scale the loss")
        settings = {"momentum": momentum, "use_nesterov": use_nesterov}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **settings)
        self._refuse_masters(multi_precision)

    @staticmethod
    def _update(
        parameter: Tensor, gradient: Tensor, rate: Tensor, velocity: Tensor, momentum: float, **attrs: Any
    ) -> Any:
        return apply("pd.momentum_", parameter, gradient, velocity, rate, mu=momentum, **attrs)


class Adagrad(Optimizer):
    _state_names = ("moment",)
    _epsilon = group_setting("epsilon")

    def __init__(
        self, learning_rate: Any, epsilon: float = 1e-6, parameters: Any = None, weight_decay: Any = None,
        grad_clip: Any = None, name: Name = None, initial_accumulator_value: float = 0.0,
    ) -> None:  # fmt: skip
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, epsilon=epsilon)
        self.initial_accumulator_value = initial_accumulator_value

    def _first_state(self, parameter: Tensor, group: Mapping[str, Any]) -> list[Any]:
        return [np.full(parameter.shape, self.initial_accumulator_value, parameter.dtype)]

    @staticmethod
    def _update(parameter: Tensor, gradient: Tensor, rate: Tensor, moment: Tensor, **attrs: Any) -> Any:
        return apply("pd.adagrad_", parameter, gradient, moment, rate, **attrs)


class RMSProp(Optimizer):
    _state_names = ("momentum", "mean_square", "mean_grad")
    _rho = group_setting("rho")
    _epsilon = group_setting("epsilon")
    _momentum = group_setting("momentum")
    _centered = group_setting("centered")

    def __init__(
        self, learning_rate: Any, rho: float = 0.95, epsilon: float = 1e-6, momentum: float = 0.0,
        centered: bool = False, parameters: Any = None, weight_decay: Any = None, grad_clip: Any = None,
        name: Name = None,
    ) -> None:  # fmt: skip
        settings = {"rho": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **settings)

    @staticmethod
    def _update(parameter: Tensor, gradient: Tensor, rate: Tensor, *state: Tensor, rho: float, **attrs: Any) -> Any:
        moment, mean_square, mean_grad = state
        return apply("pd.rmsprop_", parameter, mean_square, gradient, moment, rate, mean_grad, decay=rho, **attrs)


class Adam(Optimizer):
    _state_names = ("moment1", "moment2")
    _counter_names = ("beta1_pow_acc", "beta2_pow_acc")
    _beta1 = group_setting("beta1")
    _beta2 = group_setting("beta2")
    _epsilon = group_setting("epsilon")
    _lazy_mode = Unsupported("gradients are dense")

    def __init__(
        self, learning_rate: Any = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8,
        parameters: Any = None, weight_decay: Any = None, grad_clip: Any = None, lazy_mode: bool = False,
        multi_precision: bool = False, use_multi_tensor: bool = False, name: Name = None,
    ) -> None:  # fmt: skip
        refuse(lazy_mode, "lazy_mode, since its gradients are dense")
        require(0 <= beta1 < 1 and 0 <= beta2 < 1, f"beta1 and beta2 must be within [0, 1), got {beta1} and {beta2}")
        require(epsilon >= 0, f"epsilon cannot be negative, got {epsilon}")
        settings = {"beta1": float(beta1), "beta2": float(beta2), "epsilon": float(epsilon)}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **settings)
        self._refuse_masters(multi_precision)

    def _first_state(self, parameter: Tensor, group: Mapping[str, Any]) -> list[Any]:
        moments = [np.zeros(parameter.shape, parameter.dtype) for _ in range(2)]
        return moments + [np.array([group[beta]], parameter.dtype) for beta in ("beta1", "beta2")]

    @staticmethod
    def _update(*tensors: Tensor, **attrs: Any) -> Any:
        return apply("pd.adam_", *tensors, **attrs)


class AdamW(Adam):
    """The decay shrinks a parameter directly. `apply_decay_param_fun(name)` says which have it."""

    regularization = Unsupported("set _weight_decay")

    @property
    def _weight_decay(self) -> float:
        return float(self._defaults["weight_decay"].coeff)

    @_weight_decay.setter
    def _weight_decay(self, coeff: float) -> None:
        Optimizer.regularization.fset(self, float(coeff))

    def __init__(
        self, learning_rate: Any = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8,
        parameters: Any = None, weight_decay: float = 0.01, lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None, grad_clip: Any = None, lazy_mode: bool = False,
        multi_precision: bool = False, name: Name = None,
    ) -> None:  # fmt: skip
        shared = parameters, weight_decay, grad_clip, lazy_mode, multi_precision
        super().__init__(learning_rate, beta1, beta2, epsilon, *shared, name=name)
        is_plain = all(type(group["weight_decay"]) is L2Decay for group in self._param_groups)
        require(is_plain, "the weight_decay of AdamW must be a number")
        self._lr_ratio = lr_ratio
        self._apply_decay_param_fun = apply_decay_param_fun
        self._params_name: set[str] = set()  # for subclasses, which list there the parameters that they decay

    def _rate_ratio(self, parameter: Tensor) -> float:
        return 1.0 if self._lr_ratio is None else self._lr_ratio(parameter)

    def _treatment(self, parameter: Tensor, index: int, group: Mapping[str, Any], settings: Any) -> Treatment:
        _, clip, _, factor, _ = super()._treatment(parameter, index, group, settings)
        if self._apply_decay_param_fun is None or self._apply_decay_param_fun(parameter.name):
            settings = (*settings, ("weight_decay", group["weight_decay"].coeff))
        return Treatment(index, clip, vars(parameter).get("regularizer"), factor, settings)


class Adadelta(Optimizer):
    _state_names = ("_avg_squared_grad", "_avg_squared_update")
    _rho = group_setting("rho")
    _epsilon = group_setting("epsilon")

    def __init__(
        self, learning_rate: Any = 0.001, epsilon: float = 1e-6, rho: float = 0.95, parameters: Any = None,
        weight_decay: Any = None, grad_clip: Any = None, name: Name = None,
    ) -> None:  # fmt: skip
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, epsilon=epsilon, rho=rho)

    @staticmethod
    def _update(
        parameter: Tensor, gradient: Tensor, rate: Tensor, squares: Tensor, moves: Tensor, epsilon: float, rho: float
    ) -> Any:
        """`squares` and `moves` are the running means of the squares of the gradients and of the updates."""
        squares = rho * squares + (1 - rho) * ops.square(gradient)
        move = ops.sqrt((moves + epsilon) / (squares + epsilon)) * gradient
        moves = rho * moves + (1 - rho) * ops.square(move)
        return ops.sgd_(parameter, rate, move), squares, moves
