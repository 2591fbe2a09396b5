"""Every use of LLVM. It takes long to import and much memory, so that waits until something must be compiled."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any, NamedTuple

from newir.kernels.cpu import cache as disk
from newir.support.errors import DeviceError
from newir.support.locks import fork_barrier

#: Held by whoever uses LLVM, or has threads use it. A child forked during its import, or a compile, would hang.
llvm_lock = fork_barrier()


class Machine(NamedTuple):
    """What code is compiled for, in LLVM's terms."""

    triple: str
    cpu: str
    features: str
    #: Whether instructions are ordered for this very processor. They run on any that has the features.
    is_tuned: bool
    #: Of every function.
    attributes: str = "nounwind"


_idle_machines: dict[Machine, list[Any]] = {}


@cache
def installation() -> str:
    """Names the release of llvmlite, and so that of LLVM, without loading it."""
    try:
        import llvmlite
    except ImportError as error:
        raise DeviceError(f"llvmlite cannot be used ({error})") from error
    return f"llvmlite {llvmlite.__version__}"


@cache
def binding() -> Any:
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"llvmlite cannot be used ({error})") from error
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm


def require_usable() -> None:
    """Raise `DeviceError` unless LLVM loads. The cache remembers that it does, so that a warm start need not try."""
    with llvm_lock:
        key = disk.key_for(f"{installation()} loads in {sys.prefix}")
        if disk.load(key) is None:
            binding()
            disk.store(key, b"")


def compile_object(text: str, machine: Machine) -> bytes:
    """The IR is already vectorised and unrolled, so it only needs its variables put in registers.

    Threads may call this at once. Each has a context and a target machine to itself.
    """
    llvm = binding()
    idle = _idle_machines.setdefault(machine, [])
    try:
        generator = idle.pop()
    except IndexError:
        generator = _code_generator(machine)
    tuning = f'"tune-cpu"="{llvm.get_host_cpu_name()}"' if machine.is_tuned else ""
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(f"{text}\nattributes #0 = {{ {machine.attributes} {tuning} }}", context) as module,
    ):
        module.triple = machine.triple
        module.data_layout = str(generator.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options()))
        code = _emit_object(generator, module)
    idle.append(generator)
    return code


def _code_generator(machine: Machine) -> Any:
    try:
        maker = binding().Target.from_triple(machine.triple)
    except RuntimeError as error:
        raise DeviceError(f"this build of llvmlite cannot compile for {machine.triple}") from error
    return maker.create_target_machine(machine.cpu, machine.features, opt=2, reloc="pic", codemodel="small")


def _emit_object(generator: Any, module: Any) -> bytes:
    """llvmlite's `emit_object`, without the lock that it holds in every call for the sake of its shared context."""
    ffi = binding().ffi
    unlocked = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if unlocked is None:  # with such an llvmlite, threads take turns
        return bytes(generator.emit_object(module))
    with ffi.OutputString() as problem:
        buffer = unlocked(generator, module, True, problem)
        if not buffer:
            raise RuntimeError(str(problem))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
