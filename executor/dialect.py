"""The kernel dialect: the ops of a program that only computes sizes, manages buffers, branches and launches kernels.

A value is a size, a buffer, or a tensor. A tensor is an array that Python holds, as in the IR above, and an op that
has no kernel stays in the program as it was, to call its reference on tensors. docs/ir.md describes each op.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, get_type_hints

from newir.ir.core import Operation, Program, Region, Value
from newir.ir.formulas import ELEMENT_TYPES
from newir.ir.schema import OPS, Effect, OpDef, attribute_key, op
from newir.ir.signature import Anything, Coercion, Ints, Kind, Results, Tensor, coercion
from newir.ir.types import (
    BOOL,
    I32,
    I64,
    SIZE,
    BufferType,
    DType,
    SizeType,
    TensorType,
    Type,
    compatible,
    join,
    product,
)
from newir.kernels.emitter import KERNELS, Kernel
from newir.support.errors import OpError, require

Size: TypeAlias = Annotated[SizeType, Kind("a size", SizeType)]
Buffer: TypeAlias = Annotated[BufferType, Kind("a buffer", BufferType)]

DIALECTS = ("size.", "mem.", "kernel.")
#: The element types that pass between sizes and tensors.
SIZE_TYPES = (BOOL, I32, I64)

# None of these is pure, so that no pass of the IR above folds, merges or drops one.
_READS = Effect.READS
_ORDERED = Effect.ORDERED


@op("kernel.target", effects=_ORDERED)
def target(*, device: str, kernels: str | None = None) -> None:
    """What the program was lowered for. `kernels` is "cuda" or a class of CPU, unless it has only references."""


class Target(NamedTuple):
    device: str
    kernels: str | None = None

    def op(self) -> Operation:
        return Operation(target, (), self._asdict(), ())


def target_of(program: Program) -> Target:
    first = program.block.first
    if first is None or first.definition is not target:
        raise OpError("a program of the kernel dialect starts with kernel.target")
    return Target(**first.attrs)


# Sizes


@op("size.constant", effects=_READS)
def size_constant(*, value: int) -> Size:
    return SizeType(value)


@op("size.limit", effects=_READS)
def size_limit() -> Size:
    """The limit `tensor_bytes`."""
    return SIZE


@op("size.threads", effects=_READS)
def size_threads() -> Size:
    """How many a CPU's launches may use. It may choose how work is cut up, and never changes a result."""
    return SIZE


def _arithmetic(a: Size, b: Size) -> Size:
    """A comparison gives 0 or 1. A quotient is rounded down, and is zero if its divisor is."""
    return SIZE


ARITHMETIC = {
    name: op(f"size.{name}", effects=_READS)(_arithmetic)
    for name in ("add", "subtract", "multiply", "floor_divide", "min", "max", "equal", "not_equal", "less")
}


@op("size.select", effects=_READS)
def size_select(condition: Size, a: Size, b: Size) -> Size:
    return SIZE


@op("size.dim", effects=_READS)
def size_dim(x: Anything, *, axis: int, optional: bool = False) -> Size:
    """An extent of a buffer or a tensor. If `optional`, that of a variable with no value is 0, and not an error."""
    require(isinstance(x, (BufferType, TensorType)), f"{x} has no extents")
    assert isinstance(x, (BufferType, TensorType))
    require(axis >= 0 and (x.shape is None or axis < len(x.shape)), f"{x} has no axis {axis}")
    return SIZE


@op("size.is_defined", effects=_READS)
def is_defined(x: Anything) -> Size:
    """Whether a buffer or a tensor has a value on the path that this run took."""
    return SIZE


@op("size.items", effects=_READS, unranked=True)
def size_items(x: Anything, *, count: int) -> Results:
    """The elements of a tensor on the host, which must have this many."""
    return (SIZE,) * count


@op("size.tensor", effects=_READS)
def size_tensor(*items: Size, shape: Ints, dtype: DType) -> Tensor:
    """A tensor on the host."""
    require(len(items) == product(shape), f"{len(items)} sizes do not fill the shape {list(shape)}")
    return TensorType(dtype, shape)


# Buffers


def _buffer(dtype: DType | None, extents: Sequence[SizeType]) -> BufferType:
    if dtype is None or dtype not in ELEMENT_TYPES:
        raise OpError(f"a buffer cannot hold {dtype}")
    return BufferType(dtype, tuple(extent.known for extent in extents))


@op("mem.alloc", effects=_READS)
def alloc(*extents: Size, dtype: DType) -> Buffer:
    """Dense memory with any contents, and the one reference to it."""
    return _buffer(dtype, extents)


@op("mem.resize", effects=_ORDERED)
def resize(old: Buffer, kept: Size, *extents: Size) -> Buffer:
    """Take over a reference, and give a buffer that may be written and starts with `kept` of the old elements.

    It is the same memory if nothing else refers to that, and it is large enough.
    """
    return _buffer(old.dtype, extents)


@op("mem.undefined", effects=_READS)
def undefined(*extents: Size, dtype: DType) -> Buffer:
    """Stands for a variable that has no value on this path."""
    return _buffer(dtype, extents)


@op("mem.view", effects=_READS)
def view(base: Buffer, offset: Size, *shape_and_strides: Size) -> Buffer:
    """A strided view of a buffer that is no view itself. The offset and the strides count elements."""
    rank, odd = divmod(len(shape_and_strides), 2)
    require(not odd, "a view takes a stride for each extent")
    return _buffer(base.dtype, shape_and_strides[:rank])


@op("mem.retain", effects=_ORDERED)
def retain(x: Buffer) -> None:
    """Add a reference, for an op that takes one over."""


@op("mem.free", effects=_ORDERED)
def free(x: Buffer) -> None:
    """Give up a reference. With the last one goes the memory."""


@op("mem.load", effects=_READS)
def load(x: Buffer) -> Size:
    """The first element."""
    require(x.dtype in SIZE_TYPES, f"an element of {x} is no size")
    return SIZE


@op("mem.store", effects=_ORDERED)
def store(x: Buffer, *items: Size) -> None:
    """Fill a dense buffer."""
    require(x.dtype in SIZE_TYPES and product(x.shape) == len(items), f"{len(items)} sizes do not fill {x}")


# Between buffers and tensors


@op("mem.import", effects=_READS, unranked=True)
def import_(x: Tensor, *extents: Size, optional: bool = False) -> Buffer:
    """A tensor's elements, dense. They are copied only if they do not lie so already."""
    return _buffer(x.dtype, extents)


@op("mem.export", effects=_READS)
def export(x: Buffer) -> Tensor:
    """A tensor with the elements of a dense buffer, which is not written afterwards."""
    return TensorType(x.dtype, x.shape)


@op("mem.empty", effects=_READS)
def empty(*extents: Size, dtype: DType) -> Tensor:
    """A new tensor, for kernels to fill through an import. That spares a result its copy out of the arena."""
    return TensorType(dtype, _buffer(dtype, extents).shape)


# Launches, checks and control flow


@cache
def _settings(kernel: Kernel) -> dict[str, Coercion]:
    annotations = get_type_hints(kernel.function)
    return {name: coercion(annotations[name]) for name in kernel.settings}


def _kernel(name: str) -> Kernel:
    if name not in KERNELS:
        raise OpError(f"there is no kernel {name!r}")
    return KERNELS[name]


def _launch(*operands: Anything, kernel: str, per_image: bool = False, **settings: Any) -> None:
    """Run a kernel on buffers and sizes. Its other attributes are that kernel's settings.

    With `per_image`, it treats each image alone, along axis 0 of the operands that have the first one's rank.
    """
    declared = _kernel(kernel)
    wanted = declared.annotations(len(operands))
    require(len(wanted) == len(operands), f"{kernel} takes ({', '.join(declared.operands)}), got {len(operands)}")
    for position, (operand, annotation) in enumerate(zip(operands, wanted)):
        kinds = {SizeType if name.lower() == "int" else BufferType for name in annotation.split(" | ")}
        require(type(operand) in kinds, f"operand {position} of {kernel} cannot be a {operand}")


class _Launch(OpDef):
    """Its attributes depend on the kernel that it names."""

    def complete(self, given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> dict[str, Any]:
        given = {**(inherited or {}), **given}
        attrs = super().complete({name: given[name] for name in self.attributes if name in given})
        kernel = _kernel(attrs["kernel"])
        settings = kernel.defaults | {name: value for name, value in given.items() if name not in attrs}
        if settings.keys() != set(kernel.settings):
            raise OpError(
                f"{kernel.name} takes the settings ({', '.join(kernel.settings)}), got ({', '.join(settings)})"
            )
        return attrs | {name: coerce(settings[name]) for name, coerce in _settings(kernel).items()}

    def is_default(self, name: str, value: Any, attrs: Mapping[str, Any]) -> bool:
        defaults = _kernel(attrs["kernel"]).defaults
        if name in defaults:
            return bool(attribute_key(value) == attribute_key(defaults[name]))
        return super().is_default(name, value, attrs)


launch = OPS["kernel.launch"] = _Launch("kernel.launch", _launch, effects=_ORDERED)


def settings_of(launch: Operation) -> dict[str, Any]:
    return {name: launch.attrs[name] for name in KERNELS[launch.attrs["kernel"]].settings}


@op("kernel.check", effects=_ORDERED)
def check(condition: Size, *shown: Size, message: str) -> None:
    """End the run unless the condition holds. `shown` fill the message's braces."""
    require(message.count("{}") == len(shown), f"the message has no place for each of {len(shown)} sizes")


def _met(first: Sequence[Type], second: Sequence[Type]) -> tuple[Type, ...]:
    """The types of the values that come from either of two paths."""
    require(len(first) == len(second), f"one path gives {len(first)} values and the other {len(second)}")
    types: list[Type] = []
    for a, b in zip(first, second):
        if (
            isinstance(a, BufferType)
            and isinstance(b, BufferType)
            and a.dtype == b.dtype
            and len(a.shape) == len(b.shape)
        ):
            types.append(BufferType(a.dtype, tuple(x if x == y else None for x, y in zip(a.shape, b.shape))))
        elif (both := SIZE if a == b == SIZE else join(a, b)) is not None:
            types.append(both)
        else:
            raise OpError(f"one path gives {a} and the other {b}")
    return tuple(types)


@op("kernel.if", effects=_ORDERED, regions=2)
def if_(condition: Size, *, regions: Sequence[Region]) -> Results:
    """Run the first region or the second. A yield takes over a reference to each of its buffers, which are dense."""
    require(not any(region.block.args for region in regions), "a branch takes no arguments")
    then, otherwise = ([value.type for value in region.block.yielded] for region in regions)
    return _met(then, otherwise)


@op("kernel.while", effects=_ORDERED, regions=1)
def while_(condition: Size, *carried: Anything, regions: Sequence[Region]) -> Results:
    """The body takes the carried values, and yields the next condition and the next values."""
    body = regions[0].block
    require(body.yielded and body.yielded[0].type == SIZE, "the body must yield a condition")
    types = _met(carried, [value.type for value in body.yielded[1:]])
    fits = len(types) == len(body.args) and all(compatible(arg.type, type_) for arg, type_ in zip(body.args, types))
    require(fits, "the body's arguments do not fit the carried values")
    return types


def kernel_name(op: Operation) -> str | None:
    """Of the kernel or the reference that an op runs. None if it only keeps sizes and buffers, or holds other ops."""
    if op.definition is launch:
        return str(op.attrs["kernel"])
    return None if op.name.startswith(DIALECTS) else op.name


def base_of(buffer: Value) -> Value:
    """The buffer that a view is of."""
    viewed = buffer.producer("mem.view")
    return viewed.inputs[0] if viewed else buffer


def is_counted(buffer: Value) -> bool:
    """Whether it is in the arena, where references to it are counted, and not a tensor's memory."""
    return base_of(buffer).producer("mem.import") is None


def taken_over(op: Operation) -> list[Value]:
    """The buffers of which an op takes over a reference."""
    operands = op.inputs[:1] if op.name == "mem.resize" else op.inputs if op.name in _TAKERS else []
    return [value for value in operands if isinstance(value.type, BufferType)]


_TAKERS = ("cf.yield", "kernel.while")
