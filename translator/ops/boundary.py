"""A program's inputs and outputs."""

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.rules.sequences import LOD, lod_type
from newir.ir.types import I64, ArrayType
from newir.support.errors import UnsupportedError
from newir.translator.legacy.program import VarKind
from newir.translator.lod import lod_of, with_lod
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler

INPUT_OPS = ("feed", "feed_with_place", "data")
FETCH_OPS = ("fetch", "fetch_v2")
SHADOW_OPS = ("shadow_output", "shaddow_output")  # the second is how Paddle first spelled it

_PLACES = {1: "cpu", 2: "gpu"}


def _input(b: Builder, op: OpReader, slot: str, place: str | None) -> Outputs:
    var = op.output(slot)
    if var.kind != VarKind.TENSOR:
        raise UnsupportedError(f"the input {var.name!r} is not a tensor")
    if known := op.translation.values.get(var.name):  # an executor adds a feed beside each data op
        return with_lod(slot, known, op.translation.lod(var.name))
    shape = [-1 if dim is None else dim for dim in var.shape]
    value = b.data(name=var.name, shape=shape, dtype=var.type.dtype, place=place)
    lod = b.data(name=var.name + LOD, shape=[var.lod_level, -1], dtype=I64) if var.lod_level > 0 else None
    return with_lod(slot, value, lod)


@handler("feed", ignore=["X", "col"])
def feed(b: Builder, op: OpReader) -> Outputs:
    """`X` is only a holder."""
    return _input(b, op, "Out", None)


@handler("feed_with_place", "data", ignore=["name", "index", "dtype", "shape"])
def data(b: Builder, op: OpReader) -> Outputs:
    """Dygraph-to-static writes a dummy dtype and shape here, so the variable's declaration is used."""
    return _input(b, op, "out", _PLACES.get(op.attr("place", 0)))


def _is_array_without_lod(lods: Value) -> bool:
    return isinstance(lods.type, ArrayType) and lods.type.element in (None, lod_type(0))


@handler(*FETCH_OPS, ignore=["deepcopy"])
def fetch(b: Builder, op: OpReader) -> Outputs:
    b.fetch(op.input("X"), name=op.names("X")[0], col=op.attr("col", 0))
    if (lod := lod_of(op, "X")) and not _is_array_without_lod(lod):
        b.shadow_output(lod, name=op.names("X")[0] + LOD)
    return {}


@handler(*SHADOW_OPS)
def shadow_output(b: Builder, op: OpReader) -> Outputs:
    name = op.attr("name", "")
    if (value := op.optional("x")) is None:
        return {}
    b.shadow_output(value, name=name or op.names("x")[0])
    return {"out": value}
