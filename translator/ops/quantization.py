"""Simulated quantisation."""

from collections.abc import Sequence
from typing import Any

from newir.ir.builder import Builder
from newir.ir.core import Value
from newir.ir.ops.quantization import top_level
from newir.translator.reader import OpReader
from newir.translator.table import Attr, Outputs, Row, handler, row
from newir.translator.writer import OpWriter, Written, writer

_SCALED = ("Out", "OutScale")
_STATE = ("OutState", "OutAccum", "OutScale")

for _name in ("fake_dequantize_max_abs", "dequantize_abs_max"):
    row(_name, f"pd.{_name}", x="X", scale="Scale")
row("fake_channel_wise_dequantize_max_abs", "pd.fake_channel_wise_dequantize_max_abs", x="X", scales="Scales")


def _twin(b: Builder, op: OpReader, outputs: Sequence[str], **sources: str | None) -> Outputs:
    """The IR op of the same name. 1.x has no `round_type`, and its vector code rounds halves to even."""
    rounding = Attr("round_type", 2 if op.release == 1 else 1)
    return Row(f"pd.{op.type}", {"x": "X", "round_type": rounding, **sources}, outputs)(b, op)


def _stored_outputs(op: OpReader, *slots: str) -> dict[str, Value]:
    """In test mode Paddle does not write an op's state. Binding each parameter to itself keeps it a constant."""
    named = [slot for slot in slots if op.outputs(slot)]
    return {slot: op.translation.read(op.output(slot).name) for slot in named if op.output(slot).is_stored}


def _linear(b: Builder, name: str, x: Value, scale: Value, *state: Value | None, **attrs: Any) -> dict[str, Value]:
    return dict(zip(("Y", *_STATE), b.call(f"pd.{name}", x, scale, None, *state, **attrs)))


@handler("fake_quantize_abs_max", "fake_quantize_dequantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max")
def abs_max(b: Builder, op: OpReader) -> Outputs:
    return _twin(b, op, _SCALED)


@handler("fake_quantize_moving_average_abs_max", "fake_quantize_dequantize_moving_average_abs_max")
def moving_average(b: Builder, op: OpReader) -> Outputs:
    slots = [*_SCALED, "OutState", "OutAccum"]
    outputs = _twin(b, op, slots, in_scale="InScale", in_accum="InAccum", in_state="InState")
    return {**outputs, **_stored_outputs(op, *_STATE)} if op.attr("is_test", False) else outputs


@handler("fake_quantize_range_abs_max")
def range_abs_max(b: Builder, op: OpReader) -> Outputs:
    outputs = _twin(b, op, [*_SCALED, "OutScales"], in_scale="InScale", iter="Iter")
    return {**outputs, **_stored_outputs(op, "OutScale", "OutScales")}


@handler("fake_channel_wise_quantize_abs_max")
def channel_wise(b: Builder, op: OpReader) -> Outputs:
    """In test mode the op reads its scales from its own output, except in 1.x, which has no such mode."""
    if op.release == 1 or not op.attr("is_test", False):
        return _twin(b, op, _SCALED, is_test=None)
    scale = op.translation.read(op.output("OutScale").name)
    attrs = {"quant_axis": op.attr("quant_axis", 0), "round_type": op.attr("round_type", 1)}
    found = _linear(b, "quantize_linear", op.input("X"), scale, qmax=top_level(op.attr("bit_length", 8)), **attrs)
    return {"Out": found["Y"], "OutScale": scale}


@handler("moving_average_abs_max_scale")
def observer(b: Builder, op: OpReader) -> Outputs:
    """Records the range of a tensor in training, and otherwise does nothing."""
    x = op.input("X")
    accum = op.optional("InAccum")
    state = op.optional("InState")
    rate = op.attr("moving_rate", 0.9)
    if op.attr("is_test", False):
        return {"Out": x, **_stored_outputs(op, *_STATE)}
    attrs = {"quant_axis": -1, "is_test": False, "only_observer": True, "moving_rate": rate}
    return {"Out": x, **_linear(b, "quantize_linear", x, b.constant([0], x.tensor.dtype), accum, state, **attrs)}


@handler("quantize_linear", "dequantize_linear", ignore=["ZeroPoint", "qmin"])
def linear(b: Builder, op: OpReader) -> Outputs:
    """Paddle's kernels never read the zero point. 3.x takes the top level from `qmax`, and has a fixed rate."""
    rate = op.attr("moving_rate", 0.9)
    bit_length = op.attr("bit_length", 8)
    qmax = op.attr("qmax", 127)
    is_test = op.attr("is_test", True)
    outputs = _linear(
        *(b, op.type, op.input("X"), op.input("Scale"), op.optional("InAccum"), op.optional("InState")),
        quant_axis=op.attr("quant_axis", 0),
        bit_length=bit_length,
        qmax=qmax if op.release == 3 else top_level(bit_length),
        round_type=op.attr("round_type", 0),
        is_test=is_test,
        only_observer=op.attr("only_observer", False),
        moving_rate=0.9 if op.release == 3 else rate,
    )
    return outputs | _stored_outputs(op, *_STATE) if is_test or op.type == "dequantize_linear" else outputs


_FAKE = """fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max
    fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max"""


def _is_stateless(op: OpWriter) -> bool:
    return not any(result.users for result in op.results[1:]) and (
        "in_accum" not in op.operation.definition.positions or op.attrs["is_test"]
    )


@writer(*(f"pd.{name}" for name in _FAKE.split()))
def write_fake(b: Builder, op: OpWriter) -> Written:
    """Tools for deployment look for these ops, so they are kept where they can be. Otherwise they decompose."""
    if op.attrs["round_type"] == 2 or not _is_stateless(op):
        return None
    return op.form(
        op.name.removeprefix("pd."), x="X", in_scale="InScale", outputs=_SCALED, ignore=["in_accum", "in_state"]
    )


@writer("pd.quantize_linear", "pd.dequantize_linear")
def write_linear(b: Builder, op: OpWriter) -> Written:
    if op.attrs["round_type"] == 2 or op.attrs["qmax"] != top_level(op.attrs["bit_length"]) or not _is_stateless(op):
        return None
    return op.form(
        op.name.removeprefix("pd."),
        x="X",
        scale="Scale",
        zero_point="ZeroPoint",
        outputs=["Y"],
        operands={"zero_point": b.full_like(op["scale"], 0)},
        ignore=["in_accum", "in_state", "qmin", "qmax"],
    )
