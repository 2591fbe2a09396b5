"""How a collective combines the ranks' tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, cast, get_args

from newir.dygraph import Tensor, is_tracing, no_grad, ops
from newir.ir.core import Operation
from newir.ir.ops.collectives import ReduceType
from newir.support.errors import OptionError


@dataclass(frozen=True, eq=False, repr=False)
class ReduceOp:
    """One of `SUM`, `AVG`, `PROD` (or `PRODUCT`), `MIN`, `MAX` and `PREMUL_SUM(factor)`. It is a value."""

    #: The attribute and the operand of these names in the IR.
    reduce_type: ReduceType
    factor: float | Tensor | None = None
    #: The factor's value, unless it is made in a converted function, where only the run will tell.
    _number: float | None = field(init=False)

    SUM: ClassVar[ReduceOp]
    AVG: ClassVar[ReduceOp]
    PROD: ClassVar[ReduceOp]
    PRODUCT: ClassVar[ReduceOp]
    MIN: ClassVar[ReduceOp]
    MAX: ClassVar[ReduceOp]

    def __post_init__(self) -> None:
        if self.reduce_type not in get_args(ReduceType) or (self.factor is None) == (self.reduce_type == "premul_sum"):
            raise OptionError("a ReduceOp is one of SUM, AVG, PROD, MIN, MAX and PREMUL_SUM(factor)")
        is_open = self.factor is None or (isinstance(self.factor, Tensor) and is_tracing())
        vars(self)["_number"] = None if is_open else float(cast(float, self.factor))
        if self._number is not None and math.isnan(self._number):
            raise OptionError("the factor of PREMUL_SUM cannot be NaN")

    @staticmethod
    def PREMUL_SUM(factor: float | Tensor) -> ReduceOp:
        """Each rank multiplies by its own factor, a number or a tensor of one element, and the products are summed.

        A tensor is taken as it is now, and gets no gradient.
        """
        if isinstance(factor, Tensor):
            if factor._type.size not in (1, None) or factor._type.kind not in "iuf":
                raise OptionError(f"the factor of PREMUL_SUM must have one real element, got a {factor._type}")
            with no_grad():
                factor = ops.assign(factor)
        elif isinstance(factor, Real) and not isinstance(factor, bool):
            factor = float(factor)
        else:
            raise OptionError(f"the factor of PREMUL_SUM must be a number or a tensor, got {factor!r}")
        return ReduceOp("premul_sum", factor)

    @staticmethod
    def of(operation: Operation) -> ReduceOp:
        """That of an `all_reduce`, `reduce` or `reduce_scatter` in a program."""
        if "reduce_type" not in operation.attrs:
            raise OptionError(f"{operation.name} is no reduction across ranks")
        factor = operation.optional("factor")
        if factor is not None and factor.tensor.item is None:
            raise OptionError(f"the factor of this {operation.name} is not known before the run")
        return ReduceOp(operation.attrs["reduce_type"], None if factor is None else float(factor.tensor.item))

    def _arguments(self) -> dict[str, Any]:
        """For the op in the IR."""
        return {"factor": self.factor if self._number is None else self._number, "reduce_type": self.reduce_type}

    def _key(self) -> tuple[str, float | None, int]:
        return (
            self.reduce_type,
            self._number,
            id(self.factor) if self.factor is not None and self._number is None else 0,
        )

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, ReduceOp) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"ReduceOp.{self.reduce_type.upper()}{'' if self.factor is None else f'({self.factor!r})'}"


ReduceOp.SUM, ReduceOp.AVG = ReduceOp("sum"), ReduceOp("avg")
ReduceOp.MIN, ReduceOp.MAX = ReduceOp("min"), ReduceOp("max")
ReduceOp.PROD = ReduceOp.PRODUCT = ReduceOp("prod")
