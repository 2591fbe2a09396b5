"""Turn generated LLVM IR into functions in this process, through the disk cache."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from newir.kernels.cpu import cache as disk
from newir.kernels.cpu.fingerprint import generator_fingerprint
from newir.kernels.cpu.target import Target, llvm_lock

_loaded: dict[str, int] = {}


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm


def _new_machine(target: Target) -> Any:
    maker = _llvm().Target.from_triple(target.triple)
    return maker.create_target_machine(cpu=target.cpu, features=target.features, opt=2, jit=True)


_machine = cache(_new_machine)


@cache
def _engine(target: Target) -> Any:
    llvm = _llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(target))
    engine._dispose = lambda: None  # workers may still be inside its code when the interpreter exits
    return engine


def compile_object(text: str, target: Target) -> bytes:
    """The IR is already vectorised and unrolled, so it only needs its variables put in registers."""
    llvm, machine = _llvm(), _machine(target)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def key_of(identity: str, target: Target) -> str:
    """A name for the cache that changes with the generator's code, LLVM and the target."""
    return disk.key_for(f"{generator_fingerprint()} {_llvm().llvm_version_info} {target} {identity}")


def function_address(identity: str, target: Target, generate: Callable[[str], str]) -> int:
    """`generate(symbol)` gives the IR of the function that `identity` describes. It is called on a cache miss."""
    with llvm_lock:
        if generator_fingerprint() is None:  # then only what it writes can tell one generator from another
            identity = generate("kernel")
        symbol = key_of(identity, target)
        if symbol not in _loaded:
            if (code := disk.load(symbol)) is None:
                disk.store(symbol, code := compile_object(generate(symbol), target))
            engine = _engine(target)
            engine.add_object_file(_llvm().ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[symbol] = engine.get_function_address(symbol)
        return _loaded[symbol]
