"""bfloat16 on AMX: its portable form, and its machine code, on the processor or else on an emulator."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import newir
from newir.compiled import writing
from newir.executor.backends.cpu import backend, native
from newir.executor.compiler.fusion import bfloat16
from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.kernels.cpu import convolution, processor, target
from newir.kernels.cpu.processor import TILES, X86, host_processor
from tests.fences import fence_all_memory
from tests.graphs import Graph
from tests.precision.test_bfloat16 import product, rounded
from tests.programs import assert_same

AMX = "avx512+bf16+amx"
on_x86 = pytest.mark.skipif(host_processor().architecture != X86, reason="AMX is x86's")


def layers():
    """One and two tiles each way, whole and not; an odd depth, gates, shifts, groups, a residual, streamed weights."""
    g = Graph()
    gated = g.multiply(g.input(2, 33, 3, 5), g.input(2, 33, 1, 1, values=np.full((2, 33, 1, 1), 0.5)))
    return g.outputs(
        g.relu(g.conv2d(g.input(2, 5, 9, 7), g.weight(35, 5, 3, 3), paddings=[1, 1], strides=[2, 1])),
        g.conv2d(gated, g.weight(32, 33, 1, 1)),
        g.conv2d(g.input(1, 32, 28, 28), g.weight(24, 32, 3, 3, scale=0.2), paddings=[1, 1]),
        g.conv2d(g.input(2, 64, 7, 5), g.weight(150, 64, 3, 2, scale=0.1), paddings=[2, 0, 0, 1], dilations=[2, 3]),
        g.conv2d(g.input(1, 64, 4, 4), g.weight(96, 32, 1, 1), groups=2),
        g.add(g.matmul(g.input(177, 64), g.weight(64, 112)), g.input(177, 112)),
        g.matmul(g.input(1, 2400), g.weight(2400, 50, scale=0.1)),
        # Shallower than one tile.
        g.conv2d(g.input(1, 3, 9, 11), g.weight(24, 3, 3, 3), paddings=[1, 1], strides=[2, 2]),
        g.matmul(g.input(19, 24), g.weight(24, 25)),
    )


def dots(g):
    program = compile_program(g.program, CompileOptions(precision="bfloat16"))
    return {op.attrs["f"].dot for op in program.walk() if op.name == "kernel.launch" and "f" in op.attrs}


def check_layers():
    g = layers()
    assert dots(g) == {"amx"}
    got = g.run(precision="bfloat16", threads=1)
    assert_same(g.run(precision="bfloat16", threads=3), got, 0, 0)
    assert all(np.abs(narrow - exact).max() > 1e-3 for narrow, exact in zip(got, g.run(enabled=False)))
    residual = {name: array for name, array in g.feed.items() if array.shape == (177, 112)}
    g.feed = {name: rounded(array) for name, array in g.feed.items()} | residual
    g.weights = {name: rounded(array) for name, array in g.weights.items()}
    assert_same(got, g.run(enabled=False), atol=1e-4)
    return got


def pretend(monkeypatch, has_tiles, is_allowed):
    host = host_processor()
    features = host.features | {TILES} if has_tiles else host.features - {TILES}
    monkeypatch.setattr(target, "host_processor", lambda: host._replace(features=features))
    monkeypatch.setattr(target, "_target", target._target.__wrapped__)
    for module in (processor, bfloat16, backend):
        monkeypatch.setattr(module, "may_use_tiles", lambda: is_allowed)
    monkeypatch.setenv("NEWIR_CPU_TARGET", AMX)


def skip_if_refused():
    if TILES in host_processor().features and not processor.may_use_tiles():
        pytest.skip("the system refuses AMX's registers")


def test_layers_round_their_operands_and_nothing_else(use_target):
    """On the real registers, if this machine has them."""
    skip_if_refused()
    use_target(AMX)
    check_layers()


@pytest.mark.parametrize(
    ("shape", "filter", "attrs"),
    [
        ((1, 32, 1, 1), (32, 3, 3), {"paddings": [1, 2]}),
        ((3, 64, 5, 18), (40, 1, 3), {}),
        ((1, 32, 6, 9), (32, 5, 1), {"paddings": [4, 0, 3, 2]}),
        ((1, 32, 41, 150), (33, 3, 3), {"padding_algorithm": "SAME"}),
        ((2, 256, 3, 4), (300, 3, 3), {"paddings": [2, 2], "dilations": [2, 2]}),
        ((0, 32, 4, 4), (32, 2, 2), {}),
    ],
)
def test_shifting_the_image_gives_the_bits_of_gathering_its_windows(use_target, monkeypatch, shape, filter, attrs):
    skip_if_refused()
    use_target(AMX)
    g = Graph()
    y = g.conv2d(g.input(*shape, free=(0, 2, 3)), g.weight(filter[0], shape[1], *filter[1:]), **attrs)
    (plain,) = g.outputs(y).run(enabled=False)
    g.program.output_ops[0].erase()
    g.outputs(g.add(y, g.input(*plain.shape, free=(0, 2, 3))))
    lowered = compile_program(g.program, CompileOptions(precision="bfloat16"))
    assert "cpu.shifted" in [op.attrs.get("kernel") for op in lowered.walk()]
    shifted = [g.run(precision="bfloat16", threads=threads) for threads in (1, 3)]
    monkeypatch.setattr(convolution, "can_shift", lambda f: False)
    assert_same(shifted, [g.run(precision="bfloat16")] * 2, 0, 0)


def emulated(library):
    """In a process of its own, since it takes over the signal of an illegal instruction."""
    emulator = ctypes.CDLL(library)
    emulator.install()
    answers = []
    for has_tiles in (False, True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(native, "_CHUNK_CYCLES", 1)
            fence_all_memory(patch)
            pretend(patch, has_tiles, is_allowed=True)
            answers.append(check_layers())
            assert bool(ctypes.c_long.in_dll(emulator, "products").value) == has_tiles
    assert_same(*answers, 0, 0)
    assert ctypes.c_long.in_dll(emulator, "configured").value == 0


@on_x86
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc")
@pytest.mark.skipif(TILES in host_processor().features, reason="the processor itself runs the test above")
def test_the_machine_code_has_the_bits_of_the_portable_form(tmp_path):
    source, library = Path(__file__).with_name("amx.c"), tmp_path / "amx.so"
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
    script = "import sys, tests.precision.test_amx as amx; amx.emulated(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, library], check=True, cwd=source.parents[2])


@on_x86
def test_a_system_that_refuses_the_registers_gets_the_vector_step(monkeypatch):
    g = layers()
    with monkeypatch.context() as patch:
        pretend(patch, has_tiles=True, is_allowed=True)
        program = compile_program(g.program, CompileOptions(precision="bfloat16"))
    pretend(monkeypatch, has_tiles=True, is_allowed=False)
    assert dots(g) == {"bf16", "f32"}
    store = ParameterStore()
    store.update(g.weights)
    with pytest.raises(newir.DeviceError, match="AMX"):
        Interpreter(program, store)


@on_x86
def test_a_float32_file_does_not_ask_for_amx(monkeypatch, tmp_path):
    monkeypatch.setattr(writing, "host_class", lambda: AMX)
    monkeypatch.setenv("NEWIR_CPU_TARGET", AMX)
    for precision, wanted in [("float32", "avx512+bf16"), ("bfloat16", AMX)]:
        model = product().load(options={"precision": precision})
        (build,) = writing.write_compiled(
            tmp_path / f"{precision}.newir", model.program, model._store, model.options, None, None
        )
        assert build.cpu == wanted
