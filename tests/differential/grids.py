"""Compare ops with Paddle on grids of attributes, for which each op has a generator of cases."""

import itertools

import numpy as np
import pytest

import newir
from tests.differential.oracle import Refused, compare
from tests.programs import Legacy

FLOATS = ["float32", "float64"]
INTS = ["int32", "int64"]
SHAPES = [(), (1,), (5,), (3, 4), (2, 0, 3), (2, 1, 3, 2)]


class Cases:
    """A decorator that registers a generator of `case`s, for the releases that have its ops."""

    def __init__(self):
        self.generators = {}

    def __call__(self, op_types, releases=(1, 2, 3)):
        def register(generate):
            self.generators |= dict.fromkeys(itertools.product(op_types.split(), releases), generate)
            return generate

        return register

    def as_test(self):
        @pytest.mark.paddle
        @pytest.mark.parametrize(("op_type", "release"), sorted(self.generators))
        def test(op_type, release):
            _compare_all(op_type, release, self.generators[op_type, release](Draw(op_type, release)))

        return test


def case(inputs, outputs=("Out",), **attrs):
    return inputs, outputs, attrs


def grid(**choices):
    return [dict(zip(choices, values)) for values in itertools.product(*choices.values())]


class Draw:
    """Seeded operands."""

    def __init__(self, op_type, release):
        self.op, self.release, self._rng = op_type, release, np.random.default_rng(0)

    def __call__(self, shape, dtype="float32", low=-4, high=4):
        values = np.asarray(self._rng.uniform(low, high, shape))
        kind = np.dtype(dtype).kind
        return np.asarray(values > 0 if kind == "b" else np.abs(values) if kind == "u" else values).astype(dtype)

    def nonzero(self, shape, dtype):
        values = self(shape, dtype)
        return np.where(values == 0, 3, values).astype(dtype)

    def some(self, items, count):
        return [items[index] for index in self._rng.permutation(len(items))[:count]]

    def shapes(self):
        return [shape for shape in SHAPES if self.release > 1 or (shape and all(shape))]  # 1.x has no 0-D or empty ones


_FOR_GRADIENTS = {"InnerCache", "MatchX", "XShape"}


def _compare(op_type, release, inputs, outputs, attrs, *, sized):
    legacy = Legacy(release)

    def feed(x):
        return [*map(feed, x)] if isinstance(x, list) else legacy.feed(x, shape=None if sized else [None] * x.ndim)

    legacy.op(op_type, {slot: feed(x) for slot, x in inputs.items()}, outputs, **attrs)
    written = legacy.program.blocks[0].ops[-1].outputs
    compare(legacy.fetch(*(written[slot][0] for slot in outputs if slot not in _FOR_GRADIENTS)), atol=1e-4)


def _describe(x):
    return [*map(_describe, x)] if isinstance(x, list) else f"{x.dtype}{list(x.shape)}"


def _compare_all(op_type, release, cases):
    """What Paddle refuses, mostly element types that it has no kernel for, is skipped."""
    agreed, refusals, problems = 0, [], []
    for index, (inputs, outputs, attrs) in enumerate(cases):
        try:
            _compare(op_type, release, inputs, outputs, attrs, sized=index % 3 != 1)
            agreed += 1
        except Refused as error:
            refusals.append(str(error))
        except (AssertionError, newir.Error) as error:
            shown = {slot: _describe(x) for slot, x in inputs.items()}
            problems.append(f"{shown} {attrs}: {' '.join(str(error).split())[:240]}")
    assert not problems, "\n".join(problems)
    assert agreed > len(refusals) / 5, f"Paddle ran {agreed} cases and refused {len(refusals)}, as in: {refusals[:1]}"
