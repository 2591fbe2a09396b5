"""The functions whose names end in `_`, which change their first argument and return it."""

from __future__ import annotations

from newir.dygraph import Tensor, no_grad, ops, rebind
from newir.dygraph.writes import is_eager, unshare
from newir.tensor import creation, linalg, logic, manipulation, math, random, reduction, search, special
from newir.tensor.arguments import Function, Name, in_place, named

#: By family, the functions that have an in-place variant.
_SAME_SHAPE = {
    math: """abs acos acosh add asin asinh atan atanh ceil clip cos cosh digamma divide erf exp expm1 floor floor_divide
        floor_mod frac hypot lerp lgamma log log10 log1p log2 logit mod multiply nan_to_num neg pow reciprocal
        remainder round rsqrt scale sigmoid sin sinh sqrt square subtract tan tanh trunc""",
    logic: """bitwise_and bitwise_not bitwise_or bitwise_xor equal greater_equal greater_than less_equal less_than
        logical_and logical_not logical_or logical_xor not_equal""",
    creation: "tril triu",
    linalg: "addmm renorm",
    reduction: "cumprod cumsum",
    search: "index_add index_fill index_put masked_fill put_along_axis scatter",
    special: "erfinv",
}
_NEW_SHAPE = "cast flatten reshape squeeze t transpose unsqueeze"


def _retyping(function: Function) -> Function:
    """The tensor gets another shape or element type, and from then on shares its elements with no other."""

    def changing(x: Tensor, *args: object, **kwargs: object) -> Tensor:
        result = function(x, *args, **kwargs)
        unshare(x)
        return rebind(x, result)

    changing.__wrapped__ = function  # type: ignore[attr-defined]
    return named(changing, f"{function.__name__}_")


def _overwrite(x: Tensor, values: Tensor) -> Tensor:
    """Also a leaf's, as an initialiser does."""
    if x.stop_gradient or not (x.is_leaf and is_eager(x)):
        return rebind(x, values)
    with no_grad():
        return rebind(x, values)


def fill_(x: Tensor, value: float) -> Tensor:
    return _overwrite(x, creation.full_like(x, value))


def zero_(x: Tensor) -> Tensor:
    return fill_(x, 0)


def uniform_(x: Tensor, min: float = -1.0, max: float = 1.0, seed: int = 0, name: Name = None) -> Tensor:
    return _overwrite(x, random.uniform(x.shape, x.dtype, min, max, seed))


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: Name = None) -> Tensor:
    return _overwrite(x, ops.gaussian(x.shape, mean=mean, std=std, dtype=x.dtype))


def bernoulli_(x: Tensor, p: float = 0.5, name: Name = None) -> Tensor:
    return _overwrite(x, ops.cast(random.rand(x.shape) < p, dtype=x.dtype))


def exponential_(x: Tensor, lam: float = 1.0, name: Name = None) -> Tensor:
    return _overwrite(x, ops.log1p(-random.rand(x.shape, x.dtype)) / -lam)


def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    x.set_value(src)
    return x


def fill_diagonal_(x: Tensor, value: float, offset: int = 0, wrap: bool = False, name: Name = None) -> Tensor:
    return rebind(x, ops.fill_diagonal(x, value=value, offset=offset, wrap=wrap))


def where_(condition: Tensor, x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """This one changes `x`."""
    return rebind(x, search.where(condition, x, y))


_WRITTEN = [bernoulli_, copy_, exponential_, fill_, fill_diagonal_, normal_, uniform_, where_, zero_]

#: By name.
FUNCTIONS: dict[str, Function] = {
    **{f"{name}_": in_place(getattr(family, name)) for family, names in _SAME_SHAPE.items() for name in names.split()},
    **{f"{name}_": _retyping(getattr(manipulation, name)) for name in _NEW_SHAPE.split()},
    **{function.__name__: function for function in _WRITTEN},  # type: ignore[misc]
}
