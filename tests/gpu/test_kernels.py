"""The CUDA kernels against the reference, through the host shim, with every array between guard pages."""

import numpy as np
import pytest

from newir.executor.backends.gpu.cases import kernel_cases
from newir.ir.formulas import PRIMITIVES, argument, call, cast, results
from newir.ir.runtime.formulas import evaluate
from newir.kernels.gpu import convolution, launches, source
from newir.kernels.gpu.grids import card_of, compile_grids
from newir.kernels.gpu.plan import Planner
from newir.support.errors import OpError
from newir.support.limits import LIMITS
from tests import standin
from tests.fences import fenced
from tests.gpu.running import on_gpu, references
from tests.graphs import Graph
from tests.kernels import test_against_reference, test_between_layers, test_formulas, test_training
from tests.programs import assert_same, random, run_ir
from tests.standin.arrays import fresh

CASES = {case.name: case for case in kernel_cases()}
CPU_ONLY = ("winograd", "long_and_empty", "whole_range", "out_of_range", "suppression", "a_stem", "is_its_stride")

# The CPU's tests of random shapes serve here too, since `Graph.check` is replaced below.
globals().update(
    (name, test)
    for module in (test_against_reference, test_between_layers, test_training)
    for name, test in vars(module).items()
    if name.startswith("test_") and not any(word in name for word in CPU_ONLY)
)


def check(g, rtol=1e-4, atol=2e-5):
    assert references(g.program) == []
    assert_same(on_gpu(g.program, g.weights)(g.feed), g.run(enabled=False), rtol, atol)


@pytest.fixture(autouse=True)
def fenced_card(cupy, monkeypatch):
    """Arrays have their start or their end against a guard page, by turns, as nearly as alignment lets them."""
    made = iter(range(2**62))

    def empty(shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return fresh(fenced(size + -size % source.ALIGNMENT, next(made) % 3 == 0)[:size].view(dtype).reshape(shape))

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
    assert references(case.program) == []
    want = run_ir(case.program, case.feed, enabled=False)
    assert_same(on_gpu(case.program, (), case.precision)(case.feed), want, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_selftest_case(name):
    check_case(name)


@pytest.mark.parametrize("name", ["broadcast", "convolution", "sums", "scatters"])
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


def test_sizes_are_arguments_and_not_part_of_a_kernels_text(monkeypatch):
    """Only the tile, the lanes and the rounds of a reduction depend on them, so a few sizes compile all there is."""
    sources, compiler = set(), standin.card.compiler
    monkeypatch.setattr(standin.card, "compiler", lambda code, *rest: sources.add(code) or compiler(code, *rest))
    g = Graph()
    x = g.relu(g.add(g.conv2d(g.input(1, 3, 8, 8, free=(0, 2, 3)), g.weight(4, 3, 3, 3)), g.weight(4, 1, 1)))
    x = g.conv2d(g.multiply(x, g.mean(x, [2, 3], keepdim=True)), g.weight(4, 1, 3, 3), groups=4)
    x = g.call("pd.nearest_interp", g.pool2d(x, [2, 2]), None, scale=[2.0])
    run, counts = on_gpu(g.outputs(g.softmax(x, axis=1)).program, g.weights), []
    for shape in [
        (1, 3, 8, 8),
        (2, 3, 31, 17),
        (1, 3, 6, 6),
        (3, 3, 90, 70),
        (1, 3, 9, 7),
        (2, 3, 29, 20),
        (3, 3, 81, 77),
    ]:
        assert_same(run(feed := {"x0": random(*shape)}), run_ir(g.program, feed, g.weights, enabled=False), 1e-3, 1e-4)
        counts.append(len(sources))
    assert counts[3] == counts[-1] <= 2 * counts[0]


def test_shapes_are_checked_before_a_kernel_sees_them():
    g = Graph()
    run = on_gpu(g.outputs(g.matmul(g.input(2, 3, free=(1,)), g.weight(3, 4))).program, g.weights)
    with standin.watching() as traffic, pytest.raises(OpError, match="contracted dimensions"):
        run({"x0": random(2, 5)})
    assert not any(launch.startswith(("product", "cublas")) for launch in traffic.launches)


@pytest.mark.parametrize("dtype", test_formulas.TYPES, ids=str)
def test_every_primitive_and_cast_on_awkward_values(cupy, dtype):
    """As the results of one kernel, which is quicker to build than one for each."""
    arrays = test_formulas.combinations(dtype, dtype)
    x, y = argument(0, dtype), argument(1, dtype)
    formulas = {"where": call("where", x < y, x, y)}
    for name, primitive in PRIMITIVES.items():
        if dtype.kind in primitive.kinds and name not in ("where", "checked"):
            second = call("where", call("equal", y, 0), 1, y) if primitive.faults else y
            formulas[name] = call(name, *(x, second)[: primitive.arity])
    fitting = call("where", (x >= 0) & (x < 128), x, 0) if dtype.kind == "f" else x  # C leaves the others undefined
    formulas |= {str(each): cast(x if each.kind in "fb" else fitting, each) for each in test_formulas.TYPES}
    outs = [cupy.empty(arrays[0].shape, formula.dtype) for formula in formulas.values()]
    operands = [*outs, *map(cupy.asarray, arrays)]
    planner = Planner(card_of(cupy, 0), len(operands))
    views = [source.View(base, each.dtype, each.shape) for base, each in enumerate(operands)]
    launches.elementwise.function(planner, *views, formula=results(*formulas.values()))
    plan = planner.finish()
    operands += [cupy.zeros(each.shape, each.dtype) for each in plan.scratch]
    compile_grids(plan.launches, 1)
    for launch in plan.launches:
        launch([each.data.ptr for each in operands])
    for (name, formula), got in zip(formulas.items(), outs):
        print(name)  # shown if it fails
        with np.errstate(all="ignore"):
            assert_same(got.get(), evaluate(np, formula, arrays), *test_formulas.tolerance(dtype))


def test_integer_division_by_zero_is_an_error():
    g = Graph()
    x, y = (g.input(values=values, dtype="int32") for values in ([6, 7, -7] * 30, [1, 0, 1] * 30))
    with pytest.raises(OpError, match="division by zero"):
        on_gpu(g.outputs(g.remainder(x, y)).program)(g.feed)


INDEXING = {
    "embedding": lambda g, x, column: g.embedding(column, x),
    "gather": lambda g, x, column: g.gather(x, column, 0),
    "gather_nd": lambda g, x, column: g.gather_nd(x, column),
    "take_along_axis": lambda g, x, column: g.take_along_axis(x, column, axis=0),
    "scatter": lambda g, x, column: g.scatter(x, column, g.input(2, 3)),
    "scatter_nd_add": lambda g, x, column: g.scatter_nd_add(x, column, g.input(2, 3)),
    "index_add": lambda g, x, column: g.index_add(x, g.reshape(column, [2]), g.input(2, 3)),
    "put_along_axis": lambda g, x, column: g.put_along_axis(x, column, g.input(2, 1), axis=0),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_is_refused_and_touches_no_memory(name):
    """The kernel goes on after a bad index, so the guard pages show that it skips it."""
    g = Graph()
    g.outputs(INDEXING[name](g, g.input(4, 3), g.input(values=[[1], [2]], dtype="int64")))
    assert references(g.program) == []
    run = on_gpu(g.program)
    for index in [4, -5, 2**32, 2**62, -(2**63)] * 3:  # three times, for both kinds of guard
        with pytest.raises(OpError, match=f"the index {index} is outside the range from .* to 3"):
            run(g.feed | {"x1": np.array([[1], [index]])})
    assert_same(run(g.feed), g.run(enabled=False))


@pytest.mark.parametrize("length", [-1, 6, 2**40])
def test_a_bad_length_of_a_sequence_is_refused(length):
    g = Graph()
    operands = g.input(5, 2, 4), g.weight(1, 4, 4), g.weight(1, 4), [g.input(1, 2, 4)]
    g.outputs(g.call("pd.recurrence", *operands, g.input(values=[3, length], dtype="int64"), mode="RNN_TANH")[0])
    assert references(g.program) == []
    with pytest.raises(OpError, match="length is not between 0 and 5"):
        on_gpu(g.program, g.weights)(g.feed)


def test_a_scatter_has_the_bits_of_the_cpus():
    g, rng = Graph(), np.random.default_rng(0)
    x, updates = g.input(7, 5, 3), g.input(7, 900, 3)
    index = g.input(values=rng.integers(0, 5, 900), dtype="int64")
    along = g.input(values=rng.integers(0, 5, (7, 900, 3)), dtype="int64")
    g.outputs(g.index_add(x, index, updates, axis=1), g.put_along_axis(x, along, updates, axis=1))
    assert_same(on_gpu(g.program)(g.feed), g.run(), 0, 0)


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_keeps_equals_in_order_at_every_length(largest):
    """The lengths and the counts lie on both sides of the merged runs' ends."""
    g = Graph()
    x, k = g.input(2, 1, free=(1,)), g.input(values=1, dtype="int64")
    run = on_gpu(g.outputs(*g.call("pd.topk", x, k, largest=largest)).program)
    choices = np.array([-np.inf, -1, -0.0, 0, 2, 3, np.inf, np.nan, -np.nan], "float32")
    for length in (0, 1, 2, 15, 16, 17, 255, 256, 257, 4097):
        values = np.random.default_rng(length).choice(choices, (2, length))
        for count in {min(count, length) for count in (0, 1, 15, 17, 300, length)}:
            feed = {"x0": values, "x1": np.array(count)}
            assert_same(run(feed), run_ir(g.program, feed, enabled=False), 0, 0)


def test_the_arg_max_of_a_long_line_is_its_first_and_passes_over_nan():
    values = np.zeros((4, 70_001), "float32")
    values[0, [40_000, 69_000]] = 1
    values[1, :50_000] = np.nan
    values[2] = np.nan
    values[3, 1:] = -np.inf
    g = Graph()
    x = g.input(values=values)
    assert_same(
        on_gpu(g.outputs(g.argmax(x, 1), g.argmin(x, 1)).program)(g.feed), [[40_000, 50_000, 0, 0], [0, 50_000, 0, 1]]
    )


def test_an_empty_view_may_start_outside_its_memory():
    g = Graph()
    g.outputs(g.sum(g.flip(g.input(0, 3, free=(0,)), axis=[0]), [0])).check()
