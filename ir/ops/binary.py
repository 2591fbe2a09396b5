"""Functions of several tensors, element by element, broadcast as in NumPy."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from newir.ir.formulas import Expression, at_least, at_most, call, cast, differ, equal, is_nan, where
from newir.ir.ops.unary import power
from newir.ir.rules.adjoints import Gradients, negated, reshape_like
from newir.ir.rules.shapes import broadcast, same_dtype, same_shape, show
from newir.ir.runtime import portable
from newir.ir.runtime.checks import refuse_any
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import OpDef, op
from newir.ir.signature import FloatTensor, Tensor, TensorList, Xp
from newir.ir.types import BOOL, F64, Array, DType, Shape, TensorType, join_tensors
from newir.support.errors import OpError, require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def binary(
    name: str, function: Callable[[Xp, Array, Array], Array], *, kinds: str = "bfiuc", result: DType | None = None
) -> OpDef:
    """Declare an op of two tensors. `kinds` has NumPy's letters for the element types that it takes."""
    candidates = {"f": sample(f32[2, 1, 4], f32[3, 1].within(1, 3)), "i": sample(i64[2, 3], i64[()].within(1, 4))}

    @op(name, elementwise=True, samples=[each for kind, each in candidates.items() if kind in kinds])
    def rule(x: Tensor, y: Tensor) -> Tensor:
        dtype = same_dtype(x, y)
        if x.kind not in kinds:
            raise OpError(f"x and y cannot be tensors of {dtype}")
        return TensorType(dtype if result is None else result, broadcast(x.shape, y.shape))

    rule.reference(function)
    return rule


def _divisor(xp: Xp, y: Array) -> Array:
    if y.dtype.kind in "iu":
        refuse_any(xp, y == 0, "integer division by zero")
    return y


def _divide(xp: Xp, x: Array, y: Array) -> Array:
    """Integers stay integers, truncated toward zero."""
    return (x - portable.fmod(xp, x, _divisor(xp, y))) // y if x.dtype.kind in "iu" else x / y


def _truncated_remainder(x: Expression, y: Expression) -> Expression:
    """It has the sign of x."""
    if x.dtype.kind == "f":
        return call("fmod", x, y)
    rest = x % y
    return where(_signs_differ(rest, x), rest - y, rest)


def _signs_differ(rest: Expression, y: Expression) -> Expression:
    return differ(rest, 0) & differ(rest < 0, y < 0)


def routed(b: "Builder", dout: "Value", to_x: "Value") -> Gradients:
    return {"x": b.where(to_x, dout, 0), "y": b.where(to_x, 0, dout)}


add = binary("pd.add", lambda xp, x, y: x + y)
add.formula(lambda x, y: x | y if x.dtype == BOOL else x + y)
add.gradient(lambda b, dout: {"x": dout, "y": dout})

subtract = binary("pd.subtract", lambda xp, x, y: x - y, kinds="fiuc")
subtract.formula(lambda x, y: x - y)
subtract.gradient(lambda b, dout: {"x": dout, "y": negated(b, dout)})

multiply = binary("pd.multiply", lambda xp, x, y: x * y)
multiply.formula(lambda x, y: x & y if x.dtype == BOOL else x * y)
multiply.gradient(lambda b, dout, x, y: {"x": b.multiply(dout, y), "y": b.multiply(dout, x)})

divide = binary("pd.divide", _divide)
divide.gradient(lambda b, dout, out, y: {"x": (dx := b.divide(dout, y)), "y": negated(b, b.multiply(dx, out))})


@divide.formula
def _divide_formula(x: Expression, y: Expression) -> Expression | None:
    if x.dtype.kind in "iu":
        return (x - _truncated_remainder(x, y)) // y
    return x / y if x.dtype.kind == "f" else None


floor_divide = binary("pd.floor_divide", lambda xp, x, y: portable.floor_divide(xp, x, _divisor(xp, y)), kinds="fiu")
floor_divide.no_gradient()


@floor_divide.formula
def _floor_divide_formula(x: Expression, y: Expression) -> Expression:
    if x.dtype.kind != "f":
        return x // y
    rest = call("fmod", x, y)
    return where(equal(y, 0), x / y, call("rint", (x - rest) / y - cast(_signs_differ(rest, y), x.dtype)))


# `remainder` has the sign of y, and `fmod` that of x.
remainder = binary("pd.remainder", lambda xp, x, y: portable.remainder(xp, x, _divisor(xp, y)), kinds="fiu")
remainder.gradient(lambda b, dout, x, y: {"x": dout, "y": negated(b, b.multiply(dout, b.floor_divide(x, y)))})


@remainder.formula
def _remainder_formula(x: Expression, y: Expression) -> Expression:
    if x.dtype.kind != "f":
        return x % y
    rest = call("fmod", x, y)
    return where(_signs_differ(rest, y), rest + y, rest)


fmod = binary("pd.fmod", lambda xp, x, y: portable.fmod(xp, x, _divisor(xp, y)), kinds="fiu")
fmod.formula(_truncated_remainder)
fmod.gradient(lambda b, dout, x, y: {"x": dout, "y": negated(b, b.multiply(dout, b.trunc(b.divide(x, y))))})

elementwise_pow = binary("pd.elementwise_pow", power, kinds="fic")
elementwise_pow.formula(lambda x, y: call("pow", x, y) if x.dtype.kind == "f" else None)


@elementwise_pow.gradient
def _elementwise_pow_gradient(b: "Builder", dout: "Value", x: "Value", y: "Value") -> Gradients:
    return {
        "x": b.multiply(b.multiply(dout, y), b.elementwise_pow(x, b.subtract(y, 1))),
        "y": b.multiply(b.multiply(dout, b.log(x)), b.elementwise_pow(x, y)),
    }


# At a tie, `maximum` and `minimum` give the gradient to y, and `fmax` and `fmin` to x.

maximum = binary("pd.maximum", lambda xp, x, y: xp.maximum(x, y), kinds="fiu")
maximum.formula(lambda x, y: where(is_nan(y), y, at_least(x, y)) if x.dtype.kind == "f" else at_least(x, y))
maximum.gradient(lambda b, dout, x, y: {"x": b.where_less(y, x, dout, 0), "y": b.where_less(y, x, 0, dout)})

minimum = binary("pd.minimum", lambda xp, x, y: xp.minimum(x, y), kinds="fiu")
minimum.formula(lambda x, y: where(is_nan(y), y, at_most(x, y)) if x.dtype.kind == "f" else at_most(x, y))
minimum.gradient(lambda b, dout, x, y: {"x": b.where_less(x, y, dout, 0), "y": b.where_less(x, y, 0, dout)})

fmax = binary("pd.fmax", lambda xp, x, y: xp.fmax(x, y), kinds="fiu")
fmax.formula(lambda x, y: where(is_nan(x), y, at_least(x, y)))
fmax.gradient(lambda b, dout, x, y: routed(b, dout, b.logical_or(b.greater_equal(x, y), b.isnan(y))))

fmin = binary("pd.fmin", lambda xp, x, y: xp.fmin(x, y), kinds="fiu")
fmin.formula(lambda x, y: where(is_nan(x), y, at_most(x, y)))
fmin.gradient(lambda b, dout, x, y: routed(b, dout, b.logical_or(b.less_equal(x, y), b.isnan(y))))

heaviside = binary("pd.heaviside", lambda xp, x, y: xp.where(x == 0, y, x > 0), kinds="fi")
heaviside.formula(lambda x, y: where(equal(x, 0), y, cast(x > 0, x.dtype)))
heaviside.gradient(lambda b, dout, x: {"y": b.where(b.equal(x, 0), dout, 0)})


def _copysign(xp: Xp, x: Array, y: Array) -> Array:
    if x.dtype.kind == "i":
        return xp.where((x < 0) == (y < 0), x, -x)
    return xp.copysign(x, y) if x.dtype.kind == "f" else x


copysign = binary("pd.copysign", _copysign, kinds="bfiu")
copysign.gradient(lambda b, dout, x, out: {"x": b.multiply(dout, b.multiply(b.sign(x), b.sign(out)))})


@copysign.formula
def _copysign_formula(x: Expression, y: Expression) -> Expression:
    if x.dtype.kind == "i":
        return where(equal(x < 0, y < 0), x, -x)
    return call("copysign", x, y) if x.dtype.kind == "f" else x


nextafter = binary("pd.nextafter", lambda xp, x, y: xp.nextafter(x, y), kinds="f")
nextafter.formula(lambda x, y: call("nextafter", x, y))
nextafter.gradient(lambda b, dout: {"x": dout})


@op("pd.atan2", elementwise=True, samples=[sample(f32[2, 3], f32[2, 3]), sample(i64[4], i64[4])])
def atan2(x: Tensor, y: Tensor) -> Tensor:
    """Integers give float64."""
    dtype = same_dtype(x, y)
    require(x.kind in "fi", f"x and y cannot be tensors of {dtype}")
    return TensorType(dtype if x.kind == "f" else F64, broadcast(x.shape, y.shape))


@atan2.reference
def _atan2_reference(xp: Xp, x: Array, y: Array) -> Array:
    return xp.arctan2(x, y, dtype=x.dtype if x.dtype.kind == "f" else F64)


@atan2.formula
def _atan2_formula(x: Expression, y: Expression) -> Expression:
    dtype = x.dtype if x.dtype.kind == "f" else F64
    return call("atan2", cast(x, dtype), cast(y, dtype))


@atan2.gradient
def _atan2_gradient(b: "Builder", dout: "Value", x: "Value", y: "Value") -> Gradients:
    share = b.divide(dout, b.add(b.square(x), b.square(y)))
    return {"x": b.multiply(share, y), "y": negated(b, b.multiply(share, x))}


@op("pd.lerp", elementwise=True, samples=[sample(f32[2, 3], f32[3], f32[()])])
def lerp(x: FloatTensor, y: FloatTensor, weight: FloatTensor) -> Tensor:
    return TensorType(same_dtype(x, y, weight), broadcast(x.shape, y.shape, weight.shape))


@lerp.decomposition
def _lerp_decomposition(b: "Builder", x: "Value", y: "Value", weight: "Value") -> "Value":
    return b.add(x, b.multiply(weight, b.subtract(y, x)))


def aligned_shape(shape: Shape, rank: int, axis: int) -> Shape:
    """`shape`, with trailing ones added or dropped so that it starts at `axis` when broadcast to `rank` dimensions."""
    require(0 <= axis <= rank and set(shape[rank - axis :]) <= {1, None}, f"{show(shape)} does not fit at axis {axis}")
    return (*shape, *[1] * rank)[: rank - axis]


def _aligned(x: Shape, y: Shape, axis: int) -> tuple[Shape, Shape]:
    if x == y:
        return x, y
    return (x, aligned_shape(y, len(x), axis)) if len(x) >= len(y) else (aligned_shape(x, len(y), axis), y)


@op("pd.align", unranked=True, samples=[sample(f32[2, 3, 4], f32[3], axis=1), sample(i64[2, 1], f32[3, 1, 2], axis=2)])
def align(x: Tensor, y: Tensor, *, axis: int) -> tuple[Tensor, Tensor]:
    """Reshape the operand of lower rank, else `y`, to broadcast from `axis` of the other on. For unknown ranks."""
    if x.shape is None or y.shape is None or (x.rank == y.rank and None in x.dims + y.dims):
        return x.with_shape(None), y.with_shape(None)
    left, right = _aligned(x.dims, y.dims, axis)
    return x.with_shape(left), y.with_shape(right)


@align.reference
def _align_reference(xp: Xp, x: Array, y: Array, *, axis: int) -> tuple[Array, Array]:
    left, right = _aligned(x.shape, y.shape, axis)
    return x.reshape(left), y.reshape(right)


@align.gradient_with("left", "right")
def _align_gradient(b: "Builder", dleft: "Value", dright: "Value", x_like: "Value", y_like: "Value") -> Gradients:
    return {"x": reshape_like(b, dleft, x_like), "y": reshape_like(b, dright, y_like)}


@op("pd.add_n", samples=[sample([f32[2, 3], f32[2, 3], f32[2, 3]]), sample([i64[4]])])
def add_n(inputs: TensorList) -> Tensor:
    """The sum of tensors of one shape. As in Paddle, empty ones are left out."""
    dtype = same_dtype(*inputs)
    if filled := [each.dims for each in inputs if each.size]:
        return TensorType(dtype, same_shape(filled))
    return TensorType(dtype, functools.reduce(join_tensors, inputs).shape)


@add_n.reference
def _add_n_reference(xp: Xp, inputs: list[Array]) -> Array:
    return functools.reduce(xp.add, [each for each in inputs if each.size] or inputs[:1])


add_n.gradient(lambda b, dout, inputs_like: {"inputs": [dout] * len(inputs_like)})
