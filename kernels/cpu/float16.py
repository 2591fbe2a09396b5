"""Convert between float32 and the bits of float16, in integer arithmetic that any processor has."""

from __future__ import annotations

from newir.ir.types import F32, I32, U16
from newir.kernels.cpu.kernel import CpuKernel, KernelCode
from newir.kernels.cpu.values import Int, Pointer, Vec, ceil_div

_ITEM = 4096  # elements
_SHIFT = 13  # float32's mantissa is this much longer
_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL = 0x0400
_INFINITY = 0x7C00
_QUIET_NAN = 0x7E00


def _widened(half: Vec) -> Vec:
    bits = half.cast(I32)
    magnitude = bits.binary("and", 0x7FFF)
    normal = magnitude.binary("shl", _SHIFT).binary("add", _REBIAS)
    special = normal.binary("add", _REBIAS)  # an infinity or a NaN has the highest exponent
    subnormal = (magnitude.cast(F32) * 2.0**-24).convert("bitcast", I32)
    unsigned = (magnitude < _SMALLEST_NORMAL).select(subnormal, (magnitude < _INFINITY).select(normal, special))
    return unsigned.binary("or", bits.binary("and", 0x8000).binary("shl", 16)).convert("bitcast", F32)


def _narrowed(x: Vec) -> Vec:
    """Ties go to even."""
    magnitude = x.intrinsic("fabs")
    bits = magnitude.convert("bitcast", I32)
    is_odd = bits.binary("lshr", _SHIFT).binary("and", 1)
    normal = bits.binary("add", (1 << (_SHIFT - 1)) - 1 - _REBIAS).binary("add", is_odd).binary("lshr", _SHIFT)
    # The last place of 0.5 is that of a subnormal float16, so the sum does the rounding.
    subnormal = (magnitude + 0.5).convert("bitcast", I32).binary("and", 0xFFFF)
    unsigned = (magnitude < 2.0**-14).select(subnormal, normal.at_most(_INFINITY))
    unsigned = x.compare("ne", x).select(bits.lift(_QUIET_NAN), unsigned)
    return unsigned.binary("or", x.convert("bitcast", I32).binary("lshr", 16).binary("and", 0x8000)).cast(U16)


@CpuKernel
def convert_float16(k: KernelCode, source: Pointer, target: Pointer, count: Int) -> None:
    """One is float32 and the other uint16."""
    convert = _widened if source.dtype == U16 else _narrowed
    for item in k.items(ceil_div(count, _ITEM), count * 8 // k.lanes):
        first = item * _ITEM
        for offset, span in k.vectors((count - first).at_most(_ITEM)):
            (target + first + offset).store(convert((source + first + offset).load(span)), span)
