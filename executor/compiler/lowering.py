"""Lower to the kernel dialect: each op names its kernel and that kernel's key, and each value has a place."""

from __future__ import annotations

from typing import TypeAlias

from newir.executor.backends.cpu.selection import select_kernels
from newir.executor.compiler.fusion.ops import IMAGE_OPS
from newir.ir.core import Kernel, Operation, Program
from newir.ir.ops.builtin import INPUT_OPS
from newir.ir.ops.copies import COPIES
from newir.ir.runtime.transfer import HOST
from newir.ir.types import DTYPE_NAMES, TensorType, placed

#: The device of each op that is not on the program's, and the name of each tuned kernel.
_Choices: TypeAlias = tuple[dict[Operation, str], dict[Operation, str]]


def lower(program: Program, device: str, *, native: bool = False) -> Program:
    """A kernel's name says what runs the op.

    native:    a generated kernel.
    plan:      shape arithmetic, done once for each set of input shapes.
    once:      arithmetic on weights and constants, done once.
    cuda:      generated CUDA, or cuBLAS.
    reference: the op's own reference, on NumPy or CuPy.
    executor:  the interpreter itself.
    """
    program = program.clone()
    backends, chosen = _for_cpu(program, native) if device == HOST else _for_gpu(program, device, native)
    for op in program.walk():
        name = chosen.get(op) or f"{_family(op)}.{op.short_name}"
        op.kernel = Kernel(name, backends.get(op, device), _layout(op), _dtype(op))
    return program


def _for_cpu(program: Program, native: bool) -> _Choices:
    chosen = select_kernels(program) if native else {}
    for op in program.walk():
        for value in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
            value.type = placed(value.type, HOST)
    return {}, chosen


def _for_gpu(program: Program, device: str, native: bool) -> _Choices:
    from newir.executor.backends.gpu.copies import place_values
    from newir.executor.backends.gpu.table import kernel_for

    places = place_values(program, device)
    computing = [op for op in program.walk() if op.results and not op.regions and op.name not in INPUT_OPS]
    backends = {op: HOST for op in computing if places[op.result] == HOST}
    backends |= {op: HOST for op in program.walk() if op.definition.host}
    on_card = [op for op in computing if native and op not in backends and not op.result.fixed]
    return backends, {op: f"cuda.{kernel.label}" for op in on_card if (kernel := kernel_for(op))}


def _family(op: Operation) -> str:
    if op.is_fixed:
        return "once"
    has_meaning = (op.definition.compute or op.definition.expand) and op.definition not in COPIES
    return "reference" if has_meaning else "executor"


def _layout(op: Operation) -> str:
    return "NHWC" if op.name in IMAGE_OPS else str(op.attrs.get("data_format", "any"))


def _dtype(op: Operation) -> str:
    """That of the first tensor operand, or else of the result."""
    types = [value.type for value in (*op.inputs, *op.results) if isinstance(value.type, TensorType)]
    return "any" if not types or types[0].dtype is None else DTYPE_NAMES[types[0].dtype]
