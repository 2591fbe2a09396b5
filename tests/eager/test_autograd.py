"""PyLayer and recompute."""

import numpy as np
import pytest

import newir as paddle
from newir import nn
from newir.autograd import PyLayer, recompute


def leaf(*values):
    return paddle.to_tensor(values, "float32", stop_gradient=False)


class Reversed(PyLayer):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.factor * gradient


class Products(PyLayer):
    @staticmethod
    def forward(ctx, x, y, materialize=True):
        ctx.save_for_backward(x, y)
        ctx.set_materialize_grads(materialize)
        ctx.mark_non_differentiable(sign := x.sign())
        return x * y, "label", x + y, sign

    @staticmethod
    def backward(ctx, of_product, of_sum, of_sign):
        x, y = ctx.saved_tensor()
        of_sum = 100 if of_sum is None else of_sum
        return of_product * y + of_sum, of_product * x + of_sum


def test_the_users_gradient_is_used_even_where_forward_returns_its_argument():
    x = leaf(1, 2)
    (Reversed.apply(x, factor=3) * 2 + x).sum().backward()
    assert x.grad.tolist() == [-5, -5]


@pytest.mark.parametrize(("materialize", "wanted"), [(True, [3, 4]), (False, [103, 104])])
def test_an_unused_result_has_zeros_or_none_and_saved_tensors_keep_their_values(materialize, wanted):
    x, y = leaf(1, 2), paddle.to_tensor([3.0, 4.0])
    product, label, total, sign = Products.apply(x, y, materialize)
    y.zero_()
    product.sum().backward()
    assert (x.grad.tolist(), y.grad, label) == (wanted, None, "label")
    assert sign.stop_gradient and not total.stop_gradient


@pytest.mark.parametrize(
    ("gradients", "message"),
    [(lambda g: (g, g), "for 1 tensors, got 2"), (lambda g: g.sum(), "must be a tensor<2xf32>")],
)
def test_gradients_that_do_not_fit_are_refused(gradients, message):
    class Wrong(Reversed):
        backward = staticmethod(lambda ctx, gradient: gradients(gradient))

    with pytest.raises(paddle.OpError, match=message):
        Wrong.apply(leaf(1, 2), 1).sum().backward()


def test_a_py_layer_converts_only_where_its_gradient_is_not_needed():
    converted = paddle.jit.to_static(lambda x: Reversed.apply(x, 1) * 2, infer={"backend": "reference"})
    assert converted(paddle.ones([1])).tolist() == [2]
    with pytest.raises(paddle.jit.ConversionError, match="PyLayer Reversed"):
        converted(leaf(1))


@pytest.mark.parametrize("input_has_gradient", [False, True])
def test_recompute_gives_the_same_gradients_through_dropout_and_leaves_the_stream_alone(input_has_gradient):
    net = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.Linear(8, 2))
    calls = []

    def block(x, *, extra):
        calls.append(paddle.is_grad_enabled())
        return {"out": net(x) * extra["scale"], "count": paddle.ones([1], "int64")}

    def gradients(call):
        paddle.seed(1)
        net.clear_gradients(False)
        x, scale = paddle.ones([4, 3]), leaf(2)
        x.stop_gradient = scale.stop_gradient = not input_has_gradient
        loss = call(block, x, extra={"scale": scale})["out"].square().sum() * paddle.rand([])
        loss.backward()
        found = [each.grad.numpy().ravel() for each in (*net.parameters(), x, scale) if not each.stop_gradient]
        return np.concatenate([*found, paddle.rand([1]).numpy()])

    np.testing.assert_array_equal(gradients(recompute), gradients(lambda f, *args, **kwargs: f(*args, **kwargs)))
    assert calls == [False, True, True]
