"""What Paddle 2.6.2 demands of an op in a file, beyond what newir needs to read it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.types import I32
from newir.translator.legacy.program_desc import Typed
from newir.translator.writer import Form, refuse

VERSION = 2_006_002

# Paddle does not convert an attribute to the type that it wants. These differ from what the Python value suggests,
# or may be empty lists.
_FIELDS = {
    "l": """assert.summarize eye.num_rows eye.num_columns fill_diagonal_tensor.offset lookup_table_v2.padding_idx
        lookup_table.padding_idx nll_loss.ignore_index as_strided.offset histogram.bins arg_max.axis arg_min.axis""",
    "longs": """empty.shape fill_constant.shape assign_value.int64_values reduce_all.dim reduce_any.dim
        reduce_amax.dim reduce_amin.dim as_strided.dims as_strided.stride roll.shifts roll.axis randint.shape
        gaussian_random.shape uniform_random.shape set_value.axes set_value.starts set_value.ends set_value.steps
        set_value.decrease_axes set_value.none_axes set_value.shape""",
    "i": "histogram.min histogram.max",
    "f": """fill_any_like.value fill_constant.value pad.pad_value dropout.dropout_prob clip.min clip.max scale.scale
        uniform_random.min uniform_random.max""",
    "floats": """assign_value.fp32_values prior_box.min_sizes prior_box.max_sizes prior_box.aspect_ratios
        prior_box.variances density_prior_box.variances density_prior_box.fixed_sizes density_prior_box.fixed_ratios
        anchor_generator.anchor_sizes anchor_generator.aspect_ratios anchor_generator.variances
        anchor_generator.stride box_coder.variance nearest_interp_v2.scale linear_interp_v2.scale
        bilinear_interp_v2.scale trilinear_interp_v2.scale bicubic_interp_v2.scale""",
    "float64s": "assign_value.fp64_values",
    "scalars": "set_value.values",
}
_FIELD_OF = {attribute: field for field, attributes in _FIELDS.items() for attribute in attributes.split()}

# Attributes of later releases, with the values at which they change nothing. 2.6.2 would ignore any other.
_LATER: Mapping[str, Any] = {
    "cumprod.exclusive": False,
    "cumprod.reverse": False,
    "histogram.density": False,
    "argsort.stable": False,
    "max_pool2d_with_index.ceil_mode": False,
    "max_pool3d_with_index.ceil_mode": False,
}

# Outputs that newir does not compute, and that Paddle wants a variable for.
_SCRATCH = {
    **dict.fromkeys(("reshape2", "transpose2", "flatten_contiguous_range", "squeeze2", "unsqueeze2"), ("XShape",)),
    "batch_norm": ("ReserveSpace",),
    "rrelu": ("Noise",),
    "einsum": ("InnerCache", "XShape"),
}

# Ops that have a row, and that 2.6.2 lacks or cannot run in a program.
_ABSENT = frozenset({"space_to_depth", "as_strided"})

# Inputs that must be int32.
_INT32_SLOTS = frozenset(
    """logspace.Num linspace.Num unpool.Indices unpool3d.Indices roi_align.RoisNum roi_pool.RoisNum psroi_pool.RoisNum
    multiclass_nms3.RoisNum distribute_fpn_proposals.RoisNum select_input.Mask""".split()  # noqa: SIM905
)

_INT32 = 2**31 - 1


def conform(b: Builder, form: Form) -> Form:
    refuse(form.type in _ABSENT, f"op {form.type}")
    inputs = {
        slot: b.cast(value, dtype=I32) if value and f"{form.type}.{slot}" in _INT32_SLOTS else value
        for slot, value in form.inputs.items()
    }
    attrs: dict[str, Any] = {}
    for name, value in form.attrs.items():
        key = f"{form.type.removesuffix('_grad')}.{name}"
        if key in _LATER:
            refuse(value != _LATER[key], f"{name} = {value!r} in {form.type}")
        elif isinstance(value, Value):
            attrs[name] = value
        elif key in _FIELD_OF:
            attrs[name] = _typed(_FIELD_OF[key], value)
        elif isinstance(value, (list, tuple)):
            attrs[name] = [_narrowed(item) if name in ("starts", "ends", "strides") else item for item in value]
        else:
            attrs[name] = value
    scratch = [slot for slot in _SCRATCH.get(form.type, ()) if slot not in form.outputs]
    return form._replace(inputs=inputs, attrs=attrs, outputs=[*form.outputs, *scratch])


def _typed(field: str, value: Any) -> Typed:
    if field in ("i", "l"):
        refuse(value != int(value), f"fractions where {value} is")
        value = int(value)
    return Typed(field, float(value) if field == "f" else value)


def _narrowed(bound: int) -> int:
    """Paddle 3 slices "to the end" with the largest int64."""
    return max(-_INT32, min(bound, _INT32))
