"""The arguments that convolutions and pools share. One spatial axis is handled as two, the first of size 1."""

from __future__ import annotations

from typing import Any

from newir.dygraph import Tensor, ops
from newir.support.errors import require
from newir.tensor.arguments import axis_list, choice, is_list, per_axis

_FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


class Geometry:
    def __init__(self, rank: int, data_format: str) -> None:
        self.rank = rank
        self.is_last = choice("data_format", data_format, _FORMATS[rank])[-1] == "C"
        self.op_rank = max(rank, 2)
        self.op_format = _FORMATS[self.op_rank][self.is_last]

    def sizes(self, given: Any, name: str, neutral: int = 1) -> list[Any]:
        return [neutral] * (self.rank == 1) + per_axis(given, self.rank, name)

    def padding(self, given: Any) -> dict[str, Any]:
        """ "SAME", "VALID", a number, one or two for each spatial axis, or a pair for each axis of the image."""
        if isinstance(given, str):
            algorithm = choice("padding", given.upper(), ["SAME", "VALID"])
            return {"paddings": [0] * self.op_rank, "padding_algorithm": algorithm}
        if is_list(given) and len(given) == self.rank + 2 and is_list(given[0]):
            others, pairs = (given[:: self.rank + 1], given[1:-1]) if self.is_last else (given[:2], given[2:])
            require(not any(map(any, others)), f"the batch and the channels cannot be padded, got {given}")
            given = [pad for pair in pairs for pad in pair]
        is_paired = is_list(given) and len(given) == 2 * self.rank
        paddings = [0, 0] * (self.rank == 1) + list(given) if is_paired else self.sizes(given, "padding", 0)
        return {"paddings": axis_list(paddings), "padding_algorithm": "EXPLICIT"}

    def extents(self, x: Tensor) -> list[Any]:
        return x.shape[1:-1] if self.is_last else x.shape[2:]

    def widened(self, x: Tensor) -> Tensor:
        dims = x._type.shape
        require(dims is None or len(dims) == self.rank + 2, f"x must have {self.rank + 2} dimensions, got {x._type}")
        return ops.unsqueeze(x, [2 - self.is_last]) if self.rank == 1 else x

    def narrowed(self, x: Tensor) -> Tensor:
        return ops.squeeze(x, [2 - self.is_last]) if self.rank == 1 else x
