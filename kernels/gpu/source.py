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
_AXES = 4  # fewer are padded to this many, so that they share a kernel

_PRELUDE = f"""
#pragma nv_diag_suppress 186  // a formula that serves every integer type may compare an unsigned one with zero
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
    """An argument that turns a flat index into an offset in each of several views of one shape."""
    extents, merged = cast(tuple[list[int], list[list[int]]], merge_axes(shape, strides))
    rank = len(extents)
    spare = max(_AXES - rank, 0)
    innermost_first = range(rank)[::-1]
    fields = [rank]
    fields += [Extent(extents[axis]) for axis in innermost_first] + [Extent(1)] * spare
    fields += [steps[axis] for axis in innermost_first for steps in merged] + [0] * (spare * len(strides))
    return Struct(f"Walk<{rank + spare}, {len(strides)}>", _WALK, fields)


def make_call(name: str, body: str, arguments: Mapping[str, Argument]) -> Call:
    """The fields go in order of alignment, so that there is no padding between them."""
    buffers = {key: value for key, value in arguments.items() if isinstance(value, View)}
    floats = {key: value for key, value in arguments.items() if isinstance(value, float)}
    structs = {key: _as_struct(value) for key, value in arguments.items() if not isinstance(value, (View, float))}
    sizes = [field for each in structs.values() for field in each.fields]
    reaches = [_reach(view.shape, view.strides) for view in buffers.values()]
    is_wide = any(abs(size) >= WIDE for size in (*sizes, *reaches))
    numbers = _packed(sizes, [*floats.values()], is_wide)
    lines = [
        f"typedef {'long long' if is_wide else 'int'} Int;",
        _PRELUDE,
        REPORT,
        HELPERS,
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
