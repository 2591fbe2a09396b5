"""What this machine's processor can do, found without LLVM. Features have LLVM's names."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from newir.kernels.cpu.loader import Image, c_function, load

X86, ARM = "x86_64", "aarch64"
TILES = "amx-bf16"
SYSTEMS = ("linux", "windows", "macos")
#: The other kinds of Unix call functions as Linux does.
HOST_SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


class Processor(NamedTuple):
    architecture: str
    features: frozenset[str]
    #: Tells apart the models whose timings differ.
    model: str

    def runs(self, architecture: str, features: Collection[str]) -> bool:
        """Whether it can run code that uses these."""
        has_all = architecture == self.architecture and self.features.issuperset(features)
        return has_all and (TILES not in features or may_use_tiles())


@cache
def host_processor() -> Processor:
    """Its architecture is the process's, which an emulator may be running. Only `X86` and `ARM` have features."""
    if sys.maxsize < 2**32:
        return Processor("32-bit", frozenset(), "")
    if sys.platform == "win32":
        machine = ARM if "ARM64" in sys.version else X86
    else:
        machine = os.uname().machine
    if machine in (X86, "amd64"):
        return _x86()
    return _arm() if machine in (ARM, "arm64") else Processor(machine, frozenset(), "")


# x86-64

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x80000001
_HAS_XGETBV = 27  # a bit of leaf 1's ECX
_YMM, _ZMM, _TMM = 0x06, 0xE6, 0x60000  # the registers that the system must save, as bits of XCR0
#: CPUID's leaf, subleaf, register and bit, and the registers that the feature needs.
_X86_FEATURES = {
    "ssse3": (1, 0, _ECX, 9, 0),
    "fma": (1, 0, _ECX, 12, _YMM),
    "sse4.1": (1, 0, _ECX, 19, 0),
    "sse4.2": (1, 0, _ECX, 20, 0),
    "movbe": (1, 0, _ECX, 22, 0),
    "popcnt": (1, 0, _ECX, 23, 0),
    "avx": (1, 0, _ECX, 28, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "bmi": (7, 0, _EBX, 3, 0),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512cd": (7, 0, _EBX, 28, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512bf16": (7, 1, _EAX, 5, _ZMM),
    TILES: (7, 0, _EDX, 22, _TMM),
    "lzcnt": (_EXTENDED, 0, _ECX, 5, 0),
    "prfchw": (_EXTENDED, 0, _ECX, 8, 0),
}
_CPUID, _XGETBV = "0fa2", "0f01d0"


def _execute(instruction: str, eax: int, ecx: int) -> list[int]:
    """The four registers, after one instruction."""
    code = (
        "4989c8" if sys.platform == "win32" else "4989f8",  # mov r8, the first argument
        "4989d9",  # mov r9, rbx
        "418b00 418b4808",  # mov eax, [r8]; mov ecx, [r8 + 8]
        instruction,
        "418900 41895804 41894808 4189500c",  # store eax, ebx, ecx and edx at r8
        "4c89cb c3",  # mov rbx, r9; ret
    )
    (address,) = load([Image(bytes.fromhex("".join(code)), 0)])
    registers = (ctypes.c_uint32 * 4)(eax, 0, ecx, 0)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)(registers)
    return list(registers)


def _x86() -> Processor:
    highest, ebx, ecx, edx = _execute(_CPUID, 0, 0)
    vendor = struct.pack("<3I", ebx, edx, ecx).decode(errors="replace")
    leaves = {(leaf, 0): _execute(_CPUID, leaf, 0) for leaf in (1, _EXTENDED)}
    leaves[7, 0] = _execute(_CPUID, 7, 0) if highest >= 7 else [0] * 4
    leaves[7, 1] = _execute(_CPUID, 7, 1) if leaves[7, 0][_EAX] >= 1 else [0] * 4
    saved = _execute(_XGETBV, 0, 0)[_EAX] if leaves[1, 0][_ECX] >> _HAS_XGETBV & 1 else 0
    if sys.platform == "darwin" and saved & _YMM == _YMM:  # it saves a thread's ZMM registers from their first use
        saved |= _ZMM
    features = frozenset(
        name
        for name, (leaf, subleaf, register, bit, needed) in _X86_FEATURES.items()
        if leaves[leaf, subleaf][register] >> bit & 1 and saved & needed == needed
    )
    return Processor(X86, features, f"{vendor} {leaves[1, 0][_EAX]:x}")


_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


@cache
def may_use_tiles() -> bool:
    """Ask Linux for AMX's registers. Every signal stack must then be larger, so it is asked only when need be."""
    if sys.platform != "linux":
        return sys.platform == "win32"
    syscall = ctypes.CFUNCTYPE(*[ctypes.c_long] * 4)(c_function("syscall"))
    return bool(syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA) == 0)


# AArch64

_AT_HWCAP, _AT_HWCAP2 = 16, 26
#: The entry and bit of Linux's auxiliary vector, and the name of macOS's sysctl.
_ARM_FEATURES = {
    "dotprod": (_AT_HWCAP, 20, b"hw.optional.arm.FEAT_DotProd"),
    "i8mm": (_AT_HWCAP2, 13, b"hw.optional.arm.FEAT_I8MM"),
    "bf16": (_AT_HWCAP2, 14, b"hw.optional.arm.FEAT_BF16"),
}


def _arm() -> Processor:
    features = frozenset(name for name, where in _ARM_FEATURES.items() if _arm_has(*where))
    model = ARM
    with suppress(OSError), open("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") as file:
        model = file.read().strip()
    return Processor(ARM, features | {"neon"}, model)


def _arm_has(entry: int, bit: int, sysctl: bytes) -> bool:
    if sys.platform == "darwin":
        answer = ctypes.c_int()
        size = ctypes.c_size_t(ctypes.sizeof(answer))
        ctypes.CDLL(None).sysctlbyname(sysctl, ctypes.byref(answer), ctypes.byref(size), None, ctypes.c_size_t())
        return bool(answer)
    if sys.platform != "linux":
        return False
    return bool(ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(c_function("getauxval"))(entry) >> bit & 1)
