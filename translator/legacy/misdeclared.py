"""The parameters that Paddle's own tools save with another type than their graph declares. Nothing else may differ.

Its quantisers, with `onnx_format=True`, turn a weight into int8 and leave its declaration as float32. They also save a
single scale with no axis where [1] is declared, and one for each channel as [1, C] where [C] is.

Its inference optimiser gives no type to the padded weight that it makes for an `fc`, which then reads as a bool scalar.
It declares the last axis of the stacked weights and biases of a `multihead_matmul` as 3, whatever their width.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from newir.ir.types import F32, TensorType
from newir.translator.legacy.program import LegacyProgram

_LINEAR_OPS = ("quantize_linear", "dequantize_linear")
_UNTYPED = TensorType(np.dtype(bool), ())


def other_types(program: LegacyProgram) -> dict[str, list[TensorType]]:
    """For each such parameter, the types that its record may have besides the declared one."""
    if not any(op.type in (*_LINEAR_OPS, "fc", "multihead_matmul") for op in program.ops()):
        return {}
    uses = defaultdict(set)
    for op in program.ops():
        for slot, names in op.inputs.items():
            for name in names:
                uses[name].add((op.type, slot))
    return {name: _saved_as(var.type, uses[name]) for name, var in program.stored.items() if uses[name]}


def _saved_as(declared: TensorType, uses: set[tuple[str, str]]) -> list[TensorType]:
    """`uses` has the type and the slot of each op that reads the parameter."""
    if declared == _UNTYPED and uses == {("fc", "W")}:
        return [TensorType(F32, (None, None))]
    if declared.dtype != F32:
        return []
    if uses <= {("multihead_matmul", "W"), ("multihead_matmul", "Bias")} and declared.dims[-2:] == (3, 3):
        return [declared.with_shape((*declared.dims[:-1], None))]
    if uses == {("dequantize_linear", "X")}:
        return [declared.with_dtype(np.dtype("int8"))]
    if uses <= {(op_type, "Scale") for op_type in _LINEAR_OPS} and declared.rank == 1:
        by_channel = declared.with_shape((1, *declared.dims))
        return [declared.with_shape(()), by_channel] if declared.dims == (1,) else [by_channel]
    return []
