"""Decide which ops run on generated kernels, and which are shape arithmetic that planning does."""

from __future__ import annotations

from newir.executor.backends.cpu.table import NATIVE
from newir.executor.compiler.eligibility import host_operands, is_float32
from newir.ir.core import Operation, Program, Value
from newir.ir.types import MAX_KNOWN, ListType, TensorType, Type

SHAPE_OPS = ("pd.shape", "pd.shape64")
_FROM_SIZES = ("pd.grid_boxes",)  # slow to compute, and small enough for each plan to keep


def _is_small(type_: Type) -> bool:
    if isinstance(type_, ListType):
        return type_.elements is not None and all(map(_is_small, type_.elements))
    return isinstance(type_, TensorType) and type_.size is not None and type_.size <= MAX_KNOWN


def select_kernels(program: Program) -> dict[Operation, str]:
    """The kernel's name for each op that a stretch runs."""
    chosen: dict[Operation, str] = {}
    sizes: set[Value] = set()  # these change only when shapes do, so a plan may depend on them
    for op in program.walk():
        if not op.results or op.result.fixed:
            continue
        if op.name in SHAPE_OPS:
            sizes.add(op.result)
            if is_float32(op.inputs[0].type):
                chosen[op] = "plan.shape"
        elif _is_shape_arithmetic(op, sizes):
            sizes.update(op.results)
            chosen[op] = f"plan.{op.short_name}"
        elif op.name in _FROM_SIZES and _are_known(op.inputs, sizes) and is_float32(op.result.type):
            chosen[op] = f"plan.{op.short_name}"
        elif _has_kernel(op, sizes):
            chosen[op] = f"native.{NATIVE[op.name].label or op.attrs.get('algorithm') or op.short_name}"
    _drop_lone_views(chosen)
    return chosen


def _are_known(values: list[Value], sizes: set[Value]) -> bool:
    """Whether planning has their contents."""
    return all(value.fixed or value in sizes for value in values)


def _is_shape_arithmetic(op: Operation, sizes: set[Value]) -> bool:
    if not (op.definition.pure and op.definition.compute and _are_known(op.inputs, sizes)):
        return False
    return all(_is_small(value.type) for value in (*op.inputs, *op.results))


def _has_kernel(op: Operation, sizes: set[Value]) -> bool:
    if op.name.startswith("fused."):  # it has no other kernel; a size that comes from data makes a plan of its own
        return op.name in NATIVE
    if op.name not in NATIVE or not is_float32(op.result.type):
        return False
    data = op.inputs if op.definition.variadic else op.inputs[:1]
    is_plannable = _are_known(host_operands(op), sizes)
    return is_plannable and all(is_float32(value.type) for value in data) and NATIVE[op.name].accepts(op)


def _drop_lone_views(chosen: dict[Operation, str]) -> None:
    """NumPy makes a view for nothing, where a stretch would copy it out. So keep only views that feed a kernel."""
    for op in reversed(list(chosen)):
        if chosen[op].startswith("native.") and NATIVE[op.name].is_view:
            source = op.inputs[0].producer()
            is_fed = op.name == "pd.transpose" and source in chosen  # and this copy is one that NumPy does slowly
            if not is_fed and not any(user in chosen for user in op.result.users):
                del chosen[op]
