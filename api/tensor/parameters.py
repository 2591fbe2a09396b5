"""Make parameters."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from newir.dygraph import Parameter, Tensor
from newir.dygraph.devices import on_device
from newir.regularizer import WeightDecayRegularizer
from newir.support.errors import require
from newir.tensor.arguments import axis_list
from newir.tensor.dtypes import as_dtype
from newir.tensor.initializers import default_for

__all__ = ["ParamAttr", "create_parameter"]

_serials: dict[str, Iterator[int]] = defaultdict(itertools.count)


@dataclass
class ParamAttr:
    """`learning_rate` multiplies the optimizer's, and `regularizer` takes the place of its weight decay."""

    name: str | None = None
    initializer: Callable[[Parameter], Any] | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """Paddle's name for `as_attr`, which passes False on."""
        return False if arg is False else as_attr(arg)


def as_attr(attr: Any) -> ParamAttr:
    """Where a `ParamAttr` is taken, so is a name, an initialiser or a regularizer."""
    if attr is None or attr is True or isinstance(attr, str):
        return ParamAttr(attr if isinstance(attr, str) else None)
    if isinstance(attr, WeightDecayRegularizer):
        return ParamAttr(regularizer=attr)
    require(isinstance(attr, ParamAttr) or callable(attr), f"a parameter takes a ParamAttr or False, got {attr!r}")
    return attr if isinstance(attr, ParamAttr) else ParamAttr(initializer=attr)


def _numbered(prefix: str) -> str:
    return f"{prefix}_{next(_serials[prefix])}"


def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Callable[[Parameter], Any] | None = None,
) -> Any:
    """None if `attr` is False. Unless it is told otherwise, a bias starts as zeros and a weight as Xavier's uniform."""
    attr = name if attr is None else attr
    return scoped_parameter(_numbered("create_parameter"), shape, dtype, attr, is_bias, default_initializer)


def scoped_parameter(scope: str, shape: Sequence[int], dtype: Any, attr: Any, is_bias: bool, default: Any) -> Any:
    """It gets the name that Paddle would give it, such as `linear_0.w_0`, since optimizers' files go by that."""
    if attr is False:
        return None
    attr, sizes = as_attr(attr), axis_list(shape)
    require(all(size >= 0 for size in sizes), f"a parameter's sizes cannot be negative, got {sizes}")
    name = attr.name or _numbered(f"{scope}.{'b' if is_bias else 'w'}")
    parameter = Parameter(Tensor.wrap(on_device(np.zeros(sizes, as_dtype(dtype)))), attr.trainable, name)
    parameter.optimize_attr = {"learning_rate": attr.learning_rate}
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    (attr.initializer or default_for(is_bias, default))(parameter)
    return parameter
