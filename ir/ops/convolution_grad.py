"""The gradients of convolutions, for any number of dimensions.

A convolution relates three tensors: an image, a filter, and the responses, which have a pixel for each position of
the window. Each op here gives one of them from the other two. The responses of a transposed convolution are its input.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from newir.ir.ops.convolution import conv_type, conv_windows
from newir.ir.rules.adjoints import Gradients
from newir.ir.rules.shapes import new_shape, same_dim, same_dtype, same_shape
from newir.ir.rules.windows import Layout3d, Padding, Window, split_layout, taps
from newir.ir.runtime.sums import accumulator
from newir.ir.samples import Sample, f32, sample
from newir.ir.schema import op
from newir.ir.signature import FloatTensor, IntArray, Ints, Tensor, Xp
from newir.ir.types import Array, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


_NAMES = "pd.conv_image_grad", "pd.conv_filter_grad", "pd.conv_responses_grad"


def _check(image: TensorType, filter: TensorType, responses: TensorType, attrs: Mapping[str, Any]) -> None:
    require(image.rank == filter.rank == responses.rank > 2, f"the ranks of {image}, {filter} and {responses} differ")
    if not attrs["transposed"]:
        same_shape([conv_type(image, filter, attrs).dims, responses.dims], "the convolution's and the given responses")
        return
    (batch, channels, _), (count, outputs, _) = (split_layout(x.dims, attrs["data_format"]) for x in (image, responses))
    same_shape([(batch, outputs), (count, filter.dims[0])], "the batch and the filters")
    same_dim(channels, filter.dims[1] and filter.dims[1] * attrs["groups"], "the image's channels and the filter's")


def _declare(wanted: int, *samples: Sample) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """The op that gives one of the three tensors, in `shape`, from the other two in order."""

    @op(_NAMES[wanted], samples=samples)
    def rule(
        first: FloatTensor,
        second: FloatTensor,
        shape: IntArray,
        *,
        strides: Ints,
        paddings: Ints,
        padding_algorithm: Padding = "EXPLICIT",
        dilations: Ints,
        groups: int = 1,
        data_format: Layout3d = "NCHW",
        transposed: bool = False,
    ) -> Tensor:
        """`transposed` says that SAME padding is reckoned from the responses' extents, and not the image's."""
        out = TensorType(same_dtype(first, second), new_shape(shape.items or (None,) * first.rank))
        tensors = [first, second]
        tensors.insert(wanted, out)
        image, filter, responses = tensors
        _check(image, filter, responses, locals())
        return out

    @rule.gradient
    def gradient(b: "Builder", dout: "Value", first: "Value", second: "Value", **attrs: Any) -> Gradients:
        """Each op is linear in both operands, and its transposes are the other two."""
        tensors = [first, second]
        found = []
        tensors.insert(wanted, dout)
        for role, other in enumerate(_NAMES):
            if role != wanted:
                found.append(b.call(other, *tensors[:role], *tensors[role + 1 :], b.shape64(tensors[role]), **attrs))
        return dict(zip(("first", "second"), found))

    return rule.reference


def _last(xp: Xp, x: Array, attrs: Mapping[str, Any]) -> Array:
    return x if attrs["data_format"][-1] == "C" else xp.moveaxis(x, 1, -1)


def _in_layout(xp: Xp, x: Array, attrs: Mapping[str, Any]) -> Array:
    return x if attrs["data_format"][-1] == "C" else xp.moveaxis(x, -1, 1)


class _Geometry:
    """Works with the channels last, where a window's pixel is a run of memory."""

    def __init__(self, image: Ints, filter: Ints, responses: Ints, attrs: Mapping[str, Any]) -> None:
        self.batch, self.channels, self.extents = split_layout(image, attrs["data_format"])
        self.counts = split_layout(responses, attrs["data_format"])[2]
        self.groups = attrs["groups"]
        self.axes: Sequence[Window] = conv_windows(
            self.counts if attrs["transposed"] else self.extents, filter[2:], attrs
        )
        self.rows, self.outputs, self.inputs = self.batch * math.prod(self.counts), filter[0] // self.groups, filter[1]

    def padded_zeros(self, xp: Xp, dtype: Any) -> tuple[Array, Array]:
        """A padded image, and the view of it that leaves the padding out."""
        pairs = list(zip(self.axes, self.extents))
        room = [max((n - 1) * w.stride + w.span, w.before + extent) for n, (w, extent) in zip(self.counts, pairs)]
        whole = xp.zeros((self.batch, *room, self.channels), dtype)
        return whole, whole[(slice(None), *(slice(w.before, w.before + extent) for w, extent in pairs))]

    def patches(self, xp: Xp, image: Array) -> list[tuple[Ints, Array]]:
        """Each offset in the window, and a view of the pixels that it meets."""
        whole, inner = self.padded_zeros(xp, image.dtype)
        inner[...] = image
        return self.views(whole)

    def views(self, whole: Array) -> list[tuple[Ints, Array]]:
        return [(offset, whole[(*covered, slice(None))]) for offset, covered in taps(self.axes, self.counts)]

    def grouped(self, x: Array) -> Array:
        """`[groups, rows, channels of a group]`."""
        return x.reshape(self.rows, self.groups, x.shape[-1] // self.groups).swapaxes(0, 1)

    def matrices(self, xp: Xp, filter: Array) -> Array:
        """`[*window, groups, outputs, inputs]`."""
        moved = xp.ascontiguousarray(xp.moveaxis(filter, (0, 1), (-2, -1)))
        return moved.reshape(*filter.shape[2:], self.groups, self.outputs, self.inputs)


_WINDOW: dict[str, Any] = {"strides": [2, 1], "paddings": [1, 0], "dilations": [1, 2], "groups": 2}
_IMAGE = f32[2, 4, 5, 6]
_FILTER = f32[6, 2, 3, 2]
_RESPONSES = f32[2, 6, 3, 4]


@_declare(0, sample(_FILTER, _RESPONSES, list(_IMAGE.shape), **_WINDOW))
def _image_gradient(xp: Xp, filter: Array, responses: Array, shape: Ints, **attrs: Any) -> Array:
    g = _Geometry(shape, filter.shape, responses.shape, attrs)
    whole, inner = g.padded_zeros(xp, filter.dtype)
    matrices = g.matrices(xp, filter)
    rows = g.grouped(_last(xp, responses, attrs))
    for offset, view in g.views(whole):
        view += (rows @ matrices[offset]).swapaxes(0, 1).reshape(view.shape)
    return _in_layout(xp, inner, attrs)


@_declare(1, sample(_IMAGE, _RESPONSES, list(_FILTER.shape), **_WINDOW))
def _filter_gradient(xp: Xp, image: Array, responses: Array, shape: Ints, **attrs: Any) -> Array:
    g = _Geometry(image.shape, shape, responses.shape, attrs)
    responses = _last(xp, responses, attrs)
    patches = [patch for _, patch in g.patches(xp, _last(xp, image, attrs))]
    if g.inputs == g.outputs == 1:  # depthwise, where the matrices would be too thin for BLAS
        axes = list(range(image.ndim))
        responses = xp.ascontiguousarray(responses)
        responses = responses.astype(accumulator(image.dtype, g.rows), copy=False)
        return xp.stack([xp.einsum(patch, axes, responses, axes, axes[-1:]) for patch in patches], -1).reshape(shape)
    columns = xp.empty((g.groups, g.batch, *g.counts, len(patches), g.inputs), image.dtype)
    for tap, patch in enumerate(patches):
        columns[..., tap, :] = xp.moveaxis(patch.reshape(*patch.shape[:-1], g.groups, g.inputs), -2, 0)
    sums = g.grouped(responses).swapaxes(1, 2) @ columns.reshape(g.groups, g.rows, len(patches) * g.inputs)
    return xp.moveaxis(sums.reshape(shape[0], *shape[2:], g.inputs), -1, 1)


@_declare(2, sample(_IMAGE, _FILTER, list(_RESPONSES.shape), **_WINDOW))
def _responses_gradient(xp: Xp, image: Array, filter: Array, shape: Ints, **attrs: Any) -> Array:
    g = _Geometry(image.shape, filter.shape, shape, attrs)
    matrices = g.matrices(xp, filter).swapaxes(-1, -2)
    sums = xp.zeros((g.groups, g.rows, g.outputs), image.dtype)
    for offset, patch in g.patches(xp, _last(xp, image, attrs)):
        sums += g.grouped(patch) @ matrices[offset]
    return _in_layout(xp, sums.swapaxes(0, 1).reshape(g.batch, *g.counts, len(filter)), attrs)
