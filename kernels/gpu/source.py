"""The text of a kernel and the bytes of its arguments, made from one list so that they cannot disagree.

A kernel takes a single struct by value, since CuPy charges for each argument. Its body is a method of that struct, and
so reads the arguments by name. It needs no header.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias, cast

from newir.kernels.buffer import Buffer, merge_axes
from newir.kernels.gpu.faults import REPORT
from newir.kernels.gpu.scalars import HELPERS, c_type

BLOCK = 256  # threads
#: From this size on a kernel counts in 64 bits, which is slower. A sum of a few smaller sizes still fits in 32.
WIDE = 2**29
ALIGNMENT = 16  # bytes: that of every base, and the most that a thread loads at once
LANES = 4  # elements in a row that a thread takes, where the shapes allow

_PRELUDE = f"""
#pragma nv_diag_suppress 186  // a formula that serves every integer type may compare an unsigned one with zero
constexpr int BLOCK = {BLOCK};

__device__ inline float infinity() {{ return __int_as_float(0x7f800000); }}
__device__ inline float maximum(float a, float b) {{ return a < b || b != b ? b : a; }}  // NaN if either is
__device__ inline Int least(Int a, Int b) {{ return a < b ? a : b; }}
__device__ inline Int most(Int a, Int b) {{ return a < b ? b : a; }}
__device__ inline bool is_within(Int index, Int extent) {{ return Unsigned(index) < Unsigned(extent); }}

struct Extent {{
  Int value, multiplier, shift;
  __device__ operator Int() const {{ return value; }}
  // Take the innermost coordinate off a flat index. A GPU has no divider, so this multiplies (Granlund and Montgomery).
  __device__ Int take(Int& index) const {{
    const Int whole = index;
    index = sizeof(Int) > 4 ? whole / value : Int((__umulhi(whole, multiplier) + whole) >> shift);
    return whole - index * value;
  }}
}};

// Elements in a row. Without a `step` between them, they are one aligned access.
template <class T, int N> struct alignas(N * sizeof(T) < {ALIGNMENT} ? N * sizeof(T) : {ALIGNMENT}) Vector {{
  T lanes[N];
  __device__ T& operator[](int lane) {{ return lanes[lane]; }}
  __device__ T operator[](int lane) const {{ return lanes[lane]; }}
  __device__ void operator+=(const Vector other) {{ for (int lane = 0; lane < N; ++lane) lanes[lane] += other[lane]; }}
  __device__ void load(const T* at) {{ *this = *(const Vector*)at; }}
  __device__ void store(T* at) const {{ *(Vector*)at = *this; }}
  __device__ void load(const T* at, Int step) {{ for (int lane = 0; lane < N; ++lane) lanes[lane] = at[lane * step]; }}
  __device__ void store(T* at, Int step) const {{ for (int lane = 0; lane < N; ++lane) at[lane * step] = lanes[lane]; }}
}};

// In a graph, a grid may start while the one before it runs. So it waits for that, and then lets the next one start.
__device__ inline void take_turn() {{
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}}
"""

_WALK = """
// Strided views of one shape, innermost axis first.
template <int AXES, int VIEWS> struct Walk {
  Extent extents[AXES - 1];
  Int strides[AXES][VIEWS];
  __device__ void advance(Int index, Int (&at)[VIEWS]) const {
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
      const Int coordinate = axis < AXES - 1 ? extents[axis].take(index) : index;
#pragma unroll
      for (int view = 0; view < VIEWS; ++view) at[view] += coordinate * strides[axis][view];
    }
  }
};
"""


class View(Buffer):
    """A buffer of known sizes. Its base is a number in a plan."""

    __slots__ = ()
    base: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_aligned(self) -> bool:
        return self.offset * self.dtype.itemsize % ALIGNMENT == 0

    @property
    def has_vectors(self) -> bool:
        """Whether each line along its last axis is a whole number of aligned accesses."""
        steps = [stride for extent, stride in zip(self.shape[:-1], self.strides) if extent > 1]
        is_whole = not any(count * self.dtype.itemsize % ALIGNMENT for count in (self.shape[-1], *steps))
        return is_whole and self.strides[-1] == 1 and self.is_aligned


class Extent(int):
    """A size that a kernel divides by."""


class Struct(NamedTuple):
    """An argument of the C++ type `name`, which `definition` declares and whose fields are all integers."""

    name: str
    definition: str
    fields: Sequence[int]


class Definitions(list[str]):
    """Stands among the arguments for text that the body or their types need."""


Argument: TypeAlias = View | Struct | Definitions | int | float


class Call(NamedTuple):
    """The struct holds the addresses of `buffers`, and then `numbers`."""

    source: str
    buffers: list[View]
    numbers: bytes


def merged_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    return cast(tuple[list[int], list[list[int]]], merge_axes(shape, strides))


def walk(shape: Sequence[int], *strides: Sequence[int]) -> Struct:
    """An argument that turns a flat index into an offset in each of several views of one shape.

    It is padded to 2 or to 4 axes, so that most shapes share a kernel.
    """
    extents, merged = merged_axes(shape, strides)
    rank = len(extents)
    axes = 2 if rank <= 2 else max(rank, 4)
    padded = [*reversed(extents), *[1] * (axes - rank)]
    fields: list[int] = [*map(Extent, padded[:-1])]
    fields += [steps[axis] for axis in reversed(range(rank)) for steps in merged] + [0] * ((axes - rank) * len(strides))
    return Struct(f"Walk<{axes}, {len(strides)}>", _WALK, fields)


def make_call(name: str, body: str, arguments: Mapping[str, Argument]) -> Call:
    """The fields go in order of alignment, so that there is no padding between them."""
    buffers = {key: value for key, value in arguments.items() if isinstance(value, View)}
    floats = {key: value for key, value in arguments.items() if isinstance(value, float)}
    structs = {key: _as_struct(value) for key, value in arguments.items() if isinstance(value, (Struct, int))}
    sizes = [field for each in structs.values() for field in each.fields]
    reaches = [_reach(view.shape, view.strides) for view in buffers.values()]
    is_wide = any(abs(size) >= WIDE for size in (*sizes, *reaches))
    numbers = _packed(sizes, [*floats.values()], is_wide)
    lines = [
        f"typedef {'long long' if is_wide else 'int'} Int;",
        f"typedef unsigned {'long long' if is_wide else 'int'} Unsigned;",
        _PRELUDE,
        REPORT,
        HELPERS,
        *(text for each in arguments.values() if isinstance(each, Definitions) for text in each),
        *dict.fromkeys(each.definition for each in structs.values() if each.definition),
        "struct Arguments {",
        *(f"  {c_type(each.dtype)}* {key};" for key, each in buffers.items()),
        *(f"  {each.name} {key};" for key, each in structs.items()),
        *(f"  float {key};" for key in floats),
        f"  __device__ void run() const {{{body}}}",
        "};",
        f'static_assert(sizeof(Arguments) == {8 * len(buffers) + len(numbers)}, "the host packs this many bytes");',
        f'extern "C" __global__ void __launch_bounds__(BLOCK, 2) {name}(const Arguments arguments) {{',
        "  take_turn();",
        "  arguments.run();",
        "}",
    ]
    return Call("\n".join(lines) + "\n", list(buffers.values()), numbers)


def _as_struct(value: Struct | int) -> Struct:
    if isinstance(value, Struct):
        return value
    return Struct("Extent" if isinstance(value, Extent) else "Int", "", [value])


def _packed(sizes: Sequence[int], floats: Sequence[float], is_wide: bool) -> bytes:
    """The fields after the addresses, padded to the alignment of an address."""
    words: list[int] = []
    for size in sizes:
        words += _divider(int(size)) if isinstance(size, Extent) else [size]
    word_format = "q" if is_wide else "i"
    numbers = struct.pack(f"={len(words)}{word_format}{len(floats)}f", *words, *floats)
    return numbers + bytes(-len(numbers) % 8)


@lru_cache(maxsize=1024)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """How many elements apart a view's two farthest ones are."""
    return sum((extent - 1) * abs(stride) for extent, stride in zip(shape, strides))


@lru_cache(maxsize=1024)
def _divider(size: int) -> tuple[int, int, int]:
    """The fields of an `Extent`. The multiplier is unsigned, and is packed as the int of the same bits."""
    shift = (size - 1).bit_length()
    multiplier = 2**32 * (2**shift - size) // max(size, 1) + 1
    return size, (multiplier + 2**31) % 2**32 - 2**31, shift
