"""Tensor arrays: their own ops, and what some ops on tensors mean when they are given an array instead."""

from collections.abc import Callable, Collection
from functools import partial, reduce
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.regions import build_while
from newir.ir.rules.sequences import LOD
from newir.ir.types import I64
from newir.support.errors import OpError, UnsupportedError
from newir.translator.legacy.program import VarKind
from newir.translator.lod import lod_of, lods_of, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Entry, Handler, Mutable, Outputs, handler, row
from newir.translator.taping import value_if_any
from newir.translator.writer import Form, OpWriter, Written, refuse, writer, written_as

row("lod_array_length", "pd.array_length", x="X")
row("tensor_array_to_tensor", "pd.array_to_tensor", x="X", outputs=["Out", "OutIndex"])


@handler("write_to_array")
def write_to_array(b: Builder, op: OpReader) -> Outputs:
    """The array is named only as the output."""
    translation = op.translation
    name = op.output("Out").name
    i = op.input("I")
    outputs = {"Out": b.array_write_(translation.read(name), op.input("X"), i)}
    if translation.uses_lod:
        lods = translation.lod(name) or translation.empty_array
        outputs["Out" + LOD] = b.array_write_(lods, lod_of(op, "X") or translation.no_lod, i)
    return outputs


def _picked(op: OpReader, slot: str, pick: Callable[[Value], Value]) -> Outputs:
    """Pick elements of an array, and the same elements of its LoD."""
    lods = lod_of(op, slot)
    return with_lod("Out", pick(op.input(slot)), lods and pick(lods))


@handler("read_from_array")
def read_from_array(b: Builder, op: OpReader) -> Outputs:
    """As the gradient of a write, it is given what was written, and gives zeros for a place that has no gradient."""
    if (written := op.optional("X_W")) is None:
        return _picked(op, "X", lambda array: b.array_read(array, op.input("I")))
    _, gradient = b.call("cf.take_gradient", value_if_any(op, "X") or b.create_array(), op.input("I"))
    return with_lod("Out", b.call("cf.accumulate", gradient, b.full_like(written, 0)), lod_of(op, "X_W"))


#: Takes the place of the ordinary table for an op that reads an array.
ON_ARRAYS: dict[str, Entry] = {}


def _on_arrays(op_type: str, ignore: Collection[str] = ()) -> Callable[[Handler], Entry]:
    return lambda translate: ON_ARRAYS.setdefault(op_type, Entry(translate, ignore))


def _bound(b: Builder, op: OpReader, name: str) -> Value:
    slot = f"{name.capitalize()}Tensor"
    found = op.mutable(slot, f"{slot}List[]", attr=name, default=[])
    return found if isinstance(found, Value) else b.int_array(found)


def _require_first_axis(axes: list[int]) -> None:
    if axes != [0]:
        raise OpError(f"a tensor array has only the axis 0, got {axes}")


@_on_arrays("slice", ignore=["infer_flags", "decrease_axis"])
def slice_(b: Builder, op: OpReader) -> Outputs:
    """The kind of the output variable says whether this is `a[i]` or `a[i:j]`."""
    _require_first_axis(op.ints("axes"))
    starts, ends = _bound(b, op, "starts"), _bound(b, op, "ends")
    if op.output("Out").kind == VarKind.TENSOR_ARRAY:
        return _picked(op, "Input", lambda array: b.slice_array(array, starts, ends))
    return _picked(op, "Input", lambda array: b.slice_array_dense(array, starts))


@_on_arrays("strided_slice", ignore=["infer_flags"])
def strided_slice(b: Builder, op: OpReader) -> Outputs:
    _require_first_axis(op.ints("axes"))
    if op.ints("decrease_axis", []):
        raise UnsupportedError("newir does not handle decrease_axis on a tensor array")
    bounds = [_bound(b, op, name) for name in ("starts", "ends", "strides")]
    return _picked(op, "Input", lambda array: b.strided_slice_array(array, *bounds, open_end=op.release < 3))


@_on_arrays("reverse")
def reverse(b: Builder, op: OpReader) -> Outputs:
    _require_first_axis(op.ints("axis"))
    return _picked(op, "X", lambda array: b.strided_slice_array(array, [-1], [-(2**62)], [-1]))


@_on_arrays("sum")
def sum_(b: Builder, op: OpReader) -> Outputs:
    """Of gradients, in which a place that was never written counts as zeros."""
    lods = [lod for lod in lods_of(op, "X") if lod]
    total = reduce(partial(b.call, "cf.accumulate"), op.inputs("X"))
    return with_lod("Out", total, reduce(partial(b.call, "cf.overlay"), lods) if lods else None)


@_on_arrays("fill_zeros_like")
def fill_zeros_like(b: Builder, op: OpReader) -> Outputs:
    return {"Out": b.create_array_like(op.input("X"))}


def _position(b: Builder, i: Value) -> Value:
    return i if i.tensor.dtype == I64 else b.cast(i, dtype=I64)


@writer("pd.array_write_")
def write_array_write(b: Builder, op: OpWriter) -> Written:
    """Paddle writes in place, so the array is copied unless this is its only use, on this very trip."""
    array = op["array"]
    home = maker.block if (maker := array.producer()) else array.owner
    if len(array.users) > 1 or home is not b.block:
        array = b.assign(array)
    return Form("write_to_array", {"X": op["x"], "I": _position(b, op["i"]), "Out": array}, {}, in_place={"Out": "Out"})


@writer("pd.array_read")
def write_array_read(b: Builder, op: OpWriter) -> Written:
    return op.form("read_from_array", array="X", i="I", operands={"i": _position(b, op["i"])})


def _bounds(*names: str) -> dict[str, Any]:
    return {name: Mutable(name, [f"{name.title()}Tensor", f"{name.title()}TensorList[]"]) for name in names}


_ONE_AXIS = {"axes": [0], "infer_flags": [-1], "decrease_axis": []}

written_as("slice", "pd.slice_array", input="Input", given=_ONE_AXIS, **_bounds("starts", "ends"))


@writer("builtin.strided_slice_array")
def write_strided_slice_array(b: Builder, op: OpWriter) -> Written:
    """The open end of Paddle 2 shows only in a slice that goes backwards, and there -1 stands for "to the start"."""
    start, end, stride = (op[name].tensor.item for name in ("starts", "ends", "strides"))
    operands = {}
    if not op.attrs["open_end"] and (stride or 0) <= 0:
        refuse(not stride or start != -1 or (end or 0) > 1 - 2**31, "such backward slice of a list")
        operands["ends"] = b.int_array([-1])
    bounds = _bounds("starts", "ends", "strides")
    return op.form("strided_slice", input="Input", given=_ONE_AXIS, operands=operands, ignore=["open_end"], **bounds)


def _from_start(b: Builder, array: Value, index: Value) -> Value:
    index = b.reshape(_position(b, index), [1])
    return b.where(b.less_than(index, 0), b.maximum(b.add(index, b.array_length(array)), 0), index)


@writer("pd.slice_array_dense")
def write_slice_array_dense(b: Builder, op: OpWriter) -> Written:
    return b.array_read(op["input"], _from_start(b, op["input"], op["starts"]))


@writer("pd.array_pop")
def write_array_pop(b: Builder, op: OpWriter) -> Written:
    """The elements after the popped one move down, one by one."""
    array = op["input"]
    index = _from_start(b, array, b.constant([op.attrs["index"]], I64))
    last = b.subtract(b.array_length(array), 1)

    def trip(b: Builder, i: Value, rest: Value) -> list[Value]:
        source = b.add(i, b.cast(b.greater_equal(i, index), dtype=I64))
        following = b.add(i, 1)
        return [b.less_than(following, last), following, b.array_write_(rest, b.array_read(array, source), i)]

    first = b.constant([0], I64)
    return [build_while(b, b.less_than(first, last), [first, b.create_array()], trip)[1], b.array_read(array, index)]
