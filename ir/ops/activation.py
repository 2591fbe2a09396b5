"""Activation functions."""

import math
from typing import TYPE_CHECKING

from newir.ir.formulas import Expression, at_least, call, cast, clamp, logistic, where
from newir.ir.ops.unary import unary
from newir.ir.rules.adjoints import Gradients, above, inside
from newir.ir.runtime import special
from newir.ir.samples import f32, f64, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, InexactTensor, Tensor, Xp
from newir.ir.types import Array
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

hardswish = unary("pd.hardswish", lambda xp, x: x * xp.clip(x + 3, 0, 6) / 6)
hardswish.formula(lambda x: x * clamp(x * (1 / 6) + 0.5, 0, 1))


@hardswish.gradient
def _hardswish_gradient(b: "Builder", dout: "Value", x: "Value") -> Gradients:
    return {"x": b.where_less(x, 3, above(b, b.multiply(dout, b.scale(x, 1 / 3, bias=0.5)), x, -3), dout)}


relu = unary("pd.relu", lambda xp, x: xp.maximum(x, 0))
relu.formula(lambda x: at_least(x, 0))
relu.gradient(lambda b, dout, out: {"x": above(b, dout, out, 0)})

relu6 = unary("pd.relu6", lambda xp, x: xp.clip(x, 0, 6))
relu6.formula(lambda x: clamp(x, 0, 6))
relu6.gradient(lambda b, dout, out: {"x": inside(b, dout, out, 0, 6)})

sigmoid = unary("pd.sigmoid", special.logistic, kinds="fc")
sigmoid.formula(logistic)
sigmoid.gradient(lambda b, dout, out: {"x": b.multiply(b.multiply(dout, out), b.subtract(1, out))})

silu = unary("pd.silu", lambda xp, x: x / (1 + xp.exp(-x)), kinds="fc")
swish = unary("pd.swish", lambda xp, x: x / (1 + xp.exp(-x)))


@silu.formula
@swish.formula
def _silu_formula(x: Expression) -> Expression:
    return x / (1 + call("exp", -x))


@silu.gradient
@swish.gradient
def _silu_gradient(b: "Builder", dout: "Value", x: "Value") -> Gradients:
    gate = b.sigmoid(x)
    return {"x": b.multiply(b.multiply(dout, gate), b.add(b.multiply(x, b.subtract(1, gate)), 1))}


@op("pd.hardsigmoid", elementwise=True, samples=[sample(f32[3, 5]), sample(f32[7], slope=1 / 6)])
def hardsigmoid(x: FloatTensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    return x.with_shape(x.shape)


@hardsigmoid.reference
def _hardsigmoid_reference(xp: Xp, x: Array, *, slope: float, offset: float) -> Array:
    return xp.clip(x * slope + offset, 0, 1)


hardsigmoid.formula(lambda x, *, slope, offset: clamp(x * slope + offset, 0, 1))


hardsigmoid.gradient(lambda b, dout, out, *, slope: {"x": inside(b, b.scale(dout, slope), out, 0, 1)})


@op("pd.leaky_relu", elementwise=True, samples=[sample(f32[3, 5], negative_slope=1.5)])
def leaky_relu(x: FloatTensor, *, negative_slope: float = 0.02) -> Tensor:
    return x.with_shape(x.shape)


@leaky_relu.reference
def _leaky_relu_reference(xp: Xp, x: Array, *, negative_slope: float) -> Array:
    return xp.where(x < 0, x * negative_slope, x)


leaky_relu.formula(lambda x, *, negative_slope: where(x < 0, x * negative_slope, x))


@leaky_relu.gradient
def _leaky_relu_gradient(b: "Builder", dout: "Value", x: "Value", *, negative_slope: float) -> Gradients:
    return {"x": b.where_less(x, 0, b.scale(dout, negative_slope), dout)}


@op("pd.gelu", elementwise=True, samples=[sample(f32[3, 5]), sample(f32[9], approximate=True), sample(f64[4])])
def gelu(x: FloatTensor, *, approximate: bool = False) -> Tensor:
    return x.with_shape(x.shape)


@gelu.reference
def _gelu_reference(xp: Xp, x: Array, *, approximate: bool) -> Array:
    if approximate:
        return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + special.erf(xp, x * math.sqrt(0.5)))


@gelu.formula
def _gelu_formula(x: Expression, *, approximate: bool) -> Expression:
    if approximate:
        return x * (0.5 + 0.5 * call("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * (0.5 + 0.5 * call("erf", x * math.sqrt(0.5)))


@gelu.gradient
def _gelu_gradient(b: "Builder", dout: "Value", x: "Value", *, approximate: bool) -> Gradients:
    """The result is x (1 + step) / 2, where the step rises from -1 to 1."""
    square = b.square(x)
    root = math.sqrt(2 / math.pi)
    if approximate:
        step = b.tanh(b.multiply(x, b.scale(square, 0.044715 * root, bias=root)))
        slope = b.multiply(b.subtract(1, b.square(step)), b.scale(square, 3 * 0.044715 * root, bias=root))
    else:
        step = b.erf(b.scale(x, math.sqrt(0.5)))
        slope = b.scale(b.exp(b.scale(square, -0.5)), root)
    return {"x": b.multiply(dout, b.scale(b.add(step, b.multiply(x, slope)), 0.5, bias=0.5))}


@op("pd.hardtanh", elementwise=True, samples=[sample(f32[3, 5], t_min=-1, t_max=1)])
def hardtanh(x: FloatTensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return x.with_shape(x.shape)


@hardtanh.decomposition
def _hardtanh_decomposition(b: "Builder", x: "Value", *, t_min: float, t_max: float) -> "Value":
    return b.clip(x, min(t_min, t_max), t_max)


@op("pd.stanh", elementwise=True, samples=[sample(f32[3, 5])])
def stanh(x: InexactTensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return x.with_shape(x.shape)


@stanh.decomposition
def _stanh_decomposition(b: "Builder", x: "Value", *, scale_a: float, scale_b: float) -> "Value":
    return b.scale(b.tanh(b.scale(x, scale_a)), scale_b)


@op("pd.tanh_shrink", elementwise=True, samples=[sample(f32[3, 5])])
def tanh_shrink(x: FloatTensor) -> Tensor:
    return x.with_shape(x.shape)


@tanh_shrink.decomposition
def _tanh_shrink_decomposition(b: "Builder", x: "Value") -> "Value":
    return b.subtract(x, b.tanh(x))


@op("pd.softsign", elementwise=True, samples=[sample(f32[3, 5])])
def softsign(x: FloatTensor) -> Tensor:
    return x.with_shape(x.shape)


@softsign.decomposition
def _softsign_decomposition(b: "Builder", x: "Value") -> "Value":
    return b.divide(x, b.scale(b.abs(x), 1.0, bias=1.0))


@op("pd.softshrink", elementwise=True, samples=[sample(f32[3, 5], threshold=1)])
def softshrink(x: FloatTensor, *, threshold: float = 0.5) -> Tensor:
    require(threshold >= 0, f"the threshold cannot be negative, got {threshold}")
    return x.with_shape(x.shape)


@softshrink.decomposition
def _softshrink_decomposition(b: "Builder", x: "Value", *, threshold: float) -> "Value":
    return b.subtract(x, b.clip(x, -threshold, threshold))


@op("pd.hardshrink", elementwise=True, samples=[sample(f32[3, 5], threshold=1)])
def hardshrink(x: FloatTensor, *, threshold: float = 0.5, inclusive: bool = True) -> Tensor:
    """Zero for what is nearer to it than the threshold. `inclusive` keeps the threshold itself."""
    return x.with_shape(x.shape)


@hardshrink.reference
def _hardshrink_reference(xp: Xp, x: Array, *, threshold: float, inclusive: bool) -> Array:
    return x * (xp.abs(x) >= threshold if inclusive else xp.abs(x) > threshold)


@hardshrink.formula
def _hardshrink_formula(x: Expression, *, threshold: float, inclusive: bool) -> Expression:
    return x * cast(abs(x) >= threshold if inclusive else abs(x) > threshold, x.dtype)


@softshrink.gradient
@hardshrink.gradient
def _shrink_gradient(b: "Builder", dout: "Value", x: "Value", *, threshold: float) -> Gradients:
    return {"x": above(b, dout, b.abs(x), threshold)}


@op("pd.thresholded_relu", elementwise=True, samples=[sample(f32[3, 5]), sample(f64[4], threshold=0, value=-1)])
def thresholded_relu(x: FloatTensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return x.with_shape(x.shape)


@thresholded_relu.reference
def _thresholded_relu_reference(xp: Xp, x: Array, *, threshold: float, value: float) -> Array:
    return xp.where(x <= threshold, value, x)


thresholded_relu.formula(lambda x, *, threshold, value: where(x <= threshold, value, x))


thresholded_relu.gradient(lambda b, dout, x, *, threshold: {"x": above(b, dout, x, threshold)})


@op("pd.elu", elementwise=True, samples=[sample(f32[3, 5], alpha=0.5)])
def elu(x: FloatTensor, *, alpha: float = 1.0) -> Tensor:
    return x.with_shape(x.shape)


@elu.reference
def _elu_reference(xp: Xp, x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x), x)


elu.formula(lambda x, *, alpha: where(x < 0, alpha * call("expm1", x), x))


elu.gradient(lambda b, dout, x, *, alpha: {"x": b.where_less(0, x, dout, b.multiply(dout, b.scale(b.exp(x), alpha)))})


@op("pd.celu", elementwise=True, samples=[sample(f32[3, 5], alpha=0.5)])
def celu(x: FloatTensor, *, alpha: float = 1.0) -> Tensor:
    require(alpha != 0, "alpha cannot be 0")
    return x.with_shape(x.shape)


@celu.reference
def _celu_reference(xp: Xp, x: Array, *, alpha: float) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x / alpha), x)


celu.formula(lambda x, *, alpha: where(x < 0, alpha * call("expm1", x / alpha), x))


celu.gradient(lambda b, dout, x, *, alpha: {"x": b.where_less(0, x, dout, b.multiply(dout, b.exp(b.divide(x, alpha))))})


@op("pd.selu", elementwise=True, samples=[sample(f32[3, 5])])
def selu(x: FloatTensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    return x.with_shape(x.shape)


@selu.decomposition
def _selu_decomposition(b: "Builder", x: "Value", *, scale: float, alpha: float) -> "Value":
    return b.scale(b.elu(x, alpha=alpha), scale)


@selu.gradient
def _selu_gradient(b: "Builder", dout: "Value", out: "Value", *, scale: float, alpha: float) -> Gradients:
    return {"x": b.multiply(dout, b.where_less(0, out, scale, b.add(out, scale * alpha)))}


@op("pd.softplus", elementwise=True, samples=[sample(f32[3, 5]), sample(f64[6], beta=2, threshold=1)])
def softplus(x: FloatTensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta x)) / beta, or x itself where beta x is above the threshold."""
    return x.with_shape(x.shape)


@softplus.reference
def _softplus_reference(xp: Xp, x: Array, *, beta: float, threshold: float) -> Array:
    return xp.where(x * beta > threshold, x, xp.logaddexp(x * beta, 0) / beta)


@softplus.formula
def _softplus_formula(x: Expression, *, beta: float, threshold: float) -> Expression:
    scaled = x * beta
    return where(scaled > threshold, x, (at_least(scaled, 0) + call("log1p", call("exp", -abs(scaled)))) / beta)


@softplus.gradient
def _softplus_gradient(b: "Builder", dout: "Value", x: "Value", *, beta: float, threshold: float) -> Gradients:
    scaled = b.scale(x, beta)
    return {"x": b.where_less(threshold, scaled, dout, b.multiply(dout, b.sigmoid(scaled)))}


@op("pd.mish", elementwise=True, samples=[sample(f32[3, 5]), sample(f64[6], threshold=1)])
def mish(x: FloatTensor, *, threshold: float = 20.0) -> Tensor:
    return x.with_shape(x.shape)


@mish.decomposition
def _mish_decomposition(b: "Builder", x: "Value", *, threshold: float) -> "Value":
    return b.multiply(x, b.tanh(b.softplus(x, threshold=threshold)))


@op("pd.logsigmoid", elementwise=True, samples=[sample(f32[3, 5])])
def logsigmoid(x: FloatTensor) -> Tensor:
    return x.with_shape(x.shape)


@logsigmoid.decomposition
def _logsigmoid_decomposition(b: "Builder", x: "Value") -> "Value":
    return b.softplus(x, beta=-1.0, threshold=math.inf)


@op("pd.logit", elementwise=True, samples=[sample(f32[3, 5].within(0, 1), eps=0.1)])
def logit(x: FloatTensor, *, eps: float = 1e-6) -> Tensor:
    """The inverse of the sigmoid. Unless `eps` is 0, x is first kept that far inside (0, 1)."""
    return x.with_shape(x.shape)


@logit.decomposition
def _logit_decomposition(b: "Builder", x: "Value", *, eps: float) -> "Value":
    chance = b.clip(x, eps, max(eps, 1 - eps)) if eps else x
    return b.log(b.divide(chance, b.scale(chance, -1.0, bias=1.0)))


@logit.gradient
def _logit_gradient(b: "Builder", dout: "Value", x: "Value", *, eps: float) -> Gradients:
    """Unlike that of a clip, it passes at the bounds."""
    gradient = b.divide(dout, b.multiply(x, b.subtract(1, x)))
    return {"x": b.where_less(x, eps, 0, b.where_less(1 - eps, x, 0, gradient)) if eps else gradient}


@op("pd.rrelu", elementwise=True, samples=[sample(f32[3, 5], is_test=True)])
def rrelu(x: FloatTensor, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False) -> Tensor:
    """A leaky ReLU whose slope lies midway between `lower` and `upper`."""
    require(is_test, "newir does not handle the random slopes of training (is_test = False)")
    return x.with_shape(x.shape)


@rrelu.decomposition
def _rrelu_decomposition(b: "Builder", x: "Value", *, lower: float, upper: float, is_test: bool) -> "Value":
    return b.leaky_relu(x, negative_slope=(lower + upper) / 2)
