from pathlib import Path

import pytest

from newir.executor.backends.gpu.backend import CudaBackend
from newir.executor.backends.gpu.cases import kernel_cases
from newir.executor.compiler.pipeline import lower
from newir.executor.runtime.interpreter import Interpreter
from newir.ir.types import F32, I32
from tests import standin
from tests.gpu.running import computing_kernels, on_gpu
from tests.graphs import Graph
from tests.ir.filecheck import cases, check


def execute(program, store):
    is_fused = any(op.name.startswith("fused.") for op in program.walk())
    return Interpreter(lower(program, "gpu:0" if is_fused else "cpu", native=is_fused), store).run


@pytest.mark.parametrize("text", cases(Path(__file__).with_name("fusion")))
def test_pattern(cupy, text):
    check(text, {each.__name__: each for each in CudaBackend.fusion}, execute=execute, atol=2e-4)


def test_adam_takes_a_launch_for_each_result():
    (case,) = [case for case in kernel_cases() if case.name == "adam"]
    assert len(computing_kernels(case.program)) == 5 + 3  # the case makes its three numbers with a launch each


def test_a_formula_of_sizes_stays_on_the_host(cupy):
    g = Graph()
    x = g.input(8, 18, free=(0, 1))
    roots = g.sqrt(g.multiply(g.cast(g.shape(x), dtype=F32), 0.5))
    run = on_gpu(g.outputs(g.reshape(x, g.multiply(g.cast(roots, dtype=I32), g.constant([2, 12], I32)))).program)
    with standin.watching() as traffic:
        assert run(g.feed)[0].shape == (4, 36)
    assert (len(traffic.uploads), len(traffic.downloads), traffic.syncs) == (1, 1, [])
