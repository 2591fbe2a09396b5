"""Recognise a plain op into which Paddle's oneDNN passes have fused its neighbours.

Since 2.5 most such ops get a type of their own, as `fused_conv2d`. Before that they kept their type and gained the same
attributes and inputs. Only oneDNN's kernels read those, so on an op that is not marked for oneDNN they stay refused.
"""

from __future__ import annotations

from newir.translator.legacy.program import LegacyOp
from newir.translator.table import Entry

_FUSED_ATTRIBUTES = frozenset(
    """fuse_activation fuse_with_relu fused_output_scale fused_squeeze2_axes fused_unsqueeze2_axes fused_reshape2_shape
    fused_reshape_X fused_reshape_Y fused_reshape_Out""".split()  # noqa: SIM905
)


def fused_entry(op: LegacyOp) -> Entry | None:
    """The translation of a plain op together with what is fused into it. None if nothing is."""
    # Only passes write `fc`, and in JSON it has no mark.
    if not (op.attrs.get("use_mkldnn") or op.attrs.get("use_onednn") or op.type == "fc"):
        return None
    has_input = op.inputs.get("ResidualData") or ("conv" in op.type and op.inputs.get("Bias"))
    if not has_input and not any(op.attrs[name] for name in _FUSED_ATTRIBUTES & op.attrs.keys()):
        return None
    from newir.translator.ops.onednn import FUSED_FORMS

    return FUSED_FORMS.get(op.type)
