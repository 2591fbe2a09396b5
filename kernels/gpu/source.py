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
from newir.kernels.gpu.scalars import c_type

BLOCK = 256  # threads
#: From this size on a kernel counts in 64 bits, which is slower. A sum of a few smaller sizes still fits in 32.
WIDE = 2**29
_AXES = 4  # fewer are padded to this many, so that they share a kernel

_PRELUDE = f"""
constexpr int BLOCK = {BLOCK};

__device__ inline float infinity() {{ return __int_as_float(0x7f800000); }}
__device__ inline float maximum(float a, float b) {{ return a < b || b != b ? b : a; }}  // NaN if either is
__device__ inline Int least(Int a, Int b) {{ return a < b ? a : b; }}
__device__ inline Int most(Int a, Int b) {{ return a < b ? b : a; }}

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
"""

_WALK = """
// Strided views of one shape, innermost axis first.
template <int AXES, int VIEWS> struct Walk {
  Int rank;
  Extent extents[AXES];
  Int strides[AXES][VIEWS];
  __device__ void advance(Int index, Int (&at)[VIEWS]) const {
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
      if (axis == rank) break;
      const Int coordinate = extents[axis].take(index);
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


class Extent(int):
    """A size that a kernel divides by."""


class Struct(NamedTuple):
    """An argument of the C++ type `name`, which `definition` declares and whose fields are all integers."""

    name: str
    definition: str
    fields: Sequence[int]


Argument: TypeAlias = View | Struct | int | float


class Call(NamedTuple):
    """The struct holds the addresses of `buffers`, and then `numbers`."""

    source: str
    buffers: list[View]
    numbers: bytes


def walk(shape: Sequence[int], *strides: Sequence[int]) -> Struct:
    extents, merged = cast(tuple[list[int], list[list[int]]], merge_axes(shape, strides))
    spare = max(_AXES - len(extents), 0)
    steps = [each[axis] for axis in reversed(range(len(extents))) for each in merged]
    fields = [len(extents), *map(Extent, extents[::-1] + [1] * spare), *steps, *[0] * (spare * len(strides))]
    return Struct(f"Walk<{len(extents) + spare}, {len(strides)}>", _WALK, fields)


def make_call(name: str, body: str, arguments: Mapping[str, Argument]) -> Call:
    """The fields go in order of alignment, so that there is no padding between them."""
    buffers = {key: value for key, value in arguments.items() if isinstance(value, View)}
    floats = {key: value for key, value in arguments.items() if isinstance(value, float)}
    structs = {key: _struct(value) for key, value in arguments.items() if not isinstance(value, (View, float))}
    sizes = [field for each in structs.values() for field in each.fields]
    is_wide = max(map(abs, [*sizes, *[_reach(each.shape, each.strides) for each in buffers.values()]])) >= WIDE
    words = [word for size in sizes for word in (_divider(size) if type(size) is Extent else (size,))]
    numbers = struct.pack(f"={len(words)}{'q' if is_wide else 'i'}{len(floats)}f", *words, *floats.values())
    numbers += bytes(-len(numbers) % 8)
    lines = [
        f"typedef {'long long' if is_wide else 'int'} Int;",
        _PRELUDE,
        *dict.fromkeys(each.definition for each in structs.values() if each.definition),
        "struct Arguments {",
        *(f"  {c_type(each.dtype)}* {key};" for key, each in buffers.items()),
        *(f"  {each.name} {key};" for key, each in structs.items()),
        *(f"  float {key};" for key in floats),
        f"  __device__ void run() const {{{body}}}",
        "};",
        f'static_assert(sizeof(Arguments) == {8 * len(buffers) + len(numbers)}, "the host packs this many bytes");',
        f'extern "C" __global__ void __launch_bounds__(BLOCK) {name}(const Arguments arguments) {{ arguments.run(); }}',
    ]
    return Call("\n".join(lines) + "\n", list(buffers.values()), numbers)


def _struct(value: Struct | int) -> Struct:
    return value if isinstance(value, Struct) else Struct("Extent" if isinstance(value, Extent) else "Int", "", [value])


@lru_cache(maxsize=1024)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return sum((extent - 1) * abs(stride) for extent, stride in zip(shape, strides))


@lru_cache(maxsize=1024)
def _divider(size: int) -> tuple[int, int, int]:
    """The fields of an `Extent`. The multiplier is unsigned, and is packed as the int of the same bits."""
    shift = (size - 1).bit_length()
    multiplier = 2**32 * (2**shift - size) // max(size, 1) + 1
    return int(size), (multiplier + 2**31) % 2**32 - 2**31, shift
