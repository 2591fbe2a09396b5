"""Functions of a layer's parameters."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from newir.absent import missing_from
from newir.dygraph import Tensor, no_grad, ops, rebind
from newir.nn.reparameterization import remove_weight_norm, spectral_norm, weight_norm
from newir.support.errors import require
from newir.tensor import norm, to_tensor
from newir.tensor.arguments import Name

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "remove_weight_norm", "spectral_norm",
    "vector_to_parameters", "weight_norm",
]  # fmt: skip
__getattr__ = missing_from(__name__)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    found = [each.grad for each in ([parameters] if isinstance(parameters, Tensor) else parameters)]
    return [each for each in found if each is not None]


def clip_grad_norm_(
    parameters: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Returns the norm that the gradients had together."""
    if not (gradients := _gradients(parameters)):
        return to_tensor(0.0)
    with no_grad():
        total = norm(ops.stack([norm(each, norm_type) for each in gradients]), norm_type)
        require(not error_if_nonfinite or math.isfinite(total), "the norm of the gradients is not finite")
        factor = (max_norm / (total + 1e-6)).clip(max=1.0)
        for each in gradients:
            rebind(each, each * factor)
    return total


def clip_grad_value_(parameters: Any, clip_value: float) -> None:
    with no_grad():
        for each in _gradients(parameters):
            each.clip_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor], name: Name = None) -> Tensor:
    return ops.concat([ops.reshape(each, [-1]) for each in parameters], 0)


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor], name: Name = None) -> None:
    parameters = list(parameters)
    for parameter, part in zip(parameters, ops.split(vec, [each.size for each in parameters], 0)):
        parameter.set_value(ops.reshape(part, parameter.shape))
