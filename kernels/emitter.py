"""What joins kernels to a program: their declarations, and the interface through which their launches are emitted."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from newir.ir.formulas import IDENTITY, Expression
from newir.ir.registry import Registry
from newir.ir.types import F32, Array, DType
from newir.kernels.buffer import Buffer
from newir.kernels.sizes import Size

Operand: TypeAlias = Buffer | Size
TargetT = TypeVar("TargetT", covariant=True)


class Kernel:
    """A function `(context, *operands, **settings)` that a launch can name.

    Its operands are buffers and sizes, which change from run to run. Its code is specialised on its settings.
    """

    def __init__(self, backend: str, function: Callable[..., None]) -> None:
        self.name = f"{backend}.{function.__name__}"
        self.function = function
        code = function.__code__
        #: The names of its positional parameters, but for the context. If it is variadic, the last stands for many.
        self.operands = list(code.co_varnames[1 : code.co_argcount])
        self.settings = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        self.defaults: dict[str, Any] = function.__kwdefaults__ or {}
        self.is_variadic = bool(code.co_flags & inspect.CO_VARARGS)
        if self.is_variadic:
            self.operands.append(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        KERNELS[self.name] = self

    def annotations(self, count: int) -> list[str]:
        """The name of the type that it declares for each of `count` operands."""
        declared = [self.function.__annotations__[name] for name in self.operands]
        names = [each if isinstance(each, str) else getattr(each, "__name__", str(each)) for each in declared]
        fixed = len(names) - self.is_variadic
        return names[:fixed] + names[fixed:] * (count - fixed)


KERNELS = Registry[Kernel]()
_LAUNCHES = """arg_extreme attention conv conv_transpose elementwise filter_grad layer_norm linear matmul pool
    recurrence reduce resize running_sum scatter softmax top_k unpool"""
KERNELS.on_demand("newir.kernels.gpu", {"launches": " ".join(f"cuda.{name}" for name in _LAUNCHES.split())})
KERNELS.on_demand(
    "newir.kernels.cpu",
    {
        "attention": "cpu.attention",
        "filter_grad": "cpu.tap_sums",
        "recurrence": "cpu.packed_gru cpu.packed_lstm cpu.pool_sequences cpu.recurrence cpu.viterbi",
        "selection": "cpu.multiclass_nms cpu.top_k",
    },
)


class Emitter(Protocol[TargetT]):
    """Appends ops of the kernel dialect to a program."""

    @property
    def target(self) -> TargetT: ...

    def empty(self, shape: Sequence[Size], dtype: DType = F32) -> Buffer: ...

    def constant(self, array: Array) -> Buffer: ...

    def launch(self, kernel: Kernel, *operands: Operand, per_image: bool = False, **settings: object) -> None:
        """`per_image` says that it treats each image alone, along axis 0 of the operands that have the first's rank."""

    def branches(self, condition: Size) -> Iterator[bool]:
        """A choice by size. The loop's body emits both sides, for True and for False, unless one is sure."""

    def require(self, condition: Size, message: str, *shown: Size) -> None:
        """End the run unless the condition holds. `shown` fill the message's braces."""

    def load(self, element: Buffer) -> Size:
        """The one element of an integer or bool buffer."""


class Fused(NamedTuple):
    """Where a layer's result goes: into `out`, through a formula. That reads the result as `x0`, and then `inputs`."""

    out: Buffer
    inputs: Sequence[Buffer] = ()
    formula: Expression = IDENTITY
