"""Every op's samples: types, text, passes and kernels must all agree. Agreement with Paddle is tested elsewhere."""

import pytest

from newir.executor.dialect import DIALECTS
from newir.ir.parser import parse_program
from newir.ir.runtime.reference import type_of
from newir.ir.sample_programs import sample_program as build
from newir.ir.schema import OPS
from newir.ir.types import compatible
from newir.support.randomness import seed
from tests.programs import assert_same, run_ir

SAMPLES = [
    pytest.param(name, each, id=f"{name}-{index}")
    for name, definition in sorted(OPS.items())
    for index, each in enumerate(definition.samples)
]
# These are tested as parts of programs.
STRUCTURAL = ("builtin.", "cf.", "fused.", "pd.data", "pd.fetch", "pd.if", "pd.while")
STRUCTURAL += ("pd.create_array", "pd.array_", "pd.slice_array", "legacy.", "lod.array_")


def run(program, feed, **options):
    seed(0)
    return run_ir(program, feed, **options)


@pytest.mark.parametrize(("name", "sample"), SAMPLES)
def test_sample(name, sample):
    want = run(*build(name, sample, sized=True), enabled=False)
    for sized in (True, False):
        program, feed = build(name, sample, sized=sized)
        for fetch, array in zip(program.output_ops, want, strict=True):
            assert compatible(fetch.inputs[0].type, type_of(array))
        assert str(parse_program(str(program))) == str(program)
        for backend in ("reference", "native"):
            assert_same(run(program, feed, backend=backend), want)


def test_every_op_has_a_sample_and_a_meaning():
    plain = {name: op for name, op in OPS.items() if not name.startswith((*STRUCTURAL, *DIALECTS))}
    assert [name for name, op in plain.items() if not op.samples] == []
    assert [name for name, op in plain.items() if not (op.compute or op.expand)] == []
