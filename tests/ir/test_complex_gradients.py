"""An op of complex numbers has the gradient that finite differences give, or says that it has none."""

from dataclasses import replace

import numpy as np
import pytest

from newir.ir.autodiff.reverse import gradients
from newir.ir.builder import Builder
from newir.ir.rules.adjoints import is_complex
from newir.ir.sample_programs import sample_program
from newir.ir.samples import Random, Sample
from newir.ir.schema import OPS
from newir.ir.types import F64, ListType
from newir.support.errors import GradientError, OpError
from tests.ir.test_gradients import STEP, run

C128 = np.dtype("complex128")
#: Paddle, too, takes these for constant.
CONSTANT = {"pd.sign", "builtin.stop_gradient"}


def widened(item, real):
    if isinstance(item, list):
        return [widened(each, real) for each in item]
    if isinstance(item, Random) and item.dtype.kind in "fc":
        return replace(item, dtype=real if item.dtype.kind == "f" else C128)
    return item


def drawn(rng, like, scale=1.0):
    parts = rng.normal(size=(2, *like.shape)) * scale
    return np.asarray(parts[0] + 1j * parts[1] if like.dtype.kind == "c" else parts[0])


def programs(name, sample):
    """Two copies of the sample's program and its feed, if a form of it has complex numbers."""
    for real in (C128, F64):
        wide = Sample(tuple(widened(list(sample.operands), real)), sample.attrs)
        try:
            (program, feed), (copy, _) = (sample_program(name, wide, sized=True) for _ in range(2))
        except OpError:
            continue
        for fetch in [*program.output_ops, *copy.output_ops]:
            if isinstance(fetch.inputs[0].type, ListType):  # its last tensor stands for all
                fetch.set_operands(Builder(fetch.block, fetch).elements(fetch.inputs[0])[-1:])
        if any(is_complex(value) for op in program.block for value in op.results):
            return program, copy, feed
    return None


def check(name, primal, program, feed):
    rng = np.random.default_rng(0)
    feed = {key: np.asarray(x.real + drawn(rng, x, 0.1)) if x.dtype.kind == "c" else x for key, x in feed.items()}
    derivative, outputs = OPS[name].derivative, run(primal, feed, enabled=False)
    is_seeded = [y.dtype in (F64, C128) for y in outputs]
    if derivative and not OPS[name].single:
        takes = derivative.rule.__code__.co_varnames
        is_seeded = [seeded and f"d{result}" in takes for seeded, result in zip(is_seeded, derivative.results)]
    weights = {index: drawn(rng, outputs[index]) for index, seeded in enumerate(is_seeded) if seeded}
    b = Builder(program.block)
    seeds = {program.output_ops[index].inputs[0]: b.constant(weight) for index, weight in weights.items()}
    sources = {op.attrs["name"]: op.result for op in program.input_ops if op.result.type.kind in "fc"}
    try:
        found = gradients(b, seeds, list(sources.values()))
    except (GradientError, OpError):
        return
    for col, (source, gradient) in enumerate(zip(sources.values(), found), len(outputs)):
        b.fetch(gradient or b.full_like(source, 0), name=f"gradient{col}", col=col)

    def loss(key, step):
        moved = run(primal, feed | {key: np.asarray(feed[key] + step)}, enabled=False)
        return sum(np.vdot(weight, moved[index]).real for index, weight in weights.items())

    for key, gradient in zip(sources, run(program, feed, enabled=False)[len(outputs) :]):
        direction = drawn(rng, feed[key])
        slope = (loss(key, STEP * direction) - loss(key, -STEP * direction)) / (2 * STEP)
        assert gradient.dtype == feed[key].dtype
        np.testing.assert_allclose(np.vdot(gradient, direction).real, slope, rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", [name for name, op in sorted(OPS.items()) if op.pure and name not in CONSTANT])
def test_gradient(name):
    if OPS[name].derivative or OPS[name].expand:
        for found in filter(None, (programs(name, sample) for sample in OPS[name].samples)):
            check(name, *found)
