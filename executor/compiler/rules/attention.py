"""The shapes and checks of `fused.attention`, for each device's rule."""

from __future__ import annotations

from collections.abc import Sequence

from newir.executor.compiler.lowering.site import Extents, Site
from newir.executor.compiler.rules.elementwise import inverse
from newir.kernels.buffer import Buffer


def _in_order_of_user(site: Site, shape: Extents) -> Buffer:
    """If a transposition comes next, as when heads are joined, the result lies so that that one is dense."""
    user = next(iter(site.op.result.users), None)
    order = user.attrs["perm"] if user and user.name == "pd.transpose" else None
    if not order or order[-1] != len(shape) - 1:
        return site.e.empty(shape)
    return site.e.empty([shape[axis] for axis in order]).transposed(inverse(order))


def attention_buffers(
    site: Site, queries: Buffer, keys: Buffer, values: Buffer, inputs: Sequence[Buffer]
) -> tuple[Buffer, list[Buffer]]:
    """The result, and the queries, keys and values, with as many rows as the formula's inputs broadcast them to."""
    e = site.e
    e.require_equal(queries.shape[-1], keys.shape[-1], "contracted dimensions")
    scores = (*e.broadcast(queries.shape[:-2], keys.shape[:-2]), queries.shape[-2], keys.shape[-2])
    *heads, rows, count = e.broadcast(scores, *[each.shape for each in inputs])
    e.require_equal(count, values.shape[-2], "contracted dimensions")
    out = _in_order_of_user(site, (*e.broadcast(heads, values.shape[:-2]), rows, values.shape[-1]))
    queries = queries.broadcast((*queries.shape[:-2], rows, queries.shape[-1]))
    keys = keys.broadcast((*keys.shape[:-2], count, keys.shape[-1]))
    return out, [queries, keys, values]
