"""Interpolation to another size."""

from typing import Any

from newir.ir.builder import Builder
from newir.ir.rules.windows import split_layout
from newir.ir.types import I32
from newir.support.errors import require
from newir.translator.reader import OpReader
from newir.translator.table import Outputs, handler
from newir.translator.writer import OpWriter, Written, refuse, writer

_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")


@handler(*(f"{method}_interp{suffix}" for method in _METHODS for suffix in ("", "_v2")))
def interpolate(b: Builder, op: OpReader) -> Outputs:
    """These ops share one kernel, which goes by `interp_method` and not by the op's name."""
    method = op.attr("interp_method", "bilinear")
    is_v1 = not op.type.endswith("_v2")
    require(method in _METHODS, f"interp_method must be one of {', '.join(_METHODS)}, got {method!r}")
    scale = op.attr("scale", [])
    if isinstance(scale, (int, float)):  # v1 has one scale, which is 0 or -1 when unused
        scale = [scale] if scale > 0 else []
    layout = op.attr("data_layout", "NCHW").upper()
    arithmetic: dict[str, Any] = {"float32_scale": True, "centre_single": False, "ratio_from_sizes": is_v1}
    out = b.call(
        f"pd.{method}_interp",
        *(op.input("X"), op.optional("OutSize"), op.inputs("SizeTensor") or None, op.optional("Scale")),
        **{name: op.attr(name, 0) for name in ("out_d", "out_h", "out_w")},
        data_format="NHWC" if layout == "ANYLAYOUT" else layout,  # unlike convolutions
        scale=scale,
        align_corners=op.attr("align_corners", True),
        align_mode=op.attr("align_mode", 1),
        **(arithmetic if op.release < 3 else {}),
    )
    return {"Out": out}


@writer(*(f"pd.{method}_interp" for method in _METHODS))
def write_interpolation(b: Builder, op: OpWriter) -> Written:
    """3.x multiplies by the scale in double precision, which gives the same size if the scale has few digits."""
    attrs = op.attrs
    size = op.optional("out_size")
    sizes = op.optional("size_tensor")
    scale = op.attrs["scale"]
    is_exact = not op.optional("scale_tensor") and all((each * 256).is_integer() for each in scale)
    refuse(not (size or sizes or attrs["float32_scale"] or is_exact), "scale in double precision")
    extents = split_layout(op.results[0].tensor.dims, attrs["data_format"])[2] if op.results[0].tensor.shape else ()
    refuse(attrs["centre_single"] and not attrs["align_corners"] and 1 in extents, "centred output of one pixel")
    is_v1 = attrs["ratio_from_sizes"]
    refuse(is_v1 and len(set(scale)) > 1, "scale for each axis in the first version of the op")
    return op.form(
        op.name.removeprefix("pd.") + ("" if is_v1 else "_v2"),
        x="X",
        out_size="OutSize",
        size_tensor="SizeTensor",
        scale_tensor="Scale",
        data_format="data_layout",
        operands={
            "out_size": size and b.cast(size, dtype=I32),
            "size_tensor": sizes and [b.reshape(b.cast(each, dtype=I32), [1]) for each in op.elements(sizes)],
        },
        given={"scale": scale[0] if scale else 0.0} if is_v1 else {},
        ignore=["float32_scale", "ratio_from_sizes", "centre_single"],
    )
