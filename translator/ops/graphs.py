"""Graph and segment ops."""

from typing import Any

from newir.ir.builder import Builder
from newir.translator.reader import OpReader
from newir.translator.table import Mutable, Outputs, handler, row
from newir.translator.writer import OpWriter, Written, refuse, writer, written_as

_EDGES: dict[str, Any] = {"src_index": "Src_index", "dst_index": "Dst_index", "outputs": ["Out", "Dst_count"]}
_SIZE = Mutable("out_size", ["Out_size"], [0])

row("graph_send_ue_recv", "pd.send_ue_recv", x="X", y="Y", out_size=_SIZE, **_EDGES)
row("graph_send_uv", "pd.send_uv", x="x", y="y", src_index="src_index", dst_index="dst_index", outputs=["out"])
row("segment_pool", "pd.segment_pool", x="X", segment_ids="SegmentIds")
row(
    "graph_reindex",
    "pd.reindex_graph",
    x="X",
    neighbors="Neighbors",
    count="Count",
    hashtable_value="HashTable_Value",
    hashtable_index="HashTable_Index",
    outputs=["Reindex_Src", "Reindex_Dst", "Out_Nodes"],
    ignore=["flag_buffer_hashtable"],
)


@handler("graph_send_recv")
def graph_send_recv(b: Builder, op: OpReader) -> Outputs:
    """Before 2.4, `reduce_op` is called `pool_type`, and the size is one number."""
    size = op.mutable(*_SIZE.slots, attr=_SIZE.attr, default=_SIZE.default)
    operands = op.input("X"), op.input("Src_index"), op.input("Dst_index"), size
    out, counts = b.call("pd.send_u_recv", *operands, reduce_op=op.attr("reduce_op", op.attr("pool_type", "SUM")))
    return {"Out": out, "Dst_count": counts}


@writer("pd.send_u_recv")
def write_send_u_recv(b: Builder, op: OpWriter) -> Written:
    refuse(op.results[1].users and op.attrs["reduce_op"] != "MEAN", "count of edges but for a mean")
    return op.form("graph_send_recv", x="X", out_size=_SIZE, **_EDGES)


written_as("segment_pool", "pd.segment_pool", x="X", segment_ids="SegmentIds", outputs=["Out", "SummedIds"])
