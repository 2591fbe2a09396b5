"""Simulated quantisation: the levels are whole numbers held as floats, and every op decomposes to plain arithmetic.

A scale is the magnitude that maps to the top level. There is one for the tensor, or one for each index along
`quant_axis`. `round_type` 0 rounds halves to even and then clips to the levels. The others first clip to the scale, and
then round halves away from zero (1) or to even (2).
"""

import math
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from newir.ir.core import Value
from newir.ir.rules.shapes import same_dim, same_dtype
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import OPS, op
from newir.ir.signature import FloatTensor, Ints, IntTensor, Tensor, TensorList
from newir.ir.types import TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder

RoundType: TypeAlias = Literal[0, 1, 2]
TINY_SCALE = 1e-30  # Paddle adds 1e-6 to one that is no greater, before it divides
_SCALE = f32[1].within(1, 3)
_FLOAT8_TOPS = (448, 57344)


def top_level(bit_length: int) -> int:
    require(1 <= bit_length <= 16, f"bit_length must be 1 to 16, got {bit_length}")
    return (1 << (bit_length - 1)) - 1


def _scale_type(x: TensorType, axis: int, *given: TensorType | None) -> TensorType:
    """A negative axis means one scale for the whole tensor."""
    require(axis < x.rank, f"quant_axis {axis} is out of range for {x}")
    count = 1 if axis < 0 else x.dims[axis]
    for scale in filter(None, given):
        count = same_dim(scale.size, count, "the numbers of scales given and needed")
    return x.with_shape((count,))


def aligned(b: "Builder", scale: Value, x: Value, axis: int) -> Value:
    """The scale, shaped to broadcast over `x`."""
    if axis < 0:
        return b.reshape(scale, [])
    require(x.tensor.shape is not None, "the rank of x is not known before the run")
    return b.reshape(scale, [-1] + [1] * (x.tensor.rank - axis - 1))


def abs_max(b: "Builder", x: Value, axis: int = -1) -> Value:
    if axis < 0:
        return b.reshape(b.max(b.abs(x), []), [1])
    require(x.tensor.shape is not None, "the rank of x is not known before the run")
    others = [other for other in range(x.tensor.rank) if other != axis]
    return b.max(b.abs(x), others) if others else b.abs(x)


def levels_of(b: "Builder", x: Value, scale: Value, axis: int, top: int, round_type: RoundType) -> Value:
    scale = aligned(b, scale, x, axis)
    divisor = b.where(b.less_equal(scale, TINY_SCALE), b.add(scale, 1e-6), scale)
    factor = b.multiply(b.reciprocal(divisor), top)
    if round_type == 0:
        return b.clip(b.round(b.multiply(x, factor)), -top - 1, top)
    clipped = b.minimum(b.maximum(x, b.multiply(scale, -1)), scale)
    return b.round(b.multiply(clipped, factor), ties="away" if round_type == 1 else "even")


def _dequantize(b: "Builder", levels: Value, scale: Value, axis: int, top: float) -> Value:
    return b.divide(b.multiply(levels, aligned(b, scale, levels, axis)), top)


def _simulate(b: "Builder", x: Value, scale: Value, back: bool, attrs: dict[str, Any]) -> Value:
    """The levels or, if `back`, the values that they stand for."""
    axis = attrs.get("quant_axis", -1)
    top = top_level(attrs["bit_length"])
    levels = levels_of(b, x, scale, axis, top, attrs["round_type"])
    return _dequantize(b, levels, scale, axis, top) if back else levels


def _moving_average(b: "Builder", x: Value, accum: Value | None, state: Value | None, rate: float) -> list[Value]:
    """The new scale, state (the sum of the weights so far) and accumulator (the weighted sum of the maxima)."""
    state = b.add(b.multiply(b.reshape(state, [1]), rate), 1)
    accum = b.add(b.multiply(b.reshape(accum, [1]), rate), abs_max(b, x))
    return [b.divide(accum, state), state, accum]


def _unchanged(b: "Builder", scale: Value, *others: Value | None) -> list[Value]:
    """The state outputs in test mode: the inputs, with zero for one that is absent."""
    zero = b.constant([0], scale.tensor.dtype)
    return [zero if value is None else b.reshape(value, [-1]) for value in (scale, *others)]


def _declare_abs_max(name: str, back: bool) -> None:
    @op(name, samples=[sample(f32[2, 5]), sample(f64[()], bit_length=4, round_type=0)])
    def rule(x: FloatTensor, *, bit_length: int = 8, round_type: RoundType = 1) -> tuple[Tensor, Tensor]:
        """The result, and the scale, which is the greatest magnitude."""
        top_level(bit_length)
        return x.with_shape(x.dims), _scale_type(x, -1)

    @rule.decomposition
    def decomposition(b: "Builder", x: Value, **attrs: Any) -> tuple[Value, Value]:
        scale = abs_max(b, x)
        return _simulate(b, x, scale, back, attrs), scale


def _declare_channel_wise(name: str, back: bool) -> None:
    @op(name, samples=[sample(f32[2, 3, 4], quant_axis=1), sample(f32[3], round_type=0)])
    def rule(
        x: FloatTensor, *, bit_length: int = 8, round_type: RoundType = 1, quant_axis: int = 0, is_test: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The result, and the scales, which are each channel's greatest magnitude."""
        top_level(bit_length)
        require(quant_axis >= 0, f"quant_axis cannot be negative, got {quant_axis}")
        require(back or not is_test, "in test mode the scales are stored ones, which this op does not take")
        return x.with_shape(x.dims), _scale_type(x, quant_axis)

    @rule.decomposition
    def decomposition(b: "Builder", x: Value, **attrs: Any) -> tuple[Value, Value]:
        scale = abs_max(b, x, attrs["quant_axis"])
        return _simulate(b, x, scale, back, attrs), scale


def _declare_moving_average(name: str, back: bool) -> None:
    @op(name, samples=[sample(f32[2, 5], _SCALE, None, None, is_test=True), sample(f32[2, 5], _SCALE, _SCALE, _SCALE)])
    def rule(
        x: FloatTensor,
        in_scale: FloatTensor,
        in_accum: FloatTensor | None,
        in_state: FloatTensor | None,
        *,
        moving_rate: float = 0.9,
        bit_length: int = 8,
        is_test: bool = False,
        round_type: RoundType = 1,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The result, and the new scale, state and accumulator. Training follows the greatest magnitude."""
        top_level(bit_length)
        same_dtype(x, in_scale, in_accum, in_state)
        require(is_test or (in_accum and in_state), "training needs in_accum and in_state")
        scale = _scale_type(x, -1, in_scale, in_accum, in_state)
        return x.with_shape(x.dims), scale, scale, scale

    @rule.decomposition
    def decomposition(
        b: "Builder", x: Value, scale: Value, accum: Value | None, state: Value | None, **attrs: Any
    ) -> list[Value]:
        if attrs["is_test"]:
            return [_simulate(b, x, scale, back, attrs), *_unchanged(b, scale, state, accum)]
        new = _moving_average(b, x, accum, state, attrs["moving_rate"])
        return [_simulate(b, x, new[0], back, attrs), *new]


for _verb, _back in (("quantize", False), ("quantize_dequantize", True)):
    _declare_abs_max(f"pd.fake_{_verb}_abs_max", _back)
    _declare_channel_wise(f"pd.fake_channel_wise_{_verb}_abs_max", _back)
    _declare_moving_average(f"pd.fake_{_verb}_moving_average_abs_max", _back)

# Training sees through the rounding: the straight-through estimator.
for _name in ("quantize_dequantize", "channel_wise_quantize_dequantize", "quantize_dequantize_moving_average"):
    OPS[f"pd.fake_{_name}_abs_max"].gradient(lambda b, dout: {"x": dout})


@op("pd.fake_quantize_range_abs_max", samples=[sample(f32[2, 5], _SCALE, i64[1], is_test=True)])
def fake_quantize_range_abs_max(
    x: FloatTensor,
    in_scale: FloatTensor,
    iter: IntTensor | None,
    *,
    window_size: int = 10000,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: RoundType = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The levels, the scale, and a window of past scales that only training fills."""
    require(is_test, "only test mode is supported: training reads a window of past scales from its own output")
    top_level(bit_length)
    same_dtype(x, in_scale)
    return x.with_shape(x.dims), _scale_type(x, -1, in_scale), x.with_shape((0,))


@fake_quantize_range_abs_max.decomposition
def _fake_quantize_range_abs_max_decomposition(
    b: "Builder", x: Value, scale: Value, _: Value | None, **attrs: Any
) -> list[Value]:
    return [_simulate(b, x, scale, False, attrs), *_unchanged(b, scale), b.constant([], x.tensor.dtype)]


def _declare_dequantize(name: str) -> None:
    @op(name, samples=[sample(f32[2, 3], _SCALE, max_range=127), sample(i32[4], f64[1], max_range=7)])
    def rule(x: Tensor, scale: FloatTensor, *, max_range: float) -> Tensor:
        """x * scale / max_range, in the scale's element type."""
        _scale_type(x, -1, scale)
        return x.with_dtype(scale.dtype)

    @rule.decomposition
    def decomposition(b: "Builder", x: Value, scale: Value, *, max_range: float) -> Value:
        return _dequantize(b, b.cast(x, dtype=scale.tensor.dtype), scale, -1, max_range)


_declare_dequantize("pd.fake_dequantize_max_abs")
_declare_dequantize("pd.dequantize_abs_max")


@op(
    "pd.fake_channel_wise_dequantize_max_abs",
    samples=[sample(f32[2, 3], [f32[2]]), sample(f32[2, 3, 4], [f32[4], _SCALE], quant_bits=[8, 4], x_num_col_dims=2)],
)
def fake_channel_wise_dequantize_max_abs(
    x: FloatTensor, scales: TensorList, *, quant_bits: Ints = (8,), quant_axis: int = 0, x_num_col_dims: int = 1
) -> Tensor:
    """With one scale, `x` is a weight. With two it is a product, whose channels lie along `x_num_col_dims`, and the
    scales are the weight's and the input's."""
    require(0 < len(scales) <= min(len(quant_bits), 2), "there must be one or two scales, and quant_bits for each")
    require(
        quant_axis >= 0 and x_num_col_dims > 0, "quant_axis cannot be negative, and x_num_col_dims must be positive"
    )
    _scale_type(x, quant_axis if len(scales) == 1 else x_num_col_dims, scales[0])
    _scale_type(x, -1, *scales[1:])
    return TensorType(same_dtype(x, *scales), x.dims)


@fake_channel_wise_dequantize_max_abs.decomposition
def _fake_channel_wise_dequantize_max_abs_decomposition(
    b: "Builder", x: Value, scales: Value, *, quant_bits: Ints, quant_axis: int, x_num_col_dims: int
) -> Value:
    first, *second = b.elements(scales)
    top = math.prod(map(top_level, quant_bits[: 1 + len(second)]))
    if not second:
        return _dequantize(b, x, first, quant_axis, top)
    return _dequantize(b, b.multiply(x, aligned(b, first, x, x_num_col_dims)), second[0], -1, top)


def _declare_linear(name: str, back: bool) -> None:
    samples = [
        sample(f32[2, 3], f32[3].within(1, 3), None, None, None, quant_axis=1),
        sample(f32[2, 3], _SCALE, f32[1], _SCALE, _SCALE, quant_axis=-1, is_test=False, qmax=7),
    ]

    @op(name, samples=samples)
    def rule(
        x: Tensor,
        scale: FloatTensor,
        zero_point: Tensor | None,
        in_accum: FloatTensor | None,
        in_state: FloatTensor | None,
        *,
        quant_axis: int = 0,
        bit_length: int = 8,
        qmin: int = -128,
        qmax: int = 127,
        round_type: RoundType = 0,
        is_test: bool = True,
        only_observer: bool = False,
        moving_rate: float = 0.9,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The result, and the new state, accumulator and scale. An observer passes `x` through.

        `qmax` is the top level. As in Paddle, `zero_point`, `qmin` and `bit_length` only describe the format.
        """
        require(back or qmax not in _FLOAT8_TOPS, "quantisation to 8-bit floats is not supported")
        require(back or is_test or quant_axis >= 0 or (in_accum and in_state), "training needs in_accum and in_state")
        same_dtype(None if back else x, scale, in_accum, in_state)
        single = scale.with_shape((1,))
        unused = only_observer and (back or is_test)
        scales = (
            scale.with_shape((scale.size,)) if unused else _scale_type(x, quant_axis, scale).with_dtype(scale.dtype)
        )
        return x.with_dtype(x.dtype if only_observer else scale.dtype), single, single, scales

    @rule.decomposition
    def decomposition(
        b: "Builder", x: Value, scale: Value, _: Any, accum: Value | None, state: Value | None, **attrs: Any
    ) -> Any:
        axis = attrs["quant_axis"]
        if back or attrs["is_test"] or axis >= 0:
            scale = scale if back or attrs["is_test"] else abs_max(b, x, axis)
            scale, state, accum = _unchanged(b, scale, state, accum)
        else:
            scale, state, accum = _moving_average(b, x, accum, state, attrs["moving_rate"])
        if attrs["only_observer"]:
            out = b.assign(x)
        elif back:
            out = _dequantize(b, b.cast(x, dtype=scale.tensor.dtype), scale, axis, attrs["qmax"])
        else:
            out = levels_of(b, x, scale, axis, attrs["qmax"], attrs["round_type"])
        return out, state, accum, scale


_declare_linear("pd.quantize_linear", False)
_declare_linear("pd.dequantize_linear", True)
