"""Add an op from outside the package, with the two declarations that newir's own ops have.

`op` declares it in the IR, by its type rule; `row` or `handler` says how a legacy op becomes it. The rest are the
annotations and helpers that those are written with. docs/extending.md has an example.
"""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.formulas import Expression, at_least, at_most, call, cast, clamp, equal, logistic, where
from newir.ir.rules.shapes import axis_in, broadcast, same_dim
from newir.ir.runtime.checks import refuse_any
from newir.ir.schema import Effect, op
from newir.ir.signature import (
    BoolTensor,
    Floats,
    FloatTensor,
    IntArray,
    Ints,
    IntTensor,
    Scalar,
    Tensor,
    TensorList,
    Xp,
)
from newir.ir.types import Array, DType, TensorType
from newir.support.errors import require
from newir.translator.reader import OpReader
from newir.translator.table import Attr, Mutable, Outputs, handler, row

__all__ = [
    "Array",
    "Attr",
    "BoolTensor",
    "Builder",
    "DType",
    "Effect",
    "Expression",
    "FloatTensor",
    "Floats",
    "IntArray",
    "IntTensor",
    "Ints",
    "Mutable",
    "OpReader",
    "Outputs",
    "Scalar",
    "Tensor",
    "TensorList",
    "TensorType",
    "Value",
    "Xp",
    "at_least",
    "at_most",
    "axis_in",
    "broadcast",
    "call",
    "cast",
    "clamp",
    "equal",
    "handler",
    "logistic",
    "op",
    "refuse_any",
    "require",
    "row",
    "same_dim",
    "where",
]
