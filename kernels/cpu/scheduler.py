"""The generated code that shares a launch's chunks among threads.

The caller deals each thread a range of chunks, as one word `end << 32 | next`. A thread claims chunks by adding to
its own word, so it keeps to its own part of the data, and then to the others' words, so a slow or sleeping thread
holds nobody up. A launch cannot end while a claimed chunk is unfinished, so whoever holds a claim may read the job.
"""

from __future__ import annotations

from typing import NamedTuple

from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Bool, Index, Int, Pointer

# A pool's state, in int64 words. Words that different threads write are two cache lines apart.
LINE = 16
THREADS, YIELD, PATIENCE = range(3)
_FUNCTION, _ITEMS, _CHUNKS, _ARGUMENTS, _SCRATCH, _SCRATCH_STRIDE = range(LINE, LINE + 6)  # a `Job`
_DONE, _RUNNING, CLAIMS = 2 * LINE, 3 * LINE, 4 * LINE

_HALF = 1 << 32
_SPINS_PER_YIELD = 256


class Job(NamedTuple):
    """One launch. Each thread has `scratch_stride` float32 of the scratch."""

    function: Pointer
    items: Int
    chunks: Int
    arguments: Pointer
    scratch: Pointer
    scratch_stride: Int


def _load(state: Pointer, word: Index) -> Int:
    return Int(state.code, "i64", state.code.assign(f"load atomic i64, {state.word(word)} acquire, align 8"))


def _store(state: Pointer, word: Index, value: Index) -> None:
    state.code.emit(f"store atomic {state.code.int(value)}, {state.word(word)} release, align 8")


def _add(state: Pointer, word: Index, amount: Index) -> Int:
    return Int(
        state.code, "i64", state.code.assign(f"atomicrmw add {state.word(word)}, {state.code.int(amount)} acq_rel")
    )


def _has_work(claims: Int) -> Bool:
    return claims % _HALF < claims // _HALF


def _relax(k: Code, state: Pointer, spins: Int) -> None:
    """Now and then give up the core, in case the thread that we wait for needs it."""
    for is_time in k.either((spins % _SPINS_PER_YIELD).equals(_SPINS_PER_YIELD - 1)):
        if is_time:
            k.assign(f"call i32 {state.pointer(YIELD).name}()")
        elif k.target.is_x86:
            k.emit(k.call("void", "llvm.x86.sse2.pause"))
        elif k.target.triple.startswith(("aarch64", "arm64")):
            k.emit(k.call("void", "llvm.aarch64.hint", "i32 1"))


def _drain(k: Code, state: Pointer, thread: Int) -> None:
    threads, finished = state[THREADS], Variable(k.int(0))
    for distance in k.range(0, threads):
        word = CLAIMS + (thread + distance) % threads * LINE
        for again in k.repeat():
            again.value = _has_work(_load(state, word))
            with k.when(again.value):
                claims = _add(state, word, 1)
                with k.when(_has_work(claims)):
                    chunk, items, chunks = claims % _HALF, state[_ITEMS], state[_CHUNKS]
                    scratch = state.pointer(_SCRATCH) + thread * state[_SCRATCH_STRIDE]
                    begin, end = chunk * items // chunks, (chunk + 1) * items // chunks
                    function, arguments = state.pointer(_FUNCTION), state.pointer(_ARGUMENTS)
                    k.emit(f"call void {function.name}({arguments}, {begin}, {end}, {scratch})")
                    finished.value += 1
    with k.when(finished.value > 0):
        _add(state, _DONE, finished.value)


def set_running(state: Pointer, is_running: bool) -> None:
    """While a program runs, the workers do not go to sleep."""
    _store(state, _RUNNING, int(is_running))


def share(k: Code, state: Pointer, job: Job) -> None:
    """Run a job with the workers' help, to its end."""
    threads, chunks = state[THREADS], job.chunks
    for word, field in enumerate(job, _FUNCTION):
        k.emit(f"store {field}, {state.word(word)}")
    goal = _load(state, _DONE) + chunks
    for thread in k.range(0, threads):
        first, last = ((each * chunks + threads - 1) // threads for each in (thread, thread + 1))
        _store(state, CLAIMS + thread * LINE, last * _HALF + first)
    _drain(k, state, k.int(0))
    spins = Variable(k.int(0))
    for again in k.repeat():
        again.value = _load(state, _DONE) < goal
        with k.when(again.value):
            _relax(k, state, spins.value)
            spins.value += 1


def worker(symbol: str, target: Target) -> str:
    """`void work(int64 *state, int64 thread)`. Returns once no program has been running for PATIENCE spins."""
    k = Code(target)
    state, thread = Pointer(k, "%state"), Int(k, "i64", "%thread")
    spins = Variable(k.int(0))
    for again in k.repeat():
        for has_work in k.either(_has_work(_load(state, CLAIMS + thread * LINE))):
            if has_work:
                _drain(k, state, thread)
                spins.value = k.int(0)
            else:
                _relax(k, state, spins.value)
                spins.value = (_load(state, _RUNNING) > 0).select(spins.value % _SPINS_PER_YIELD, spins.value) + 1
        again.value = (spins.value < state[PATIENCE]) | (_load(state, _RUNNING) > 0)
    return k.finish(symbol, state, thread)
