"""The `fused.*` ops, which fusion makes. Layers take images with channels last.

In an op that computes something first, its `formula` reads that as `x0`, and then the op's last operands.
A layer with an integer `dot` takes levels, as `ir/levels.py` holds them, and its sums are those of the levels.
To a convolution or a linear layer, a uint16 holds a bfloat16, and one that `narrows` rounds its result to that.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from newir.ir.formulas import IDENTITY, Expression, inputs_of, is_indexed, results_of
from newir.ir.levels import LEVEL_TYPES
from newir.ir.ops.convolution import conv_transpose_type, conv_type
from newir.ir.ops.normalization import NO_STATISTICS
from newir.ir.rules.shapes import broadcast, same_dim
from newir.ir.rules.windows import Padding
from newir.ir.runtime.expansion import evaluator
from newir.ir.runtime.formulas import evaluate
from newir.ir.schema import OPS, op
from newir.ir.signature import IntArray, Ints, Tensor, Xp
from newir.ir.types import F16, F32, I32, I64, U16, Array, DType, Shape, TensorType
from newir.kernels.cpu.convolution import Algorithm, pack_filter, packed_size, packed_type
from newir.kernels.cpu.dots import DOTS
from newir.kernels.cpu.minimal_filters import MINIMAL_FILTERS
from newir.kernels.cpu.target import TARGETS
from newir.kernels.windows import DotName, Filter, Taps
from newir.support.errors import OpError, require

Vectors = Literal[0, 1, 2, 3, 4, 6]  # across a register tile; 0 is the usual number
WideDot = Literal["f32", "tf32"]  # those that take both operands as float32
TargetName = Literal["avx512", "avx2", "sse2", "neon"]
EPILOGUE_TYPES = (F32, *LEVEL_TYPES)


def filter_of(shape: Sequence[Any], attrs: Mapping[str, Any]) -> Filter:
    outputs, inputs, *sizes = shape
    groups = attrs.get("groups", 1)
    dilations = (1, 1) if attrs.get("padding_algorithm") == "SAME" else attrs.get("dilations", (1, 1))
    y, x = map(Taps, sizes, attrs.get("strides", (1, 1)), dilations)
    variant = attrs.get("vectors", 0), attrs.get("dot", "f32"), tuple(attrs.get("tile", (1, 1)))
    return Filter(inputs, outputs // groups, groups, y, x, *variant)


def transposed_filter_of(shape: Sequence[Any], attrs: Mapping[str, Any]) -> Filter:
    """A transposed convolution's filter has its input channels first."""
    f = filter_of(shape, attrs)
    return f._replace(inputs=f.outputs, outputs=f.inputs)


def _formula_type(inputs: Sequence[TensorType], formula: Expression) -> TensorType:
    given = {(index, each.dtype) for index, each in enumerate(inputs)}
    if not inputs_of(formula) <= given or is_indexed(formula) or len(results_of(formula)) > 1:
        raise OpError(f"{formula!r} is not a formula of {', '.join(str(each.dtype) for each in inputs)}")
    return TensorType(formula.dtype, broadcast(*[each.shape for each in inputs]))


def _fused(shape: Shape | None, inputs: Sequence[TensorType], formula: Expression) -> TensorType:
    result = _formula_type([TensorType(F32, shape), *inputs], formula)
    require(
        all(each.dtype in EPILOGUE_TYPES for each in (result, *inputs)),
        "a layer's formula takes and gives float32 or levels",
    )
    return result


@op("fused.pack", ranks={"filter": 4})
def pack(
    filter: Tensor,
    *,
    algorithm: Algorithm,
    target: TargetName,
    groups: int = 1,
    vectors: Vectors = 0,
    dot: DotName = "f32",
    tile: Ints = (1, 1),
) -> Tensor:
    """A filter in the order in which an algorithm reads it."""
    require(dot in DOTS, f"a CPU cannot multiply {dot}")
    if not filter.size or groups <= 0:
        raise OpError(f"cannot pack {filter} in {groups} groups")
    f = filter_of(filter.dims, locals())
    return TensorType(packed_type(f, algorithm), (packed_size(f, algorithm, TARGETS[target]),))


@pack.reference
def _pack_reference(xp: Xp, filter: Array, *, algorithm: Algorithm, target: str, **attrs: Any) -> Array:
    return pack_filter(filter, filter_of(filter.shape, attrs), algorithm, TARGETS[target])


@op("fused.halves")
def halves(weights: Tensor, *, dot: Literal["f16", "bf16"]) -> Tensor:
    """The nearest float16 or bfloat16, in a uint16."""
    require(weights.dtype == F32, f"{weights} cannot be held as {dot}")
    return weights.with_dtype(U16)


@halves.reference
def _halves_reference(xp: Xp, weights: Array, *, dot: str) -> Array:
    if dot == "f16":
        return weights.astype(F16).view(U16)
    (rounded,) = evaluator(OPS["pd.round_bfloat16"], {"truncates": False}, 1, xp)([weights])
    quiet = xp.where(xp.isnan(rounded), F32.type("nan"), rounded)  # a NaN may have all its digits in the lower half
    return (quiet.view("uint32") >> 16).astype(U16)


@op("fused.matmul")
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False, dot: WideDot) -> Tensor:
    """`pd.matmul` of float32, on a GPU's tensor cores."""
    require(x.dtype == F32, f"{x} cannot be multiplied as {dot}")
    (product,) = OPS["pd.matmul"].infer([x, y], {"transpose_x": transpose_x, "transpose_y": transpose_y})
    assert isinstance(product, TensorType)
    return product


@op("fused.map")
def map_(x: Tensor, *others: Tensor, formula: Expression) -> Tensor:
    """A chain of elementwise ops."""
    return _formula_type([x, *others], formula)


@map_.reference
def _map_on_host(xp: Xp, *inputs: Array, formula: Expression) -> Array:
    """For small arithmetic that a GPU's program leaves on the host."""
    return evaluate(xp, formula, inputs)


def _require_rows(x: TensorType, dot: DotName) -> None:
    step = DOTS.get(dot, DOTS["f32"])  # the others are a GPU's
    if x.dtype not in (step.given, step.row):
        raise OpError(f"a product of {dot} takes {step.given}, got {x}")


def _layer_type(shape: Shape | None, inputs: Sequence[TensorType], formula: Expression, narrows: bool) -> TensorType:
    result = _fused(shape, [each.with_dtype(F32) if each.dtype == U16 else each for each in inputs], formula)
    require(not narrows or result.dtype == F32, "levels cannot be rounded to bfloat16")
    return result.with_dtype(U16) if narrows else result


@op("fused.linear")
def linear(
    x: Tensor,
    weights: Tensor,
    *inputs: Tensor,
    filter: Ints,
    vectors: Vectors = 0,
    dot: DotName = "f32",
    formula: Expression = IDENTITY,
    narrows: bool = False,
) -> Tensor:
    """The last axis of `x` times a matrix, packed as a 1x1 filter of that shape."""
    require(x.rank, "a 0-D tensor has no axis to contract")
    _require_rows(x, dot)
    same_dim(x.dims[-1], filter[1], "contracted dimensions")
    return _layer_type((*x.dims[:-1], filter[0]), inputs, formula, narrows)


@op("fused.conv", ranks={"x": 4, "gates": 4})
def conv(
    x: Tensor,
    weights: Tensor,
    gates: Tensor | None,
    *inputs: Tensor,
    filter: Ints,
    algorithm: Algorithm = "gemm",
    tile: Ints = (1, 1),
    vectors: Vectors = 0,
    dot: DotName = "f32",
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    formula: Expression = IDENTITY,
    narrows: bool = False,
) -> Tensor:
    """`pd.conv2d` of `x` times `gates`, by a packed filter of that shape. `tile` is Winograd's."""
    attrs = locals() | {"data_format": "NHWC"}
    require(len(tile) == 2 and MINIMAL_FILTERS.keys() >= {*tile}, f"there is no tile of {list(tile)}")
    _require_rows(x, dot)
    require(x.dtype != U16 or algorithm == "gemm", "only a direct product takes bfloat16")
    require(gates is None or x.dtype == F32, "only float32 can be gated")
    image = x if gates is None else x.with_shape(broadcast(x.shape, gates.shape))
    return _layer_type(conv_type(image.with_dtype(F32), TensorType(F32, filter), attrs).shape, inputs, formula, narrows)


@op("fused.conv_transpose", ranks={"x": 4})
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    output_size: IntArray | None,
    *inputs: Tensor,
    filter: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    output_padding: Ints = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1),
    dot: WideDot = "f32",
    formula: Expression = IDENTITY,
) -> Tensor:
    """`pd.conv2d_transpose` by a packed filter of that shape."""
    attrs, wanted = locals() | {"data_format": "NHWC"}, () if output_size is None else output_size.items
    return _fused(conv_transpose_type(x, TensorType(F32, filter), wanted, attrs).shape, inputs, formula)


RESIZES = ("pd.nearest_interp", "pd.bilinear_interp", "pd.bicubic_interp")


def resize_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return OPS[attrs["method"]].complete({**dict(attrs["settings"]), "data_format": "NHWC"})


@op("fused.resize", ranks={"x": 4})
def resize(
    x: Tensor, out_size: IntArray | None, *inputs: Tensor, method: str, settings: Any, formula: Expression = IDENTITY
) -> Tensor:
    """The interpolation op `method`. `settings` pairs the names and values of its attributes."""
    require(method in RESIZES, f"method must be one of {', '.join(RESIZES)}")
    (image,) = OPS[method].infer([x, out_size, None, None], resize_attrs(locals()))
    assert isinstance(image, TensorType)
    return _fused(image.shape, inputs, formula)


@op("fused.attention")
def attention(
    queries: Tensor, keys: Tensor, values: Tensor, *inputs: Tensor, dot: WideDot = "f32", formula: Expression = IDENTITY
) -> Tensor:
    """`softmax(formula(queries @ keys.T, *inputs)) @ values`. The formula scales, biases and masks the scores."""
    require(all(each.dtype == F32 and each.rank >= 2 for each in (queries, keys, values)), "it takes float32 matrices")
    same_dim(queries.dims[-1], keys.dims[-1], "contracted dimensions")
    scores = TensorType(F32, (*(broadcast(queries.dims[:-2], keys.dims[:-2]) or ()), queries.dims[-2], keys.dims[-2]))
    weights = _formula_type([scores, *inputs], formula)
    same_dim(weights.dims[-1], values.dims[-2], "contracted dimensions")
    heads = broadcast(weights.dims[:-2], values.dims[:-2]) or ()
    return TensorType(F32, (*heads, weights.dims[-2], values.dims[-1]))


@op("fused.resize_argmax", ranks={"x": 4})
def resize_argmax(x: Tensor, out_size: IntArray | None, *, method: str, settings: Any, dtype: DType = I64) -> Tensor:
    """For each pixel of `fused.resize`'s result, its greatest channel."""
    (image,) = resize.infer([x, out_size], resize.complete({"method": method, "settings": settings}))
    assert isinstance(image, TensorType)
    require(dtype in (I32, I64), f"positions cannot be {dtype}")
    return TensorType(dtype, image.dims[:3])


@op("fused.statistic")
def statistic(x: Tensor, count: IntArray) -> Tensor:
    """`x` itself, which was computed from a batch of `count` elements. It is an error if there were none."""
    return x


@statistic.reference
def _statistic_reference(xp: Xp, x: Array, count: Sequence[int]) -> Array:
    require(all(count), NO_STATISTICS)
    return x


@op("fused.batch_norm_terms", ranks={"mean": 1})
def batch_norm_terms(
    mean: Tensor, variance: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, trailing: int = 0
) -> tuple[Tensor, Tensor]:
    """The factor and the offset of a batch norm with stored statistics, each with `trailing` axes of size 1."""
    term = mean.with_shape(mean.dims + (1,) * trailing)
    return term, term


@batch_norm_terms.reference
def _batch_norm_terms_reference(
    xp: Xp, mean: Array, variance: Array, scale: Array, bias: Array, *, epsilon: float, trailing: int
) -> Any:
    factor = (1 if scale is None else scale) / xp.sqrt(variance.astype("float64") + epsilon)
    return [term.reshape(-1, *[1] * trailing) for term in (factor, (0 if bias is None else bias) - mean * factor)]
