"""Where values live, and that copies go where they are needed and nowhere else."""

import numpy as np
import pytest

from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.ops.copies import COPIES
from newir.ir.parser import parse_program
from newir.ir.runtime.transfer import SIZE_OPS, device_of
from newir.ir.sample_programs import sample_program
from newir.ir.schema import OPS
from newir.ir.verifier import verify
from tests import standin
from tests.ir import test_autodiff as control
from tests.programs import assert_same, random, run_ir

FEED = {"x": random(6, 8), "n": np.array(3), "small": random(1, 2)}
WEIGHTS = {"w": random(8, 8), "v": random(2, 2)}
HEAD = """
    %x = pd.data() {name = "x", shape = [-1, 8], dtype = f32}
    %n = pd.data() {name = "n", shape = [], dtype = i64}
    %small = pd.data() {name = "small", shape = [1, 2], dtype = f32}
    %w = builtin.get_parameter() {name = "w", shape = [8, 8], dtype = f32}
    %v = builtin.get_parameter() {name = "v", shape = [2, 2], dtype = f32}
    %zero = builtin.constant() {value = tensor<i64>[0]}
    %one = builtin.constant() {value = tensor<i64>[1]}
    %all = builtin.constant() {value = tensor<0xi64>[]}
    %half = builtin.constant() {value = tensor<f32>[0.5]}
"""


def lowered(program, **options):
    found = compile_program(program, CompileOptions(**options), "gpu:1")
    verify(found)
    assert str(parse_program(str(found))) == str(found)
    return found


def check(body, copies, uploads=1, downloads=1, backend="reference"):
    """`copies` are those of each run, as the kind and the source's name. The counts are of a second run.

    CuPy passes a 0-D array as a kernel's argument, which is no upload.
    """
    program = parse_program(HEAD + body + 'pd.fetch(%y) {name = "y"}')
    placed, store = lowered(program, backend=backend), ParameterStore()
    moves = [op for op in placed.walk() if op.definition in COPIES and not op.result.fixed]
    assert [f"{op.name.rpartition('_')[2]} {op.inputs[0].name}" for op in moves] == copies
    store.update(WEIGHTS)
    runner = Interpreter(placed, store)
    runner.run(FEED)
    with standin.watching() as traffic:
        got = runner.run(FEED)
    assert_same(got, run_ir(program, FEED, WEIGHTS, enabled=False))
    assert (len(traffic.uploads), len(traffic.downloads), traffic.syncs) == (uploads, downloads, [])
    return placed


def test_shape_arithmetic_stays_on_the_host(cupy):
    body = """
        %shape = pd.shape64(%x)
        %rows = pd.gather(%shape, %zero, %zero)
        %twice = pd.add(%rows, %rows)
        %rest = pd.subtract(%zero, %one)
        %list = builtin.combine(%twice, %rest)
        %target = builtin.pack_ints(%list)
        %h = pd.matmul(%x, %w)
        %y = pd.reshape(%h, %target)
    """
    check(body, ["feed x", "d2h y"])


def test_a_size_goes_up_after_the_arithmetic_on_it(cupy):
    body = """
        %count = pd.numel(%x)
        %real = pd.cast(%count) {dtype = f32}
        %root = pd.sqrt(%real)
        %y = pd.divide(%x, %root)
    """
    check(body, ["feed x", "h2d root", "d2h y"])


def test_a_counted_loop_never_waits_for_the_card(cupy):
    body = """
        %go = pd.less_than(%zero, %n)
        %count, %y = pd.while(%go, %zero, %x) {
          ^(%i: tensor<i64>, %h: tensor<?x8xf32>)
          %product = pd.matmul(%h, %w)
          %sum = pd.add(%product, %x)
          %next = pd.add(%i, %one)
          %again = pd.less_than(%next, %n)
          cf.yield(%again, %next, %sum)
        }
    """
    check(body, ["feed n", "feed x", "d2h y"])


def test_a_condition_on_the_data_comes_down_and_both_branches_share_a_weight(cupy):
    body = """
        %total = pd.sum(%x, %all)
        %c = pd.less_than(%total, %half)
        %y = pd.if(%c) {
          %a = pd.matmul(%x, %w)
          cf.yield(%a)
        } {
          %b = pd.matmul(%x, %w) {transpose_y = true}
          cf.yield(%b)
        }
    """
    placed = check(body, ["feed x", "d2h c", "d2h y"], downloads=2)
    assert str(placed).count("builtin.memcpy_h2d(%w)") == 1


def test_an_outer_value_is_copied_before_the_loop_that_reads_it(cupy):
    body = """
        %count = pd.numel(%x)
        %real = pd.cast(%count) {dtype = f32}
        %go = pd.less_than(%zero, %n)
        %trips, %y = pd.while(%go, %zero, %x) {
          ^(%i: tensor<i64>, %h: tensor<?x8xf32>)
          %part = pd.divide(%h, %real)
          %next = pd.add(%i, %one)
          %again = pd.less_than(%next, %n)
          cf.yield(%again, %next, %part)
        }
    """
    check(body, ["feed n", "feed x", "h2d real", "d2h y"])


def test_an_op_with_no_gpu_kernel_runs_between_copies(cupy, monkeypatch):
    monkeypatch.setattr(OPS["pd.tanh"], "host", True)
    body = """
        %a = pd.relu(%x)
        %b = pd.tanh(%a)
        %c = pd.tanh(%b)
        %y = pd.add(%c, %a)
    """
    check(body, ["feed x", "d2h a", "h2d c", "d2h y"], uploads=2, downloads=2)


def test_the_elements_of_a_list_move_one_by_one(cupy):
    body = """
        %count = pd.numel(%x)
        %real = pd.cast(%count) {dtype = f32}
        %total = pd.sum(%x, %all)
        %list = builtin.combine(%real, %total, %half)
        %y = pd.stack(%list)
    """
    check(body, ["feed x", "h2d real", "d2h y"])


def test_a_fused_layer_stays_on_the_card_though_only_the_host_reads_it(cupy):
    body = """
        %h = pd.matmul(%small, %v)
        %top = pd.argmax(%h, %one)
        %y = pd.roll(%x, %top)
    """
    check(body, ["feed small", "feed x", "d2h top", "d2h y"], uploads=2, downloads=2, backend="native")


@pytest.mark.parametrize(("place", "copies"), [("gpu", []), ("cpu", ["builtin.memcpy_h2d"])])
def test_an_input_with_a_place_needs_no_shadow_feed_and_may_come_from_elsewhere(cupy, place, copies):
    placed = lowered(
        parse_program(f"""
            %x = pd.data() {{name = "x", shape = [6, 8], dtype = f32, place = "{place}"}}
            %y = pd.abs(%x)
            builtin.shadow_output(%y) {{name = "y"}}
        """),
        backend="reference",
    )
    assert [op.name for op in placed.walk() if op.definition in COPIES] == copies
    for x in (FEED["x"], cupy.asarray(FEED["x"])):
        assert_same(Interpreter(placed, ParameterStore()).run({"x": x}), [abs(FEED["x"])])


def test_an_op_of_unknown_rank_is_decomposed_on_the_card(cupy):
    program = parse_program("""
        %x = pd.data() {name = "x", shape = none, dtype = f32}
        %y = pd.full_batch_size_like(%x) {shape = [1, 20], value = 2.0}
        %z = pd.flip(%x) {axis = [1]}
        pd.fetch(%y) {name = "y"}
        pd.fetch(%z) {name = "z", col = 1}
    """)
    runner = Interpreter(lowered(program), ParameterStore())
    with standin.watching() as traffic:
        assert_same(runner.run(FEED), [np.full((6, 20), 2, "f4"), FEED["x"][:, ::-1]])
    assert (len(traffic.downloads), traffic.syncs) == (2, [])


@pytest.mark.parametrize("function", [each for each in control.FUNCTIONS if each is not control.dropout_in_a_loop])
def test_gradients_of_control_flow(cupy, function):
    program = control.differentiated(function, size=-1)
    runner = Interpreter(lowered(program), ParameterStore())
    for n in (0, 3):
        feed = {"x": random(3, dtype="f8"), "w": random(3, seed=1, dtype="f8"), "n": np.array(n)}
        assert_same(runner.run(feed), run_ir(program, feed, enabled=False))


def test_the_samples_of_every_op_but_the_host_ones_reach_the_card():
    """Or else `newir selftest` would compare the CPU with itself."""

    def reaches(name, sample):
        placed = compile_program(sample_program(name, sample)[0], CompileOptions(enabled=False), "gpu:0")
        return device_of([op for op in placed.walk() if op.name == name][-1]) == "gpu:0"

    plain = {name: op for name, op in OPS.items() if op.compute and op.samples and not op.host}
    missing = {name for name, op in plain.items() if not any(reaches(name, each) for each in op.samples)}
    assert missing <= {"builtin.constant", *SIZE_OPS}


def test_a_loop_that_ignores_its_first_value_gives_the_type_of_its_last(cupy):
    body = """
        %go = builtin.constant() {value = tensor<bool>[true]}
        %count, %wide = pd.while(%go, %zero, %n) {
          ^(%i: tensor<i64>, %unread: tensor<*xany>)
          %h = pd.tanh(%x)
          %next = pd.add(%i, %one)
          %again = pd.less_than(%next, %n)
          cf.yield(%again, %next, %h)
        }
        %y = pd.relu(%wide)
    """
    program = parse_program(HEAD + body + 'pd.fetch(%y) {name = "y"}')
    placed = lowered(program)
    assert "pd.relu" not in str(placed)
    assert_same(Interpreter(placed, ParameterStore()).run(FEED), [np.maximum(np.tanh(FEED["x"]), 0)])
