"""Compiling, linking and loading, for this machine and for the others."""

import ctypes
import math
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

import newir
from newir.demo import MODEL
from newir.kernels.cpu import jit, llvm, loader
from newir.kernels.cpu.processor import SYSTEMS, host_processor
from newir.kernels.cpu.target import TARGETS, current_target
from newir.support.limits import time_limit
from newir.support.threads import for_each_on_threads


def with_tables_and_imports(symbol, target):
    """It has a jump table, constants, a frame of several pages, and calls to the C library."""
    cases = range(8)
    return "\n".join(
        [
            "declare double @cos(double)",
            "declare double @atan2(double, double)",
            f"define double @{symbol}(i64 %case, double %x) nounwind {{",
            "%frame = alloca [20000 x i8]",
            "%byte = getelementptr i8, ptr %frame, i64 %case",
            "store volatile i8 0, ptr %byte",
            f"switch i64 %case, label %other [{' '.join(f'i64 {n}, label %b{n}' for n in cases)}]",
            *(f"b{n}:\n%r{n} = call double @atan2(double %x, double {n}.125)\nret double %r{n}" for n in cases),
            "other:\n%c = call double @cos(double %x)\nret double %c\n}",
        ]
    )


def constants(count):
    """Functions that no process has compiled."""
    first = time.time_ns()
    texts = {f"{n}": f"define i64 @NAME() {{ ret i64 {n} }}" for n in range(first, first + count)}
    return [jit.Plain(n, lambda symbol, _, text=text: text.replace("NAME", symbol)) for n, text in texts.items()]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NEWIR_CACHE_DIR", str(tmp_path))


def test_linked_code_runs_wherever_it_is_put():
    (image,) = jit.images([jit.Plain("tables", with_tables_and_imports)], current_target())
    for padding in (1, 1000, 4000):
        moved = image._replace(code=bytes(64 * padding) + image.code, entry=64 * padding + image.entry)
        function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_double)(*loader.load([moved]))
        want = [*(math.atan2(0.5, n + 0.125) for n in range(8)), math.cos(0.5)]
        assert [function(case, 0.5) for case in range(9)] == pytest.approx(want, rel=1e-15)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("name", ["sse2", "neon"])
def test_it_links_for_every_system(name, system):
    target = replace(TARGETS[name], system=system)
    (image,) = jit.images([jit.Plain("tables", with_tables_and_imports)], target)
    probes = ("__chkstk",) if (name, system) == ("sse2", "windows") else ()
    assert image.imports == (*probes, "atan2", "cos")
    assert loader.Image.from_bytes(image.to_bytes()) == image


def test_a_function_that_the_system_lacks_is_named():
    with pytest.raises(newir.DeviceError, match="calls no_such_function"):
        loader.load([loader.Image(bytes(16), 0, ("no_such_function",))])


@pytest.mark.skipif(host_processor().architecture != "x86_64", reason="LLVM may not see an Arm processor's features")
def test_the_processor_has_the_features_that_llvm_sees():
    from newir.kernels.cpu.processor import _X86_FEATURES

    seen = llvm.binding().get_host_cpu_features()
    assert host_processor().features == {name for name in _X86_FEATURES if seen[name]}


def test_threads_compile_at_the_same_time(monkeypatch):
    both, compile_object = threading.Barrier(2, timeout=120), llvm.compile_object
    monkeypatch.setattr(llvm, "compile_object", lambda *args: (both.wait(), compile_object(*args))[1])
    functions = constants(6)
    found = [ctypes.CFUNCTYPE(ctypes.c_int64)(address)() for address in jit.addresses(functions, current_target(), 2)]
    assert found == [int(function.identity) for function in functions]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_timeout_stops_compiling(threads, monkeypatch):
    compiled, compile_object = [], llvm.compile_object
    monkeypatch.setattr(llvm, "compile_object", lambda *args: compiled.append(args) or compile_object(*args))
    monkeypatch.setattr("newir.support.limits.monotonic", lambda: len(compiled))  # each takes a second
    with pytest.raises(newir.RunTimeoutError), time_limit(2.5):
        jit.images(constants(20), current_target(), threads)
    assert 3 <= len(compiled) <= 4


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_begins_no_more_work_and_waits_for_the_rest():
    begun, ended = [], []

    def work(item):
        begun.append(item)
        if item == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)
        ended.append(item)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            for_each_on_threads(work, iter(range(5000)), 2)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert len(begun) == len(ended) < 5000


def test_a_warm_start_does_not_load_llvm():
    script = (
        "import sys, numpy, newir; newir.load_model(sys.argv[1]).run({'image': numpy.ones((1, 1, 8, 8), 'f4')});"
        "print('llvmlite.binding' in sys.modules)"
    )
    command = [sys.executable, "-c", script, os.fspath(MODEL)]
    assert [subprocess.check_output(command, text=True).strip() for _ in range(2)] == ["True", "False"]
