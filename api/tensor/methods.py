"""Give `Tensor` its operators, and the functions that Paddle has as methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from newir.absent import missing
from newir.dygraph import Parameter, Tensor, no_grad, ops, rebind, tape
from newir.dygraph.writes import is_eager
from newir.tensor import creation, indexing, linalg, logic, manipulation, math, random, reduction, search, storage
from newir.tensor.arguments import Function, Name, in_place
from newir.tensor.promotion import inexact

_CHANGING = """
    abs add ceil clip cos cumsum divide erf exp floor floor_divide index_add index_put lerp log masked_fill multiply neg
    pow put_along_axis reciprocal remainder round rsqrt scale scatter sigmoid sin sqrt square subtract tanh tril triu
    trunc
"""


def _true_divide(x: Any, y: Any) -> Tensor:
    return math.divide(inexact(x), inexact(y))


def _equality(function: Function) -> Callable[[Tensor, Any], Any]:
    """So that `x == None`, and looking for a tensor among other things, work."""
    kinds = (Tensor, int, float, complex, np.ndarray, np.number, np.bool_, list, tuple)
    return lambda x, other: function(x, other) if isinstance(other, kinds) else NotImplemented


def _reflected(function: Function) -> Function:
    return lambda x, other: function(other, x)


def _overwrite(x: Tensor, values: Tensor) -> Tensor:
    """Also a leaf's, as an initialiser does."""
    if x.stop_gradient or not (x.is_leaf and is_eager(x)):
        return rebind(x, values)
    with no_grad():
        return rebind(x, values)


def fill_(x: Tensor, value: float) -> Tensor:
    return _overwrite(x, creation.full_like(x, value))


def uniform_(x: Tensor, min: float = -1.0, max: float = 1.0, seed: int = 0, name: Name = None) -> Tensor:
    return _overwrite(x, random.uniform(x.shape, x.dtype, min, max, seed))


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: Name = None) -> Tensor:
    return _overwrite(x, ops.gaussian(x.shape, mean=mean, std=std, dtype=x.dtype))


def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    x.set_value(src)
    return x


def fill_diagonal_(x: Tensor, value: float, offset: int = 0, wrap: bool = False, name: Name = None) -> Tensor:
    return rebind(x, ops.fill_diagonal(x, value=value, offset=offset, wrap=wrap))


def backward(self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add the gradient of this tensor to the `grad` of each leaf that it was computed from."""
    tape.backward([self], [grad_tensor], retain_graph)


def _absent(x: Tensor, name: str) -> Any:
    if name[0] == "_" or hasattr(Tensor, name):
        return object.__getattribute__(x, name)  # which fails with the real cause, also for a property
    missing("Tensor", name, dir(Tensor))


def install() -> None:
    modules = [linalg, logic, manipulation, math, reduction, search, storage]
    members: dict[str, Any] = {name: getattr(module, name) for module in modules for name in module.__all__}
    del members["in_dynamic_mode"], members["disable_static"]
    members |= {name: getattr(creation, name) for name in ("clone", "diag", "diag_embed", "diagflat", "tril", "triu")}
    members |= {f"{name}_": in_place(members[name]) for name in _CHANGING.split()}
    members |= {each.__name__: each for each in (backward, copy_, fill_, fill_diagonal_, normal_, uniform_)}
    members |= {
        "multinomial": random.multinomial,
        "register_hook": tape.register_hook,
        "retain_grads": tape.retain_grads,
        "astype": manipulation.cast,
        "zero_": lambda x: fill_(x, 0),
        "T": property(lambda x: manipulation.transpose(x, range(x.ndim)[::-1])),
        "data": property(lambda x: x, storage.set_value),  # Paddle's keeps the history
        "dim": lambda x: x.ndim,
        "ndimension": lambda x: x.ndim,
        "element_size": lambda x: x.dtype.itemsize,
        "contiguous": lambda x: x,
    }
    arithmetic = {
        "add": math.add,
        "sub": math.subtract,
        "mul": math.multiply,
        "truediv": _true_divide,
        "floordiv": math.floor_divide,
        "mod": math.remainder,
        "pow": math.pow,
        "matmul": linalg.matmul,
        "and": logic.bitwise_and,
        "or": logic.bitwise_or,
        "xor": logic.bitwise_xor,
    }
    operators: dict[str, Any] = {
        **arithmetic,
        **{f"r{name}": _reflected(function) for name, function in arithmetic.items()},
        "eq": _equality(logic.equal),
        "ne": _equality(logic.not_equal),
        "lt": logic.less_than,
        "le": logic.less_equal,
        "gt": logic.greater_than,
        "ge": logic.greater_equal,
        "neg": math.neg,
        "pos": creation.clone,
        "abs": math.abs,
        "invert": logic.bitwise_not,
        "getitem": indexing.get_item,
        "setitem": indexing.set_item,
        "getattr": _absent,
    }
    for name, member in (members | {f"__{name}__": each for name, each in operators.items()}).items():
        if name not in vars(Tensor):
            setattr(Tensor, name, member)
    # A pickle names this module, so loading one installs the methods too.
    Tensor.__module__ = Parameter.__module__ = "newir.tensor"
