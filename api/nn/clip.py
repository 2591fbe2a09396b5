"""Limits on gradients, for an optimizer's `grad_clip`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from newir.dygraph import Tensor, no_grad, ops
from newir.support.errors import require
from newir.tensor.attributes import overrides
from newir.tensor.promotion import as_type

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]


class ClipGradBase:
    def clipped(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    @property
    def is_overridden(self) -> bool:
        """Whether a subclass clips in its own way, through one of Paddle's methods."""
        return overrides(self, ClipGradBase, "__call__") or overrides(self, ClipGradBase, "_dygraph_clip")

    def __call__(self, params_grads: Sequence[tuple[Any, Tensor | None]]) -> list[tuple[Any, Tensor]]:
        return self._dygraph_clip(params_grads)

    def _dygraph_clip(self, params_grads: Sequence[tuple[Any, Tensor | None]]) -> list[tuple[Any, Tensor]]:
        pairs = [(parameter, gradient) for parameter, gradient in params_grads if gradient is not None]
        with no_grad():
            clipped = iter(self.clipped([gradient for each, gradient in pairs if getattr(each, "need_clip", True)]))
        return [(each, next(clipped) if getattr(each, "need_clip", True) else gradient) for each, gradient in pairs]


@dataclass(frozen=True)
class ClipGradByValue(ClipGradBase):
    max: float
    min: float | None = None

    def __post_init__(self) -> None:
        require(self.max >= (0 if self.min is None else self.min), f"the bounds of {self} are the wrong way round")

    def clipped(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        return [ops.clip(each, -self.max if self.min is None else self.min, self.max) for each in gradients]


def _shrunk_together(gradients: Sequence[Tensor], limit: float) -> list[Tensor]:
    if not gradients:
        return []
    first, *others = [ops.sum(ops.square(each), []) for each in gradients]
    norm = ops.sqrt(sum(others, first))
    factor = limit / ops.where_less(norm, limit, limit, norm)  # `maximum` has no generated kernel
    return [each * as_type(factor, each.dtype) for each in gradients]


@dataclass(frozen=True)
class ClipGradByNorm(ClipGradBase):
    """Each gradient by its own length."""

    clip_norm: float

    def clipped(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        return [_shrunk_together([each], self.clip_norm)[0] for each in gradients]


@dataclass(frozen=True)
class ClipGradByGlobalNorm(ClipGradBase):
    """All gradients by the length that they have together. The other two arguments change no result."""

    clip_norm: float
    group_name: str = "default_group"
    auto_skip_clip: bool = False

    def clipped(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        return _shrunk_together(gradients, self.clip_norm)
