"""Which passes make a program compute in narrow types, by its options and the processor."""

from __future__ import annotations

import sys
import warnings
from functools import cache

from newir.executor.backends.cpu.backend import CpuBackend
from newir.executor.backends.gpu.card import lacks_tensor_cores
from newir.executor.backends.protocol import Backend
from newir.executor.backends.references import ReferenceBackend
from newir.executor.compiler.fusion.bfloat16 import use_bfloat16
from newir.executor.compiler.fusion.float16 import widen_halves
from newir.executor.compiler.fusion.quantizers import forget_weight_scales, rewrite_quantizers
from newir.executor.runtime.frame import Weights
from newir.executor.runtime.store import ParameterStore
from newir.ir.core import Program, Value
from newir.ir.passes.manager import Pass
from newir.ir.runtime.transfer import HOST
from newir.ir.types import Array
from newir.kernels.cpu.dots import DOTS, integer_dot
from newir.kernels.cpu.target import Target
from newir.kernels.windows import DotName

#: `auto` takes the one type that has both the range of float32 and the digits of float16.
_GPU_DOTS: dict[str, DotName] = {"tf32": "tf32", "float16": "f16", "bfloat16": "bf16", "auto": "tf32"}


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
    return [] if isinstance(backend, ReferenceBackend) else [widen_halves]


def narrowing_passes(backend: Backend, precision: str) -> list[Pass]:
    """They come last."""
    if _why_float32(backend, precision):
        return []
    if isinstance(backend, CpuBackend):
        return [use_bfloat16]
    from newir.executor.compiler.fusion.tensor_cores import tensor_core_pass

    return [tensor_core_pass(_GPU_DOTS[precision])]


def _why_float32(backend: Backend, precision: str) -> str | None:
    if precision == "float32":
        return "it was asked for"
    if isinstance(backend, ReferenceBackend):
        return "only generated kernels have another"
    if not isinstance(backend, CpuBackend):
        return "this GPU is older than compute capability 8.0" if lacks_tensor_cores(backend.device) else None
    if precision in ("tf32", "float16"):
        return "only a GPU has that"
    if not {"bf16", "amx"} & {*backend.cpu.extensions}:
        return "this processor does not have AVX-512's bfloat16 products"
    if precision == "auto" and not _bfloat16_is_faster(backend.cpu):
        return "this processor's bfloat16 products are not known to be faster"
    return None


def _bfloat16_is_faster(target: Target) -> bool:
    """It is on AMD's Zen. Intel's cores issue the instruction at most half as often as a float32 one."""
    return target.host.startswith("AuthenticAMD")


def announce(backend: Backend, precision: str) -> None:
    """Say what `auto` chose, or warn that a narrow type cannot be had."""
    why = _why_float32(backend, precision)
    if precision == "auto":
        narrow = "bfloat16 (this processor's" if backend.device == HOST else "tf32 (this GPU's"
        _say_once(f"float32 ({why})" if why else f"{narrow} products are faster in it)")
    elif precision != "float32" and why:
        warnings.warn(f"the precision is float32, and not {precision}: {why}", stacklevel=1)


@cache
def _say_once(choice: str) -> None:
    print(f"newir: the precision 'auto' is {choice}", file=sys.stderr)
