"""Look-ups in tables that are quantised, sliced or trees."""

import numpy as np

from newir.ir.builder import Builder
from newir.ir.rules.adjoints import dim_of, negated
from newir.ir.types import F32, I64
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler


@handler("dequantize_log")
def dequantize_log(b: Builder, op: OpReader) -> Outputs:
    """The low seven bits of each int8 pick a size from a table, and the top bit is the sign."""
    codes = b.cast(op.input("X"), dtype=I64)
    sizes = b.gather_nd(b.reshape(op.input("Dict"), [-1]), b.unsqueeze(b.remainder(codes, 128), [-1]))
    return {"Out": b.where(b.less_than(codes, 0), negated(b, sizes), sizes)}


@handler("lookup_table_dequant")
def lookup_table_dequant(b: Builder, op: OpReader) -> Outputs:
    """A row is its least and greatest value, and then bytes, four to a float32, that say where each lies between."""
    ids = b.squeeze(op.input("Ids"), [-1])
    padding = op.attr("padding_idx", -1)
    rows = b.embedding(ids, op.input("W"), padding_idx=padding)
    low, high, packed = b.elements(b.split(rows, [1, 1, -1], rows.tensor.rank - 1))
    levels = b.cast(b.view_dtype(packed, dtype=np.dtype("uint8")), dtype=F32)
    return {"Out": b.add(b.multiply(levels, b.scale(b.subtract(high, low), 1 / 256)), low)}


@handler("tdm_child")
def tdm_child(b: Builder, op: OpReader) -> Outputs:
    """A tree's row is a node's item, layer, parent and children. Node 0 is padding, and item 0 marks an inner node."""
    nodes = op.input("X")
    tree = op.input("TreeInfo")
    count = op.attr("child_nums")
    rows = b.embedding(nodes, tree, padding_idx=0)
    children, first = (b.slice(rows, [3], [3 + each], axes=[rows.tensor.rank - 1]) for each in (count, 1))
    has_children = b.not_equal(first, 0)
    children = b.where(has_children, children, 0)
    items = b.squeeze(b.embedding(children, b.slice(tree, [0], [1], axes=[1])), [-1])
    is_leaf = b.logical_and(has_children, b.not_equal(items, 0))
    dtype = op.dtype(default=2)
    return {"Child": b.cast(children, dtype=dtype), "LeafMask": b.cast(is_leaf, dtype=dtype)}


@handler("c_embedding", ignore=["vocab_size"])
def c_embedding(b: Builder, op: OpReader) -> Outputs:
    """A slice of a table, whose first row is `start_index`. An id that it does not have gives zeros."""
    table = op.input("W")
    rows = b.subtract(b.cast(op.input("Ids"), dtype=I64), op.attr("start_index", 0))
    is_here = b.logical_and(b.greater_equal(rows, 0), b.less_than(rows, dim_of(b, table, 0)))
    return {"Out": b.where(b.unsqueeze(is_here, [-1]), b.embedding(b.where(is_here, rows, 0), table), 0)}
