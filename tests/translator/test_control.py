import numpy as np
import pytest

import newir
from newir.ir.parser import parse_program
from newir.ir.verifier import verify
from newir.support.errors import UnsupportedError
from newir.translator.legacy.program import BlockRef, LegacyBlock, LegacyOp
from newir.translator.translate import Translation, translate
from tests.control_flow import Flow
from tests.programs import WAYS, assert_same, random, run_ir

X = np.array([1, 2], "float32")
ways = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def f32(*values):
    return np.array(values, "float32")


def scale(flow, x, factor):
    return flow.op("scale", {"X": x}, scale=float(factor))


def op_names(flow):
    return [op.name for op in translate(flow.program).walk()]


def placeholder(flow):
    name = flow.declare("undefined_var_0")
    return flow.op("fill_constant", {}, {"Out": name}, shape=[1], dtype=5, value=1.77113e27)


@pytest.mark.parametrize("taken", [True, False])
def test_if_else_is_one_op_with_two_regions(taken):
    flow = Flow()
    x = flow.feed(X)
    flow.fetch(flow.cond(flow.feed(taken), lambda: scale(flow, x, 2), lambda: flow.op("concat", {"X": [x, x]})))
    assert_same(flow.run(), [2 * X if taken else f32(1, 2, 1, 2)])
    names = op_names(flow)
    assert names.count("pd.if") == 1 and not {"pd.select_input", "builtin.undefined"} & set(names)


@pytest.mark.parametrize(("rows", "want"), [(0, X), (1, 3 * X)])
def test_a_branch_with_no_scalar_condition_is_taken_unless_an_input_is_empty(rows, want):
    flow = Flow()
    x, other = flow.assign(flow.feed(X)), flow.feed(np.ones((rows, 2), "float32"), shape=[None, 2])
    with flow.when(flow.feed(False), scalar=False):
        flow.assign(other)
        flow.assign(scale(flow, x, 3), x)
    assert_same(flow.fetch(x).run(), [want])


def test_select_input_takes_any_number_of_choices():
    flow = Flow()
    flow.fetch(flow.op("select_input", {"X": [X, 2 * X, np.arange(3)], "Mask": flow.feed(np.int32([2]), "mask")}))
    assert_same(flow.run(), [np.arange(3)])
    with pytest.raises(newir.Error, match="the mask is -1"):
        flow.run(flow.feeds | {"mask": np.int32([-1])})


def test_a_variable_of_a_sub_block_hides_an_outer_one():
    flow = Flow()
    x, y = flow.assign(flow.feed(X)), flow.variable()
    with flow.when(flow.feed(True)):
        flow.assign(flow.constant(7, "float32"), flow.declare(x))
        flow.assign(x, y)
    assert_same(flow.fetch(x, y).run(), [X, f32(7)])


@ways
@pytest.mark.parametrize("fault", ["type", "index"])
def test_a_branch_that_would_fail_does_so_only_when_taken(way, fault):
    flow = Flow()
    x = flow.feed(X)

    def broken():
        if fault == "type":
            return flow.binary("matmul_v2", x, flow.constant(1, "float32", [3, 3]))
        return flow.op("gather", {"X": flow.constant(1, "float32"), "Index": flow.constant(5)})

    model = flow.fetch(flow.cond(flow.feed(False, "c"), broken, lambda: x)).load(**way)
    assert_same(model.run(flow.feeds), [X])
    with pytest.raises(newir.Error, match=r"block 1, op \d \((matmul_v2|gather)\)"):
        model.run(flow.feeds | {"c": True})


@ways
@pytest.mark.parametrize("computed_on", [True, False])
def test_a_variable_that_the_taken_path_left_unset_is_an_error(way, computed_on):
    flow = Flow()
    x, y = flow.feed(X), flow.variable()
    with flow.when(flow.feed(True, "c")):
        flow.assign(x, y)
    model = flow.fetch(flow.op("relu", {"X": y}) if computed_on else y).load(**way)
    assert_same(model.run(flow.feeds), [X])
    with pytest.raises(newir.Error, match=r"has no value|undefined"):
        model.run(flow.feeds | {"c": False})


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_may_grow_a_shape(trips):
    flow = Flow()
    x = flow.assign(flow.feed(X))
    with flow.repeat(flow.feed([trips])):
        flow.assign(flow.op("concat", {"X": [x, x]}), x)
    assert_same(flow.fetch(x).run(), [np.tile(X, 2**trips)])
    assert translate(flow.program).outputs[0].shape == (None,)


@pytest.mark.parametrize(("trips", "want"), [(0, np.int32([[3], [3]])), (2, f32([[[3], [3]]]))])
def test_ops_follow_a_rank_and_an_element_type_that_a_loop_changes(trips, want):
    flow = Flow()
    x = flow.assign(flow.feed(np.int32([[1, 2], [2, 1]])))
    with flow.repeat(flow.feed([trips])):
        flow.assign(flow.op("stack", {"X": flow.op("cast", {"X": x}, in_dtype=2, out_dtype=5)}, ["Y"]), x)
    flow.program.version = 1_008_005  # where an int32 sum stays int32, which a handler has to decide
    flow.fetch(flow.op("reduce_sum", {"X": x}, dim=[-1], keep_dim=True))
    assert_same(flow.run(), [want])
    assert_same(run_ir(parse_program(str(translate(flow.program))), flow.feeds), [want])


def test_a_placeholder_does_not_cost_a_loop_variable_its_type():
    flow = Flow()
    x, last = flow.feed(X), placeholder(flow)
    with flow.repeat(flow.feed([2])):
        flow.assign(flow.assign(last))
        flow.assign(flow.op("stack", {"X": [x]}, ["Y"]), last)
    assert_same(flow.fetch(flow.op("relu", {"X": last})).run(), [X[None]])
    (output,) = translate(flow.program).outputs
    assert (output.dtype, output.shape) == (np.float32, (1, 2))


def test_a_placeholder_that_is_only_returned_is_kept():
    flow = Flow()
    x, nothing = flow.feed(X), placeholder(flow)
    y = flow.cond(flow.feed(False), lambda: x, lambda: nothing)
    assert_same(flow.fetch(flow.op("scale", {"X": y}, scale=1.0, bias=0.0)).run(), [f32(1.77113e27)])


@ways
def test_a_parameter_written_in_a_sub_block_lasts_from_run_to_run(way):
    flow = Flow()
    state = flow.parameter(X)
    with flow.repeat(flow.feed([0], "n")), flow.when(flow.constant(1, "bool")):
        flow.assign(scale(flow, state, 2), state)
    model = flow.fetch(state).load(**way)
    assert_same([model.run({"n": [trips]})[0] for trips in (0, 2, 0, 1)], [X, 4 * X, 4 * X, 8 * X])


def test_generated_kernels_run_in_a_loop_and_overwrite_no_earlier_trip():
    flow = Flow()
    weight, start = random(8, 8), random(2, 8)
    state, before = flow.assign(flow.feed(start)), flow.constant(0, "float32", [2, 8])
    array, w = flow.array(), flow.parameter(weight)
    with flow.repeat(flow.feed([3])):
        step = flow.op("tanh", {"X": flow.binary("elementwise_add", flow.binary("matmul_v2", state, w), before)})
        flow.write(array, step)
        flow.assign(state, before)
        flow.assign(step, state)
    want = [0 * start, start]
    for _ in range(3):
        want.append(np.tanh(want[-1] @ weight + want[-2]))
    assert_same(flow.fetch(array, before).run(), [want[2:], want[-2]])
    (loop,) = (op for op in flow.load().lowered.block if op.name == "kernel.while" and len(op.results) > 1)
    assert any(op.attrs.get("kernel") == "cpu.gemm" for op in loop.walk())


def test_batch_norm_in_a_loop_leaves_its_statistics_frozen():
    flow = Flow()
    x = flow.assign(flow.feed(X[None]))
    slots = {slot: flow.parameter(f32(1, 1)) for slot in ("Scale", "Bias", "Mean", "Variance")}
    with flow.repeat(flow.feed([2])):
        outputs = {"Y": x, "MeanOut": slots["Mean"], "VarianceOut": slots["Variance"]}
        flow.op("batch_norm", {"X": x, **slots}, outputs, is_test=True)
    assert_same(flow.fetch(x).run(), [X[None]])
    assert "builtin.set_parameter" not in op_names(flow)


def test_nested_loops_are_not_translated_exponentially_often(monkeypatch):
    flow, calls = Flow(), []
    x, trips = flow.feed(X), flow.feed([1])

    def nest(depth):
        grown = flow.assign(x)
        with flow.repeat(trips):
            flow.assign(flow.op("concat", {"X": [grown, nest(depth - 1) if depth else x]}), grown)
        return grown

    flow.fetch(nest(12))
    expand = Translation.expand
    monkeypatch.setattr(Translation, "expand", lambda *args: calls.append(1) or expand(*args))
    verify(translate(flow.program))
    assert len(calls) < 20 * flow.op_count


def filled_array(flow, count=4):
    array, x = flow.array(), flow.feed(X[None])
    for index in range(count):
        flow.write(array, scale(flow, x, index))
    return array


def to_tensor(flow, array, **attrs):
    return flow.op("tensor_array_to_tensor", {"X": array}, ["Out", "OutIndex"], **attrs)


def test_an_array_is_concatenated_or_stacked():
    flow = Flow()
    array = filled_array(flow, 2)
    flow.fetch(*to_tensor(flow, array, axis=1), to_tensor(flow, array, axis=2, use_stack=True)[0], array)
    assert_same(flow.run(), [f32([0, 0, 1, 2]), np.int32([2, 2]), f32([[0, 1], [0, 2]]), [0 * X[None], X[None]]])


@pytest.mark.parametrize(
    ("op_type", "attrs", "picked"),
    [
        ("slice", {"starts": [1], "ends": [-1]}, [1, 2]),
        ("slice", {"starts": [-1], "ends": [0]}, [3]),
        ("strided_slice", {"starts": [0], "ends": [9], "strides": [2]}, [0, 2]),
        ("strided_slice", {"starts": [3], "ends": [0], "strides": [-2]}, [3, 1]),
        ("strided_slice", {"starts": [2], "ends": [-1], "strides": [-1]}, [2, 1, 0]),
        ("strided_slice", {"starts": [2], "ends": [-9], "strides": [-1]}, [2, 1]),
        ("reverse", {"axis": [0]}, [3, 2, 1, 0]),
    ],
)
def test_parts_of_an_array(op_type, attrs, picked):
    flow = Flow()
    slot, axes = ("X", {}) if op_type == "reverse" else ("Input", {"axes": [0]})
    part = flow.op(op_type, {slot: filled_array(flow)}, {"Out": flow.array()}, **axes, **attrs)
    assert_same(flow.fetch(to_tensor(flow, part)[0]).run(), [np.outer(f32(*picked), X)])


def test_a_copy_of_an_array_does_not_see_later_writes():
    flow = Flow()
    array = filled_array(flow, 2)
    copy = flow.assign(array, flow.array())
    flow.write(array, flow.feed(f32(5)))
    flow.write(copy, flow.feed(f32(6)))
    last = flow.op("slice", {"Input": array}, axes=[0], starts=[-1], ends=[0], decrease_axis=[0])
    assert_same(flow.fetch(last, flow.read(copy, flow.constant(2))).run(), [f32(5), f32(6)])


def test_a_first_trip_may_skip_reading_an_array_that_is_still_empty():
    flow = Flow()
    array, x = flow.array(), flow.feed(X)
    with flow.repeat(flow.feed([3])) as counter:
        later = flow.binary("less_than", flow.constant(0), counter)
        before = flow.op("scale", {"X": counter}, bias=-1.0)
        flow.write(array, flow.cond(later, lambda: scale(flow, flow.read(array, before), 2), lambda: x))
    assert_same(flow.fetch(to_tensor(flow, array)[0]).run(), [f32(1, 2, 2, 4, 4, 8)])
    assert "cf.fail" not in op_names(flow)


@ways
@pytest.mark.parametrize(("index", "message"), [(-1, "no element -1"), (3, "no element 3"), (1, "never written")])
def test_reading_what_an_array_does_not_hold_is_an_error(way, index, message):
    flow = Flow()
    array = flow.write(flow.array(), flow.feed(X), flow.constant(2))
    with pytest.raises(newir.Error, match=message):
        flow.fetch(flow.read(array, flow.feed([index]))).load(**way).run(flow.feeds)


@ways
def test_assert_and_print(way, capsys):
    flow = Flow()
    x = flow.feed(X)
    flow.op("assert", {"Cond": flow.feed([True], "c"), "Data": [x]}, {}, summarize=1)
    model = flow.fetch(flow.op("print", {"In": x}, message="\x1b", first_n=-1, summarize=20)).load(**way)
    assert_same(model.run(flow.feeds), [X])
    assert capsys.readouterr().err == "'\\x1b' tensor<2xf32> [1.0, 2.0]\n"
    with pytest.raises(newir.Error, match=r"assertion of the model failed; \[1.0\]"):
        model.run(flow.feeds | {"c": [False]})


@ways
@pytest.mark.parametrize("index", [0, 1, 9])
def test_a_sub_block_must_be_a_block_of_its_own(way, index):
    flow = Flow()
    for _ in range(2):
        with flow.when(flow.feed(True)):
            pass
    flow.program.blocks[0].ops[-1].attrs["sub_block"] = BlockRef(index)
    with pytest.raises(newir.Error, match="sub_block"):
        flow.load(**way)


@ways
def test_an_input_in_a_sub_block_is_refused(way):
    flow = Flow()
    with flow.when(flow.feed(True)):
        flow.feed(X)
    with pytest.raises(UnsupportedError, match=r"block 1, op 0 \(feed\)"):
        flow.load(**way)


def test_a_block_that_nothing_runs_is_not_looked_at():
    flow = Flow()
    flow.program.blocks.append(LegacyBlock(0, ops=[LegacyOp("unheard_of", {}, {}, {}, 1)]))
    assert_same(flow.fetch(flow.feed(X)).run(), [X])


def test_the_deepest_nesting_runs_and_a_deeper_one_is_refused():
    def nested(depth):
        flow = Flow()
        x, never = flow.feed(X), flow.feed(False)

        def branch(left):
            return flow.cond(never, lambda: x, lambda: branch(left - 1)) if left else scale(flow, x, 2)

        return flow.fetch(branch(depth))

    assert_same(nested(80).run(), [2 * X])
    with pytest.raises(newir.LimitError, match="control flow is 81, above the limit of 80"):
        nested(81).load()
