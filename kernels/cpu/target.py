"""The processor that kernels are generated for."""

from __future__ import annotations

import ctypes
import os
import sys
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
    #: Of `EXTENSIONS`, those whose products kernels use. One that `features` lacks runs in its portable form.
    extensions: tuple[str, ...] = ()

    def has(self, feature: str) -> bool:
        """Whether code may use an instruction set, by LLVM's name, that is not part of any class."""
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def has_avx2(self) -> bool:
        return self.cpu in ("x86-64-v3", "x86-64-v4") or self.has("avx2")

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
#: The instructions for products of narrow types that a class may have besides, each with LLVM's name for it.
EXTENSIONS = {
    "avx512": {"vnni": "avx512vnni", "bf16": "avx512bf16"},
    "avx2": {"vnni": "avxvnni"},
    "sse2": {},
    "neon": {"dotprod": "dotprod"},
}
_AT_HWCAP = 16
_HWCAP_DOTPROD = 1 << 20


def named_target(spec: str) -> Target:
    """A class and any extensions of it, as in "avx512+vnni", with the instructions of them all."""
    name, *extensions = spec.split("+")
    if name not in TARGETS or not EXTENSIONS[name].keys() >= {*extensions}:
        known = ", ".join(each + "".join(f"[+{extension}]" for extension in EXTENSIONS[each]) for each in TARGETS)
        raise OptionError(f"NEWIR_CPU_TARGET must be one of {known}, got {spec!r}")
    wanted = {extension: feature for extension, feature in EXTENSIONS[name].items() if extension in extensions}
    features = [TARGETS[name].features, *(f"+{feature}" for feature in wanted.values())]
    return replace(TARGETS[name], features=",".join(filter(None, features)), extensions=tuple(wanted))


def _arm_has_dot_product() -> bool:
    """LLVM does not list it among the host's features."""
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_DOTPROD)
    return sys.platform == "darwin"


def current_target() -> Target | None:
    """The host's, or the class that NEWIR_CPU_TARGET names. None if LLVM cannot run here."""
    return _target(os.environ.get("NEWIR_CPU_TARGET", ""))


@cache
def _target(spec: str) -> Target | None:
    named = named_target(spec) if spec else None
    try:
        with llvm_lock:
            import llvmlite.binding as llvm

            llvm.check_jit_execution()
            triple, host, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    except (ImportError, OSError, RuntimeError) as error:
        warnings.warn(f"llvmlite cannot be used ({error}), so newir runs on its slower NumPy kernels", stacklevel=2)
        return None
    able = [each for each, needs in _NEEDS.items() if all(map(features.get, needs))] if triple.startswith("x86") else []
    if triple.startswith(("aarch64", "arm64")):
        features["dotprod"] = _arm_has_dot_product()
    name = named.name if named else able[0] if able else "neon"
    present = [extension for extension, feature in EXTENSIONS[name].items() if features.get(feature)]
    if named and name in able and {*named.extensions} <= {*present}:
        return replace(named, triple=triple, host=host)
    # Any host can run another class's vector width, tile sizes and products, in its own instructions.
    like = named or named_target("+".join([name, *present]))
    return replace(like, triple=triple, host=host, cpu=host, features=features.flatten())
