"""A lowering rule, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from newir.executor.compiler.lowering.emitter import ProgramEmitter
from newir.executor.compiler.lowering.library import Library
from newir.executor.compiler.lowering.values import Result, Values
from newir.ir.core import Operation
from newir.ir.formulas import Expression, argument, results_of
from newir.ir.registry import Registry
from newir.ir.types import DType
from newir.kernels.buffer import Buffer
from newir.kernels.emitter import Fused, Operand
from newir.kernels.sizes import Size

Function = TypeVar("Function", bound=Callable[..., Any])
#: An operand that the op reads on the host as one number: a literal if it is known, a size, or else a buffer.
Number: TypeAlias = float | Size | Buffer
Extents: TypeAlias = tuple[Size, ...]


class Declined(Exception):
    """Raised by a rule, before it launches anything, to leave the op to its reference."""


class Site(NamedTuple):
    """One op being lowered."""

    op: Operation
    e: ProgramEmitter[Any]
    library: Library
    values: Values
    #: Given the shape of the first result, a place in which something later wants it, if any.
    destination: Callable[[Sequence[Size]], Buffer | None]

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.op.attrs

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        dtype = self.op.result.tensor.dtype
        assert dtype is not None
        return dtype

    def out(self, shape: Sequence[Size]) -> Buffer:
        """Where to write the first result. It may be a strided part of something larger."""
        return self.destination(shape) or self.e.empty(shape, self.dtype)

    def fused(self, shape: Sequence[Size], inputs: Sequence[Buffer]) -> Fused:
        """For a layer whose own result has `shape`, and goes through the op's formula."""
        return Fused(self.out(self.e.broadcast(shape, *[each.shape for each in inputs])), inputs, self.attrs["formula"])

    def compute(self, shape: Sequence[Size], formula: Expression, *inputs: Operand) -> Buffer:
        """A new dense buffer, filled by a formula."""
        return self.compute_all(shape, formula, *inputs)[0]

    def compute_all(self, shape: Sequence[Size], formula: Expression, *inputs: Operand) -> list[Buffer]:
        outs = [self.e.empty(shape, result.dtype) for result in results_of(formula)]
        self.library.map(self.e, outs, inputs, formula)
        return outs

    def copy(self, out: Buffer, x: Buffer) -> None:
        self.library.map(self.e, [out], [x], argument(0, x.dtype))

    def dense(self, x: Buffer) -> Buffer:
        return x if x.is_dense else self.values.copied(x)

    def reshaped(self, x: Buffer, shape: Sequence[Size]) -> Buffer:
        return x.reshaped(shape) or self.values.copied(x).view(shape)


class Rule(NamedTuple):
    lower: Callable[..., Result | tuple[Result, ...]]
    accepts: Callable[[Operation], bool]
    static: Sequence[str]


class Rules(Registry[Rule]):
    """By the name of the op."""

    def __call__(
        self, *names: str, accepts: Callable[[Operation], bool] = lambda op: True, static: Sequence[str] = ()
    ) -> Callable[[Function], Function]:
        """Declare `lower(site, *operands)`, which checks the shapes, emits launches, and returns the results.

        A tensor comes as a `Buffer`, a list as a list of them, and an operand that is read for its shape as `Extents`.
        One that is read on the host comes as `Extents` or a `Number`; those named `static` must be plain numbers.
        The rule is used only where each operand's rank is known, and its element type is one that kernels can hold.
        """

        def declare(lower: Function) -> Function:
            self.update(dict.fromkeys(names, Rule(lower, accepts, static)))
            return lower

        return declare


#: Those that every device has.
rule = Rules()
rule.on_demand(
    "newir.executor.compiler.rules",
    {
        "boxes": "pd.box_coder pd.grid_boxes pd.rows_or_marker pd.yolo_box",
        "indexing": "pd.embedding pd.gather pd.gather_nd pd.grid_sample pd.index_sample pd.one_hot pd.take_along_axis",
        "resizing": "fused.resize",
        "searches": "pd.argmax pd.argmin pd.cumsum pd.topk",
        "updates": "pd.index_add pd.put_along_axis pd.scatter pd.scatter_nd_add",
    },
)
