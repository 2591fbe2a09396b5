"""Give `Tensor` its operators, and the functions that Paddle has as methods."""

from __future__ import annotations

from collections.abc import Callable
from functools import partialmethod
from typing import Any

import numpy as np

from newir.absent import missing
from newir.dygraph import Parameter, Tensor, tape
from newir.tensor import (
    creation,
    indexing,
    inplace,
    linalg,
    logic,
    manipulation,
    math,
    random,
    reduction,
    search,
    special,
    storage,
    synonyms,
)
from newir.tensor.arguments import Function
from newir.tensor.spellings import respelled

_SYNONYMS = "argwhere clamp div eq ge greater gt le less lt mul ne negative permute sub"
#: Paddle 3's methods that are named for an element type.
_CASTS = {"bool": "bool", "int": "int32", "long": "int64", "half": "float16", "float": "float32", "double": "float64"}


def _equality(function: Function) -> Callable[[Tensor, Any], Any]:
    """So that `x == None`, and looking for a tensor among other things, work."""
    kinds = (Tensor, int, float, complex, np.ndarray, np.number, np.bool_, list, tuple)
    return lambda x, other: function(x, other) if isinstance(other, kinds) else NotImplemented


def _reflected(function: Function) -> Function:
    return lambda x, other: function(other, x)


def backward(self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add the gradient of this tensor to the `grad` of each leaf that it was computed from."""
    tape.backward([self], [grad_tensor], retain_graph)


def _absent(x: Tensor, name: str) -> Any:
    if name[0] == "_" or hasattr(Tensor, name):
        return object.__getattribute__(x, name)  # which fails with the real cause, also for a property
    missing("Tensor", name, dir(Tensor))


def install() -> None:
    modules = [linalg, logic, manipulation, math, reduction, search, special]
    functions: dict[str, Any] = {name: getattr(module, name) for module in modules for name in module.__all__}
    del functions["in_dynamic_mode"], functions["disable_static"], functions["binomial"], functions["standard_gamma"]
    functions |= {name: getattr(creation, name) for name in ("clone", "diag", "diag_embed", "diagflat", "tril", "triu")}
    functions |= {name: getattr(synonyms, name) for name in _SYNONYMS.split()}
    functions |= {"multinomial": random.multinomial, "astype": manipulation.cast, **inplace.FUNCTIONS}
    members: dict[str, Any] = {name: respelled(function, name) for name, function in functions.items()}
    members |= {name: getattr(storage, name) for name in storage.__all__}
    members |= {name: partialmethod(manipulation.cast, dtype) for name, dtype in _CASTS.items()}
    members |= {
        "backward": backward,
        "register_hook": tape.register_hook,
        "retain_grads": tape.retain_grads,
        "T": property(lambda x: manipulation.transpose(x, range(x.ndim)[::-1])),
        "mT": property(lambda x: manipulation.swapaxes(x, -1, -2)),
        "data": property(lambda x: x, storage.set_value),  # Paddle's keeps the history
        "dim": lambda x: x.ndim,
        "ndimension": lambda x: x.ndim,
        "element_size": lambda x: x.dtype.itemsize,
        "contiguous": lambda x: x,
        "is_contiguous": lambda x: True,
        "_use_gpudnn": lambda x, use_gpudnn=True: x,
    }
    arithmetic: dict[str, Function] = {
        "add": math.add,
        "sub": math.subtract,
        "mul": math.multiply,
        "truediv": math.true_divide,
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
