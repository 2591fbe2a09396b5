"""The CPU's rules for the ops of `fusion/heads.py`."""

from __future__ import annotations

from newir.executor.backends.cpu.library import cpu_rule
from newir.executor.compiler.lowering.site import Extents, Site
from newir.executor.compiler.rules.elementwise import inverse
from newir.executor.compiler.rules.resizing import resized, tables_of
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.attention import emit_attention
from newir.kernels.cpu.resize import resize_argmax


def _in_order_of_user(site: Site, shape: Extents) -> Buffer:
    """If a transposition comes next, as when heads are joined, the result lies so that that one is dense."""
    user = next(iter(site.op.result.users), None)
    order = user.attrs["perm"] if user and user.name == "pd.transpose" else None
    if not order or order[-1] != len(shape) - 1:
        return site.e.empty(shape)
    return site.e.empty([shape[axis] for axis in order]).transposed(inverse(order))


@cpu_rule("fused.attention")
def lower_attention(site: Site, queries: Buffer, keys: Buffer, values: Buffer, *inputs: Buffer) -> Buffer:
    e = site.e
    e.require_equal(queries.shape[-1], keys.shape[-1], "contracted dimensions")
    scores = (*e.broadcast(queries.shape[:-2], keys.shape[:-2]), queries.shape[-2], keys.shape[-2])
    *heads, rows, count = e.broadcast(scores, *[each.shape for each in inputs])
    e.require_equal(count, values.shape[-2], "contracted dimensions")
    out = _in_order_of_user(site, (*e.broadcast(heads, values.shape[:-2]), rows, values.shape[-1]))
    queries = queries.broadcast((*queries.shape[:-2], rows, queries.shape[-1]))
    keys = keys.broadcast((*keys.shape[:-2], count, keys.shape[-1]))
    emit_attention(e, out, [queries, keys, values], inputs, site.attrs["formula"])
    return out


@cpu_rule("fused.resize_argmax")
def lower_resize_argmax(site: Site, x: Buffer, out_size: Extents | None) -> Buffer:
    e = site.e
    resizing = resized(site, x, out_size)
    e.require(sizes.less(0, x.shape[3]), "an empty axis has no extreme")
    out = e.empty((x.shape[0], *resizing.wanted), site.dtype)
    for is_same in e.branches(resizing.is_same):
        if is_same:
            positions = site.library.arg_extreme(e, x, 3, "max", site.dtype)
            site.copy(out, positions.view(out.shape, positions.strides[:3]))
        else:
            tables = tables_of(site, resizing)
            e.launch(resize_argmax, site.dense(x), out, *tables, channels=x.shape[3], taps=tables[0].shape[1])
    return out
