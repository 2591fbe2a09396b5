"""What lowering asks of a device's kernels. The rules work out shapes and checks once, for every device."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from newir.ir.core import Operation
from newir.ir.formulas import Expression
from newir.ir.types import DType
from newir.kernels.buffer import Buffer
from newir.kernels.emitter import Emitter, Fused, Operand
from newir.kernels.recurrent import Cell
from newir.kernels.reductions import Reduction
from newir.kernels.sizes import Size
from newir.kernels.windows import Bins, Filter


class Layer(NamedTuple):
    """A convolution, plain or transposed. `shape` is that of its own result, and `before` the top and left padding."""

    f: Filter
    algorithm: str
    shape: tuple[Size, ...]
    before: tuple[Size, ...]


class Pooling(NamedTuple):
    y: Bins
    x: Bins
    before: tuple[Size, ...]
    is_max: bool


class Library(Protocol):
    """Each method emits launches. Images are float32 with channels last. A returned buffer may be a view."""

    #: Whether branches and loops carry buffers. If not, they carry tensors.
    carries_buffers: bool

    def accepts(self, op: Operation) -> bool:
        """Whether it has kernels for an op that a rule accepts."""

    def map(self, e: Emitter[Any], outs: Sequence[Buffer], inputs: Sequence[Operand], formula: Expression) -> None:
        """The results have one shape, and the inputs that the formula does not index broadcast to it."""

    def reduce(
        self, e: Emitter[Any], x: Buffer, axes: Collection[int], how: Reduction, dtype: DType, is_mean: bool = False
    ) -> Buffer:
        """The reduced axes stay, as 1."""

    def arg_extreme(self, e: Emitter[Any], x: Buffer, axis: int, how: Reduction, dtype: DType) -> Buffer:
        """The position of the first extreme along an axis, which stays, as 1. A NaN is passed over."""

    def top_k(self, e: Emitter[Any], outs: Sequence[Buffer], x: Buffer, largest: bool) -> None:
        """`outs` is the values and the positions of the best of each row, in order. All are dense matrices."""

    def running_sum(self, e: Emitter[Any], out: Buffer, x: Buffer, exclusive: bool) -> None:
        """Along the second of three axes, which may be flipped."""

    def scatter(
        self,
        e: Emitter[Any],
        out: Buffer,
        updates: Buffer,
        inputs: Sequence[Operand],
        target: Sequence[Expression],
        combine: Expression,
    ) -> None:
        """Combine each of the updates, in order, into the dense `out` at the position `target`.

        `target` reads `inputs` from `x1` on, and checks what it reads. `combine` takes the old element and the update.
        """

    def matmul(self, e: Emitter[Any], out: Buffer, x: Buffer, y: Buffer) -> None: ...

    def linear(self, e: Emitter[Any], x: Buffer, weights: Buffer, f: Filter, fused: Fused) -> None: ...

    def convolution(
        self, e: Emitter[Any], x: Buffer, weights: Buffer, gates: Buffer | None, layer: Layer, fused: Fused
    ) -> None:
        """Of `x`, times `gates` if there are any: one number for each image and channel."""

    def transposed_convolution(
        self, e: Emitter[Any], x: Buffer, weights: Buffer, layer: Layer, fused: Fused
    ) -> None: ...

    def filter_gradient(
        self, e: Emitter[Any], x: Buffer, dout: Buffer, f: Filter, before: Sequence[Size]
    ) -> Buffer: ...

    def pool(self, e: Emitter[Any], out: Buffer, x: Buffer, pooling: Pooling) -> None: ...

    def unpool(self, e: Emitter[Any], dx: Buffer, dout: Buffer, x: Buffer, pooling: Pooling) -> None: ...

    def resize(self, e: Emitter[Any], x: Buffer, tables: Sequence[Buffer], fused: Fused) -> None:
        """The tables are the sources and the weights of the rows, and then of the columns, each `[positions, taps]`."""

    def softmax(self, e: Emitter[Any], x: Buffer, axis: int, is_log: bool) -> Buffer: ...

    def layer_norm(
        self,
        e: Emitter[Any],
        outs: Sequence[Buffer],
        x: Buffer,
        scale: Buffer | None,
        bias: Buffer | None,
        first_axis: int,
        epsilon: float,
    ) -> None:
        """`outs` is the result, and then the means and the variances if they are wanted."""

    def recurrence(
        self, e: Emitter[Any], outs: Sequence[Buffer], operands: Sequence[Buffer], lengths: Buffer | None, cell: Cell
    ) -> None:
        """`outs` is the outputs and the last states. `operands` are those of `pd.recurrence`, dense and in a row."""
