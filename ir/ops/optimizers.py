"""Optimizer steps. Each gives the new parameter and state, and is elementwise arithmetic, which fuses."""

from typing import TYPE_CHECKING, Any, Literal

from newir.ir.rules.shapes import same_dtype, same_shape
from newir.ir.samples import f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, Results, Scalar, Tensor
from newir.ir.types import TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

_ANY = f32[2, 3]
_SQUARES = f32[2, 3].within(10, 12)
_RATE = f32[1].within(0.1, 0.9)


def _updated(tensors: list[TensorType | None], numbers: list[TensorType]) -> TensorType:
    """The type of the parameter, which its gradient and its state share."""
    for each in numbers:
        require(each.size in (1, None), f"a learning rate or a power of beta must be a single number, got {each}")
    shape = same_shape([each.dims for each in tensors if each], "the shapes of a parameter, its gradient and its state")
    return TensorType(same_dtype(*tensors), shape)


def _numbers(b: "Builder", param: "Value", *values: "Value") -> list["Value"]:
    return [b.cast(b.reshape(value, []), dtype=param.tensor.dtype) for value in values]


def _average(b: "Builder", old: "Value", new: "Value", decay: "Value | float") -> "Value":
    rest = 1 - decay if isinstance(decay, float) else b.subtract(1, decay)
    return b.add(b.multiply(old, decay), b.multiply(new, rest))


@op("pd.sgd_", samples=[sample(_ANY, _RATE, _ANY), sample(f32[()], _RATE, f32[()])])
def sgd(param: FloatTensor, learning_rate: FloatTensor, grad: FloatTensor) -> Tensor:
    return _updated([param, grad], [learning_rate])


@sgd.decomposition
def _sgd_decomposition(b: "Builder", param: "Value", learning_rate: "Value", grad: "Value") -> "Value":
    return b.subtract(param, b.multiply(grad, *_numbers(b, param, learning_rate)))


@op(
    "pd.momentum_",
    samples=[sample(_ANY, _ANY, _ANY, _RATE, mu=0.9, use_nesterov=True, regularization_method="l2_decay")],
)
def momentum(
    param: FloatTensor,
    grad: FloatTensor,
    velocity: FloatTensor,
    learning_rate: FloatTensor,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: Literal["", "l2_decay"] = "",
    regularization_coeff: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The parameter and the velocity."""
    return (_updated([param, grad, velocity], [learning_rate]),) * 2


@momentum.decomposition
def _momentum_decomposition(
    b: "Builder", param: "Value", grad: "Value", velocity: "Value", rate: "Value", **attrs: Any
) -> list["Value"]:
    if attrs["regularization_method"]:
        grad = b.add(grad, b.multiply(param, attrs["regularization_coeff"]))
    velocity = b.add(b.multiply(velocity, attrs["mu"]), grad)
    step = b.add(grad, b.multiply(velocity, attrs["mu"])) if attrs["use_nesterov"] else velocity
    return [b.sgd_(param, rate, step), velocity]


@op("pd.adagrad_", samples=[sample(_ANY, _ANY, _SQUARES, _RATE)])
def adagrad(
    param: FloatTensor, grad: FloatTensor, moment: FloatTensor, learning_rate: FloatTensor, *, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor]:
    """The parameter and the sum of squares."""
    return (_updated([param, grad, moment], [learning_rate]),) * 2


@adagrad.decomposition
def _adagrad_decomposition(
    b: "Builder", param: "Value", grad: "Value", moment: "Value", rate: "Value", *, epsilon: float
) -> list["Value"]:
    moment = b.add(moment, b.square(grad))
    return [b.sgd_(param, rate, b.divide(grad, b.add(b.sqrt(moment), epsilon))), moment]


@op(
    "pd.rmsprop_",
    samples=[sample(_ANY, _SQUARES, _ANY, _ANY, _RATE, _ANY, momentum=0.5, centered=flag) for flag in (False, True)],
)
def rmsprop(
    param: FloatTensor,
    mean_square: FloatTensor,
    grad: FloatTensor,
    moment: FloatTensor,
    learning_rate: FloatTensor,
    mean_grad: FloatTensor | None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
) -> Results:
    """The parameter, the moment, the mean square and, if it is given, the mean gradient."""
    require(mean_grad or not centered, "the centered form needs mean_grad")
    return (_updated([param, mean_square, grad, moment, mean_grad], [learning_rate]),) * (4 if mean_grad else 3)


@rmsprop.decomposition
def _rmsprop_decomposition(
    b: "Builder", *operands: "Value", epsilon: float, decay: float, momentum: float, centered: bool
) -> list["Value"]:
    param, mean_square, grad, moment, rate, mean_grad = operands
    spread = mean_square = _average(b, mean_square, b.square(grad), decay)
    if centered:
        mean_grad = _average(b, mean_grad, grad, decay)
        spread = b.subtract(mean_square, b.square(mean_grad))
    step = b.divide(b.multiply(grad, *_numbers(b, param, rate)), b.sqrt(b.add(spread, epsilon)))
    moment = b.add(b.multiply(moment, momentum), step)
    return [b.subtract(param, moment), moment, mean_square, *filter(None, [mean_grad])]


@op(
    "pd.adam_",
    samples=[
        sample(_ANY, _ANY, _RATE, _ANY, _SQUARES, _RATE, _RATE, 0.9, 0.99, 1e-3, **attrs)
        for attrs in ({}, {"weight_decay": 0.1, "scale_epsilon": False})
    ],
)
def adam(
    param: FloatTensor,
    grad: FloatTensor,
    learning_rate: FloatTensor,
    moment1: FloatTensor,
    moment2: FloatTensor,
    beta1_pow: FloatTensor,
    beta2_pow: FloatTensor,
    beta1: Scalar,
    beta2: Scalar,
    epsilon: Scalar,
    *,
    weight_decay: float = 0.0,
    scale_epsilon: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The parameter, the moments and the next powers of the betas. With `weight_decay`, this is AdamW.

    `scale_epsilon` adds epsilon to the root of the second moment after its bias is corrected, and not before.
    """
    updated = _updated([param, grad, moment1, moment2], [learning_rate, beta1_pow, beta2_pow])
    return updated, updated, updated, beta1_pow.with_shape(beta1_pow.dims), beta2_pow.with_shape(beta2_pow.dims)


@adam.decomposition
def _adam_decomposition(b: "Builder", *operands: "Value", weight_decay: float, scale_epsilon: bool) -> list["Value"]:
    param, grad, rate, moment1, moment2, *numbers = operands
    rate, power1, power2, beta1, beta2, epsilon = _numbers(b, param, rate, *numbers)
    if weight_decay:
        param = b.sgd_(param, b.multiply(rate, weight_decay), param)
    moment1 = _average(b, moment1, grad, beta1)
    moment2 = _average(b, moment2, b.square(grad), beta2)
    root = b.sqrt(b.subtract(1, power2))
    step = b.divide(moment1, b.add(b.sqrt(moment2), b.multiply(epsilon, root) if scale_epsilon else epsilon))
    param = b.sgd_(param, b.divide(b.multiply(rate, root), b.subtract(1, power1)), step)
    powers = [b.multiply(power, *_numbers(b, power, beta)) for power, beta in zip(numbers, (beta1, beta2))]
    return [param, moment1, moment2, *powers]
