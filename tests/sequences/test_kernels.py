"""The generated kernels over packed sequences agree with the references, at widths that fill no vector evenly."""

import numpy as np
import pytest

import newir
from newir.ir.builder import Builder
from newir.ir.core import Program
from tests.programs import assert_same, random

#: With empty sequences first, between and last; then one long sequence, only empty ones, and none.
BATCHES = [[0, 0, 3, 3, 4, 9, 9], [0, 40], [0, 0, 0], [0]]


def models(name, operands, **attrs):
    """The op on the default backend and on the reference. Weights are arrays, and inputs are their shapes."""
    program = Program()
    b = Builder(program.block)

    def operand(position, item):
        if isinstance(item, list):
            return b.data(name=f"x{position}", dtype=np.dtype("int64" if position == 1 else "float32"), shape=item)
        return None if item is None else b.constant(item)

    results = b.call(name, *(operand(*each) for each in enumerate(operands)), **attrs)
    for col, result in enumerate(results if isinstance(results, tuple) else [results]):
        b.fetch(result, name=f"y{col}", col=col)
    text = str(program).encode()
    return [newir.load_model(text, options={"backend": backend}) for backend in ("native", "reference")]


def compare(kernel, name, operands, **attrs):
    native, reference = models(name, operands, **attrs)
    assert kernel in str(native.lowered)
    for offsets in BATCHES:
        feed = {"x0": random(offsets[-1], *operands[0][1:]), "x1": np.array(offsets)}
        for position, shape in enumerate(operands[2:], 2):
            if isinstance(shape, list):
                feed[f"x{position}"] = random(len(offsets) - 1, shape[1], seed=position)
        assert_same(native.run(feed), reference.run(feed))


def weight(rows, columns):
    return random(rows, columns) / np.float32(2 * rows**0.5)


@pytest.mark.parametrize(
    ("size", "has_peepholes", "has_states", "attrs"),
    [
        (1, True, False, {"reverse": True}),
        (19, False, True, {}),
        (37, True, True, {"reverse": True, "cell_activation": "identity", "candidate_activation": "relu"}),
    ],
)
def test_lstm(size, has_peepholes, has_states, attrs):
    peepholes = weight(3, size) if has_peepholes else None
    state = [-1, size] if has_states else None
    operands = [[-1, 4 * size], [-1], weight(size, 4 * size), peepholes, state, state]
    compare("packed_lstm", "lod.lstm", operands, **attrs)


@pytest.mark.parametrize(
    ("size", "has_state", "attrs"),
    [
        (1, False, {"reverse": True}),
        (19, True, {"origin_mode": True}),
        (70, True, {"reverse": True, "activation": "relu"}),
    ],
)
def test_gru(size, has_state, attrs):
    operands = [[-1, 3 * size], [-1], weight(size, 2 * size), weight(size, size), [-1, size] if has_state else None]
    compare("packed_gru", "lod.gru", operands, **attrs)


@pytest.mark.parametrize("row", [[], [3, 7]])
@pytest.mark.parametrize("pooltype", ["SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"])
def test_pooling(pooltype, row):
    compare("pool_sequences", "lod.sequence_pool", [[-1, *row], [-1]], pooltype=pooltype, pad_value=-1.5)


@pytest.mark.parametrize("pooltype", ["SUM", "MAX", "LAST"])
def test_a_nan_stays_in_its_own_sequence(pooltype):
    x = random(5, 3)
    x[1, 0], x[2, 1] = np.nan, -np.inf
    native, reference = models("lod.sequence_pool", [[-1, 3], [-1]], pooltype=pooltype)
    feed = {"x0": x, "x1": np.array([0, 2, 2, 3, 5])}
    assert_same(native.run(feed), reference.run(feed))


@pytest.mark.parametrize("offsets", [[], [1, 4], [0, 3], [0, 9, 4], [0, -(2**40), 4], [0, 3, 2, 4]])
@pytest.mark.parametrize(
    ("name", "weights", "attrs"),
    [
        ("lod.lstm", [weight(3, 12), None, None, None], {}),
        ("lod.gru", [weight(4, 8), weight(4, 4), None], {}),
        ("lod.sequence_pool", [], {"pooltype": "SUM"}),
        ("lod.sequence_pool", [], {"pooltype": "LAST"}),
    ],
)
def test_offsets_that_do_not_fit_are_refused(name, weights, attrs, offsets):
    for model in models(name, [[-1, 12], [-1], *weights], **attrs):
        with pytest.raises(newir.OpError, match="offset"):
            model.run({"x0": random(4, 12), "x1": np.array(offsets, "int64")})
