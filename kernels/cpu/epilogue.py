"""What a kernel does to each result while it is still in a register: bias, activation, residual."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from newir.ir.formulas import IDENTITY, Expression
from newir.ir.types import F32, U16, DType
from newir.kernels.buffer import Buffer, merge_axes
from newir.kernels.cpu.bfloat16 import convert_bfloat16, load_wide, store_rounded
from newir.kernels.cpu.elementwise import dense, emit_copy, emit_map
from newir.kernels.cpu.formulas import evaluate
from newir.kernels.cpu.kernel import CpuEmitter, KernelCode
from newir.kernels.cpu.values import SCALAR, Index, Pointer, Span, Vec
from newir.kernels.emitter import Fused
from newir.kernels.sizes import Size, equal, every

#: An input has one element in all, one for each channel, or one for each of the result's.
Extent: TypeAlias = Literal["scalar", "channel", "full"]


class Epilogue(NamedTuple):
    """The formula reads the kernel's own result as `x0`, and then the inputs. It sees bfloat16 as float32."""

    formula: Expression = IDENTITY
    inputs: tuple[Extent, ...] = ()


class Output(NamedTuple):
    """A matrix of pixels by channels, written through an epilogue. Its rows may be further apart than the inputs'."""

    k: KernelCode
    start: Pointer
    inputs: Sequence[Pointer]
    epilogue: Epilogue
    channels: int
    stride: int

    def at(self, pixel: Index, channel: Index) -> Output:
        """The same matrix, counted from another corner."""
        offsets = {"scalar": 0, "channel": channel, "full": pixel * self.channels + channel}
        inputs = [start + offsets[extent] for start, extent in zip(self.inputs, self.epilogue.inputs)]
        return self._replace(start=self.start + (pixel * self.stride + channel), inputs=inputs)

    def prefetch(self, count: int) -> None:
        """Channels from the corner on, of the matrix and of the inputs that are as large."""
        self.start.prefetch(count, to_write=True)
        for start, extent in zip(self.inputs, self.epilogue.inputs):
            if extent == "full":
                start.prefetch(count)

    def write(self, value: Vec, span: Span) -> None:
        """At the corner."""
        inputs = [
            load_wide(start, SCALAR).widened(span.width) if extent == "scalar" else load_wide(start, span)
            for start, extent in zip(self.inputs, self.epilogue.inputs)
        ]
        (result,) = evaluate(self.k, self.epilogue.formula, [value, *inputs], span)
        store_rounded(self.start, result, span)


class Destination(NamedTuple):
    """The operands and the settings with which a kernel writes its result. `stride` is from pixel to pixel."""

    out: Buffer
    inputs: Sequence[Buffer]
    epilogue: Epilogue
    stride: int


def destinations(e: CpuEmitter, shape: Sequence[Size], fused: Fused) -> Iterator[Destination]:
    """Where to launch a kernel whose own result has `shape`.

    Inputs that broadcast in any other way than `Extent` has take a pass of their own. If only the run can tell, the
    program branches, and this yields once for each side.
    """
    found = [_extent(each, shape) for each in fused.inputs]
    stride = _pixel_stride(fused.out)
    channels = shape[-1]
    assert isinstance(channels, int)
    is_possible = stride is not None and fused.out.rank == len(shape) and fused.out.shape[-1] == channels
    for is_fused in e.branches(every(condition for _, condition in found) if is_possible else 0):
        if is_fused:
            assert stride is not None
            extents = tuple(extent for extent, _ in found)
            yield Destination(fused.out, fused.inputs, Epilogue(fused.formula, extents), stride)
        else:
            plain = e.empty(shape)
            yield Destination(plain, (), Epilogue(), channels)
            _emit_pass(e, plain, fused)


def _emit_pass(e: CpuEmitter, plain: Buffer, fused: Fused) -> None:
    inputs = [_converted(e, each, F32) if each.dtype == U16 else each for each in fused.inputs]
    wide = e.empty(fused.out.shape) if fused.out.dtype == U16 else fused.out
    emit_map(e, [wide], [plain, *inputs], fused.formula)
    if wide is not fused.out:
        emit_copy(e, fused.out, _converted(e, wide, U16))


def _converted(e: CpuEmitter, x: Buffer, dtype: DType) -> Buffer:
    out = e.empty(x.shape, dtype)
    e.launch(convert_bfloat16, dense(e, x), out, x.size)
    return out


def _extent(x: Buffer, shape: Sequence[Size]) -> tuple[Extent, Size]:
    """How an input may vary over the result, and the condition under which it does."""
    if x.size == 1:
        return "scalar", 1
    if not x.is_dense or x.rank > len(shape):
        return "full", 0
    if x.size == x.shape[-1] == shape[-1]:
        return "channel", 1
    extents = (1,) * (len(shape) - x.rank) + x.shape
    # A batch is often 1, but another axis that an input is spread over hardly ever is.
    if len(shape) == 4 and extents[1:] == (1, 1, shape[3]) != tuple(shape[1:]):  # gates, a vector for each image
        return "channel", equal(extents[0], 1)
    is_spread = any(own == 1 != wanted for own, wanted in zip(extents[1:], shape[1:]))
    return "full", 0 if is_spread else every(map(equal, extents, shape))


def _pixel_stride(out: Buffer) -> int | None:
    _, (strides,) = merge_axes(out.shape[:-1], [out.strides[:-1]])
    stride = strides[0] if strides else out.shape[-1]
    has_rows = len(strides) <= 1 and 1 in (out.strides[-1], out.shape[-1])
    return stride if has_rows and isinstance(stride, int) else None
