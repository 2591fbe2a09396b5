"""The processor that kernels are generated for."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, replace
from functools import cache

from newir.support.errors import OptionError
from newir.support.locks import fork_barrier

#: Held for every use of LLVM. A child forked in the middle of its import, or of a compile, would hang.
llvm_lock = fork_barrier()


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    lanes: int  # float32 in a vector
    registers: int
    cache_bytes: int  # the smallest second-level cache that is common in its class
    triple: str = "x86_64-unknown-linux-gnu"
    cpu: str = ""
    features: str = ""
    host: str = ""  # the model of processor, on which timings depend

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def has_avx512(self) -> bool:
        return self.cpu == "x86-64-v4" or (self.lanes == 16 and "+avx512vl" in self.features)


TARGETS = {
    "avx512": Target("avx512", 16, 32, 1 << 20, cpu="x86-64-v4"),
    "avx2": Target("avx2", 8, 16, 1 << 19, cpu="x86-64-v3"),
    "sse2": Target("sse2", 4, 16, 1 << 18, cpu="x86-64"),
    "neon": Target("neon", 4, 32, 1 << 19, "aarch64-unknown-linux-gnu", "generic", "+neon"),
}
_NEEDS = {"avx512": ("avx512f", "avx512vl", "avx512bw", "avx512dq"), "avx2": ("avx2", "fma", "bmi2"), "sse2": ()}


def current_target() -> Target | None:
    """The host's, or the class that NEWIR_CPU_TARGET names. None if LLVM cannot run here."""
    return _target(os.environ.get("NEWIR_CPU_TARGET", ""))


@cache
def _target(name: str) -> Target | None:
    if name and name not in TARGETS:
        raise OptionError(f"NEWIR_CPU_TARGET must be one of {', '.join(TARGETS)}, got {name!r}")
    try:
        with llvm_lock:
            import llvmlite.binding as llvm

            llvm.check_jit_execution()
            triple, host, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    except (ImportError, OSError, RuntimeError) as error:
        warnings.warn(f"llvmlite cannot be used ({error}), so newir runs on its slower NumPy kernels", stacklevel=2)
        return None
    able = [each for each, needs in _NEEDS.items() if all(map(features.get, needs))] if triple.startswith("x86") else []
    if name in able:
        return replace(TARGETS[name], triple=triple, host=host)
    # Any host can run another class's vector width and tile sizes, in its own instructions.
    like = TARGETS[name or (able[0] if able else "neon")]
    return replace(like, triple=triple, host=host, cpu=host, features=features.flatten())
