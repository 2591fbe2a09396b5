"""The tape: its order, its hooks, and what it keeps."""

import pytest

import newir as pd
from newir.dygraph import after_backward


def leaf(*values):
    return pd.to_tensor(values, "float32", stop_gradient=False)


def test_a_gradient_has_a_gradient():
    x = leaf(0.5, 2)
    (slope,) = pd.grad((pd.exp(x) * x).sum(), x, create_graph=True)
    assert x.grad is None
    slope.sum().backward()
    assert x.grad.tolist() == pytest.approx((pd.exp(x) * (x + 2)).tolist())


def test_grad_stops_where_it_is_told_to():
    x, unused = leaf(3), leaf(1)
    y = x * 2
    z = y * x
    assert [each.item() for each in pd.grad(z, [x, y], retain_graph=True)] == [12, 3]
    assert pd.grad(z, x, no_grad_vars=[y], retain_graph=True)[0].item() == 6
    assert pd.grad(z, unused, allow_unused=True, retain_graph=True) == [None]
    with pytest.raises(pd.OpError, match="allow_unused"):
        pd.grad(z, unused)


def test_a_graph_is_freed_unless_it_is_retained():
    x = leaf(3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(pd.OpError, match="retain_graph"):
        y.backward()


@pytest.mark.parametrize("convert", [lambda function: function, pd.jit.to_static])
def test_a_hook_sees_the_whole_gradient_once(convert):
    x, seen = leaf(3), []

    def hook(gradient):
        after_backward(lambda: seen.append(x.grad.item()))
        return gradient * 10

    handle, square = x.register_hook(hook), convert(lambda x: x * x)
    (square(x) + x).backward()
    assert handle.remove()
    square(x).backward()
    assert (seen, x.grad.item()) == ([70], 76)


def test_a_later_change_in_place_does_not_reach_a_gradient():
    x = leaf(3)
    y = x * 1
    z = y * y
    y[0] = 100
    z.backward()
    assert (x.grad.item(), y.inplace_version) == (6, 1)
    with pytest.raises(pd.OpError, match="leaf"):
        x[0] = 1
