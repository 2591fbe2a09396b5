"""Read an op of the dialect `onednn_op`, which Paddle's optimiser writes, as the `pd_op` of the same name.

It has the same operands and results, and some attributes more. Those are dropped here where they change nothing. One
with any other value is left for the op's rule, which handles it or refuses it.
"""

from __future__ import annotations

from typing import Any

DIALECT = "onednn_op"

#: The values at which each attribute changes nothing, on any op.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "mkldnn_data_type": ("float32", ""),
    "onednn_data_type": ("float32", ""),
    "use_quantizer": (False, True),  # a request to a later pass
    "force_fp32_output": (False, True),  # the output of a float op is float anyway
    "fuse_with_relu": (False,),
    "fuse_relu": (False,),
    "fuse_activation": ("",),
    "fuse_alpha": (0,),
    "fuse_beta": (0,),
    "fused_output_scale": (1,),
    "fused_reshape2_shape": ([],),
    "scale_in": (1,),
    "scale_x": (1,),
    "scale_y": (1,),
    "scale_out": (1,),
    "scale_weights": ([1],),
}
#: The same for an attribute of one op, whose name means something on other ops.
_NEUTRAL_ON: dict[tuple[str, str], tuple[Any, ...]] = {
    ("relu6", "threshold"): (6,),
    ("swish", "beta"): (1,),
    ("fused_conv2d", "scale_in_eltwise"): (1,),
    ("fused_conv3d", "scale_in_eltwise"): (1,),
    **{(name, "data_format"): ("AnyLayout", "NCHW") for name in ("softmax", "transpose", "pad", "expand")},
}
#: The ranges that the optimiser notes where it removes a pair of quantising ops.
_RANGES = ("inputs_index", "inputs_scale")
#: The only ops of the dialect for which `is_test` is more than a hint to oneDNN.
_READ_IS_TEST = ("batch_norm",)


def plain_attributes(name: str, attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes of `onednn_op.name` without those that change nothing."""
    name = name.removesuffix("_")

    def is_neutral(attribute: str, value: Any) -> bool:
        if attribute in _RANGES:
            return True
        if attribute == "is_test":
            return name not in _READ_IS_TEST
        return value in _NEUTRAL_ON.get((name, attribute), _NEUTRAL.get(attribute, ()))

    return {attribute: value for attribute, value in attrs.items() if not is_neutral(attribute, value)}
