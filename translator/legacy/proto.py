"""The protobuf schema of `ProgramDesc`, as far as newir reads it.

It lives in a private pool, since Paddle registers the same names. Enums are read as integers and text as bytes, so
that what is unknown or not UTF-8 reaches our own checks, and `op_callstack` is never decoded.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# "number name type", with * for a repeated field.
_MESSAGES = {
    "ProgramDesc": "1 blocks BlockDesc*, 4 version Version",
    "Version": "1 version int64",
    "BlockDesc": "1 idx int32, 2 parent_idx int32, 3 vars VarDesc*, 4 ops OpDesc*",
    "OpDesc": "1 inputs Slot*, 2 outputs Slot*, 3 type bytes, 4 attrs Attr*",
    "Slot": "1 parameter bytes, 2 arguments bytes*",
    "Attr": "1 name bytes, 2 type int32, 3 i int32, 4 f float, 5 s bytes, 6 ints int32*, 7 floats float*,"
    "8 strings bytes*, 10 b bool, 11 bools bool*, 12 block_idx int32, 13 l int64, 14 blocks_idx int32*,"
    "15 longs int64*, 16 float64s double*, 17 var_name bytes, 18 vars_name bytes*, 19 float64 double,"
    "20 scalar Scalar, 21 scalars Scalar*",
    "Scalar": "1 type int32, 2 b bool, 3 i int64, 4 r double, 5 c Complex",
    "Complex": "1 r double, 2 i double",
    "VarDesc": "1 name bytes, 2 type VarType, 3 persistable bool",
    "VarType": "1 type int32, 2 selected_rows TensorDesc, 3 lod_tensor LoDTensorDesc, 4 tensor_array LoDTensorDesc",
    "LoDTensorDesc": "1 tensor TensorDesc, 2 lod_level int32",
    "TensorDesc": "1 data_type int32, 2 dims int64*",
}

#: The field that holds an attribute's value, indexed by its `AttrType`.
ATTR_FIELDS = (
    *("i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx", "longs"),
    *("float64s", "var_name", "vars_name", "float64", "scalar", "scalars"),
)


def _pool() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="program.proto", package="newir", syntax="proto2")
    for message, members in _MESSAGES.items():
        fields = file.message_type.add(name=message).field
        for member in members.split(","):
            number, name, kind = member.split()
            label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            entry = fields.add(name=name, number=int(number), label=label)
            kind = kind.rstrip("*")
            if kind in _MESSAGES:
                entry.type, entry.type_name = field.TYPE_MESSAGE, f".newir.{kind}"
            else:
                entry.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _pool()
# On Windows, Paddle 2.6 holds protobuf to 3.20, which has only the factory.
_factories: Any = message_factory
_class_of = getattr(_factories, "GetMessageClass", None) or _factories.MessageFactory(_POOL).GetPrototype
ProgramDesc: Any = _class_of(_POOL.FindMessageTypeByName("newir.ProgramDesc"))
TensorDesc: Any = _class_of(_POOL.FindMessageTypeByName("newir.TensorDesc"))
