"""Passing messages along the edges of a graph, and pooling runs of rows. The first axis counts nodes or edges."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from newir.ir.ops.indexing import positions
from newir.ir.rules.adjoints import (
    Gradients,
    count_up_to,
    dim_of,
)
from newir.ir.rules.shapes import (
    broadcast,
    same_dim,
    same_dtype,
)
from newir.ir.runtime import portable
from newir.ir.samples import f32, f64, i32, i64, sample
from newir.ir.schema import op
from newir.ir.signature import IntArray, Ints, IntTensor, Tensor, Xp
from newir.ir.types import I32, I64, Array, Dim, Shape, TensorType
from newir.support.errors import require

if TYPE_CHECKING:
    from newir.ir.builder import Builder
    from newir.ir.core import Value

Pooling: TypeAlias = Literal["SUM", "MEAN", "MAX", "MIN"]
Message: TypeAlias = Literal["ADD", "MUL"]

_EDGES = np.array([0, 1, 3, 3, 2, 0]), np.array([2, 2, 2, 0, 0, 0])


def _edge_count(src_index: TensorType, dst_index: TensorType) -> Dim:
    for index in (src_index, dst_index):
        require(
            index.dims[1:] in ((), (1,), (None,)) and index.rank, f"an index must be a vector or a column, got {index}"
        )
    return same_dim(src_index.dims[0], dst_index.dims[0], "the numbers of sources and destinations")


def _features(x: TensorType, y: TensorType) -> Shape:
    require(x.rank and y.rank, "a 0-D tensor has no rows")
    return broadcast(x.dims[1:], y.dims[1:]) or ()


def _received(x: TensorType, features: Shape, out_size: TensorType) -> tuple[TensorType, TensorType]:
    require(x.kind in "fi", f"x cannot be a tensor of {x.dtype}")
    require(out_size.size in (1, None), f"out_size must be one number, got {out_size}")
    rows = x.dims[0] if out_size.item is not None and out_size.item <= 0 else out_size.item
    return x.with_shape((rows, *features)), TensorType(I32, (rows,))


def _rows(b: Builder, x: Value, index: Value) -> Value:
    return b.index_select(x, b.reshape(index, [-1]), axis=0)


def _pooled(b: Builder, rows: Value, groups: Value, size: Value | list[int | Value], how: str) -> tuple[Value, Value]:
    """Pool each row into its group."""
    each = b.cast(count_up_to(b, dim_of(b, rows, 0)), dtype=groups.tensor.dtype)
    out, counts = b.call("pd.send_u_recv", rows, each, groups, size, reduce_op=how)
    return out, counts


@op(
    "pd.send_u_recv",
    samples=[
        sample(f32[4, 2], *_EDGES, [size], reduce_op=how)
        for how, size in {"SUM": 0, "MEAN": 5, "MAX": 3, "MIN": 0}.items()
    ]
    + [sample(i32[4], *_EDGES, [0], reduce_op="MEAN")],
)
def send_u_recv(
    x: Tensor, src_index: IntTensor, dst_index: IntTensor, out_size: IntArray, *, reduce_op: Pooling = "SUM"
) -> tuple[Tensor, Tensor]:
    """Pool at each node the rows of the nodes with an edge to it, or give 0 if there is none; and count those edges.

    The result has `out_size` rows if that is positive, and else as many as x.
    """
    _edge_count(src_index, dst_index)
    return _received(x, _features(x, x), out_size)


@send_u_recv.reference
def _gather_and_pool(
    xp: Xp, x: Array, src_index: Array, dst_index: Array, out_size: Ints, *, reduce_op: str
) -> tuple[Array, Array]:
    size = out_size[0] if out_size[0] > 0 else len(x)
    messages = xp.take(x, positions(xp, src_index.ravel(), len(x), wrap=False), 0)
    targets = (positions(xp, dst_index.ravel(), size, wrap=False),)
    counts = xp.zeros(size, I32)
    portable.write_at(xp, "add", counts, targets, xp.ones(len(messages), I32))

    out = xp.zeros((size, *x.shape[1:]), x.dtype)
    if reduce_op in ("MAX", "MIN"):
        portable.write_at(xp, "assign", out, targets, messages)  # any message will do to start from
        portable.write_at(xp, "maximum" if reduce_op == "MAX" else "minimum", out, targets, messages)
        return out, counts
    portable.write_at(xp, "add", out, targets, messages)
    if reduce_op == "SUM":
        return out, counts
    return out / xp.maximum(counts, 1).reshape(size, *[1] * (x.ndim - 1)), counts


@send_u_recv.gradient_with("out", "counts")
def _send_back(
    b: Builder, dout: Value, out: Value, counts: Value, x: Value, src_index: Value, dst_index: Value, *, reduce_op: str
) -> Gradients:
    """As in Paddle, each of several equal extremes gets the whole of it."""
    if reduce_op == "MEAN":
        shares = b.reshape(b.maximum(counts, 1), [-1, *[1] * (x.tensor.rank - 1)])
        dout = b.divide(dout, b.cast(shares, dtype=dout.tensor.dtype))
    dmessages = _rows(b, dout, dst_index)
    if reduce_op in ("MAX", "MIN"):
        dmessages = b.where(b.equal(_rows(b, x, src_index), _rows(b, out, dst_index)), dmessages, 0)
    return {"x": _pooled(b, dmessages, src_index, [dim_of(b, x, 0)], "SUM")[0]}


def _messages(b: Builder, left: Value, right: Value, message_op: str) -> Value:
    """Rows broadcast from their last axes, apart from the first."""
    rank = max(left.tensor.rank, right.tensor.rank)
    left, right = (b.unsqueeze(x, [1] * (rank - x.tensor.rank)) if x.tensor.rank < rank else x for x in (left, right))
    return b.add(left, right) if message_op == "ADD" else b.multiply(left, right)


@op(
    "pd.send_ue_recv",
    samples=[
        sample(f32[4, 2, 1], f32[6, 3], *_EDGES, [0], message_op="MUL", reduce_op="MEAN"),
        sample(f64[4, 2], f64[6, 2], *_EDGES, [5], reduce_op="MAX"),
    ],
)
def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: IntTensor,
    dst_index: IntTensor,
    out_size: IntArray,
    *,
    message_op: Message = "ADD",
    reduce_op: Pooling = "SUM",
) -> tuple[Tensor, Tensor]:
    """`send_u_recv`, where each message is first combined with its edge's row of y."""
    features = _features(x, y)
    same_dim(_edge_count(src_index, dst_index), y.dims[0], "the number of edges and the rows of y")
    return _received(x.with_dtype(same_dtype(x, y)), features, out_size)


@send_ue_recv.decomposition
def _combine_and_pool(
    b: Builder,
    x: Value,
    y: Value,
    src_index: Value,
    dst_index: Value,
    out_size: Value,
    *,
    message_op: str,
    reduce_op: str,
) -> tuple[Value, Value]:
    asked = b.cast(out_size, dtype=I64)
    size = b.where(b.greater_than(asked, 0), asked, b.int_array([dim_of(b, x, 0)]))
    if (known := out_size.tensor.item) is not None:
        size = out_size if known > 0 else b.int_array([dim_of(b, x, 0)])
    return _pooled(b, _messages(b, _rows(b, x, src_index), y, message_op), dst_index, size, reduce_op)


@op("pd.send_uv", samples=[sample(f32[4, 2, 1], f32[3, 3], *_EDGES, message_op="MUL"), sample(i64[4], i64[4], *_EDGES)])
def send_uv(x: Tensor, y: Tensor, src_index: IntTensor, dst_index: IntTensor, *, message_op: Message = "ADD") -> Tensor:
    """For each edge, the row of x at its source combined with the row of y at its destination."""
    return TensorType(same_dtype(x, y), (_edge_count(src_index, dst_index), *_features(x, y)))


@send_uv.decomposition
def _combine_ends(b: Builder, x: Value, y: Value, src_index: Value, dst_index: Value, *, message_op: str) -> Value:
    return _messages(b, _rows(b, x, src_index), _rows(b, y, dst_index), message_op)


@op("pd.segment_pool", samples=[sample(f32[4, 2], np.array([0, 0, 2, 2]), pooltype=how) for how in ("MEAN", "MIN")])
def segment_pool(x: Tensor, segment_ids: IntTensor, *, pooltype: Pooling = "SUM") -> Tensor:
    """Pool the rows that have each id, from 0 to the last. The ids must not fall, and one that is missing gives 0."""
    require(x.kind in "fi", f"x cannot be a tensor of {x.dtype}")
    features = _features(x, x)
    same_dim(_edge_count(segment_ids, segment_ids), x.dims[0], "the numbers of ids and of rows")
    return x.with_shape((None, *features))


@segment_pool.decomposition
def _pool_segments(b: Builder, x: Value, segment_ids: Value, *, pooltype: str) -> Value:
    ids = b.reshape(segment_ids, [-1])
    last = b.slice(ids, [-1], [2**31 - 1], axes=[0])  # which is empty if there are no rows
    return _pooled(b, x, ids, b.sum(b.add(last, 1), [0], keepdim=True), pooltype)[0]


@op(
    "pd.reindex_graph",
    host=True,
    ranks={"x": 1, "neighbors": 1, "count": 1},
    samples=[sample(np.array([7, 2]), i64[4].within(0, 9), np.array([1, 3], I32), None, None)],
)
def reindex_graph(
    x: IntTensor,
    neighbors: IntTensor,
    count: IntTensor,
    hashtable_value: IntTensor | None,
    hashtable_index: IntTensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Number the nodes of a sampled subgraph as they first appear. Gives its edges' two ends, and the old numbers.

    `count` says how many of `neighbors` each of x has, for one kind of edge after another. The tables are scratch.
    """
    edges = TensorType(same_dtype(x, neighbors), neighbors.dims)
    return edges, edges, edges.with_shape((None,))


@reindex_graph.reference
def _renumbered(xp: Xp, x: Array, neighbors: Array, count: Array, *scratch: Array) -> tuple[Array, Array, Array]:
    fits = len(count) % max(len(x), 1) == 0 and (count >= 0).all() and count.sum() == len(neighbors)
    require(fits, f"count must share out {len(neighbors)} neighbours among {len(x)} nodes")
    nodes, first, inverse = np.unique(np.concatenate([x, neighbors]), return_index=True, return_inverse=True)
    order = np.argsort(first)
    numbers = np.argsort(order)[inverse]
    return numbers[len(x) :], np.repeat(np.resize(numbers[: len(x)], len(count)), count), nodes[order]
