"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from newir.ir.formulas import Constant, Expression, call, clamp, constant, equal, is_nan, rounded, where
from newir.ir.formulas import cast as cast_to
from newir.ir.rules.adjoints import Gradients, inside, is_complex, negated, scalar_like
from newir.ir.runtime import special
from newir.ir.runtime.portable import converted, scalar
from newir.ir.samples import Random, f32, f64, i64, sample
from newir.ir.schema import OpDef, op
from newir.ir.signature import AnyScalar, Scalar, Tensor, Xp
from newir.ir.types import BOOL, F32, I32, Array, DType
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def unary(
    name: str,
    function: Callable[[Xp, Array], Array],
    *,
    kinds: str = "f",
    domain: Random = f32[2, 5],
    result: Callable[[DType], DType] = lambda dtype: dtype,
) -> OpDef:
    """Declare an op with no attributes. `kinds` has NumPy's letters for the element types that it takes."""

    @op(name, elementwise=True, samples=[sample(domain)])
    def rule(x: Tensor) -> Tensor:
        if x.kind not in kinds:
            raise OpError(f"x cannot be a tensor of {x.dtype}")
        return x.with_dtype(None if x.dtype is None else result(x.dtype))

    rule.reference(function)
    return rule


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _inexact(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else F32


def _of_inexact(name: str, domain: Random = f32[2, 5]) -> OpDef:
    """Declare NumPy's function of this name, which takes integers as float32."""

    def function(xp: Xp, x: Array) -> Array:
        return getattr(xp, name)(x.astype(_inexact(x.dtype), copy=False))

    definition = unary(f"pd.{name}", function, kinds="fic", domain=domain, result=_inexact)
    definition.formula(lambda x: call(name, cast_to(x, _inexact(x.dtype))))
    return definition


def _of_floats(name: str) -> Callable[[Expression], Expression]:
    """The formula that is the primitive of this name. What rounds leaves an integer as it is."""
    return lambda x: call(name, x) if x.dtype.kind == "f" else x


POSITIVE = f32[2, 5].within(0.1, 9)
UNIT = f32[2, 5].within(-0.9, 0.9)

_of_inexact("exp").gradient(lambda b, dout, out: {"x": b.multiply(dout, out)})
_of_inexact("expm1").gradient(lambda b, dout, out: {"x": b.multiply(dout, b.add(out, 1))})
_of_inexact("log", POSITIVE).gradient(lambda b, dout, x: {"x": b.divide(dout, x)})
_of_inexact("log10", POSITIVE).gradient(lambda b, dout, x: {"x": b.divide(dout, b.scale(x, math.log(10)))})
_of_inexact("log1p", POSITIVE).gradient(lambda b, dout, x: {"x": b.divide(dout, b.add(x, 1))})
_of_inexact("log2", POSITIVE).gradient(lambda b, dout, x: {"x": b.divide(dout, b.scale(x, math.log(2)))})

abs_ = unary("pd.abs", lambda xp, x: xp.abs(x), kinds="fiuc", result=_real)
abs_.formula(abs)


@abs_.gradient
def _abs_gradient(b: "Builder", dout: "Value", x: "Value") -> Gradients:
    if is_complex(x):
        return {"x": b.multiply(b.cast(dout, dtype=x.tensor.dtype), b.conj(b.sign(x)))}
    return {"x": b.multiply(dout, b.sign(x))}


acos = unary("pd.acos", lambda xp, x: xp.arccos(x), kinds="fc", domain=UNIT)
acos.formula(_of_floats("acos"))
acos.gradient(lambda b, dout, x: {"x": negated(b, b.multiply(dout, b.rsqrt(b.subtract(1, b.square(x)))))})

acosh = unary("pd.acosh", lambda xp, x: xp.arccosh(x), kinds="fc", domain=POSITIVE.within(1, 9))
acosh.formula(_of_floats("acosh"))
acosh.gradient(lambda b, dout, x: {"x": b.divide(dout, b.multiply(b.sqrt(b.subtract(x, 1)), b.sqrt(b.add(x, 1))))})


def _angle(xp: Xp, x: Array) -> Array:
    """Adding zero turns -0.0 into 0.0, which as a real number is not negative."""
    return xp.angle(x if x.dtype.kind == "c" else x + 0.0)


angle = unary("pd.angle", _angle, kinds="fc", result=_real)
angle.formula(lambda x: where(is_nan(x), x, where(x < 0, constant(math.pi, x.dtype), 0)))


@angle.gradient
def _angle_gradient(b: "Builder", dout: "Value", x: "Value") -> Gradients:
    """The angle is the imaginary part of the logarithm."""
    return {"x": b.where(b.equal(x, 0), 0, b.divide(_from_imaginary(b, dout), x))} if is_complex(x) else {}


def _from_imaginary(b: "Builder", gradient: "Value") -> "Value":
    """The gradient of a complex number, given that of its imaginary part."""
    return b.complex(b.full_like(gradient, 0), negated(b, gradient))


asin = unary("pd.asin", lambda xp, x: xp.arcsin(x), kinds="fc", domain=UNIT)
asin.formula(_of_floats("asin"))
asin.gradient(lambda b, dout, x: {"x": b.multiply(dout, b.rsqrt(b.subtract(1, b.square(x))))})

asinh = unary("pd.asinh", lambda xp, x: xp.arcsinh(x), kinds="fc")
asinh.formula(_of_floats("asinh"))
asinh.gradient(lambda b, dout, x: {"x": b.multiply(dout, b.rsqrt(b.add(b.square(x), 1)))})

atan = unary("pd.atan", lambda xp, x: xp.arctan(x), kinds="fc")
atan.formula(_of_floats("atan"))
atan.gradient(lambda b, dout, x: {"x": b.divide(dout, b.add(b.square(x), 1))})

atanh = unary("pd.atanh", lambda xp, x: xp.arctanh(x), kinds="fc", domain=UNIT)
atanh.formula(_of_floats("atanh"))
atanh.gradient(lambda b, dout, x: {"x": b.divide(dout, b.subtract(1, b.square(x)))})

ceil = unary("pd.ceil", lambda xp, x: xp.ceil(x) if x.dtype.kind == "f" else x, kinds="fiu")
ceil.formula(_of_floats("ceil"))
ceil.no_gradient()

conj = unary("pd.conj", lambda xp, x: xp.conj(x), kinds="fiuc")
conj.formula(lambda x: x)
conj.gradient(lambda b, dout: {"x": b.conj(dout) if is_complex(dout) else dout})

cos = unary("pd.cos", lambda xp, x: xp.cos(x), kinds="fc")
cos.formula(_of_floats("cos"))
cos.gradient(lambda b, dout, x: {"x": negated(b, b.multiply(dout, b.sin(x)))})

cosh = unary("pd.cosh", lambda xp, x: xp.cosh(x), kinds="fc")
cosh.formula(_of_floats("cosh"))
cosh.gradient(lambda b, dout, x: {"x": b.multiply(dout, b.sinh(x))})

erf = unary("pd.erf", special.erf)
erf.formula(_of_floats("erf"))
erf.gradient(lambda b, dout, x: {"x": b.multiply(b.scale(dout, 2 / math.pi**0.5), b.exp(negated(b, b.square(x))))})

floor = unary("pd.floor", lambda xp, x: xp.floor(x) if x.dtype.kind == "f" else x, kinds="fiu")
floor.formula(_of_floats("floor"))
floor.no_gradient()

imag = unary("pd.imag", lambda xp, x: x.imag, kinds="fc", result=_real)
imag.formula(lambda x: constant(0, x.dtype))
imag.gradient(lambda b, dout, x_like: {"x": _from_imaginary(b, dout)} if is_complex(x_like) else {})

real = unary("pd.real", lambda xp, x: x.real, kinds="fc", result=_real)
real.formula(lambda x: x)
real.gradient(lambda b, dout, x_like: {"x": b.cast(dout, dtype=x_like.tensor.dtype)})

reciprocal = unary("pd.reciprocal", lambda xp, x: 1 / x, kinds="fc", domain=POSITIVE)
reciprocal.formula(lambda x: 1 / x)
reciprocal.gradient(lambda b, dout, out: {"x": negated(b, b.multiply(dout, b.square(out)))})

rint = unary("pd.rint", lambda xp, x: xp.rint(x) if x.dtype.kind == "f" else x, kinds="fiu")
rint.formula(_of_floats("rint"))
rint.no_gradient()

rsqrt = unary("pd.rsqrt", lambda xp, x: 1 / xp.sqrt(x), kinds="fc", domain=POSITIVE)
rsqrt.formula(lambda x: 1 / call("sqrt", x))
rsqrt.gradient(lambda b, dout, out: {"x": b.multiply(b.scale(dout, -0.5), b.multiply(out, b.square(out)))})


def _sign(xp: Xp, x: Array) -> Array:
    return x / xp.where(x == 0, 1, xp.abs(x)) if x.dtype.kind == "c" else xp.sign(x)


sign = unary("pd.sign", _sign, kinds="fiuc")
sign.formula(lambda x: where(is_nan(x), x, cast_to(x > 0, x.dtype) - cast_to(x < 0, x.dtype)))
sign.no_gradient()

sin = unary("pd.sin", lambda xp, x: xp.sin(x), kinds="fc")
sin.formula(_of_floats("sin"))
sin.gradient(lambda b, dout, x: {"x": b.multiply(dout, b.cos(x))})

sinh = unary("pd.sinh", lambda xp, x: xp.sinh(x), kinds="fc")
sinh.formula(_of_floats("sinh"))
sinh.gradient(lambda b, dout, x: {"x": b.multiply(dout, b.cosh(x))})

sqrt = unary("pd.sqrt", lambda xp, x: xp.sqrt(x), kinds="fc", domain=POSITIVE)
sqrt.formula(_of_floats("sqrt"))
sqrt.gradient(lambda b, dout, out: {"x": b.divide(b.scale(dout, 0.5), out)})

square = unary("pd.square", lambda xp, x: x * x, kinds="fiuc")
square.formula(lambda x: x * x)
square.gradient(lambda b, dout, x: {"x": b.multiply(b.scale(dout, 2), x)})

tan = unary("pd.tan", lambda xp, x: xp.tan(x), kinds="fc", domain=UNIT)
tan.formula(_of_floats("tan"))
tan.gradient(lambda b, dout, x: {"x": b.divide(dout, b.square(b.cos(x)))})

tanh = unary("pd.tanh", lambda xp, x: xp.tanh(x), kinds="fc")
tanh.formula(_of_floats("tanh"))
tanh.gradient(lambda b, dout, out: {"x": b.multiply(dout, b.subtract(1, b.square(out)))})

trunc = unary("pd.trunc", lambda xp, x: xp.trunc(x) if x.dtype.kind == "f" else x, kinds="fiu")
trunc.formula(_of_floats("trunc"))
trunc.no_gradient()


@op("pd.round", elementwise=True, samples=[sample(f32[2, 5], ties="away"), sample(f64[4], decimals=1), sample(i64[3])])
def round_(x: Tensor, *, decimals: int = 0, ties: Literal["even", "away"] = "even") -> Tensor:
    """A half goes to the even neighbour, or away from zero."""
    require(x.kind in "fic", f"x cannot be a tensor of {x.dtype}")
    return x.with_shape(x.shape)


@round_.reference
def _rounded(xp: Xp, x: Array, *, decimals: int, ties: str) -> Array:
    if x.dtype.kind == "c":
        out = xp.empty_like(x)
        out.real, out.imag = (_rounded(xp, part, decimals=decimals, ties=ties) for part in (x.real, x.imag))
        return out
    if x.dtype.kind == "i" and decimals >= 0:
        return x
    step = 10.0 ** abs(decimals)
    scaled = x * step if decimals >= 0 else x / step
    whole = xp.rint(scaled)
    if ties == "away":
        whole = xp.where(xp.abs(scaled - whole) == 0.5, scaled + xp.copysign(0.5, scaled), whole)
    return whole / step if decimals >= 0 else whole * step


@round_.formula
def _round_formula(x: Expression, *, decimals: int, ties: str) -> Expression | None:
    if x.dtype.kind != "f":
        return x if decimals >= 0 else None
    step = 10.0 ** min(abs(decimals), 300)
    scaled = x if decimals == 0 else rounded(x, step) if decimals > 0 else x / step
    whole = call("rint", scaled)
    if ties == "away":
        truncated = call("trunc", scaled)
        whole = where(equal(abs(scaled - truncated), 0.5), truncated + call("copysign", 1, scaled), whole)
    return whole if decimals == 0 else whole / step if decimals > 0 else whole * step


round_.no_gradient()


def power(xp: Xp, x: Array, y: Array) -> Array:
    """A negative power of an integer is truncated toward zero."""
    if x.dtype.kind != "i":
        return xp.power(x, y)
    return xp.where((y < 0) & (xp.abs(x) != 1), 0, xp.power(x, xp.abs(y)))


@op("pd.pow", elementwise=True, samples=[sample(POSITIVE, y=0.5), sample(i64[4], y=3)])
def pow_(x: Tensor, *, y: float = 1.0) -> Tensor:
    """The exponent is first cast to the element type."""
    require(x.kind in "fic", f"x cannot be a tensor of {x.dtype}")
    return x.with_shape(x.shape)


@pow_.reference
def _pow_reference(xp: Xp, x: Array, *, y: float) -> Array:
    return x * x if y == 2 else power(xp, x, scalar(y, x.dtype))


@pow_.formula
def _pow_formula(x: Expression, *, y: float) -> Expression | None:
    if y in (1, 2, 3):
        return x if y == 1 else x * x if y == 2 else x * x * x
    return call("pow", x, y) if x.dtype.kind == "f" else None


@pow_.gradient
def _pow_gradient(b: "Builder", dout: "Value", x: "Value", *, y: float) -> Gradients:
    return {"x": b.multiply(b.scale(dout, y), x if y == 2 else b.pow(x, y=y - 1))} if y else {}


@op("pd.increment", elementwise=True, samples=[sample(i64[1]), sample(f32[()], value=-0.5)])
def increment(x: Tensor, *, value: float = 1.0) -> Tensor:
    require(x.size in (1, None), f"x must have one element, got {x}")
    return x.with_shape(x.shape)


@increment.reference
def _increment_reference(xp: Xp, x: Array, *, value: float) -> Array:
    return x + scalar(value, x.dtype)


increment.formula(lambda x, *, value: None if x.dtype == BOOL else x + value)


increment.gradient(lambda b, dout: {"x": dout})


@op("pd.cast", elementwise=True, moves_data=True, samples=[sample(f32[2, 3], dtype=I32), sample(i64[4], dtype=BOOL)])
def cast(x: Tensor, *, dtype: DType) -> Tensor:
    return x.with_dtype(dtype)


cast.reference(lambda xp, x, *, dtype: converted(x, dtype))
cast.formula(lambda x, *, dtype: cast_to(x, dtype))
cast.gradient(lambda b, dout, x_like: {"x": b.cast(dout, dtype=x_like.tensor.dtype)})


@op(
    "pd.scale",
    elementwise=True,
    samples=[sample(f32[2, 3], 0.5, bias=1.0), sample(f64[()], 3.0, bias=2.0, bias_after_scale=False)],
)
def scale(x: Tensor, scale: AnyScalar, *, bias: float = 0.0, bias_after_scale: bool = True) -> Tensor:
    """The factor and the bias are first cast to the element type, so for integers they are truncated.

    float16 is scaled in float32 and rounded once, so it does not overflow midway as it does in Paddle on a CPU.
    """
    return x.with_shape(x.shape)


@scale.reference
def _scale_reference(xp: Xp, x: Array, scale: Any, *, bias: float, bias_after_scale: bool) -> Array:
    dtype = F32 if x.dtype == "float16" else x.dtype
    factor, offset = scalar(scale, dtype), scalar(bias, dtype)
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@scale.formula
def _scale_formula(x: Expression, scale: Expression, *, bias: float, bias_after_scale: bool) -> Expression | None:
    if x.dtype == BOOL:
        return None
    factor = cast_to(scale, x.dtype)
    return x * factor + bias if bias_after_scale else (x + bias) * factor


scale.gradient(lambda b, dout, scale: {"x": b.scale(dout, scale)})


@op("pd.clip", elementwise=True, samples=[sample(f32[3, 4], -1.0, 0.5), sample(i64[6], 0, 1)])
def clip(x: Tensor, min: Scalar, max: Scalar) -> Tensor:
    require(x.kind != "c", f"x cannot be a tensor of {x.dtype}")
    require(None in (min.item, max.item) or min.item <= max.item, f"min {min.item} is above max {max.item}")
    return x.with_shape(x.shape)


@clip.reference
def _clip_reference(xp: Xp, x: Array, low: Any, high: Any) -> Array:
    if x.dtype.kind in "iu":
        limits = xp.iinfo(x.dtype)
        low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (low, high))
    return xp.clip(x, scalar(low, x.dtype), scalar(high, x.dtype))


@clip.formula
def _clip_formula(x: Expression, low: Expression, high: Expression) -> Expression | None:
    """Bounds that only the run knows are left to the reference, whose type rule checks their order."""
    if not (isinstance(low, Constant) and isinstance(high, Constant)) or x.dtype == BOOL:
        return None
    bounds = [low.value.item(), high.value.item()]
    if any(map(math.isnan, bounds)):
        return None
    if x.dtype.kind != "f":
        limits = np.iinfo(x.dtype)
        bounds = [int(min(max(bound, limits.min), limits.max)) for bound in bounds]
    return clamp(x, *bounds)


clip.gradient(lambda b, dout, x, min, max: {"x": inside(b, dout, x, scalar_like(b, min, x), scalar_like(b, max, x))})
