"""Paddle's `geometric`: passing messages along a graph's edges, and pooling runs of rows."""

from __future__ import annotations

from newir.absent import missing_from
from newir.dygraph import Tensor, apply, ops
from newir.tensor.arguments import Int, Name, choice

__all__ = [
    "reindex_graph", "segment_max", "segment_mean", "segment_min", "segment_sum", "send_u_recv", "send_ue_recv",
    "send_uv",
]  # fmt: skip
__getattr__ = missing_from(__name__)


def _pooling(reduce_op: str) -> str:
    return str(choice("reduce_op", reduce_op, ["sum", "mean", "max", "min"])).upper()


def _columns(x: Tensor) -> Tensor:
    return ops.unsqueeze(x, [1]) if x.ndim == 1 else x


def _as_sum_or_product(y: Tensor, message_op: str) -> tuple[Tensor, str]:
    """The op only adds and multiplies. As in Paddle, a divisor is first moved off zero."""
    if choice("message_op", message_op, ["add", "sub", "mul", "div"]) == "sub":
        return -y, "ADD"
    if message_op == "div":
        return 1.0 / (y + 1e-12), "MUL"
    return y, message_op.upper()


def send_u_recv(
    x: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    reduce_op: str = "sum",
    out_size: Int | None = None,
    name: Name = None,
) -> Tensor:
    size = [0 if out_size is None else out_size]
    out: Tensor = apply("pd.send_u_recv", x, src_index, dst_index, size, reduce_op=_pooling(reduce_op))[0]
    return out


def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: Int | None = None,
    name: Name = None,
) -> Tensor:
    y, message_op = _as_sum_or_product(_columns(y), message_op)
    operands = _columns(x), y, src_index, dst_index, [0 if out_size is None else out_size]
    out: Tensor = apply("pd.send_ue_recv", *operands, message_op=message_op, reduce_op=_pooling(reduce_op))[0]
    return out


def send_uv(
    x: Tensor, y: Tensor, src_index: Tensor, dst_index: Tensor, message_op: str = "add", name: Name = None
) -> Tensor:
    y, message_op = _as_sum_or_product(_columns(y), message_op)
    return ops.send_uv(_columns(x), y, src_index, dst_index, message_op=message_op)


def segment_sum(data: Tensor, segment_ids: Tensor, name: Name = None) -> Tensor:
    return ops.segment_pool(data, segment_ids, pooltype="SUM")


def segment_mean(data: Tensor, segment_ids: Tensor, name: Name = None) -> Tensor:
    return ops.segment_pool(data, segment_ids, pooltype="MEAN")


def segment_max(data: Tensor, segment_ids: Tensor, name: Name = None) -> Tensor:
    return ops.segment_pool(data, segment_ids, pooltype="MAX")


def segment_min(data: Tensor, segment_ids: Tensor, name: Name = None) -> Tensor:
    return ops.segment_pool(data, segment_ids, pooltype="MIN")


def reindex_graph(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
    name: Name = None,
) -> tuple[Tensor, Tensor, Tensor]:
    sources, destinations, nodes = apply("pd.reindex_graph", x, neighbors, count, None, None)
    return sources, destinations, nodes
