"""Get the machine code of generated functions: from the disk cache, or else from LLVM on several threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from newir.kernels.cpu import cache as disk
from newir.kernels.cpu import interpreter, llvm, loader, scheduler
from newir.kernels.cpu.fingerprint import generator_fingerprint
from newir.kernels.cpu.linker import link
from newir.kernels.cpu.loader import Image
from newir.kernels.cpu.target import Target
from newir.support.limits import check_deadline
from newir.support.threads import for_each_on_threads

_SYMBOL = "generated"
_MOST_THREADS = 8  # writing a kernel's IR holds the GIL, and takes about an eighth of its time


class Function(Protocol):
    """What can write the LLVM IR of one function. Equal ones write the same."""

    @property
    def identity(self) -> str:
        """Tells it from every other, in any process."""

    def text(self, symbol: str, target: Target) -> str: ...


class Plain(NamedTuple):
    """A function that has no settings."""

    identity: str
    generate: Callable[[str, Target], str]

    def text(self, symbol: str, target: Target) -> str:
        return self.generate(symbol, target)


#: In the order of the fields of `workers.Runtime`.
RUNTIME = (Plain("interpreter", interpreter.interpreter), Plain("worker", scheduler.worker))

_loaded: dict[tuple[Function, Target], int] = {}


def addresses(functions: Sequence[Function], target: Target, threads: int = 1) -> list[int]:
    """Of their code in this process."""
    missing = [function for function in dict.fromkeys(functions) if (function, target) not in _loaded]
    if missing:
        for function, address in zip(missing, loader.load(images(missing, target, threads))):
            _loaded[function, target] = address
    return [_loaded[function, target] for function in functions]


def images(functions: Sequence[Function], target: Target, threads: int = 1) -> list[Image]:
    """Their code. Each is cached as soon as it is compiled, so a run that is stopped at its timeout loses no work."""
    with llvm.llvm_lock:
        keys = [_key(function, target) for function in functions]
        stored = {key: disk.load(key) for key in keys}
        missing = {key: function for key, function in zip(keys, functions) if stored[key] is None}

        def texts() -> Iterator[tuple[str, str]]:
            for key, function in missing.items():
                check_deadline()
                yield key, function.text(_SYMBOL, target)

        def compile_one(key_and_text: tuple[str, str]) -> None:
            key, text = key_and_text
            stored[key] = code = link(llvm.compile_object(text, target.machine), _SYMBOL).to_bytes()
            disk.store(key, code)

        if missing:
            llvm.binding()
            for_each_on_threads(compile_one, texts(), min(threads, len(missing), _MOST_THREADS))
    return [Image.from_bytes(stored[key] or b"") for key in keys]


def _key(function: Function, target: Target) -> str:
    is_hidden = generator_fingerprint() is None  # then only what it writes can tell one generator from another
    return key_of(function.text(_SYMBOL, target) if is_hidden else function.identity, target)


def key_of(identity: str, target: Target) -> str:
    """A name for the cache that changes with the generator's code, LLVM and the target."""
    return disk.key_for(f"{generator_fingerprint()} {llvm.installation()} {target} {identity}")
