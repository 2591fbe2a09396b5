"""Group and instance norm as means and formulas, which have kernels in any layout and fuse with what follows."""

from __future__ import annotations

from newir.executor.compiler.eligibility import only_first_is_used, takes_float32
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import apply_patterns, pattern
from newir.ir.rules.windows import join_layout, split_layout


@pattern("pd.group_norm", "pd.instance_norm")
def group_statistics_are_means(b: Builder, op: Operation) -> Value | None:
    """Each channel's mean over the pixels comes first. The mean of a group is then that of a few numbers."""
    x, scale, bias = op.operands
    assert x is not None
    if not (takes_float32(op) and only_first_is_used(op)) or op.result.fixed or len(x.tensor.shape or ()) < 3:
        return None
    layout = op.attrs.get("data_format", "NCHW")
    _, channel_axis, pixel_axes = split_layout(range(x.tensor.rank), layout)
    channels = x.tensor.dims[channel_axis]
    if not channels:
        return None
    groups = op.attrs.get("groups", channels)
    along_channels = join_layout(-1, channels, [1] * len(pixel_axes), layout)

    def group_mean(terms: Value) -> Value:
        means = b.mean(terms, pixel_axes, keepdim=True)
        if groups == channels:
            return means
        of_groups = b.mean(b.reshape(means, [-1, groups, channels // groups]), [2], keepdim=True)
        return b.reshape(b.expand(of_groups, [-1, groups, channels // groups]), along_channels)

    centred = b.subtract(x, group_mean(x))
    factor = b.rsqrt(b.add(group_mean(b.square(centred)), op.attrs["epsilon"]))
    out = b.multiply(centred, b.multiply(factor, b.reshape(scale, along_channels)) if scale else factor)
    return b.add(out, b.reshape(bias, along_channels)) if bias else out


def expand_norms(program: Program) -> None:
    apply_patterns(program, [group_statistics_are_means])
