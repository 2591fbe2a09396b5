"""The inner step of a matrix product: how one 32-bit lane multiplies and adds, for each element type.

Every step sees its operands as 32-bit words. A word of a row holds `depth` consecutive elements, and a word of the
weights holds the same `depth` of one column. So one GEMM, over words, serves them all.

A step uses its instruction where the target has it, and otherwise a portable form that gives the same sums.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from newir.ir.levels import level_offset
from newir.ir.types import F32, I8, I16, I32, U8, U16, DType
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Term, Vec, ceil_div, odd_lines, round_up
from newir.kernels.windows import DotName, Filter

TILE = 16  # the rows of one of AMX's registers, and the words in each. Its step is in `amx.py`


class Dot(NamedTuple):
    """
    given:        the element type of the tensor that the rows come from, unless that has the rows' own.
    row, weight:  the element types within a word. A bfloat16 is held as the 16 bits of a uint16.
    total:        the type of the sums.
    multiply_add: `(total, row, weights)`, each a vector of words, gives the new total.
    """

    given: DType
    row: DType
    weight: DType
    total: DType
    multiply_add: Callable[[Vec, Vec, Vec], Vec]

    @property
    def depth(self) -> int:
        return 4 // self.row.itemsize

    @property
    def word(self) -> DType:
        return F32 if self.row == F32 else I32

    @property
    def offset(self) -> int:
        """What stands for zero in a row. If that is not 0, each sum starts from a correction."""
        return level_offset(self.row)


def _call(total: Vec, intrinsic: str, *operands: Term) -> Vec:
    return total.like(total.code.call(total.type, intrinsic, *operands))


def _as_vector_of(words: Vec, element: str, per_word: int) -> Term:
    type_ = f"<{words.width * per_word} x {element}>"
    return Term(words.code, type_, words.code.assign(f"bitcast {words} to {type_}"))


def _part(words: Vec, index: int, dtype: DType) -> Vec:
    """One element of each word, widened to int32."""
    bits = 8 * dtype.itemsize
    at_top = words.binary("shl", 32 - bits * (index + 1))
    return at_top.binary("ashr" if dtype.kind == "i" else "lshr", 32 - bits)


def _portable(total: Vec, row: Vec, weights: Vec, row_type: DType, weight_type: DType) -> Vec:
    for index in range(4 // row_type.itemsize):
        product = _part(row, index, row_type).binary("mul", _part(weights, index, weight_type))
        total = total.binary("add", product)
    return total


def has_vnni(target: Target) -> bool:
    return target.has("avx512vnni") if target.lanes == 16 else target.has("avxvnni") or target.has("avx512vnni")


def _float32(total: Vec, row: Vec, weights: Vec) -> Vec:
    return row.fma(weights, total)


def bfloat16_pair(words: Vec) -> list[Vec]:
    """The first and the second element of each word, as float32."""
    return [bits.convert("bitcast", F32) for bits in (words.binary("shl", 16), words.binary("and", -0x10000))]


def _bfloat16(total: Vec, row: Vec, weights: Vec) -> Vec:
    """As the instruction does, the portable form adds the second product of each pair first."""
    if total.code.target.has("avx512bf16"):
        pairs = [_as_vector_of(each, "bfloat", 2) for each in (row, weights)]
        return _call(total, f"llvm.x86.avx512bf16.dpbf16ps.{32 * total.width}", total, *pairs)
    for x, weight in reversed([*zip(bfloat16_pair(row), bfloat16_pair(weights))]):
        total = x.fma(weight, total)
    return total


def _uint8(total: Vec, row: Vec, weights: Vec) -> Vec:
    if has_vnni(total.code.target):
        return _call(total, f"llvm.x86.avx512.vpdpbusd.{32 * total.width}", total, row, weights)
    return _portable(total, row, weights, U8, I8)


def _int8(total: Vec, row: Vec, weights: Vec) -> Vec:
    if total.code.target.has("dotprod"):
        quads = [_as_vector_of(each, "i8", 4) for each in (row, weights)]
        return _call(total, "llvm.aarch64.neon.sdot.v4i32.v16i8", total, *quads)
    return _portable(total, row, weights, I8, I8)


def _int16(total: Vec, row: Vec, weights: Vec) -> Vec:
    """AVX2's product of bytes saturates, so levels are held in 16 bits there, where the product is exact."""
    target = total.code.target
    if has_vnni(target):
        return _call(total, f"llvm.x86.avx512.vpdpwssd.{32 * total.width}", total, row, weights)
    intrinsic = {
        4: target.is_x86 and "llvm.x86.sse2.pmadd.wd",
        8: target.has_avx2 and "llvm.x86.avx2.pmadd.wd",
        16: target.has_avx512 and "llvm.x86.avx512.pmaddw.d.512",
    }[total.width]
    if not intrinsic:
        return _portable(total, row, weights, I16, I16)
    products = _call(total, intrinsic, *[_as_vector_of(each, "i16", 2) for each in (row, weights)])
    # Left to itself, LLVM reorders the sums, and runs out of registers.
    return total.binary("add", products).assembly("")


DOTS: dict[DotName, Dot] = {
    "f32": Dot(F32, F32, F32, F32, _float32),
    "bf16": Dot(F32, U16, U16, F32, _bfloat16),
    "amx": Dot(F32, U16, U16, F32, _bfloat16),
    "u8": Dot(U8, U8, I8, I32, _uint8),
    "i8": Dot(I8, I8, I8, I32, _int8),
    "i16": Dot(I16, I16, I16, I32, _int16),
}


def integer_dot(target: Target) -> DotName | None:
    """The fastest step for 8-bit levels, unless none beats float32."""
    if "vnni" in target.extensions:
        return "u8"
    if "dotprod" in target.extensions:
        return "i8"
    return None if target.name == "neon" else "i16"


def row_words(f: Filter) -> int:
    """The length of a row of a convolution's GEMM."""
    words = ceil_div(f.depth, DOTS[f.dot].depth)
    return round_up(words, TILE) if f.dot == "amx" else words


def row_pitch(f: Filter) -> int:
    """The words from one gathered row to the next."""
    return odd_lines(row_words(f)) if f.dot == "amx" else row_words(f)
