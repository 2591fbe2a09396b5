"""Each op's formula against its reference, and each primitive's generated code against its meaning, in every type."""

import itertools

import numpy as np
import pytest

from newir.executor.compiler.eligibility import formula_of
from newir.ir.formulas import ELEMENT_TYPES, PRIMITIVES, argument, call, cast
from newir.ir.runtime.formulas import evaluate
from newir.ir.samples import Random
from newir.ir.schema import OPS
from newir.ir.types import BOOL, F32
from newir.support.errors import Error, OpError
from tests.graphs import Graph
from tests.manual.pages import ROOT
from tests.programs import assert_same

TYPES = sorted(ELEMENT_TYPES, key=str)
REALS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 3.0, 1e-20, 7.25, -30.0, 90.0, np.inf, -np.inf, np.nan]


def awkward(dtype):
    if dtype.kind == "f":
        return np.array(REALS, dtype)
    if dtype == BOOL:
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 3, 7, 100, limits.max, *([-1, -2, -7, limits.min] if limits.min else [])], dtype)


def combinations(*dtypes):
    """Arrays that between them hold every combination of awkward values."""
    return [each.ravel() for each in np.meshgrid(*map(awkward, dtypes))]


def tolerance(dtype):
    return (2e-6, 1e-6) if dtype == F32 else (1e-7, 1e-9)


def mapped(formulas, arrays):
    g = Graph()
    inputs = [g.input(values=each, dtype=each.dtype) for each in arrays]
    return g.outputs(*[g.call("fused.map", *inputs, formula=formula) for formula in formulas]).run()


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_primitive(dtype):
    names = [name for name, each in PRIMITIVES.items() if dtype.kind in each.kinds and name != "checked"]
    arrays = combinations(dtype, dtype)
    x, y = argument(0, dtype), argument(1, dtype)
    formulas = []
    for name in names:
        if name == "where":
            formulas.append(call(name, x < y, x, y))
        elif PRIMITIVES[name].faults:
            formulas.append(call(name, x, call("where", call("equal", y, 0), 1, y)))
        else:
            formulas.append(call(name, *(x, y)[: PRIMITIVES[name].arity]))
    for name, formula, got in zip(names, formulas, mapped(formulas, arrays)):
        with np.errstate(all="ignore"):
            want = evaluate(np, formula, arrays)
        assert got.dtype == want.dtype, name
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, *tolerance(dtype), err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_cast(dtype):
    values = np.array([0, 1, 2.75, 100, 127] * 7 + [-1.5, -100] * (dtype.kind in "fi")).astype(dtype)
    targets = [each for each in TYPES if each.kind != "u" or dtype.kind != "f"]  # C leaves a negative one undefined
    got = mapped([cast(argument(0, dtype), each) for each in targets], [values])
    assert_same(got, [values.astype(each) for each in targets], 0, 0)


def test_division_by_zero_is_an_error_only_in_a_lane_that_counts():
    g = Graph()
    x, y = (g.input(values=[6, 7, -7], dtype="int64") for _ in range(2))
    g.outputs(g.floor_divide(x, y)).check()
    g.feed["x1"] = np.array([1, 0, 1])
    with pytest.raises(OpError, match="division by zero"):
        g.run()


@pytest.mark.parametrize(
    "name", [name for name, definition in sorted(OPS.items()) if definition.element and definition.samples]
)
def test_a_formula_means_what_its_reference_does(name):
    compared = 0
    for sample, dtype in itertools.product(OPS[name].samples, TYPES):
        given = [each for each in sample.operands if isinstance(each, Random)]
        types = [dtype if each.dtype == given[-1].dtype else each.dtype for each in given]
        g = Graph()
        inputs = iter([g.input(values=each, dtype=each.dtype) for each in combinations(*types)])
        operands = [next(inputs) if isinstance(each, Random) else each for each in sample.operands]
        try:
            result = g.call(name, *operands, **sample.attrs)
            (want,) = g.outputs(result).run(enabled=False)
        except Error:  # it does not take this type, or these values
            continue
        op = result.producer()
        if (elementwise := formula_of(op)) is None:
            continue
        arrays = [g.feed[op.inputs[position].producer().attrs["name"]] for position in elementwise.inputs]
        with np.errstate(all="ignore"):
            got = evaluate(np, elementwise.formula, arrays)
        assert_same([got], [want], *(tolerance(F32) if F32 in (dtype, want.dtype) else tolerance(dtype)))
        compared += 1
    assert compared or name == "pd.increment"  # which takes one element


def test_the_manual_lists_the_elementwise_ops_that_have_no_formula():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    plain = [name for name, each in OPS.items() if each.elementwise and not (each.element or each.expand)]
    assert [name for name in plain if f"`{name.removeprefix('pd.')}`" not in page] == []
