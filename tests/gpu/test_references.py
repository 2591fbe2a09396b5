"""Every op's reference gives NumPy's answer on the stand-in, and waits for the card only if it says so."""

import numpy as np
import pytest

from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.ir.regions import build_if
from newir.ir.runtime.checks import postponed, refuse_any
from newir.ir.runtime.expansion import evaluator
from newir.ir.runtime.portable import table
from newir.ir.runtime.transfer import moved
from newir.ir.schema import OPS
from newir.ir.types import F32, I64
from newir.support.errors import FAILURES, OpError
from newir.support.randomness import seed
from tests import standin
from tests.ir.test_samples import build
from tests.programs import assert_same, random

NAMES = sorted(name for name, op in OPS.items() if op.samples and op.compute and not op.host)
NAMES.remove("pd.dropout")  # which draws other numbers on a card


def each_array(function, value):
    if isinstance(value, list):
        return [each_array(function, element) for element in value]
    return function(value) if hasattr(value, "ndim") else value


def on_cpu(name, operands, attrs):
    seed(0)
    with np.errstate(all="ignore"):
        return evaluator(OPS[name], OPS[name].complete(attrs), len(operands))(operands)


def on_card(cupy, name, operands, attrs, upload=None):
    """The results, once the op has been seen to keep its promises."""
    definition = OPS[name]
    placed = [
        value if slot.kind.host or slot.name in definition.on_host else each_array(upload or cupy.asarray, value)
        for slot, value in zip(definition.slots(len(operands)), operands)
    ]
    before = each_array(lambda array: cupy.asnumpy(array).tobytes(), placed)
    seed(0)
    with postponed() as pending, np.errstate(all="ignore"):
        with standin.watching() as traffic:
            results = evaluator(definition, definition.complete(attrs), len(placed), cupy)(placed)
        if failed := pending.settle():
            raise failed[1]
    assert definition.syncs or not traffic.syncs + traffic.downloads
    assert each_array(lambda array: cupy.asnumpy(array).tobytes(), placed) == before
    return each_array(cupy.ndarray.get, results)


def uses(name):
    """The operands and the attributes of each sample."""
    for sample in OPS[name].samples:
        program, values = build(name, sample, sized=True)
        wanted = [op for op in program.block if op.name == name][-1]
        for op in program.block:
            operands = [value and values[value] for value in op.operands]
            if op is wanted:
                yield operands, op.attrs
                break
            found = [values[op.attrs["name"]]] if op.name == "pd.data" else on_cpu(op.name, operands, op.attrs)
            values.update(zip(op.results, found))


def retyped(kinds, dtype):
    return lambda x: x.astype(dtype) if x.dtype.kind in kinds else x


def with_extremes(x):
    x = x.copy()
    if x.dtype.kind == "f":
        x.flat[::3] = np.resize([-np.nan, np.inf, 0, -np.inf, np.nan], len(x.flat[::3]))
    return x


CHANGES = {
    "empty": lambda x: x[:0] if x.ndim else x,
    "extremes": with_extremes,
    "ties": lambda x: np.asarray(np.round(x)) if x.dtype.kind == "f" else x,
    "one index": lambda x: np.zeros_like(x) if x.dtype.kind == "i" else x,
    "far indices": lambda x: np.asarray(x * 50) if x.dtype.kind == "i" else x,
    "narrow indices": retyped("i", "int8"),
    **{dtype: retyped("f", dtype) for dtype in ("float16", "float64", "int64", "int8", "bool", "complex64")},
}


def strided(cupy):
    """Upload into every other element of a transposed array."""
    return lambda x: cupy.asarray(np.stack([x.T, x.T], -1))[..., 0].T


def compare(cupy, name, operands, attrs, upload=None, **tolerance):
    try:
        want = on_cpu(name, operands, attrs)
    except FAILURES:
        with pytest.raises(FAILURES):
            on_card(cupy, name, operands, attrs, upload)
    else:
        assert_same(on_card(cupy, name, operands, attrs, upload), want, **tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_samples_and_their_variations(cupy, name):
    for operands, attrs in uses(name):
        assert_same(on_card(cupy, name, operands, attrs), on_cpu(name, operands, attrs))
        compare(cupy, name, operands, attrs, strided(cupy))
        slots = OPS[name].slots(len(operands))
        for change, function in CHANGES.items():
            if change != "extremes" or not name.startswith("pd.cast"):  # each processor has its integer for NaN
                print(change)  # shown if it fails
                changed = [x if slot.kind.host else each_array(function, x) for slot, x in zip(slots, operands)]
                compare(cupy, name, changed, attrs, **({"rtol": 2e-2, "atol": 2e-2} if change == "float16" else {}))


#: What the samples are too tame to show.
HARD = [
    ("pd.argsort", [np.array([1, -np.nan, -1, np.nan, 0], "f4")], {"descending": False}),
    ("pd.topk", [random(2, 600), np.array(3)], {}),
    ("pd.cummax", [np.round(random(2, 37))], {}),
    ("pd.logcumsumexp", [random(37)], {"reverse": True}),
    *[
        (
            f"pd.{name}",
            [np.array([1, -1, 1e9, 5, -5, 3, 0], "f4"), np.array([0.1, 0.1, 7, np.inf, np.inf, 0, -2], "f4")],
            {},
        )
        for name in ("remainder", "floor_divide")
    ],
    *[
        (f"pd.{name}", [np.array([2**62 + 1, -(2**62) - 1, 7, -7]), np.array([10, 10, -2, -2])], {})
        for name in ("fmod", "divide")
    ],
    *[
        ("pd.put_along_axis", [with_extremes(random(2, 9)), np.arange(74).reshape(2, 37) % 4, values], attrs)
        for values in (random(2, 37), with_extremes(random(2, 37)))
        for reduce in ("assign", "add", "mul", "mean", "amax", "amin")
        for attrs in [{"axis": 1, "reduce": reduce, "include_self": each} for each in (False, True)]
    ],
    ("pd.index_put", [random(3, 2), [np.array([1, -2, 1]), np.array([0])], random(3)], {}),
    ("pd.solve", [random(3, 3), random(2, 3, 1)], {}),
    (
        "pd.roi_grad",
        [random(1, 2, 1, 1), np.array([1, 2, 3, 3]), random(1, 4), None, np.array([[[[4]], [[-1]]]])],
        {"method": "pd.roi_pool", "settings": []},
    ),
]


@pytest.mark.parametrize(("name", "operands", "attrs"), HARD, ids=[each[0] for each in HARD])
def test_where_cupy_differs_from_numpy(cupy, name, operands, attrs):
    assert_same(on_card(cupy, name, operands, attrs), on_cpu(name, operands, attrs))


REFUSED = [
    ("pd.embedding", [np.array([0, 3]), random(3, 2)], {}, "the index 3 is outside the range from 0 to 2"),
    ("pd.embedding", [np.array([-1]), random(3, 2)], {}, "the index -1 is outside"),
    ("pd.gather", [random(3), np.array([-4]), np.array(0)], {}, "the index -4 is outside"),
    ("pd.scatter", [random(0), np.array([0]), random(1)], {}, "the index 0 is outside"),
    ("pd.scatter", [random(3), np.array([0, 3]), random(2)], {}, "the index 3 is outside"),
    ("pd.gather_nd", [random(3, 2), np.array([[0, 2]])], {}, "the index 2 is outside"),
    ("pd.cross_entropy", [random(1, 3), np.array([3])], {}, "the index 3 is outside"),
    ("pd.remainder", [np.array([1, 2]), np.array([1, 0])], {}, "division by zero"),
    ("pd.inverse", [np.ones((2, 2))], {}, "not invertible"),
    ("pd.cholesky", [-np.eye(2)], {}, "not positive definite"),
]


@pytest.mark.parametrize(("name", "operands", "attrs", "message"), REFUSED)
def test_bad_contents_are_the_same_error_on_both_devices(cupy, name, operands, attrs, message):
    with pytest.raises(OpError, match=message):
        on_cpu(name, operands, attrs)
    with pytest.raises(OpError, match=message):
        on_card(cupy, name, operands, attrs)


@pytest.mark.parametrize("accumulate", [False, True])
def test_one_value_under_a_mask_needs_no_wait(cupy, accumulate):
    use = "pd.index_put", [random(4, 2), [np.array([True, False, False, True])], random(1)], {"accumulate": accumulate}
    with standin.watching() as traffic:
        assert_same(on_card(cupy, *use), on_cpu(*use))
    assert not traffic.syncs


def test_a_card_draws_its_own_dropout_mask(cupy):
    def mask(own_seed):
        operands = [np.ones((200, 500), "f4"), None, np.array(0.25)]
        out, kept = on_card(cupy, "pd.dropout", operands, {"fix_seed": True, "seed": own_seed})
        assert_same(out, kept.astype("f4"))
        return kept.ravel()

    with standin.watching() as traffic:
        first, again, other = mask(1), mask(1), mask(2)
    assert len(traffic.uploads) == 3  # the operand
    assert_same(first, again)
    assert abs(first.mean() - 0.75) < 0.01
    for partner in (other, np.roll(first, 1), np.roll(first, 500)):
        assert abs(np.corrcoef(first, partner)[0, 1]) < 0.02


def test_a_table_is_uploaded_once_for_each_card(cupy):
    with standin.watching() as traffic:
        for card in (0, 1, 0, 1):
            with cupy.cuda.Device(card):
                found = table(cupy, [3.25, -17, 41], "float32")
                assert (found.device.id, found.tolist()) == (card, [3.25, -17, 41])
    assert len(traffic.uploads) == 2


def test_many_checks_cost_one_wait_and_the_first_failure_is_kept(cupy):
    fine, bad = cupy.zeros(3), cupy.ones((), "int32")
    for count in (10, 3000):  # after a failure nothing more is read
        with postponed() as pending, standin.watching() as traffic:
            for pending.culprit in range(count):
                refuse_any(cupy, bad if pending.culprit in (4, 7, 2000) else fine, f"check {pending.culprit}")
            culprit, error = pending.settle()
        assert (culprit, str(error), len(traffic.syncs)) == (4, "check 4", 1)
    with pytest.raises(OpError, match="at once"):
        refuse_any(cupy, bad, "at once")


def test_a_weight_that_fails_its_check_is_not_kept(cupy):
    """It is worked out on the card when its branch is first taken, and would serve every later run."""
    b = Builder((program := Program()).block)
    flag = b.data(name="flag", dtype=np.dtype(bool), shape=[])
    x = b.data(name="x", dtype=F32, shape=[40])

    def taken(b):
        return [b.add(x, b.gather(b.full(shape=[40], value=1.0), b.full(shape=[40], value=40, dtype=I64), 0))]

    b.fetch(*build_if(b, flag, taken, lambda b: [x]), name="y")
    interpreter = Interpreter(compile_program(program, CompileOptions(enabled=False), "gpu:0"), ParameterStore())
    for _ in range(2):
        with pytest.raises(OpError, match="the index 40 is outside"):
            interpreter.run({"flag": np.array(True), "x": random(40)})


def test_a_strided_array_moves_between_cards(cupy):
    x = random(4, 6)
    there = cupy.asarray(x)[:, ::2]
    with cupy.cuda.Device(1):
        here = moved(cupy, there)
    assert here.device.id == 1
    assert_same(here.get(), x[:, ::2])
