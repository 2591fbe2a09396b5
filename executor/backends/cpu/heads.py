"""The CPU's rules for the ops of `fusion/heads.py`."""

from __future__ import annotations

from newir.executor.backends.cpu.library import cpu_rule
from newir.executor.compiler.lowering.site import Extents, Site
from newir.executor.compiler.rules.attention import attention_buffers
from newir.executor.compiler.rules.resizing import resized, tables_of
from newir.kernels import sizes
from newir.kernels.buffer import Buffer
from newir.kernels.cpu.attention import emit_attention
from newir.kernels.cpu.resize import resize_argmax
from newir.support.errors import require


@cpu_rule("fused.attention")
def lower_attention(site: Site, queries: Buffer, keys: Buffer, values: Buffer, *inputs: Buffer) -> Buffer:
    require(site.attrs["dot"] == "f32", f"a CPU cannot multiply {site.attrs['dot']}")
    out, operands = attention_buffers(site, queries, keys, values, inputs)
    emit_attention(site.e, out, operands, inputs, site.attrs["formula"])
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
