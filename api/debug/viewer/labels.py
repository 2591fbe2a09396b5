"""What the box of an op says, and which colour it has."""

from __future__ import annotations

import enum
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from newir.debug.viewer.shapes import TIMES
from newir.executor.runtime.failures import CHANNELS_LAST, TO_LAST
from newir.ir.core import Operation, Value
from newir.ir.types import TensorType


class Kind(enum.Enum):
    """Each has its name in the legend, and its colour."""

    ENDS = "Input or output", "#ffe0a8"
    PRODUCT = "Convolution or matrix product", "#c3dbff"
    WINDOW = "Pooling, resizing or reduction", "#c4ecd3"
    NORM = "Normalisation", "#d6f0f4"
    ARITHMETIC = "Arithmetic", "#ffffff"
    MOVE = "Reshaping, slicing or joining", "#e7e9ee"
    BOXES = "Boxes and searches", "#ffd2d9"
    CONTROL = "Loop or branch", "#e4d3fb"

    def __init__(self, title: str, colour: str) -> None:
        self.title = title
        self.colour = colour


#: The first pattern that matches an op's name decides.
_KINDS = {
    Kind.ENDS: r"^(data|fetch|shadow_output|set_parameter)$",
    Kind.CONTROL: r"^(if|while|yield)$",
    Kind.PRODUCT: r"conv|matmul|^bmm|^linear$|einsum|rnn|lstm|gru|recurrence|embedding",
    Kind.NORM: r"norm|softmax",
    Kind.WINDOW: r"pool|interp|resize|grid_sample|^(mean|sum|max|min|prod|any|all)$",
    Kind.BOXES: r"nms|box|roi|proposal|topk|argm|sort|decod|beam",
    Kind.MOVE: r"shape|squeeze|flatten|transpose|slice|split|concat|stack|combine|gather|expand|tile|assign|pad|array",
}
_PLAIN = ("add", "multiply", "mul", "scale", "cast", "assign", "reshape")


def kind_of(op: Operation) -> Kind:
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, op.short_name)), Kind.ARITHMETIC)


def title_of(op: Operation, is_fused: bool) -> str:
    """A fused op goes by the op of the file that it was built around."""
    if "name" in op.attrs:
        return str(op.attrs["name"])
    if op.name == "builtin.slice":
        return f"item {op.attrs['index']}"
    if is_fused and op.name.startswith("fused.") and op.location:
        return _file_names(op)[_main_position(op)]
    return op.short_name


def fused_with(op: Operation) -> str:
    """The other ops of the file that a fused op computes."""
    if not (op.location and op.location.fused):
        return ""
    names = _file_names(op)
    del names[_main_position(op)]
    return listed(names)


def _file_names(op: Operation) -> list[str]:
    assert op.location is not None
    pattern = r"^(pd_op\.|elementwise_)|_v2$|_$"
    return [re.sub(pattern, "", re.sub(pattern, "", each.op_type)) for each in op.location.origins]


def _main_position(op: Operation) -> int:
    assert op.location is not None
    positions = [each.position for each in op.location.origins]
    return 0 if op.name == "fused.map" else positions.index(op.location.position)


def listed(names: Iterable[str], most: int = 3) -> str:
    """A few names with their counts, for one line of a box. Plain arithmetic is the first to be left out."""
    counts = Counter(names)
    kept = sorted(counts, key=_PLAIN.__contains__)[:most]
    text = ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items() if name in kept)
    return text if len(kept) == len(counts) else f"{text}, \N{HORIZONTAL ELLIPSIS}"


def settings_of(op: Operation) -> str:
    """The window, the stride and the like: what tells one layer from another of its type."""
    name = op.short_name
    attrs = op.attrs
    words = []
    if "conv" in name and (shape := attrs.get("filter") or _operand_shape(op, "filter")):
        words.append(_sides(shape[2:]))
    elif "pool" in name:
        if attrs.get("global_pooling"):
            return f"global {attrs['pooling_type']}"
        window = attrs.get("window") or _contents(op, "kernel_size")
        size = _sides(window) if window else ""
        if attrs.get("adaptive"):
            return f"{attrs.get('pooling_type', 'max')} to {size or 'a given size'}"
        words += [attrs.get("pooling_type", ""), size]
    elif name == "transpose":
        return ", ".join(map(str, attrs["perm"]))
    elif name in ("concat", "split", "split_with_num") and (axis := _contents(op, "axis")):
        is_channels_last = (op.result.name or "").endswith(CHANNELS_LAST)
        return f"axis {TO_LAST[axis[0]] if is_channels_last else axis[0]}"
    elif name == "rnn":
        return f"{'bidirectional ' * attrs['is_bidirec']}{attrs['mode']}"
    if words:
        words += [_unless_one("stride", attrs.get("strides")), _unless_one("dilation", attrs.get("dilations"))]
        is_depthwise = "depthwise" in (op.location.op_type if op.location else name)
        words.append("" if is_depthwise else _unless_one("groups", [attrs.get("groups", 1)]))
    return " ".join(filter(None, words))


def _sides(sizes: Iterable[object]) -> str:
    return TIMES.join("?" if size is None else str(size) for size in sizes)


def _unless_one(word: str, values: Sequence[int] | None) -> str:
    if not values or set(values) == {1}:
        return ""
    return f"{word} {values[0] if len(set(values)) == 1 else _sides(values)}"


def _operand(op: Operation, name: str) -> TensorType | None:
    value: Value | None = op.optional(name) if name in op.definition.positions else None
    return value.type if value and isinstance(value.type, TensorType) else None


def _operand_shape(op: Operation, name: str) -> Sequence[int | None] | None:
    operand = _operand(op, name)
    return operand.shape if operand else None


def _contents(op: Operation, name: str) -> Sequence[int] | None:
    operand = _operand(op, name)
    return operand.contents if operand else None
