"""What the code of real models does, and conversion must take."""

import copy
import functools
import types

import numpy as np
import pytest

import newir as pd
from newir import nn
from newir.jit import to_static
from newir.static import InputSpec
from tests.jit.agreement import assert_alike, outcome, tensor

REFERENCE = {"options": {role: {"backend": "reference"} for role in ("train", "infer")}}
X = tensor([1, 2])
GAIN = 2


class Detector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inputs = {}

    def forward(self, inputs):
        self.inputs = inputs
        self.count = inputs["image"].shape[0]
        return self.predict()

    def predict(self):
        return self.inputs["image"] * self.count


def test_an_attribute_that_is_set_before_it_is_read_is_no_state(tmp_path):
    net = to_static(Detector(), [{"image": InputSpec([None])}], **REFERENCE)
    for count in (2, 1, 3):
        batch = {"image": pd.ones([count])}
        assert net(batch).tolist() == [count] * count
        assert net.inputs is batch and net.count == count
    assert net.forward.conversions == 1
    pd.jit.save(net, tmp_path / "net")
    assert pd.jit.load(tmp_path / "net", **REFERENCE)(pd.ones([2])).tolist() == [2, 2]


@pytest.mark.parametrize("how", ["plainly", "by name", "in a property", "on one path"])
def test_an_attribute_that_is_read_before_it_is_set_is_state(how):
    class Delay(nn.Layer):
        def __init__(self):
            super().__init__()
            self.last = 0

        def forward(self, x, step):
            before = 0
            if how == "plainly":
                before = self.last
            elif how == "by name":
                before = getattr(self, "LAST".lower())
            elif x[0] < 0:
                self.last = step
            after = self.last if how == "on one path" else before
            self.last = step
            return x + after

    class InProperty(Delay):
        def forward(self, x, step):
            before, self.last = self.earlier, step
            return x + before

        @property
        def earlier(self):
            return self.last

    net = to_static((InProperty if how == "in a property" else Delay)(), **REFERENCE)
    assert [net(X, 5)[0].item() for _ in range(3)] == [1, 6, 6]


def test_code_that_does_not_run_is_not_guarded():
    helpers = types.ModuleType("helpers")
    exec("TABLE = [1]\ndef unused(x): return x * TABLE[0]", vars(helpers))

    def forward(x, verbose=False):
        if verbose:
            print("{}".format(helpers.unused(x)))  # noqa: UP032
        return x + 1

    converted = to_static(forward, **REFERENCE)
    converted(X)
    helpers.TABLE.append(2)
    converted(X)
    assert converted.conversions == 1


def gain(value=1):
    return value * GAIN


class Gains:
    def __init__(self, function=None):
        self.value = function() if function else 0

    def __radd__(self, other):
        return other + gain()

    def stage1(self):
        return gain()


class Attention(nn.Linear):
    def extra_repr(self):
        return str(gain())


GAINS, ATTENTION, SETTINGS = Gains(), Attention(1, 1), types.SimpleNamespace(value=2)
UNSEEN = {
    "operator": lambda x: x * (0 + GAINS),
    "library callback": lambda x: x * np.vectorize(gain)(1).item(),
    "constructor": lambda x: x * Gains(gain).value,
    "computed name": lambda x: x * getattr(GAINS, f"stage{len(x) - 1}")(),
    "override": lambda x: x * int(repr(ATTENTION)[-2]),
    "copy": lambda x: x * sum(vars(copy.copy(SETTINGS)).values()),
    "format": lambda x: x * int("{0.value}".format(SETTINGS)),  # noqa: UP030, UP032
}


@pytest.mark.parametrize("name", UNSEEN)
def test_what_unconverted_code_reads_is_guarded(name, monkeypatch):
    converted = to_static(UNSEEN[name], **REFERENCE)
    before = converted(X).tolist()
    monkeypatch.setitem(globals(), "GAIN", 3)
    monkeypatch.setattr(SETTINGS, "value", 3)
    assert converted(X).tolist() == UNSEEN[name](X).tolist() != before


def test_a_global_that_only_the_second_branch_names_is_merged(monkeypatch):
    def set_first():
        global FIRST
        FIRST = 5

    def set_second():
        global SECOND
        SECOND = 7

    monkeypatch.setitem(globals(), "FIRST", 0)
    monkeypatch.setitem(globals(), "SECOND", 0)
    converted = to_static(lambda x: set_first() if x[0] > 0 else set_second(), **REFERENCE)
    converted(X)
    assert (FIRST, SECOND) == (5, 0)
    converted(-X)
    assert (FIRST, SECOND) == (5, 7)


def test_an_argument_is_told_to_need_a_gradient():
    def warp(x):
        before = x * 5
        x.stop_gradient = False
        return x * x + before

    converted, x = to_static(warp, **REFERENCE), tensor([3])
    converted(x).backward()
    assert (x.stop_gradient, x.grad.tolist()) == (False, [6])
    with pd.no_grad():
        x = tensor([1])
        assert converted(x).tolist() == [6]
    assert not x.stop_gradient


def test_numpy_of_a_tensor_keeps_to_numpys_rules():
    def step(x, counts):
        array = counts.numpy()
        if x.mean().numpy() > 0 and (array > 0).all():
            x = x + 1
        for _ in range(array[0]):
            x = x * array.max()
        facts = isinstance(array, np.ndarray), array.shape == (2,), int(array.sum()), counts.tolist()
        return x, pd.to_tensor(array * 2), facts, array / 2, array[1] - 0.5, 1 - array.astype("float32")

    converted = to_static(step, **REFERENCE)
    for x, counts in ((X, [2, 3]), (-X, [1, 4]), (X, [0, 1])):
        got, want = (run(x, tensor(counts, dtype="int32")) for run in (converted, step))
        assert_alike(got[:3], want[:3])
        for mine, theirs in zip(got[3:], want[3:]):
            assert (type(mine), mine.dtype, mine.tolist()) == (type(theirs), theirs.dtype, theirs.tolist())
    assert converted.conversions == 1


def test_rollback_makes_a_layer_eager_again():
    inner = to_static(nn.ReLU())
    net = to_static(nn.Sequential(inner))
    original = net.forward.rollback()
    assert net.forward == original == types.MethodType(nn.Sequential.forward, net)
    assert inner.forward == types.MethodType(nn.ReLU.forward, inner)
    assert to_static(net, [InputSpec([None])], **REFERENCE)(-X).tolist() == [0, 0]


class Positions(nn.Layer):
    """Keeps a table for the last length, or with `remembers` the last input too."""

    def __init__(self, remembers=False):
        super().__init__()
        self.length, self.table, self.is_ready, self.remembers, self.last = 0, None, False, remembers, None

    def forward(self, x):
        if not self.is_ready:
            self.is_ready = True
        if x.shape[0] != self.length:
            self.length, self.table = x.shape[0], pd.arange(x.shape[0], dtype="float32")
        if self.remembers:
            x, self.last = (x if self.last is None else self.last), x
        return x + self.table


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_cache_is_left_out_of_a_saved_model(tmp_path, is_warm):
    net = Positions()
    if is_warm:
        net(pd.zeros([2]))
    with pytest.warns(UserWarning, match="a call changes .*'length', 'table'"):
        pd.jit.save(net, tmp_path / "net", [InputSpec([None])])
    loaded = pd.jit.load(tmp_path / "net", **REFERENCE)
    assert [loaded(pd.zeros([count])).tolist() for count in (3, 2, 1)] == [[0, 1, 2], [0, 1], [0]]


def test_the_last_input_is_no_cache(tmp_path):
    with pytest.raises(pd.jit.ConversionError, match="changes 'last'"):
        pd.jit.save(Positions(remembers=True), tmp_path / "net", [InputSpec([None])])


def test_a_smaller_spec_prunes_the_inputs(tmp_path):
    image, extra = InputSpec([None], name="image"), InputSpec([None], name="extra")
    net = to_static(lambda batch: [batch["extra"], batch["image"] * 2][1], [{"image": image, "extra": extra}])
    for how in ({"input_spec": [{"image": image}]}, {"input_names_after_prune": ["image"]}):
        pd.jit.save(net, tmp_path / "net", **how)
        assert [each.name for each in pd.load_model(tmp_path / "net").inputs] == ["image"]
    with pytest.raises(pd.OptionError, match="'image' cannot be left out"):
        pd.jit.save(net, tmp_path / "net", [{"extra": extra}])


def test_a_filter_for_each_image(tmp_path):
    def filtered(x, filters):
        count = x.shape[0]
        merged = x.reshape([1, -1, *x.shape[2:]])
        weight, bias = filters.reshape([-1, 2, 3, 2]), filters.sum([2, 3, 4]).flatten()
        return nn.functional.conv2d(merged, weight, bias, (2, 1), 1, (1, 2), groups=count)

    pd.jit.save(filtered, tmp_path / "net", [InputSpec([None, 2, None, None]), InputSpec([None, 4, 2, 3, 2])])
    loaded = pd.jit.load(tmp_path / "net", **REFERENCE)
    for count in (1, 3):
        inputs = pd.rand([count, 2, 5 + count, 4]), pd.rand([count, 4, 2, 3, 2])
        assert_alike([loaded(*inputs)], [filtered(*inputs)])


def test_sizes_that_are_the_same_are_compared_without_a_branch():
    linear = nn.Linear(4, 8)

    def attend(x):
        batch, length, _ = x.shape
        q, k = (linear(x) + 1).reshape([batch, length, 2, 4]).transpose([0, 2, 1, 3]).split(2, -1)
        scores = nn.functional.softmax(pd.matmul(q, k, transpose_y=True))
        assert scores.shape == [batch, 2, length, length] and scores.shape[2] * batch == length * batch
        return scores if q.shape[-2] == k.shape[-2] else scores[0]

    converted, x = to_static(attend, [InputSpec([None, None, 4])], **REFERENCE), pd.rand([2, 3, 4])
    assert_alike([converted(x)], [attend(x)])
    assert "pd.if" not in [op.name for op in converted.program.walk()]


def test_sizes_that_may_differ_are_not_taken_for_one():
    def sizes(x, y):
        n = x.shape[0]
        parts = x + y, x.T, x.reshape([n - 2, -1]), x.T @ x, x @ x.T, x.split([1, -1], 1)[1], x.flatten()
        return [each.shape for each in parts], (x + y).shape[0] == n

    converted = to_static(sizes, [InputSpec([None, None])] * 2, **REFERENCE)
    for shapes in (([4, 2], [1, 2]), ([3, 5], [3, 1])):
        assert converted(*map(pd.ones, shapes)) == sizes(*map(pd.ones, shapes))
    spread = to_static(lambda x, y: (x + y).shape[0] == x.shape[0], [InputSpec([None])] * 2, **REFERENCE)
    assert spread(pd.ones([1]), pd.ones([3])) is False


def test_code_that_needs_an_open_size_is_converted_for_each():
    converted = to_static(lambda x: x * pd.to_tensor(np.hanning(len(x)), "float32"), [InputSpec([None])], **REFERENCE)
    for want in ([0, 1, 0], [1]):
        with pytest.warns(UserWarning, match="converted for each size") as caught:
            assert converted(pd.ones([len(want)])).tolist() == want
        assert caught[0].filename == __file__


F = nn.functional
WITH_OPEN_SIZES = {
    "global average": lambda x, h, w: F.avg_pool2d(F.conv2d(x, pd.ones([2, 2, 3, 1]), padding=(1, 0)), (h, w)),
    "columns": lambda x, h, w: F.max_pool2d(x, kernel_size=(h, 2)),
    "smaller image": lambda x, h, w: x * (F.conv2d(x, pd.ones([2, 2, 3, 3]), padding=(1, 0)).shape[3] - w),
    "causal mask": lambda x, h, w: pd.triu(x, w - h) + 2 * x.tril(h - w),
    "equal parts": lambda x, h, w: pd.concat(x.split(h, 2), 1),
    "copies": lambda x, h, w: copy.deepcopy({"x": [x, h]})["x"][0] + copy.copy(x) * (h << 2) * (w >> 1),
    "arrays": lambda x, h, w: pd.to_tensor(np.arange(1, w + 1) * np.ones((h, 1), "float32") + np.zeros(w)),
}


@pytest.mark.parametrize("name", WITH_OPEN_SIZES)
def test_a_function_of_open_sizes_is_saved(name, tmp_path):
    def function(x):
        return WITH_OPEN_SIZES[name](x, *x.shape[2:])

    pd.jit.save(function, tmp_path / "net", [InputSpec([None, 2, None, None])])
    loaded = pd.jit.load(tmp_path / "net", **REFERENCE)
    for x in (pd.randn([1, 2, 3, 4]), pd.randn([2, 2, 5, 3])):
        assert_alike([loaded(x)], [function(x)])


def test_a_memoized_function_keeps_real_tensors():
    @functools.cache
    def ramp(count):
        return pd.arange(count, dtype="float32")

    for spec in ([2], [None], [2]):
        assert to_static(lambda x: x + ramp(len(x)), [InputSpec(spec)], **REFERENCE)(X).tolist() == [1, 3]
    assert ramp(2).tolist() == [0, 1]


@pytest.mark.parametrize(("trips", "loops"), [(3, 0), (40, 1)])
def test_a_long_range_of_a_tensor_is_not_unrolled(trips, loops):
    def decode(x):
        steps = []
        for step in range(1, pd.to_tensor(2 * trips), 2):
            x = x * 0.9 + step
            steps.append(x)
        return pd.stack(steps)

    converted = to_static(decode, **REFERENCE)
    assert_alike(outcome(converted, [1, 2]), outcome(decode, [1, 2]))
    assert [op.name for op in converted.program.walk()].count("pd.while") == loops


def test_a_saved_layer_reads_its_weights_directly(tmp_path):
    net = nn.Sequential(nn.Conv2D(3, 4, 1), nn.BatchNorm2D(4))
    pd.jit.save(net, tmp_path / "net", [InputSpec([None, 3, 4, 4])])
    assert "pd.assign" not in [op.name for op in pd.jit.load(tmp_path / "net").program().walk()]


def test_a_saved_number_has_an_axis_since_onednn_fails_without(tmp_path):
    pd.jit.save(lambda x: (1 - x) * x.mean(), tmp_path / "net", [InputSpec([None, 3])])
    loaded = pd.jit.load(tmp_path / "net", **REFERENCE)
    arithmetic = [op for op in loaded.program().walk() if op.name in ("pd.subtract", "pd.multiply")]
    assert [[value.tensor.rank for value in op.inputs] for op in arithmetic] == [[1, 2], [2, 1]]
    assert loaded(pd.full([2, 3], 3.0)).tolist() == [[-6] * 3] * 2
