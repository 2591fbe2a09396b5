"""Run an op on its tuned GPU kernel. At batch 1 the card waits for Python, so a call does as little as it can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from newir.executor.backends.gpu.table import KERNELS, Site
from newir.executor.runtime.recent import Recent
from newir.ir.core import Operation
from newir.ir.runtime.reference import host_value, operand_type
from newir.ir.signature import Xp
from newir.ir.types import F32, Array, ListType, TensorType
from newir.kernels.gpu.plan import Plan, Planner
from newir.support.errors import require

_PLANS = 32  # sets of shapes


class Tuned:
    """Called as a `Reference` is, and gives the first result. It serves one card.

    The type rule runs, and the launches are planned, once for each set of the operands' shapes and strides.
    """

    __slots__ = ("_data", "_host", "_lists", "_op", "_plans", "_slots", "_xp")

    def __init__(self, op: Operation, xp: Xp) -> None:
        self._op, self._xp, self._slots = op, xp, op.definition.slots(len(op.operands))
        given = {index: value for index, value in enumerate(op.operands) if value}
        self._host = [index for index in given if self._slots[index].kind.host]
        self._lists = [index for index in given if isinstance(given[index].type, ListType)]
        self._data = [index for index in given if index not in self._host + self._lists]
        self._plans: Recent[Any, Plan] = Recent(_PLANS)

    def __call__(self, operands: Sequence[Any]) -> list[Array]:
        arrays = [operands[index] for index in self._data]
        for index in self._lists:
            arrays += operands[index]
        key = tuple([(array.shape, array.strides) for array in arrays])
        for index in self._host:
            key += ((operands[index].shape, operands[index].tobytes()),)
        if (plan := self._plans.get(key)) is None:
            plan = self._plans.add(key, self._plan(operands, arrays))
        return [plan.run(arrays)]

    def _plan(self, operands: Sequence[Any], arrays: Sequence[Array]) -> Plan:
        op, pairs = self._op, list(zip(self._slots, operands))
        result = op.definition.infer([operand_type(*pair) for pair in pairs], op.attrs)[0]
        require(all(array.dtype == F32 for array in arrays), "this kernel takes only float32")
        assert isinstance(result, TensorType)
        p, shape = Planner(self._xp, arrays), tuple(extent or 0 for extent in result.dims)
        views = iter(p.operands)
        buffers: dict[int, Any] = {index: next(views) for index in self._data}
        buffers |= {index: [next(views) for _ in operands[index]] for index in self._lists}
        given = [buffers.get(index) or host_value(*pair) for index, pair in enumerate(pairs)]
        return p.finish(KERNELS[op.name].plan(Site(p, op.attrs, shape), *given).view(shape))
