"""The generated code that shares a launch's chunks among threads.

The caller deals each thread a range of chunks, as one word `end << 32 | next`. A thread claims chunks by adding to
its own word, so it keeps to its own part of the data, and then to the others' words, so a slow or sleeping thread
holds nobody up. A launch cannot end while a claimed chunk is unfinished, so whoever holds a claim may read the job.

Two pairs of atomics order all the rest, as Arm needs. The caller writes the job and then releases the claims, which a
thread acquires as it adds to one. A thread writes its results and then releases its count of finished chunks, which
the caller acquires before it goes on. Each addition continues the release sequence of those before it.
"""

from __future__ import annotations

from typing import NamedTuple

from newir.kernels.cpu.bytecode import POOL_LINE, POOL_SHARED_LINES, SPINS_PER_YIELD, PoolWord
from newir.kernels.cpu.code import Code, Variable
from newir.kernels.cpu.target import Target
from newir.kernels.cpu.values import Bool, Index, Int, Pointer

# The rest of a pool's state, in int64 words.
_JOB = range(POOL_LINE, POOL_LINE + 6)
_FUNCTION, _ITEMS, _CHUNKS, _ARGUMENTS, _SCRATCH, _SCRATCH_STRIDE = _JOB
_DONE = 2 * POOL_LINE
_RUNNING = 3 * POOL_LINE
_CLAIMS = POOL_SHARED_LINES * POOL_LINE

_HALF = 1 << 32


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
    for is_time in k.either((spins % SPINS_PER_YIELD).equals(SPINS_PER_YIELD - 1)):
        if is_time:
            k.assign(f"call i32 {state.pointer(PoolWord.YIELD).name}()")
        elif k.target.is_x86:
            k.emit(k.call("void", "llvm.x86.sse2.pause"))
        else:
            k.emit(k.call("void", "llvm.aarch64.hint", "i32 1"))


def _first_chunk(thread: Int, chunks: Int, threads: Int) -> Int:
    return (thread * chunks + threads - 1) // threads


def _drain(k: Code, state: Pointer, thread: Int) -> None:
    threads = state[PoolWord.THREADS]
    finished = Variable(k.int(0))
    for distance in k.range(0, threads):
        owner = (thread + distance) % threads
        word = _CLAIMS + owner * POOL_LINE
        for again in k.repeat():
            again.value = _has_work(_load(state, word))
            with k.when(again.value):
                claims = _add(state, word, 1)
                with k.when(_has_work(claims)):
                    items, chunks = state[_ITEMS], state[_CHUNKS]
                    chunk = claims % _HALF
                    scratch = state.pointer(_SCRATCH) + thread * state[_SCRATCH_STRIDE]
                    begin, end = chunk * items // chunks, (chunk + 1) * items // chunks
                    function = state.pointer(_FUNCTION)
                    arguments = state.pointer(_ARGUMENTS)
                    k.emit(f"call void {function.name}({arguments}, {begin}, {end}, {scratch})")
                    finished.value += 1
    with k.when(finished.value > 0):
        _add(state, _DONE, finished.value)


def set_running(state: Pointer, is_running: bool) -> None:
    """While a program runs, the workers do not go to sleep."""
    _store(state, _RUNNING, int(is_running))


def share(k: Code, state: Pointer, job: Job) -> None:
    """Run a job with the workers' help, to its end."""
    threads = state[PoolWord.THREADS]
    chunks = job.chunks
    for word, field in enumerate(job, _FUNCTION):
        k.emit(f"store {field}, {state.word(word)}")
    goal = _load(state, _DONE) + chunks
    for thread in k.range(0, threads):
        first, last = (_first_chunk(each, chunks, threads) for each in (thread, thread + 1))
        _store(state, _CLAIMS + thread * POOL_LINE, last * _HALF + first)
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
    state = Pointer(k, "%state")
    thread = Int(k, "i64", "%thread")
    spins = Variable(k.int(0))
    for again in k.repeat():
        for has_work in k.either(_has_work(_load(state, _CLAIMS + thread * POOL_LINE))):
            if has_work:
                _drain(k, state, thread)
                spins.value = k.int(0)
            else:
                _relax(k, state, spins.value)
                spins.value = (_load(state, _RUNNING) > 0).select(spins.value % SPINS_PER_YIELD, spins.value) + 1
        again.value = (spins.value < state[PoolWord.PATIENCE]) | (_load(state, _RUNNING) > 0)
    return k.finish(symbol, state, thread)
