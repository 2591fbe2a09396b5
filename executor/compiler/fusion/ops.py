"""The `fused.*` ops, which fusion makes. They take float32, and images with channels last.

A `formula` is an expression of `kernels/formulas.py`. In an op that computes something first, that is its input 0.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from newir.ir.ops.convolution import conv_transpose_type, conv_type
from newir.ir.rules.shapes import broadcast, same_dim
from newir.ir.rules.windows import Padding
from newir.ir.schema import OPS, op
from newir.ir.signature import IntArray, Ints, Tensor, Xp
from newir.ir.types import F32, Array, Shape, TensorType
from newir.kernels.cpu.convolution import Algorithm, pack_filter, packed_size
from newir.kernels.cpu.image import Filter, Taps
from newir.kernels.cpu.packing import phase_filter
from newir.kernels.cpu.target import TARGETS
from newir.kernels.formulas import ArrayMath, evaluate, is_valid
from newir.support.errors import OpError, require

IMAGE_OPS = ("fused.conv", "fused.conv_transpose", "fused.resize")
Vectors = Literal[0, 1, 2, 3, 4, 6]  # across a register tile; 0 is the usual number
TargetName = Literal["avx512", "avx2", "sse2", "neon"]


_is_formula = lru_cache(maxsize=1024)(is_valid)


def filter_of(shape: Sequence[Any], attrs: Mapping[str, Any]) -> Filter:
    (outputs, inputs, *sizes), groups = shape, attrs.get("groups", 1)
    strides, dilations = attrs.get("strides", (1, 1)), attrs.get("dilations", (1, 1))
    if attrs.get("padding_algorithm") == "SAME":
        dilations = (1, 1)
    y, x = map(Taps, sizes, strides, dilations)
    return Filter(inputs, outputs // groups, groups, y, x, attrs.get("vectors", 0))


def phase_shape(shape: Sequence[Any], attrs: Mapping[str, Any]) -> Ints:
    """That of the plain filter that stands for a transposed one."""
    (inputs, outputs, *sizes), groups, (sy, sx) = shape, attrs["groups"], attrs["strides"]
    taps = [(size - 1) * dilation // stride + 1 for size, stride, dilation in zip(sizes, (sy, sx), attrs["dilations"])]
    return (groups * outputs * sy * sx, inputs // groups, *taps)


def _fused(shape: Shape | None, sides: Sequence[TensorType], formula: Any) -> TensorType:
    if not _is_formula(formula, 1 + len(sides)):
        raise OpError(f"{formula!r} is not a formula of {1 + len(sides)} inputs")
    return TensorType(F32, broadcast(shape, *[side.shape for side in sides]))


@op("fused.pack", ranks={"filter": 4})
def pack(filter: Tensor, *, algorithm: Algorithm, target: TargetName, groups: int = 1, vectors: Vectors = 0) -> Tensor:
    """A filter in the order in which an algorithm reads it."""
    require(filter.size and groups > 0, f"cannot pack {filter} in {groups} groups")
    return TensorType(F32, (packed_size(filter_of(filter.dims, locals()), algorithm, TARGETS[target]),))


@pack.reference
def _(xp: Xp, filter: Array, *, algorithm: Algorithm, target: str, **attrs: Any) -> Array:
    return pack_filter(filter, filter_of(filter.shape, attrs), algorithm, TARGETS[target])


@op("fused.phases", ranks={"filter": 4})
def phases(filter: Tensor, *, strides: Ints, dilations: Ints = (1, 1), groups: int = 1) -> Tensor:
    """A transposed convolution is a plain one that computes each phase of the stride as channels of its own."""
    return filter.with_shape(phase_shape(filter.dims, locals()))


@phases.reference
def _(xp: Xp, filter: Array, *, strides: Ints, dilations: Ints, groups: int) -> Array:
    return phase_filter(filter, groups, strides, dilations)


@op("fused.map", unranked=True)
def map_(x: Tensor, *sides: Tensor, formula: Any) -> Tensor:
    """A chain of elementwise ops."""
    return _fused(x.shape, sides, formula)


@map_.reference
def _(xp: Xp, *inputs: Array, formula: Any) -> Array:
    """For arithmetic on sizes, which is done on the host."""
    return evaluate(ArrayMath(xp), formula, inputs)


@op("fused.linear", unranked=True)
def linear(x: Tensor, weights: Tensor, *sides: Tensor, filter: Ints, vectors: Vectors = 0, formula: Any = 0) -> Tensor:
    """The last axis of `x` times a matrix, packed as a 1x1 filter of that shape."""
    if x.shape is None:
        return _fused(None, sides, formula)
    require(x.shape, "a 0-D tensor has no axis to contract")
    same_dim(x.shape[-1], filter[1], "contracted dimensions")
    return _fused((*x.shape[:-1], filter[0]), sides, formula)


@op("fused.conv", ranks={"x": 4, "gates": 4}, unranked=True)
def conv(
    x: Tensor,
    weights: Tensor,
    gates: Tensor | None,
    *sides: Tensor,
    filter: Ints,
    algorithm: Algorithm = "product",
    vectors: Vectors = 0,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    formula: Any = 0,
) -> Tensor:
    """`pd.conv2d` of `x` times `gates`, by a packed filter of that shape."""
    attrs = locals() | {"data_format": "NHWC"}
    image = x if gates is None else x.with_shape(broadcast(x.shape, gates.shape))
    return _fused(conv_type(image, TensorType(F32, filter), attrs).shape, sides, formula)


@op("fused.conv_transpose", ranks={"x": 4}, unranked=True)
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    output_size: IntArray | None,
    *sides: Tensor,
    filter: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    output_padding: Ints = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1),
    formula: Any = 0,
) -> Tensor:
    """`pd.conv2d_transpose` by the packed phases of a filter of that shape."""
    attrs, wanted = locals() | {"data_format": "NHWC"}, () if output_size is None else output_size.items
    return _fused(conv_transpose_type(x, TensorType(F32, filter), wanted, attrs).shape, sides, formula)


RESIZES = ("pd.nearest_interp", "pd.bilinear_interp", "pd.bicubic_interp")


def resize_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return OPS[attrs["method"]].complete({**dict(attrs["settings"]), "data_format": "NHWC"})


@op("fused.resize", ranks={"x": 4}, unranked=True)
def resize(
    x: Tensor, out_size: IntArray | None, *sides: Tensor, method: str, settings: Any, formula: Any = 0
) -> Tensor:
    """The interpolation op `method`. `settings` pairs the names and values of its attributes."""
    require(method in RESIZES, f"method must be one of {', '.join(RESIZES)}")
    (image,) = OPS[method].infer([x, out_size, None, None], resize_attrs(locals()))
    assert isinstance(image, TensorType)
    return _fused(image.shape, sides, formula)


@op("fused.batch_norm_terms", ranks={"mean": 1})
def batch_norm_terms(
    mean: Tensor, variance: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, trailing: int = 0
) -> tuple[Tensor, Tensor]:
    """The factor and the offset of a batch norm with stored statistics, each with `trailing` axes of size 1."""
    term = mean.with_shape(mean.dims + (1,) * trailing)
    return term, term


@batch_norm_terms.reference
def _(xp: Xp, mean: Array, variance: Array, scale: Array, bias: Array, *, epsilon: float, trailing: int) -> Any:
    factor = (1 if scale is None else scale) / xp.sqrt(variance.astype("float64") + epsilon)
    return [term.reshape(-1, *[1] * trailing) for term in (factor, (0 if bias is None else bias) - mean * factor)]
