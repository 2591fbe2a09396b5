"""How LoD is written. Paddle has it only on variables, so a LoD is written as a *carrier*: a variable that has it.

The carrier of an input's LoD is that input, and that of an op's new LoD is the op's output. Loops and arrays copy a
carrier as they do any tensor. Where an op needs a tensor with some LoD, `lod_reset` takes it from the carrier.
"""

from __future__ import annotations

from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.regions import build_if, build_while
from newir.ir.rules.sequences import LOD
from newir.ir.types import F32, I64, ArrayType, DType, TensorType
from newir.translator.lod import is_no_lod
from newir.translator.writer import refuse

_PASSING_ON = ("pd.if", "pd.while", "pd.select_input", "pd.assign", "pd.array_read", "pd.slice_array_dense")
#: The other ops give a LoD as their second or fourth result, if at all.
_STRUCTURAL = [
    f"lod.{name}"
    for name in "concat covered_shape first_levels from_lengths if_same_rows none rank_table".split()  # noqa: SIM905
]
#: Paddle gives their results the LoD of their first input.
_KEEPING = ("pd.assign", "pd.cast", "pd.scale")


def carrier(lod: Value) -> Value:
    if source := lod.producer():
        is_fed = source.name == "pd.data" and source.attrs["name"].endswith(LOD)
        refuse(not (is_fed or source.name.startswith("lod.") or source.name in _PASSING_ON), "LoD made from a matrix")
    return lod


def _has_already(x: Value, lod: Value) -> bool:
    while kept := x.producer(*_KEEPING):
        x = kept.inputs[0]
    source, lod_source = x.producer(), lod.producer()
    if source is None or lod_source is None:
        return False
    if source.name == lod_source.name == "pd.data":
        return bool(lod_source.attrs["name"] == source.attrs["name"] + LOD)
    return source is lod_source and source.name != "lod.split" and source.name.startswith("lod.")


def attached(b: Builder, x: Value, lod: Value | None) -> Value:
    """`x` in a variable that has this LoD, or none."""
    if lod is None or is_no_lod(lod):
        return b.transpose(x, perm=list(range(x.tensor.rank)))  # which keeps no LoD, unlike most ops
    if _has_already(x, lod):
        return x
    if reshaped := lod.producer("lod.if_same_rows"):
        inner = reshaped.operand("lod")
        condition = has_same_rows(b, reshaped.operand("shape"), reshaped.operand("new_shape"))
        return build_if(b, condition, lambda b: [attached(b, x, inner)], lambda b: [attached(b, x, None)])[0]
    out: Value = b.call("lod.reset", x, lod, None, None)[0]
    return out


def divided(b: Builder, x: Value, offsets: Value) -> Value:
    """`x` in a variable whose LoD ends with these offsets."""
    if read := offsets.producer("lod.offsets"):
        return attached(b, x, read.operand("lod"))
    out: Value = b.call("lod.reset", x, None, offsets, None)[0]
    return out


def attached_elements(b: Builder, array: Value, lods: Value) -> Value:
    """A tensor array in which each element has its LoD."""
    first = b.constant([0], I64)
    count = b.array_length(array)

    def trip(b: Builder, i: Value, done: Value) -> list[Value]:
        element = attached(b, b.array_read(array, i), b.array_read(lods, i))
        following = b.add(i, 1)
        return [b.less_than(following, count), following, b.array_write_(done, element, i)]

    return build_while(b, b.less_than(first, count), [first, b.create_array()], trip)[1]


def has_same_rows(b: Builder, shape: Value, other: Value) -> Value:
    return b.equal(*(b.slice(each, [0], [1], axes=[0]) for each in (shape, other)))


def ones_for(b: Builder, lod: Value, dtype: DType = F32) -> Value:
    """A column with a row for each that the LoD covers."""
    rows = b.slice(b.call("lod.covered_shape", lod), [0], [1], axes=[0])
    return b.full_with_tensor(1, [rows, 1], dtype=dtype)


def column_with(b: Builder, offsets: Value) -> Value:
    """Some tensor whose LoD ends with these offsets."""
    if read := offsets.producer("lod.offsets"):
        return attached(b, ones_for(b, read.operand("lod")), read.operand("lod"))
    rows = b.slice(offsets, [-1], [2**31 - 1], axes=[0])
    return divided(b, b.full_with_tensor(1, [rows, 1], dtype=F32), offsets)


def attach_to_outputs(program: Program) -> None:
    """Make each output a variable with its LoD, in place of the shadow output that holds that."""
    shadows = {op.attrs["name"]: op for op in program.block if op.name == "builtin.shadow_output"}
    for fetch in program.output_ops:
        refuse(_is_no_tensor(fetch.inputs[0]), "output that is a LoD or a rank table")
        shadow = shadows.get(fetch.attrs["name"] + LOD)
        if fetch.name == "pd.fetch" and shadow and not _is_counted(lod := shadow.inputs[0]):
            b = Builder(program.block, fetch)
            (x,) = fetch.inputs
            if isinstance(x.type, ArrayType):
                fetch.set_operands([attached_elements(b, x, lod)])
            elif isinstance(x.type, TensorType):
                fetch.set_operands([attached(b, x, lod)])
    if any(op.name == "pd.fetch" for op in program.output_ops):
        for name, shadow in shadows.items():
            if name.endswith(LOD):
                shadow.erase()


def _is_no_tensor(value: Value) -> bool:
    """Whether its variable in a written program holds something other than the value."""
    source = value.producer()
    if source is None or not source.name.startswith("lod."):
        return False
    is_matrix = isinstance(value.type, TensorType) and value.type.dtype == I64 and len(value.type.shape or ()) == 2
    return source.name in _STRUCTURAL or (is_matrix and source.results.index(value) % 2 == 1)


def _is_counted(lod: Value) -> bool:
    """Whether it comes from a detection op that is written in a form which counts each image's rows instead."""
    while reshaped := lod.producer("lod.if_same_rows"):
        lod = reshaped.operand("lod")
    made = lod.producer("lod.from_lengths")
    if made is None or made.attrs["marker"]:
        return False
    return bool(made.operand("lengths").producer("pd.multiclass_nms3", "pd.matrix_nms", "pd.generate_proposals"))
