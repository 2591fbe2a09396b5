"""What calls.txt cannot ask Paddle: refusals, sharing, and the calls that Paddle 2.6.2 gets wrong."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import newir as paddle
import newir.nn.functional as F

X = np.arange(24, dtype="float32").reshape(2, 3, 4)


@given(npst.basic_indices(X.shape, allow_newaxis=True))
def test_basic_indices_read_and_write_as_in_numpy(index):
    x, want = paddle.to_tensor(X), X.copy()
    np.testing.assert_array_equal(x[index].numpy(), X[index], strict=True)
    want[index] = x[index] = -X[index]
    np.testing.assert_array_equal(x.numpy(), want)


@given(st.lists(st.sampled_from([slice(None), slice(1, None), [0, -1], [[1], [0]]]), min_size=1, max_size=3).map(tuple))
def test_picks_read_and_write_as_in_numpy(index):
    x, want = paddle.to_tensor(X), X.copy()
    np.testing.assert_array_equal(x[index].numpy(), X[index], strict=True)
    want[index] = x[index] = -X[index]
    np.testing.assert_array_equal(x.numpy(), want)


def test_a_mask_may_be_on_any_axes_and_take_many_values():
    x, want, mask = paddle.to_tensor(X), X.copy(), X[0] % 5 == 1
    np.testing.assert_array_equal(x[:, mask].numpy(), X[:, mask])
    want[:, mask] = x[:, mask] = [-1, -2, -3]
    np.testing.assert_array_equal(x.numpy(), want)


@pytest.mark.parametrize("index", [2, -3, (0, 0, 0, 0), (..., ...), 0.5, "a", np.ones(3, bool), paddle.to_tensor(2)])
def test_an_index_that_does_not_fit_is_refused(index):
    x = paddle.to_tensor(X)
    with pytest.raises(IndexError) as reading:
        x[index]
    with pytest.raises(IndexError):
        x[index] = 0
    assert isinstance(reading.value, paddle.Error)
    np.testing.assert_array_equal(x.numpy(), X)


def test_a_view_shares_its_elements_and_a_copy_does_not():
    x = paddle.zeros([2, 3])
    x[0][1] = 1
    x.reshape([6])[3] = 2
    x.T[2, 1] = 3
    x.T.reshape([6])[0] = 4  # the transpose is copied to be reshaped
    x[:, 1:].flatten()[0] = 5
    x[[0]][0, 0] = 6
    assert x.tolist() == [[0, 1, 0], [2, 0, 3]]


def test_a_tensor_is_a_copy_of_its_array():
    array = np.zeros(2, "float32")
    x = paddle.to_tensor(array)
    array[0] = 1
    assert x.tolist() == [0, 0]


def test_an_integer_on_the_left_truncates_with_a_warning():
    whole, half = paddle.to_tensor([3]), paddle.to_tensor([1.5])
    with pytest.warns(UserWarning, match="truncated to the int64") as caught:
        assert (whole * half).tolist() == [3]
    assert caught[0].filename == __file__
    assert (whole / half).tolist() == [2.0]
    assert (whole - 2 < half).item()
    assert ((whole > 0) * half).tolist() == [1.5]
    assert (1 - (whole > 0)).tolist() == [0]


def test_a_tensor_is_equal_to_nothing_that_is_no_number():
    x = paddle.ones([2])
    assert (x == None) is False  # noqa: E711
    assert x not in ["a", None]


def test_the_default_element_type_reaches_tensors_and_layers():
    paddle.set_default_dtype("float64")
    try:
        made = [paddle.to_tensor(0.1), paddle.zeros([1]), paddle.rand([1]), paddle.nn.BatchNorm1D(1)._mean]
    finally:
        paddle.set_default_dtype(paddle.float32)
    assert {each.dtype for each in made} == {paddle.float64}


def test_a_seed_repeats_weights_and_masks():
    def drawn(seed):
        paddle.seed(seed)
        return F.dropout(paddle.nn.Linear(9, 9).weight).tolist()

    assert drawn(1) == drawn(1) != drawn(2)


def test_tensors_with_a_layout_have_their_shapes():
    assert paddle.empty_permuted([2, 3, 4], [2, 0, 1], "int32").shape == [2, 3, 4]
    assert paddle.empty_strided([2, 3], [1, 2]).shape == [2, 3]


def test_gather_passes_its_gradient_along_any_axis():
    x = paddle.to_tensor(X[:, :, 0], stop_gradient=False)
    (x.gather(paddle.to_tensor([2, 0, 2]), 1) * paddle.to_tensor([[1.0, 2, 3], [4, 5, 6]])).sum().backward()
    assert x.grad.tolist() == [[2, 0, 4], [5, 0, 10]]


def test_pos_weight_weighs_the_positive_term():
    logit, label = np.array([-2.0, 0.5, 3.0]), np.array([1.0, 0.25, 0.0])
    chance = 1 / (1 + np.exp(-logit))
    found = F.binary_cross_entropy_with_logits(
        *map(paddle.to_tensor, (logit, label)), None, "none", paddle.to_tensor(3.0)
    )
    np.testing.assert_allclose(found.numpy(), -3 * label * np.log(chance) - (1 - label) * np.log(1 - chance))


def test_causal_attention_sees_only_the_past():
    values = paddle.arange(3.0).reshape([1, 3, 1, 1])
    found = F.scaled_dot_product_attention(values * 0, values, values, is_causal=True)
    assert found.flatten().tolist() == pytest.approx([0, 0.5, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("paddle.vander", "newir has no 'vander'.*docs/eager.md"),
        ("paddle.nn.Maxpool2D", "It has MaxPool2D"),
        ("F.rnnt_loss", "newir.nn.functional has no 'rnnt_loss'"),
        ("x.frexp()", "Tensor has no 'frexp'"),
        ("x.astype('bfloat16')", "'bfloat16' is no element type"),
        ("paddle.to_tensor(['a'])", "holds numbers"),
        ("paddle.to_tensor([[1], [1, 2]])", "must be regular"),
        ("x + 'a'", "a tensor or a number"),
        ("paddle.concat([x, 1])", "concat"),
        ("paddle.ones([1]).add_(x)", "add_ cannot change"),
        ("x.transpose(0, 3)", "has no axes 0 and 3"),
        ("x.narrow(1, 2, 2)", "no 2 elements from 2 on"),
        ("x.topk(1, out=x)", "topk gives no single tensor"),
        ("paddle.Tensor([1.0])", "use to_tensor"),
        ("paddle.nn.Sequential([paddle.nn.ReLU()] * 2)", "Sequential takes layers, got a list"),
        ("paddle.norm(x, 'nuc')", "does not support the norm 'nuc'"),
        ("F.mse_loss(x, x, 'avg')", "reduction must be one of 'mean', 'sum', 'none'"),
        ("F.interpolate(x[None], [2, 2], 2.0)", "either size or scale_factor"),
        ("F.pad(x, [1, 1, 1])", "3 paddings do not fit"),
        ("F.cross_entropy(x[0], paddle.to_tensor([0, 1, 4]))", "cross_entropy"),
        ("paddle.nn.Conv2D(2, 2, 1)(x)", "must have 4 dimensions"),
        ("paddle.nn.Conv2D(3, 4, 1, groups=2)", "cannot be split into 2 groups"),
        ("paddle.nn.BatchNorm2D(3)(x)", "BatchNorm2D takes 4 dimensions"),
        ("paddle.nn.BatchNorm1D(4)(x)", "4 channels on axis 1"),
        ("paddle.nn.LayerNorm([4, 3])(x)", r"must end in \[4, 3\]"),
        ("paddle.nn.InstanceNorm1D(4, data_format='NLC')(x)", "channels last"),
        ("paddle.nn.LSTM(3, 3)(x)", "LSTM takes 3 dimensions, the last 3"),
    ],
)
def test_what_is_lacking_or_wrong_is_named(call, message):
    with pytest.raises(paddle.Error, match=message):
        eval(call, globals() | {"x": paddle.to_tensor(X)})
