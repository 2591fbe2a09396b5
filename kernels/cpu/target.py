"""The processor that kernels are generated for."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache

from newir.kernels.cpu import llvm
from newir.kernels.cpu.processor import ARM, HOST_SYSTEM, TILES, X86, host_processor
from newir.support.errors import DeviceError, OptionError


@dataclass(frozen=True)
class Target:
    """`name` says how weights are packed. `features` are the instructions that code may use, by LLVM's names."""

    name: str
    lanes: int  # float32 in a vector
    registers: int
    cache_bytes: int  # the smallest second-level cache that is common in its class
    architecture: str
    features: tuple[str, ...]
    system: str = HOST_SYSTEM
    #: Of `EXTENSIONS`, those whose products kernels use. One that `features` lacks runs in its portable form.
    extensions: tuple[str, ...] = ()
    #: The model of this machine's processor, for which code is tuned, or nothing if the code is for any of the class.
    #: Tuned code still runs on every processor with the features, so the cache's keys leave this out.
    host: str = field(default="", repr=False)

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def is_x86(self) -> bool:
        return self.architecture == X86

    @property
    def has_avx2(self) -> bool:
        return self.has("avx2")

    @property
    def has_avx512(self) -> bool:
        return self.lanes == 16 and self.has("avx512vl")

    @property
    def machine(self) -> llvm.Machine:
        """Objects are ELF for every system, so only the calling convention differs."""
        features = ",".join(f"+{name}" for name in self.features)
        if self.is_x86:
            triple = "x86_64-pc-windows-elf" if self.system == "windows" else "x86_64-unknown-none-elf"
            cpu = "x86-64-v4" if self.has("avx512vl") else "x86-64-v3" if self.has_avx2 else "x86-64"
            return llvm.Machine(triple, cpu, features, bool(self.host))
        # macOS and Windows keep x18 for themselves, and Windows grows a stack only one page at a time.
        machine = llvm.Machine("aarch64-unknown-none-elf", "generic", f"{features},+reserve-x18", bool(self.host))
        return machine._replace(attributes='"probe-stack"="inline-asm"') if self.system == "windows" else machine


_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sse4.1", "sse4.2", "ssse3")
_AVX512 = (*_AVX2, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

#: The best first.
TARGETS = {
    "avx512": Target("avx512", 16, 32, 1 << 20, X86, _AVX512),
    "avx2": Target("avx2", 8, 16, 1 << 19, X86, _AVX2),
    "sse2": Target("sse2", 4, 16, 1 << 18, X86, ()),
    "neon": Target("neon", 4, 32, 1 << 19, ARM, ("neon",)),
}
#: The instructions for products of narrow types that a class may have besides, each with LLVM's name for it.
EXTENSIONS = {
    "avx512": {"vnni": "avx512vnni", "bf16": "avx512bf16", "amx": TILES},
    "avx2": {"vnni": "avxvnni"},
    "sse2": {},
    "neon": {"dotprod": "dotprod"},
}

_chosen: ContextVar[Target | None] = ContextVar("target", default=None)


def named_target(spec: str, option: str = "NEWIR_CPU_TARGET") -> Target:
    """A class and any extensions of it, as in "avx512+vnni", with the instructions of them all."""
    name, *extensions = spec.split("+")
    if name not in TARGETS or not EXTENSIONS[name].keys() >= {*extensions}:
        known = ", ".join(each + "".join(f"[+{extension}]" for extension in EXTENSIONS[each]) for each in TARGETS)
        raise OptionError(f"{option} must be one of {known}, got {spec!r}")
    wanted = {extension: feature for extension, feature in EXTENSIONS[name].items() if extension in extensions}
    return replace(TARGETS[name], features=(*TARGETS[name].features, *wanted.values()), extensions=tuple(wanted))


def host_class() -> str:
    """The best class that this machine's processor runs, with all its extensions, as `named_target` takes it."""
    host = host_processor()
    for name, target in TARGETS.items():
        if host.runs(target.architecture, target.features):
            return "+".join([name, *(each for each, feature in EXTENSIONS[name].items() if feature in host.features)])
    raise DeviceError(f"there are no kernels for {host.architecture} processors")


@contextmanager
def compiling_for(target: Target) -> Iterator[None]:
    """Make this the current target inside a `with` block. It may be another machine's, so nothing is to be run."""
    token = _chosen.set(target)
    try:
        yield
    finally:
        _chosen.reset(token)


def current_target() -> Target | None:
    """The host's, or the class that NEWIR_CPU_TARGET names. None if kernels cannot be generated here."""
    return _chosen.get() or _target(os.environ.get("NEWIR_CPU_TARGET", ""))


@cache
def _target(spec: str) -> Target | None:
    named = named_target(spec) if spec else None
    try:
        own = named_target(host_class())
        llvm.require_usable()
    except DeviceError as error:
        warnings.warn(f"{error}, so newir runs on its slower NumPy kernels", stacklevel=2)
        return None
    host = host_processor()
    if named and host.runs(named.architecture, named.features):
        return replace(named, host=host.model)
    # Any host can run another class's vector width, tile sizes and products, in its own instructions.
    features = tuple(sorted(host.features))
    return replace(named or own, architecture=host.architecture, features=features, host=host.model)
