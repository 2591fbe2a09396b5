"""Conversions between float32 and bfloat16, which is held as the 16 bits of a uint16."""

from __future__ import annotations

import numpy as np

from newir.ir.types import F32, I32, U16, Array
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.values import Int, Pointer, Span, Vec, ceil_div

_QUIET_NAN = 0x7FC0
_ITEM = 4096  # elements


def to_bfloat16(x: Vec) -> Vec:
    """The bits of the nearest bfloat16, with ties to even. As the instruction does, it takes a subnormal for zero."""
    if x.code.target.has("avx512bf16") and x.width > 4:
        type_ = f"<{x.width} x bfloat>"
        rounded = x.code.assign(x.code.call(type_, f"llvm.x86.avx512bf16.cvtneps2bf16.{32 * x.width}", x))
        bits = Vec(x.code, U16, x.width, "")
        return bits.like(f"bitcast {type_} {rounded} to {bits.type}")
    bits = x.convert("bitcast", I32)
    bits = bits.binary("and", 0x7F800000).compare("eq", 0).select(bits.binary("and", -0x80000000), bits)
    is_odd = bits.binary("lshr", 16).binary("and", 1)
    nearest = bits.binary("add", 0x7FFF).binary("add", is_odd).binary("lshr", 16)
    return x.compare("ne", x).select(bits.lift(_QUIET_NAN), nearest).cast(U16)


def bfloat16_bits(x: Array) -> Array:
    """`to_bfloat16`, of an array of float32."""
    bits = x.view(np.uint32)
    bits = np.where(bits & 0x7F800000, bits, bits & 0x80000000)
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(x), _QUIET_NAN, nearest).astype(U16)


def load_wide(source: Pointer, span: Span) -> Vec:
    """A bfloat16 comes as float32, and any other element as it is."""
    value = source.load(span)
    return value.cast(I32).binary("shl", 16).convert("bitcast", F32) if source.dtype == U16 else value


def store_rounded(target: Pointer, value: Vec, span: Span) -> None:
    """Where the target holds bfloat16, a float32 is rounded to it."""
    is_narrowed = target.dtype == U16 and value.dtype == F32
    target.store(to_bfloat16(value) if is_narrowed else value, span)


@CpuKernel
def convert_bfloat16(k: KernelCode, source: Pointer, target: Pointer, count: Int) -> None:
    """One is float32 and the other uint16."""
    for item in k.items(ceil_div(count, _ITEM), count * 2 // k.lanes):
        first = item * _ITEM
        for offset, span in k.vectors((count - first).at_most(_ITEM)):
            store_rounded(target + first + offset, load_wide(source + first + offset, span), span)
