"""`ProgramDesc` bytes to a `LegacyProgram`, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from newir.support.errors import ModelFileError
from newir.support.limits import require_within
from newir.translator.legacy.program import BlockRef, LegacyBlock, LegacyOp, LegacyProgram, LegacyVar, VarKind, VarRef
from newir.translator.legacy.proto import ATTR_FIELDS, ProgramDesc


def parse_program_desc(data: bytes, source: str = "the model") -> LegacyProgram:
    try:
        message = ProgramDesc.FromString(data)
        require_within("ops", sum(len(block.ops) or 1 for block in message.blocks), f"the number of ops in {source}")
        blocks = [_read_block(block, index) for index, block in enumerate(message.blocks)]
    except (DecodeError, ValueError) as error:
        raise ModelFileError(f"{source} is not a Paddle program, or is damaged or cut short ({error})") from error
    if not blocks:
        raise ModelFileError(f"{source} is not a Paddle program: it has no block")
    return LegacyProgram(blocks, message.version.version)


def _read_block(block: Any, index: int) -> LegacyBlock:
    if index and not 0 <= block.parent_idx < index:
        raise ValueError(f"block {index} claims to be inside block {block.parent_idx}")
    variables = {var.name: var for var in map(_read_var, block.vars)}
    ops = [_read_op(op, index, position) for position, op in enumerate(block.ops)]
    return LegacyBlock(block.parent_idx if index else -1, variables, ops)


def _read_var(var: Any) -> LegacyVar:
    kind = var.type.type
    holder = var.type.tensor_array if kind == VarKind.TENSOR_ARRAY else var.type.lod_tensor
    shape = tuple([None if dim < 0 else dim for dim in holder.tensor.dims])
    return LegacyVar(var.name.decode(), kind, holder.tensor.data_type, shape, holder.lod_level, var.persistable)


def _read_op(op: Any, block: int, index: int) -> LegacyOp:
    inputs, outputs = (
        {slot.parameter.decode(): [name.decode() for name in slot.arguments] for slot in slots}
        for slots in (op.inputs, op.outputs)
    )
    attrs = {}
    callstack = ()
    for attr in op.attrs:
        if (name := attr.name) == b"op_callstack":
            callstack = attr.strings  # most of a file's bytes, so decoded only for a message
        else:
            if not 0 <= (kind := attr.type) < len(ATTR_FIELDS):
                raise ValueError(f"the attribute {name!r} has the unknown type {kind}")
            field = ATTR_FIELDS[kind]
            attrs[name.decode()] = (
                _DECODERS[field](getattr(attr, field)) if field in _DECODERS else getattr(attr, field)
            )
    return LegacyOp(op.type.decode(), inputs, outputs, attrs, block, index, callstack)


def _scalar(scalar: Any) -> bool | int | float | complex:
    values = {1: scalar.b, 2: scalar.i, 3: scalar.r, 4: complex(scalar.c.r, scalar.c.i)}
    if scalar.type not in values:
        raise ValueError(f"a scalar has the unknown type {scalar.type}")
    value: bool | int | float | complex = values[scalar.type]
    return value


_DECODERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("ints", "floats", "bools", "longs", "float64s"), list),
    "s": bytes.decode,
    "strings": lambda values: [value.decode() for value in values],
    "block_idx": BlockRef,
    "blocks_idx": lambda indices: [BlockRef(index) for index in indices],
    "var_name": lambda name: VarRef((name.decode(),)),
    "vars_name": lambda names: VarRef(tuple(name.decode() for name in names), many=True),
    "scalar": _scalar,
    "scalars": lambda scalars: [_scalar(scalar) for scalar in scalars],
}


class Typed(NamedTuple):
    """An attribute to write, with the field of `ATTR_FIELDS` that is to hold it."""

    field: str
    value: Any


def serialize_program_desc(program: LegacyProgram) -> bytes:
    """Unless it is `Typed`, an attribute gets the narrowest of Paddle's types for its value: a float is a float32."""
    message = ProgramDesc(version={"version": program.version})
    for index, block in enumerate(program.blocks):
        variables = [_write_var(var) for var in block.vars.values()]
        ops = [_write_op(op) for op in block.ops]
        message.blocks.add(idx=index, parent_idx=block.parent, vars=variables, ops=ops)
    return bytes(message.SerializeToString())


def _write_var(var: LegacyVar) -> dict[str, Any]:
    type_: dict[str, Any] = {"type": var.kind}
    if var.kind in (VarKind.TENSOR, VarKind.TENSOR_ARRAY):
        tensor = {"data_type": var.dtype_code, "dims": [-1 if dim is None else dim for dim in var.shape]}
        type_["lod_tensor" if var.kind == VarKind.TENSOR else "tensor_array"] = {
            "tensor": tensor,
            "lod_level": var.lod_level,
        }
    return {"name": var.name.encode(), "type": type_, "persistable": var.persistable}


def _write_op(op: LegacyOp) -> dict[str, Any]:
    inputs, outputs = (
        [{"parameter": slot.encode(), "arguments": [name.encode() for name in names]} for slot, names in slots.items()]
        for slots in (op.inputs, op.outputs)
    )
    attrs = []
    for name, value in op.attrs.items():
        field, encoded = _encode(value)
        attrs.append({"name": name.encode(), "type": ATTR_FIELDS.index(field), field: encoded})
    return {"type": op.type.encode(), "inputs": inputs, "outputs": outputs, "attrs": attrs}


def _write_scalar(value: bool | int | float | complex) -> dict[str, Any]:
    if isinstance(value, complex):
        return {"type": 4, "c": {"r": value.real, "i": value.imag}}
    code, field = (1, "b") if isinstance(value, bool) else (2, "i") if isinstance(value, int) else (3, "r")
    return {"type": code, field: value}


def _encode(value: Any) -> tuple[str, Any]:
    if isinstance(value, Typed):
        return value.field, list(map(_write_scalar, value.value)) if value.field == "scalars" else value.value
    if isinstance(value, BlockRef):
        return "block_idx", value.index
    if isinstance(value, VarRef):
        names = [name.encode() for name in value.names]
        return ("vars_name", names) if value.many else ("var_name", names[0])
    many = isinstance(value, (list, tuple))
    items = list(value) if many else [value]
    if any(isinstance(item, str) for item in items):
        fields = ("s", "strings")
        items = [item.encode() for item in items]
    elif any(isinstance(item, bool) for item in items):
        fields = ("b", "bools")
    elif any(isinstance(item, float) for item in items):
        fields = ("f", "floats")
    else:
        fields = ("i", "ints") if all(-(2**31) <= item < 2**31 for item in items) else ("l", "longs")
    return (fields[1], items) if many else (fields[0], items[0])
