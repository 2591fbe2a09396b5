"""The compiler against itself. NEWIR_PROGRAMS says how many programs of each kind to try."""

import os

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from newir.executor.compiler.pipeline import compile_program
from newir.ir.parser import parse_program
from newir.ir.verifier import verify
from tests.control_flow import RandomFlow
from tests.programs import WAYS, assert_same, run_ir
from tests.reliability.random_programs import RandomProgram

search = settings(max_examples=int(os.environ.get("NEWIR_PROGRAMS", 6)))


def history(model, flow, feeds):
    """The outputs of each run, and the parameters that they leave."""
    outputs = [output for feed in feeds for output in model.run(feed)]
    return outputs + [model._store.read(name) for name in flow.parameters]


def check_every_way(flow, feeds):
    models = {name: flow.load(**way) for name, way in WAYS.items()}
    want = history(models.pop("flag off"), flow, feeds)
    scale = max(1, *(np.abs(each).max(initial=0) for each in want if each.dtype.kind == "f"))
    for model in models.values():
        verify(model.program)
        verify(compile_program(model.program, model.options, verify_each=True))
        assert_same(history(model, flow, feeds), want, atol=1e-5 * scale)
    from_text = run_ir(parse_program(str(model.program)), feeds[0], flow.parameters)
    assert_same(from_text, want[: len(from_text)], atol=1e-5 * scale)


@search
@given(st.randoms())
def test_every_way_agrees_where_variables_are_written_again(choices):
    flow = RandomProgram(choices)
    check_every_way(flow, [flow.feeds, *map(flow.other_feed, (1, 2))])


@search
@given(st.randoms())
def test_every_way_agrees_where_types_change_along_the_way(choices):
    flow = RandomFlow(choices)
    check_every_way(flow, [flow.feeds] * 2)
