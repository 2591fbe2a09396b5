"""Which passes make a program compute in narrow types, by its options and the processor."""

from __future__ import annotations

import sys
import warnings
from functools import cache

from newir.executor.backends.cpu.backend import CpuBackend
from newir.executor.backends.protocol import Backend
from newir.executor.compiler.fusion.bfloat16 import use_bfloat16
from newir.executor.compiler.fusion.float16 import widen_halves
from newir.executor.compiler.fusion.integer_layers import fold_quantizers
from newir.executor.compiler.fusion.quantizers import forget_weight_scales, rewrite_quantizers
from newir.executor.runtime.frame import Weights
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program, Value
from newir.ir.passes.manager import Pass
from newir.ir.types import Array
from newir.kernels.cpu.dots import DOTS, integer_dot
from newir.kernels.cpu.target import Target


def quantizer_passes(backend: Backend, parameters: ParameterStore | None) -> list[Pass]:
    """They come before quantisers are decomposed. `parameters` are a model's own, which nothing else sees or writes."""
    passes: list[Pass] = [forget_weight_scales] if parameters else []
    dot = integer_dot(backend.cpu) if isinstance(backend, CpuBackend) else None
    if dot is None:
        return passes

    def read(weight: Value) -> Array:
        assert parameters is not None
        return Weights(parameters)[weight]

    def hold_levels_in_integers(program: Program) -> None:
        rewrite_quantizers(program, DOTS[dot].given, read if parameters else None)

    return [*passes, hold_levels_in_integers]


def widening_passes(backend: Backend) -> list[Pass]:
    """They come after `decompose`, which shows the layers within composite ops."""
    return [widen_halves] if isinstance(backend, CpuBackend) else []


def folding_passes(backend: Backend) -> list[Pass]:
    """They come before `fold_affine`."""
    return [fold_quantizers] if isinstance(backend, CpuBackend) else []


def bfloat16_passes(backend: Backend, precision: str) -> list[Pass]:
    """They come last."""
    return [] if _why_float32(backend, precision) else [use_bfloat16]


def _why_float32(backend: Backend, precision: str) -> str | None:
    if precision == "float32":
        return "it was asked for"
    if not isinstance(backend, CpuBackend):
        return "only the CPU's generated kernels have bfloat16"
    if "bf16" not in backend.cpu.extensions:
        return "this processor does not have AVX-512's bfloat16 products"
    if precision == "auto" and not _bfloat16_is_faster(backend.cpu):
        return "this processor's bfloat16 products are not known to be faster"
    return None


def _bfloat16_is_faster(target: Target) -> bool:
    """It is on AMD's Zen. Intel's cores issue the instruction at most half as often as a float32 one."""
    return target.host.startswith("AuthenticAMD")


def announce(backend: Backend, precision: str) -> None:
    """Say what `auto` chose, or warn that bfloat16 cannot be had."""
    why = _why_float32(backend, precision)
    if precision == "auto":
        _say_once(f"float32 ({why})" if why else "bfloat16 (this processor's products are faster in it)")
    elif precision == "bfloat16" and why:
        warnings.warn(f"the precision is float32, and not bfloat16: {why}", stacklevel=1)


@cache
def _say_once(choice: str) -> None:
    print(f"newir: the precision 'auto' is {choice}", file=sys.stderr)
