"""The tuned kernels against the reference, through the host shim, with every array between guard pages."""

import numpy as np
import pytest

from newir.executor.backends.gpu.cases import kernel_cases
from newir.kernels.gpu import convolution, source
from newir.support.errors import OpError
from newir.support.limits import LIMITS
from tests import standin
from tests.fences import fenced
from tests.gpu.running import computing_kernels, on_gpu
from tests.graphs import Graph
from tests.kernels import test_against_reference, test_training
from tests.programs import assert_same, random, run_ir
from tests.standin.arrays import fresh

CASES = {case.name: case for case in kernel_cases()}
CPU_ONLY = ("winograd", "views_and_copies", "changing_matrix", "long_and_empty", "whole_range")

# The CPU's tests of random shapes serve here too, since `Graph.check` is replaced below.
globals().update(
    (name, test)
    for module in (test_against_reference, test_training)
    for name, test in vars(module).items()
    if name.startswith("test_") and not any(word in name for word in CPU_ONLY)
)


def check(g, rtol=1e-4, atol=2e-5):
    assert [name for name in computing_kernels(g.program) if name.startswith("reference.")] in ([], ["reference.flip"])
    assert_same(on_gpu(g.program, g.weights)(g.feed), g.run(enabled=False), rtol, atol)


@pytest.fixture(autouse=True)
def fenced_card(cupy, monkeypatch):
    """Arrays have their start or their end against a guard page, by turns."""
    made = iter(range(2**62))

    def empty(shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return fresh(fenced(size, next(made) % 3 == 0).view(dtype).reshape(shape))

    def asarray(a, *args, real=cupy.asarray, **kwargs):
        if isinstance(a, np.ndarray) and not args and "dtype" not in kwargs:
            standin.host(copy := empty(a.shape, a.dtype))[...] = a
            return copy
        return real(a, *args, **kwargs)

    monkeypatch.setattr(cupy, "empty", empty)
    monkeypatch.setattr(cupy, "asarray", asarray)
    monkeypatch.setattr(Graph, "check", check)


def check_case(name):
    case = CASES[name]
    assert_same(on_gpu(case.program)(case.feed), run_ir(case.program, case.feed, enabled=False), atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_selftest_case(name):
    check_case(name)


@pytest.mark.parametrize("name", ["broadcast", "convolution", "sums"])
def test_counting_in_64_bits(name, monkeypatch):
    monkeypatch.setattr(source, "WIDE", 1)
    check_case(name)


def test_windows_beyond_32_bits(monkeypatch):
    monkeypatch.setitem(LIMITS, "tensor_bytes", 2**40)  # the padded image counts, though it is never made
    g, far = Graph(), 2**32
    x, window = g.input(1, 2, 3, 3), {"strides": [far, 1], "paddings": [far, 0]}
    y = g.conv2d(x, g.weight(2, 1, 1, 1), groups=2, **window)
    (got,) = on_gpu(g.outputs(y).program, g.weights)(g.feed)
    want = np.zeros((1, 2, 3, 3), "float32")
    want[:, :, 1] = g.feed["x0"][:, :, 0] * g.weights["w0"][:, 0, 0]
    assert_same(got, want)


@pytest.mark.parametrize("floats", [1, 5000])
@pytest.mark.parametrize("name", ["convolution", "grouped convolution"])
def test_windows_go_through_a_bounded_scratch(name, floats, monkeypatch):
    monkeypatch.setattr(convolution, "SCRATCH", floats)
    with standin.watching() as traffic:
        check_case(name)
    assert sum(launch.startswith("col2im") for launch in traffic.launches) == (4 if floats == 1 else 2)


@pytest.mark.parametrize("shape", [(1_000_003,), (300_001, 3), (0, 3), (3, 0)])
def test_long_and_empty_sums_are_accurate(shape):
    g = Graph()
    (got,) = on_gpu(g.outputs(g.sum(g.input(values=np.full(shape, 0.1)), [0])).program)(g.feed)
    np.testing.assert_allclose(got, np.full(shape[1:], 0.1 * shape[0]), rtol=2e-6)


def test_formulas_over_the_whole_range():
    magnitudes = np.concatenate([np.linspace(0, 12, 3001), np.geomspace(1e-30, 1e37, 500), [np.inf, np.nan, 88.7, 103]])
    (mark,) = test_against_reference.test_formulas_over_the_whole_range.pytestmark
    g = Graph()
    x = g.input(values=np.concatenate([magnitudes, -magnitudes]))
    got = on_gpu(g.outputs(*[g.call(f"pd.{name}", x) for name in mark.args[1]]).program)(g.feed)
    for name, *pair in zip(mark.args[1], got, g.run(enabled=False), strict=True):
        # These subtract nearly equal numbers where they are close to 0.
        assert_same(*pair, rtol=2e-6, atol=2e-6 if name in ("gelu", "hardswish", "hardsigmoid") else 1e-36)


@pytest.mark.parametrize("attrs", [{}, {"adaptive": True}, {"global_pooling": True}])
def test_maxima_of_nothing_but_infinity(attrs):
    values = random(1, 3, 4, 4)
    values[0, 0], values[0, 1, :3], values[0, 2, 1, 1] = -np.inf, np.finfo("float32").min, np.nan
    g, attrs = Graph(), {"strides": [1, 1], "paddings": [0, 0], **attrs}
    y = g.pool2d(x := g.input(values=values), [2, 2], **attrs)
    g.outputs(y, g.pool_grad(g.input(*y.tensor.shape), x, [2, 2], **attrs)).check()


@pytest.mark.parametrize("view", [np.s_[::-1, :, ::2], np.s_[1:, ::-1, 3:8], np.s_[:, :, 9:4:-1]])
def test_any_view_can_be_an_operand(cupy, view):
    g, whole = Graph(), random(3, 5, 10)
    x = g.input(values=whole[view])
    normal = g.call("pd.layer_norm", x, g.weight(5), g.weight(5), begin_norm_axis=2)[0]
    g.outputs(g.relu(x), g.matmul(x, x), g.matmul(x, g.weight(5, 4)), g.softmax(x, axis=1), g.sum(x, [0, 2]), normal)
    assert_same(on_gpu(g.program, g.weights)({"x0": cupy.asarray(whole)[view]}), g.run(enabled=False))


def test_an_epilogue_may_be_wider_than_its_layer():
    g = Graph()
    x, side = g.input(1, 3, 1, 1, free=(0, 2, 3)), g.input(2, 3, 4, 5)
    layers = [g.conv2d(x, g.weight(3, 3, 1, 1)), g.conv2d(x, g.weight(3, 1, 1, 1), groups=3)]
    g.outputs(*[g.add(layer, side) for layer in layers]).check()


def test_a_new_size_compiles_nothing(monkeypatch):
    sources, compiler = set(), standin.card.compiler
    monkeypatch.setattr(standin.card, "compiler", lambda code, *rest: sources.add(code) or compiler(code, *rest))
    g = Graph()
    x = g.relu(g.add(g.conv2d(g.input(1, 3, 8, 8, free=(0, 2, 3)), g.weight(4, 3, 3, 3)), g.weight(4, 1, 1)))
    x = g.conv2d(g.multiply(x, g.mean(x, [2, 3], keepdim=True)), g.weight(4, 1, 3, 3), groups=4)
    x = g.call("pd.nearest_interp", g.pool2d(x, [2, 2]), None, scale=[2.0])
    run, counts = on_gpu(g.outputs(g.softmax(x, axis=1)).program, g.weights), set()
    for shape in [(1, 3, 8, 8), (2, 3, 31, 17), (1, 3, 6, 6), (3, 3, 90, 70)]:
        assert_same(run(feed := {"x0": random(*shape)}), run_ir(g.program, feed, g.weights, enabled=False), 1e-3, 1e-4)
        counts.add(len(sources))
    assert len(counts) == 1


def test_shapes_are_checked_before_a_kernel_sees_them():
    g = Graph()
    run = on_gpu(g.outputs(g.matmul(g.input(2, 3, free=(1,)), g.weight(3, 4))).program, g.weights)
    with standin.watching() as traffic, pytest.raises(OpError, match="contracted dimensions"):
        run({"x0": random(2, 5)})
    assert not any("gemm" in launch for launch in traffic.launches)
