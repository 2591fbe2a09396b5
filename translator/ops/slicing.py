"""Ops that take or replace a regular part of a tensor."""

from collections.abc import Mapping, Sequence
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.shapes import axis_in
from newir.ir.types import F32, I64
from newir.translator.legacy.program import DTYPE_CODES
from newir.translator.ops.creation import listed_values
from newir.translator.reader import OpReader
from newir.translator.releases import never_0d
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, refuse, writer

_FORMS = ["Tensor", "TensorList[]"]


def _bounds(op: OpReader, names: Sequence[str], forms: Sequence[str]) -> list[Any]:
    return [op.mutable(*(name.title() + form for form in forms), attr=name, default=[]) for name in names]


@handler("slice", ignore=["infer_flags"])
def slice_(b: Builder, op: OpReader) -> Outputs:
    bounds = _bounds(op, ["starts", "ends"], _FORMS)
    out = b.slice(op.input("Input"), *bounds, axes=op.ints("axes"), decrease_axis=op.ints("decrease_axis", []))
    return {"Out": never_0d(b, op, out)}


@handler("strided_slice", ignore=["infer_flags"])
def strided_slice(b: Builder, op: OpReader) -> Outputs:
    """With every axis decreased the result has the shape [1], in every release."""
    bounds = _bounds(op, ["starts", "ends", "strides"], _FORMS[::-1] if op.release == 1 else _FORMS)
    attrs = {"axes": op.ints("axes"), "decrease_axis": op.ints("decrease_axis", [])}
    backward = {1: "from_end", 2: "clamped", 3: "python"}[op.release]
    out = b.strided_slice(op.input("Input"), *bounds, **attrs, backward=backward)
    return {"Out": out if out.tensor.shape else b.flatten(out, start_axis=0, stop_axis=0)}


@handler("set_value", ignore=["dtype"])
def set_value(b: Builder, op: OpReader) -> Outputs:
    x = op.input("Input")
    values = listed_values(op)
    shape = op.ints("shape", [])
    bounds = _bounds(op, ["starts", "ends", "steps"], ["TensorList[]"])
    attrs: dict[str, Any] = {name: op.ints(name, []) for name in ("axes", "decrease_axes", "none_axes")}
    attrs["backward"] = "python" if op.release == 3 else "open_end"
    if tensor := op.optional("ValueTensor"):
        return {"Out": b.set_value_with_tensor(x, tensor, *bounds, **attrs)}
    return {"Out": b.set_value(x, *bounds, shape=shape, values=values, **attrs)}


row(
    "crop_tensor",
    "pd.crop",
    x="X",
    shape=Mutable("shape", ["ShapeTensor[]", "Shape"], []),
    offsets=Mutable("offsets", ["OffsetsTensor[]", "Offsets"], []),
)


@handler("crop")
def crop(b: Builder, op: OpReader) -> Outputs:
    like = op.optional("Y")
    shape = op.ints("shape", [])
    offsets = op.mutable("Offsets", attr="offsets", default=[])
    return {"Out": b.crop(op.input("X"), b.shape64(like) if like else shape, offsets)}


def _backward_bounds(b: Builder, op: OpWriter, name: str, rule: str) -> dict[str, Value]:
    """Starts and ends that mean by 2.6's `rule` what the op's do by its own. There -1 ends after the first element."""
    starts, ends, steps = (op[each] for each in ("starts", "ends", name))
    if op.attrs["backward"] == rule or min(steps.tensor.contents or [-1]) > 0 or not op.attrs["axes"]:
        return {}
    refuse(op.attrs["backward"] != "python", f"backward slice with the meaning {op.attrs['backward']!r}")
    starts, ends, steps = (b.reshape(b.cast(each, dtype=I64), [-1]) for each in (starts, ends, steps))
    sizes = b.gather(b.shape64(op["x"]), b.constant(_from_front(op, "axes")["axes"], I64), 0)
    backward = b.less_than(steps, 0)
    starts, ends = (
        b.where(b.logical_and(backward, b.less_than(each, 0)), b.maximum(b.add(each, sizes), -1), each)
        for each in (starts, ends)
    )
    empty = b.logical_and(backward, b.less_than(starts, 0))
    return {"starts": b.where(empty, 0, starts), "ends": b.where(empty, 0, ends)}


def _mutables(names: Sequence[str], forms: Sequence[str]) -> dict[str, Any]:
    return {name: Mutable(name, [name.title() + form for form in forms]) for name in names}


def _from_front(op: OpWriter, *names: str) -> dict[str, list[int]]:
    """Paddle's kernels index by these axes as they are."""
    x = op.operation.inputs[0].tensor
    return {name: [axis if axis >= 0 else axis_in(axis, x.rank) for axis in op.attrs[name]] for name in names}


def _slicing(op: OpWriter, changed: Mapping[str, Value]) -> dict[str, list[int]]:
    """A flag of -1 tells Paddle that a bound is in a tensor."""
    known = all(each.tensor.contents is not None for each in (*op.operation.inputs[1:], *changed.values()))
    return {"infer_flags": [1 if known else -1] * len(op.attrs["axes"]), **_from_front(op, "axes", "decrease_axis")}


@writer("pd.slice")
def write_slice(b: Builder, op: OpWriter) -> Written:
    return op.form("slice", input="Input", given=_slicing(op, {}), **_mutables(["starts", "ends"], _FORMS))


@writer("pd.strided_slice")
def write_strided_slice(b: Builder, op: OpWriter) -> Written:
    x, *bounds = op.operation.inputs
    if op.results[0].tensor.shape == () and op.attrs["decrease_axis"]:  # the legacy op would give the shape [1]
        return b.reshape(b.strided_slice(x, *bounds, axes=op.attrs["axes"], backward=op.attrs["backward"]), [])
    changed = _backward_bounds(b, op, "strides", "clamped")
    sources = _mutables(["starts", "ends", "strides"], _FORMS)
    return op.form(
        "strided_slice", x="Input", operands=changed, given=_slicing(op, changed), ignore=["backward"], **sources
    )


@writer("pd.set_value_with_tensor")
def write_set_value(b: Builder, op: OpWriter) -> Written:
    bounds = _backward_bounds(b, op, "steps", "open_end")
    sources = _mutables(["starts", "ends", "steps"], ["TensorList[]"])
    dtype = op["x"].tensor.dtype
    given = {"dtype": DTYPE_CODES[F32 if dtype is None else dtype], **_from_front(op, "axes", "decrease_axes")}
    return op.form(
        "set_value", x="Input", values="ValueTensor", operands=bounds, given=given, ignore=["backward"], **sources
    )


@writer("pd.crop")
def write_crop(b: Builder, op: OpWriter) -> Written:
    return op.as_row(
        "crop_tensor", given={"offsets": [0] * op["x"].tensor.rank} if op["offsets"].tensor.size == 0 else {}
    )
