"""Ops that take or replace a regular part of a tensor."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from newir.ir.ops.creation import listed_array
from newir.ir.rules.adjoints import Gradients, moved_back
from newir.ir.rules.shapes import axes_in, require_expandable, same_dim, same_dtype, show, without
from newir.ir.samples import f32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntArray, Ints, Tensor, Xp
from newir.ir.types import I64, Array, Dim, Shape, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value


def slice_bounds(start: int, end: int, decreased: bool) -> slice:
    """Python's slice, but that `x[-1]` is written as -1 to 0 on a decreased axis."""
    return slice(start, None if decreased and (start, end) == (-1, 0) else end)


@op(
    "pd.slice",
    moves_data=True,
    samples=[sample(f32[4, 5], [1, -3], [3, 99], axes=[0, 1]), sample(i64[4], [-1], [0], axes=[0], decrease_axis=[0])],
)
def slice_(input: Tensor, starts: IntArray, ends: IntArray, *, axes: Ints, decrease_axis: Ints = ()) -> Tensor:
    """The axes in `decrease_axis` must end up with size 1, and are dropped."""
    require(input.rank > 0, "a 0-D tensor cannot be sliced")
    first, last = (bounds.items or (None,) * len(axes) for bounds in (starts, ends))
    require(
        len(first) == len(last) == len(axes), f"there are {len(axes)} axes, {len(first)} starts and {len(last)} ends"
    )
    dims = list(input.dims)
    dropped = axes_in(decrease_axis, input.rank)
    for axis, start, end in zip(axes_in(axes, input.rank), first, last):
        extent = dims[axis]
        if extent is None or start is None or end is None:
            dims[axis] = None
        else:
            dims[axis] = len(range(extent)[slice_bounds(start, end, axis in dropped)])
    for axis in dropped:
        same_dim(dims[axis], 1, f"the size of the decreased axis {axis} and 1")
    return input.with_shape(without(tuple(dims), *dropped))


@slice_.reference
def _slice_reference(xp: Xp, input: Array, starts: Ints, ends: Ints, *, axes: Ints, decrease_axis: Ints) -> Array:
    index = [slice(None)] * input.ndim
    dropped = axes_in(decrease_axis, input.ndim)
    for axis, start, end in zip(axes_in(axes, input.ndim), starts, ends):
        index[axis] = slice_bounds(start, end, axis in dropped)
    return input[tuple(index)].squeeze(dropped)


@slice_.gradient
def _slice_gradient(
    b: "Builder", dout: "Value", input_like: "Value", starts: "Value", ends: "Value", **attrs: Any
) -> Gradients:
    return {"input": _among_zeros(b, dout, input_like, starts, ends, [1] * len(attrs["axes"]), **attrs)}


def _among_zeros(
    b: "Builder", part: "Value", like: "Value", *bounds: Any, decrease_axis: Ints, **attrs: Any
) -> "Value":
    return b.set_value_with_tensor(b.full_like(like, 0), part, *bounds, decrease_axes=decrease_axis, **attrs)


#: The bounds of a slice with a negative step. Unless they are Python's, an end of -1 runs through the first element,
#: and a start before that element moves up to it. If they are "clamped", so does an end, which leaves the element out.
#: "from_end" counts the steps from the end's side, so the start is left out unless a step lands on it.
Backward: TypeAlias = Literal["python", "open_end", "clamped", "from_end"]


def stepped_bounds(extent: int, start: int, end: int, step: int, decreased: bool, backward: str) -> slice:
    require(step != 0, "a step cannot be 0")
    if step > 0:
        return slice(start, slice_bounds(start, end, decreased).stop, step)
    if backward == "python":
        return slice(start, end, step)
    start, stop = max(start, -extent), None if end == -1 else max(end, -extent) if backward == "clamped" else end
    if backward == "from_end" and (covered := range(extent)[start:stop:-1]):
        start = covered[(len(covered) - 1) % -step]
    return slice(start, stop, step)


def _part_index(shape: Ints, bounds: tuple[Ints, ...], axes: Ints, decreased: Ints, backward: str) -> tuple[slice, ...]:
    index = [slice(None)] * len(shape)
    dropped = axes_in(decreased, len(shape))
    for axis, start, end, step in zip(axes_in(axes, len(shape)), *bounds):
        index[axis] = stepped_bounds(shape[axis], start, end, step, axis in dropped, backward)
    return tuple(index)


def _part_shape(x: TensorType, bounds: tuple[TensorType, ...], axes: Ints, decreased: Ints, backward: str) -> Shape:
    """The shape of the part that starts, ends and steps select, before any axis is dropped."""
    require(x.rank > 0 or not axes, "a 0-D tensor cannot be sliced")
    columns = [each.items or (None,) * len(axes) for each in bounds]
    require(
        all(len(each) == len(axes) for each in columns), f"each of the {len(axes)} axes needs a start, end and step"
    )
    dims = list(x.dims)
    dropped = axes_in(decreased, x.rank)
    for axis, start, end, step in zip(axes_in(axes, x.rank), *columns):
        extent = dims[axis]
        if extent is None or start is None or end is None or step is None:
            dims[axis] = None
        else:
            dims[axis] = len(range(extent)[stepped_bounds(extent, start, end, step, axis in dropped, backward)])
    return tuple(dims)


@op(
    "pd.strided_slice",
    moves_data=True,
    samples=[
        sample(f32[4, 5], [0, 4], [9, 0], [2, -3], axes=[0, 1]),
        sample(i64[4, 2], [3, -1], [-1, 0], [-1, 1], axes=[0, 1], decrease_axis=[1], backward="clamped"),
    ],
)
def strided_slice(
    x: Tensor,
    starts: IntArray,
    ends: IntArray,
    strides: IntArray,
    *,
    axes: Ints,
    decrease_axis: Ints = (),
    backward: Backward = "python",
) -> Tensor:
    """Python's slices. The axes in `decrease_axis` must end up with size 1, and are dropped."""
    dims = _part_shape(x, (starts, ends, strides), axes, decrease_axis, backward)
    dropped = axes_in(decrease_axis, x.rank)
    for axis in dropped:
        same_dim(dims[axis], 1, f"the size of the decreased axis {axis} and 1")
    return x.with_shape(without(dims, *dropped))


@strided_slice.reference
def _strided_slice_reference(xp: Xp, x: Array, *bounds: Ints, axes: Ints, decrease_axis: Ints, backward: str) -> Array:
    return x[_part_index(x.shape, bounds, axes, decrease_axis, backward)].squeeze(axes_in(decrease_axis, x.ndim))


@strided_slice.gradient
def _strided_slice_gradient(
    b: "Builder", dout: "Value", x_like: "Value", starts: "Value", ends: "Value", strides: "Value", **attrs: Any
) -> Gradients:
    return {"x": _among_zeros(b, dout, x_like, starts, ends, strides, **attrs)}


def _as_indexed(part: Shape, decrease_axes: Ints, none_axes: Ints) -> Shape:
    """The shape of a part as Python's indexing gives it: an integer drops an axis, and None puts one before an axis."""
    dims = list[int | None]()
    dropped = axes_in(decrease_axes, len(part))
    for axis, dim in enumerate(part):
        dims += [1] * none_axes.count(axis) + [dim] * (axis not in dropped)
    return (*dims, *(1 for axis in none_axes if axis >= len(part)))


@op(
    "pd.set_value_with_tensor",
    moves_data=True,
    samples=[
        sample(f32[4, 3], f32[1, 3], [3], [0], [-2], axes=[0]),
        sample(i64[2, 3], i64[2, 1], [1], [2], [1], axes=[1], decrease_axes=[1], none_axes=[2]),
    ],
)
def set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: IntArray,
    ends: IntArray,
    steps: IntArray,
    *,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    backward: Backward = "python",
) -> Tensor:
    """`x` after `x[starts:ends:steps] = values`. The bounds are those of `pd.strided_slice`."""
    same_dtype(x, values)
    require(all(axis >= 0 for axis in none_axes), f"none_axes cannot be negative, got {list(none_axes)}")
    part = _part_shape(x, (starts, ends, steps), axes, decrease_axes, backward)
    for axis in axes_in(decrease_axes, x.rank):
        require(part[axis] in (0, 1, None), f"the decreased axis {axis} has size {part[axis]}")
    if 0 not in part:
        target = _as_indexed(part, decrease_axes, none_axes)
        require_expandable(values.dims, (1,) * (values.rank - len(target)) + target)
    return x.with_shape(x.shape)


@set_value_with_tensor.reference
def _set_value_with_tensor_reference(
    xp: Xp, x: Array, values: Array, *bounds: Ints, axes: Ints, decrease_axes: Ints, none_axes: Ints, backward: str
) -> Array:
    out = x.copy()
    part = out[(*_part_index(x.shape, bounds, axes, decrease_axes, backward), ...)]
    if part.size:
        target = _as_indexed(part.shape, decrease_axes, none_axes)
        part[...] = xp.broadcast_to(values, (1,) * (values.ndim - len(target)) + target).reshape(part.shape)
    return out


@set_value_with_tensor.gradient
def _set_value_with_tensor_gradient(
    b: "Builder", dout: "Value", values_like: "Value", starts: "Value", ends: "Value", steps: "Value", **attrs: Any
) -> Gradients:
    def assigned(x: "Value", values: "Value") -> "Value":
        return b.set_value_with_tensor(x, values, starts, ends, steps, **attrs)

    return {
        "x": assigned(dout, b.constant(0, dout.tensor.dtype)),
        "values": moved_back(b, dout, values_like, lambda values: assigned(b.full_like(dout, 0, dtype=I64), values)),
    }


@op("pd.set_value", samples=[sample(f32[2, 5], [1], [4], [2], axes=[1], shape=[2], values=[1.5, 2])])
def set_value(
    x: Tensor,
    starts: IntArray,
    ends: IntArray,
    steps: IntArray,
    *,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    shape: Ints,
    values: tuple[Any, ...],
    backward: Backward = "python",
) -> Tensor:
    """`pd.set_value_with_tensor`, with the values spelt out."""
    listed_array(values, shape)
    return x.with_shape(x.shape)


@set_value.decomposition
def _set_value_decomposition(
    b: "Builder", x: "Value", *bounds: "Value", shape: Ints, values: tuple[Any, ...], **attrs: Any
) -> "Value":
    return b.set_value_with_tensor(x, b.cast_like(listed_array(values, shape), x), *bounds, **attrs)


@set_value.gradient
def _set_value_gradient(
    b: "Builder", dout: "Value", starts: "Value", ends: "Value", steps: "Value", **attrs: Any
) -> Gradients:
    return {"x": b.set_value(dout, starts, ends, steps, **attrs | {"shape": [], "values": [0]})}


def _cropped(source: Shape, shape: Sequence[Dim], offsets: Sequence[Dim]) -> Shape:
    problem = f"{show(source)} has no part of shape {show(shape)} at {show(offsets)}"
    require(len(source) == len(shape) == len(offsets), problem)
    dims = []
    for extent, size, offset in zip(source, shape, offsets):
        rest = None if extent is None or offset is None else extent - offset
        dims.append(size := rest if size == -1 else size)
        require((offset or 0) >= 0 and (size or 0) >= 0 and (rest is None or (size or 0) <= rest), problem)
    return tuple(dims)


@op("pd.crop", moves_data=True, samples=[sample(f32[4, 5], [2, -1], [1, 2]), sample(i64[3], [2], [])])
def crop(x: Tensor, shape: IntArray, offsets: IntArray) -> Tensor:
    """-1 in the shape reaches the end. No offsets are all 0."""
    unknown = (None,) * x.rank
    starts = unknown if offsets.items is None else offsets.items or (0,) * x.rank
    return x.with_shape(_cropped(x.dims, unknown if shape.items is None else shape.items, starts))


@crop.reference
def _crop_reference(xp: Xp, x: Array, shape: Ints, offsets: Ints) -> Array:
    starts = offsets or (0,) * x.ndim
    return x[tuple(slice(start, None if size == -1 else start + size) for start, size in zip(starts, shape))]


@crop.gradient
def _crop_gradient(b: "Builder", dout: "Value", x_like: "Value", offsets: "Value") -> Gradients:
    return {"x": moved_back(b, dout, x_like, lambda x: b.crop(x, b.shape64(dout), offsets))}
