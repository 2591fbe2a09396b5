import json
import math
import pickle
from itertools import count

import numpy as np
import pytest

import newir
from newir.translator.files.params import serialize_params
from tests.programs import assert_same, random

X, W = random(2, 3), random(3, 4)
_TYPES = {"float32": "0.t_f32", "int64": "0.t_i64", "bool": "0.t_bool"}


def attribute(value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [attribute(item) for item in value]}
    if isinstance(value, np.dtype):
        return {"#": "1.a_dtype", "D": value.name}
    if isinstance(value, float) and math.isinf(value):
        return {"#": "0.a_f64", "VD": "INF" if value > 0 else "-INF"}
    return {"#": {bool: "0.a_bool", int: "0.a_i32", float: "0.a_f64", str: "0.a_str"}[type(value)], "D": value}


def tensor_type(array):
    return {"#": "0.t_dtensor", "D": [{"#": _TYPES[array.dtype.name]}, list(array.shape), "NCHW", [], 0]}


class Json:
    """A program of Paddle 3 under construction. Values are numbers."""

    def __init__(self):
        self.ops, self.parameters, self.feeds = [], {}, {}
        self.numbers, self.arg_numbers, self.columns = count(1), count(-1, -1), count()

    def op(self, name, /, *operands, results=1, regions=(), **attrs):
        numbers = [next(self.numbers) for _ in range(results)]
        entry = {"#": name, "I": [{"%": n} for n in operands], "O": [{"%": n, "TT": {"#": "NULL"}} for n in numbers]}
        entry["A"] = [{"N": key, "AT": attribute(value)} for key, value in attrs.items()]
        self.ops.append(entry | ({"regions": regions} if regions else {}))
        return numbers[0] if results == 1 else numbers

    def data(self, name, value):
        number, self.feeds[name] = self.op("1.data", name=name), value
        self.ops[-1]["O"][0]["TT"] = tensor_type(value)
        return number

    def parameter(self, name, value):
        number, self.parameters[name] = next(self.numbers), value
        self.ops.append({"#": "p", "A": [0, 1, 1, name], "O": {"%": number, "TT": tensor_type(value)}})
        return number

    def full(self, value, dtype="float32"):
        return self.op("1.full", shape=[1], value=float(value), dtype=np.dtype(dtype))

    def region(self, fill, arg_count=0):
        outer, self.ops, args = self.ops, [], [next(self.arg_numbers) for _ in range(arg_count)]
        self.op("2.yield", *fill(*args), results=0)
        block, self.ops = {"args": [{"#": arg} for arg in args], "ops": self.ops}, outer
        return {"blocks": [block]}

    def fetch(self, *numbers):
        for number, col in zip(numbers, self.columns):
            self.op("1.fetch", number, name=f"fetch_name_{col}", col=col)
        return self

    def text(self):
        program = {"regions": [{"blocks": [{"args": [], "ops": self.ops}]}]}
        return json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": program}).encode()

    def params(self):
        return serialize_params(value for _, value in sorted(self.parameters.items()))

    def load(self, **settings):
        return newir.load_model(self.text(), params=self.params(), **settings)

    def run(self, **feed):
        first, second = (self.load(options={"enabled": on}).run(self.feeds | feed) for on in (True, False))
        assert_same(first, second)
        return first


def linear():
    p = Json()
    w, b = p.parameter("w", W), p.parameter("b", W[0])
    product = p.op("1.matmul", p.data("x", X), w, transpose_x=False, struct_name="/Linear/")
    return p.fetch(p.op("1.add", product, b))


@pytest.mark.parametrize("given", ["", "inference", "inference.json", "inference.pdiparams"])
def test_layouts(tmp_path, given):
    (tmp_path / "inference.json").write_bytes(linear().text())
    (tmp_path / "inference.pdiparams").write_bytes(linear().params())
    (tmp_path / "config.json").write_text('{"program": "not this"}')
    assert_same(newir.load_model(tmp_path / given).run({"x": X}), [X @ W + W[0]])


def test_with_the_flag_off_it_runs_on_the_ir_and_says_so():
    with pytest.warns(UserWarning, match="no legacy form"):
        model = linear().load(new_ir=False)
    assert model.executor == "new_ir"
    assert_same(model.run({"x": X}), [X @ W + W[0]])


def test_shapes():
    assert linear().load(shapes={"x": [None, 3]}).outputs[0].shape == (None, 4)


def test_outputs_by_the_names_that_the_ir_shows():
    assert "%v4 = pd.matmul" in str(linear().load().program)
    assert_same(linear().load(outputs=["v4"]).run({"x": X}), [X @ W])
    assert_same(linear().load(outputs=["fetch_name_0", "v4"]).run({"x": X}), [X @ W + W[0], X @ W])
    with pytest.raises(newir.OptionError, match="no variable 'v9'"):
        linear().load(outputs=["v9"])


def test_a_checkpoint_runs_its_forward_part():
    p = Json()
    w, rate = p.parameter("w", W), p.parameter("rate", np.float32([1]))
    product = p.op("1.matmul", p.data("x", X), w)
    loss, _ = p.op("1.dropout", product, 0, p.full(0.5), results=2, is_test=False, mode="upscale_in_train")
    p.op("1.sgd_", w, rate, p.op("1.some_grad", p.op("1.full_like", loss, p.full(1))))
    assert_same(newir.load_model(p.text(), params=pickle.dumps({"w": W})).run({"x": X}), [X @ W])


def test_a_parameter_that_is_not_saved_is_an_absent_operand():
    p = Json()
    seed = p.parameter("state", np.array([1]))
    p.ops[-1]["OA"], p.parameters = [0, 1, 1], {}
    out, _ = p.op("1.dropout", p.data("x", X), seed, p.full(0.5), results=2, is_test=True)
    assert_same(p.fetch(out).run(), [X / 2])


def test_ops_that_differ_from_their_twins():
    p = Json()
    x, w = p.data("x", X), p.parameter("w", W)
    scaled = p.op("1.legacy_matmul", x, w, transpose_x=False, alpha=2.0)
    flat = p.op("1.matmul_with_flatten", x, w, x_num_col_dims=1)
    rounded = p.op("1.round", p.op("1.assign_value_", p.full(0), shape=[2], dtype=X.dtype, values=[0.5, 1.5]))
    sizes = p.op("0.combine", p.full(3, "int64"), p.full(2, "int64"))
    reshaped = p.op("1.legacy_reshape", p.op("1.memcpy", x, dst_place_type=0), sizes)
    masked = p.op("1.masked_fill", x, p.op("1.greater_than", x, p.op("1.zeros_like", x)), p.full(7, "int64"))
    want = [2 * X @ W, X @ W, np.float32([0, 2]), X.reshape(3, 2), np.where(X > 0, np.float32(7), X)]
    assert_same(p.fetch(scaled, flat, rounded, reshaped, masked).run(), want)


def test_lists_mutable_attributes_and_infinities():
    p = Json()
    x = p.data("x", X)
    whole = p.op("1.concat", p.op("0.combine", x, x), p.full(1, "int32"))
    sections = p.op("1.full_int_array", value=[1, -1], dtype=np.dtype("int64"))
    parts = p.op("1.split", whole, sections, p.full(1, "int32"))
    first, _ = p.op("0.split", parts, results=2)
    clipped = p.op("1.clip", p.op("0.slice", parts, index=1), p.full(-math.inf), p.full(0))
    assert_same(p.fetch(first, clipped).run(), [X[:, :1], np.minimum(np.hstack([X, X])[:, 1:], 0)])


def test_an_operand_that_was_an_attribute_in_an_earlier_release():
    p = Json()
    assert_same(p.fetch(p.op("1.scale", p.data("x", X), scale=3.0, bias=1.0)).run(), [X * 3 + 1])


def test_a_change_in_place_is_seen_through_every_number_of_the_tensor():
    p = Json()
    x = p.data("x", X)
    y = p.op("1.assign", x)
    before, alias = p.op("1.assign", y), p.op("1.add_", y, x)
    p.op("1.add_", y, x)
    assert_same(p.fetch(before, y, alias).run(), [X, 3 * X, 3 * X])


def test_a_parameter_changed_in_place_is_written_back():
    p = Json()
    h = p.parameter("h", np.float32([1]))
    p.op("1.assign_out_", p.op("1.add", h, h), h)
    model = p.fetch(h).load()
    assert [model.run({})[0].item() for _ in range(3)] == [2, 4, 8]


@pytest.mark.parametrize("taken", [True, False])
def test_a_branch_yields_and_changes_outer_values(taken):
    p = Json()
    x, y = p.data("x", X), p.full(1)
    regions = [p.region(lambda: [p.op("1.add", x, p.op("1.add_", y, y))]), p.region(lambda: [x])]
    out = p.op("1.if", p.data("taken", np.array(taken)), regions=regions)
    assert_same(p.fetch(out, y).run(), [X + 2 * taken, np.float32([1 + taken])])


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_whose_values_grow_and_which_writes_an_outer_array(trips):
    p = Json()
    x, limit, start = p.data("x", X), p.data("trips", np.array([trips])), p.full(0, "int64")
    array = p.op("1.create_array", dtype=np.dtype("float32"))

    def body(index, grown):
        p.op("1.array_write_", array, grown, index)
        index = p.op("1.increment", index, value=1.0)
        return (
            p.op("1.less_than", index, limit),
            index,
            p.op("1.concat", p.op("0.combine", grown, x), p.full(0, "int32")),
        )

    _, grown = p.op("1.while", p.op("1.less_than", start, limit), start, x, results=2, regions=[p.region(body, 2)])
    assert_same(p.fetch(grown, p.op("1.array_length", array)).run(), [np.tile(X, (trips + 1, 1)), np.array([trips])])


def test_all_unsupported_ops_are_in_one_message():
    p = Json()
    x = p.op("1.zeta", p.op("1.zeta", p.data("x", X)))
    p.op("1.if", x, results=0, regions=[p.region(lambda: [p.op("3.alpha", x)]), p.region(list)])
    with pytest.raises(newir.UnsupportedError, match=r"'custom_op\.alpha' \(1\), 'pd_op\.zeta' \(2\)"):
        p.fetch(x).load()


@pytest.mark.parametrize("op", ["1.relu", "1.assign_out_"])
def test_an_unknown_attribute_is_refused(op):
    p = Json()
    with pytest.raises(newir.UnsupportedError, match=r"op 1 \(pd_op\..*the attribute novel = 2"):
        p.fetch(p.op(op, p.data("x", X), novel=2)).load()


def test_an_error_names_the_op_its_operands_and_its_layer():
    with pytest.raises(newir.TranslationError, match=r"(?s)op 3 \(pd_op\.matmul\).*tensor<2x5xf32>.*/Linear/"):
        linear().load(shapes={"x": [2, 5]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"]}]}]}}", b"", "cut short"),
        (b'"ops"', b'"spo"', "'ops' is missing"),
        (b'"pir"', b'"other"', "magic"),
        (b"0.t_f32", b"0.t_f8e5m2", "'f8e5m2' is not supported"),
        (b'"I": [{"%": 3}', b'"I": [{"%": 99}', "%v99 is not defined"),
    ],
)
def test_damaged_files(old, new, message):
    assert old in linear().text()
    with pytest.raises(newir.Error, match=message):
        newir.load_model(linear().text().replace(old, new), params=linear().params())


def test_a_quantiser_that_works_in_place_leaves_its_input_alone():
    def program(is_test):
        p = Json()
        x, name = p.data("x", np.float32([0.3, -0.6])), "1.fake_quantize_dequantize_moving_average_abs_max_"
        y, *_ = p.op(name, x, p.parameter("scale", np.float32([1])), 0, 0, results=4, bit_length=2, is_test=is_test)
        return p.fetch(x, y)

    assert_same(program(True).run(), [np.float32([0.3, -0.6]), np.float32([0, -1])])
    with pytest.raises(newir.UnsupportedError, match="is_test = False"):
        program(False).load()
