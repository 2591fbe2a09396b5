"""Weight decay, as a term that an optimizer adds to the gradient."""

from __future__ import annotations

from dataclasses import dataclass

from newir.dygraph import Tensor, ops
from newir.support.errors import UnsupportedError

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]


@dataclass(frozen=True)
class WeightDecayRegularizer:
    coeff: float = 0.0

    def __post_init__(self) -> None:
        if callable(self):
            raise UnsupportedError(f"newir does not call {type(self).__name__}.__call__; override slope")

    @property
    def _coeff(self) -> float:
        return self.coeff

    def slope(self, parameter: Tensor) -> Tensor:
        raise NotImplementedError


class L1Decay(WeightDecayRegularizer):
    def slope(self, parameter: Tensor) -> Tensor:
        return ops.sign(parameter) * self.coeff


class L2Decay(WeightDecayRegularizer):
    def slope(self, parameter: Tensor) -> Tensor:
        return parameter * self.coeff
