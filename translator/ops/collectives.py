"""Collectives, as Paddle's `fleet` and `paddle.distributed` write them. Only ring 0, the whole world, is handled."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.types import I32
from newir.support.errors import UnsupportedError, require
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler
from newir.translator.writer import Form, OpWriter, Written, refuse, writer

_KINDS = ("sum", "max", "min", "prod", "avg")  # in the order of Paddle's codes
_STREAMS = ["use_calc_stream"]
_WORLD = {"ring_id": 0, "use_calc_stream": True}

_ALL_REDUCES = [f"c_allreduce_{kind}" for kind in _KINDS]
_REDUCES = [f"c_reduce_{kind}" for kind in _KINDS]
#: Each must run even if nothing reads its result.
COLLECTIVES = [
    *_ALL_REDUCES,
    *_REDUCES,
    *("c_broadcast", "c_allgather", "c_reducescatter"),
    *("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "barrier"),
]


def _require_world(op: OpReader) -> None:
    if ring := op.attr("ring_id", 0):
        raise UnsupportedError(f"newir handles only ring 0, the whole world, not the group with ring_id = {ring}")


def _collective(b: Builder, op: OpReader, name: str, **attrs: Any) -> Outputs:
    """The ops without `c_` have their slots in lower case."""
    _require_world(op)
    x, out = ("X", "Out") if op.type.startswith("c_") else ("x", "out")
    return {out: b.call(name, op.input(x), **attrs)}


def _kind(op: OpReader) -> str:
    if op.type.startswith("c_"):
        return op.type.rpartition("_")[2]
    code: int = op.attr("reduce_type", 0)
    require(0 <= code < len(_KINDS), f"reduce_type must be from 0 to {len(_KINDS) - 1}, got {code}")
    return _KINDS[code]


@handler(*_ALL_REDUCES, "all_reduce", ignore=_STREAMS)
def all_reduce(b: Builder, op: OpReader) -> Outputs:
    if op.attr("use_model_parallel", False):
        raise UnsupportedError("newir does not handle use_model_parallel")
    return _collective(b, op, "pd.all_reduce", reduce_type=_kind(op))


@handler(*_REDUCES, "reduce", ignore=_STREAMS)
def reduce(b: Builder, op: OpReader) -> Outputs:
    return _collective(b, op, "pd.reduce", root_id=op.attr("root_id", 0), reduce_type=_kind(op))


@handler("c_broadcast", "broadcast", ignore=_STREAMS)
def broadcast(b: Builder, op: OpReader) -> Outputs:
    return _collective(b, op, "pd.broadcast", root=op.attr("root", 0))


@handler("c_allgather", "all_gather", ignore=_STREAMS)
def all_gather(b: Builder, op: OpReader) -> Outputs:
    return _collective(b, op, "pd.all_gather", nranks=op.attr("nranks"))


@handler("c_reducescatter", "reduce_scatter", ignore=_STREAMS)
def reduce_scatter(b: Builder, op: OpReader) -> Outputs:
    return _collective(b, op, "pd.reduce_scatter", nranks=op.attr("nranks", 1))


@handler("barrier", ignore=_STREAMS)
def barrier(b: Builder, op: OpReader) -> Outputs:
    _require_world(op)
    b.barrier()
    return {"Out": op.input("X")}


@handler("c_sync_calc_stream", "c_sync_comm_stream", "c_wait_compute", "c_wait_comm", ignore=["ring_id"])
def sync_stream(b: Builder, op: OpReader) -> Outputs:
    """Here a collective has ended before the next op starts."""
    return {"Out": op.inputs("X")}


@handler("c_gen_nccl_id", ignore=["rank", "endpoint", "other_endpoints", "ring_id"])
def gen_nccl_id(b: Builder, op: OpReader) -> Outputs:
    """The launcher has connected the ranks already, so no address in a file is ever used."""
    return {}


@handler("c_comm_init", ignore=["X", "rank", "device_id", "endpoints"])
def comm_init(b: Builder, op: OpReader) -> Outputs:
    """The main program divides its gradients by this number of ranks, so it must be the world's."""
    _require_world(op)
    b.barrier(nranks=op.attr("nranks"))
    return {}


def _premultiplied(b: Builder, op: OpWriter) -> Value:
    x = op["x"]
    factor = op.optional("factor")
    return x if factor is None else b.multiply(x, b.cast(b.reshape(factor, []), dtype=x.tensor.dtype))


@writer("pd.all_reduce")
def write_all_reduce(b: Builder, op: OpWriter) -> Written:
    x = _premultiplied(b, op)
    kind = op.attrs["reduce_type"].removeprefix("premul_")
    if kind == "avg":  # the file must serve a world of any size, so the ranks count themselves
        return b.divide(b.all_reduce(x), b.all_reduce(b.constant(1, x.tensor.dtype)))
    return Form(f"c_allreduce_{kind}", {"X": x}, _WORLD)


@writer("pd.reduce")
def write_reduce(b: Builder, op: OpWriter) -> Written:
    """Only in place do the other ranks have a result."""
    refuse((kind := op.attrs["reduce_type"]) in ("avg", "premul_sum"), f"c_reduce_{kind}")
    attrs = {"root_id": op.attrs["root_id"], **_WORLD}
    return Form(f"c_reduce_{kind}", {"X": b.assign(op["x"])}, attrs, in_place={"Out": "X"})


@writer("pd.broadcast")
def write_broadcast(b: Builder, op: OpWriter) -> Written:
    return Form("c_broadcast", {"X": op["x"]}, {**op.attrs, **_WORLD})


@writer("pd.all_gather")
def write_all_gather(b: Builder, op: OpWriter) -> Written:
    x = b.reshape(op["x"], [1]) if op["x"].tensor.shape == () else op["x"]
    return Form("c_allgather", {"X": x}, {**op.attrs, **_WORLD})


@writer("pd.reduce_scatter")
def write_reduce_scatter(b: Builder, op: OpWriter) -> Written:
    x = _premultiplied(b, op)
    kind = op.attrs["reduce_type"].removeprefix("premul_")
    nranks = op.attrs["nranks"]
    if kind == "avg":
        return b.divide(b.reduce_scatter(x, nranks=nranks), nranks)
    refuse(kind != "sum", f"c_reducescatter with {kind}")
    return Form("c_reducescatter", {"X": x}, {"nranks": nranks, **_WORLD})


@writer("pd.barrier")
def write_barrier(b: Builder, op: OpWriter) -> Written:
    refuse(op.attrs["nranks"] is not None, "barrier that checks the number of ranks")
    return Form("barrier", {"X": b.full(shape=[1], value=1, dtype=I32)}, {"ring_id": 0})
