"""Run a large op of eager mode, and its gradient, on generated kernels.

The choice depends only on the op and its operands' shapes, so a call always gives the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from newir.executor.compiler.eligibility import formula_of
from newir.executor.options import CompileOptions
from newir.executor.pairs import CompiledProgram
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.formulas import cost
from newir.ir.runtime.transfer import HOST
from newir.ir.types import F32, Array, TensorType

#: Of an op's first operand or its result. Compiling takes about 100 ms, and a reference of this size a few, so a
#: smaller op would need hundreds of calls to repay it. Weights do not count: BLAS is as fast on a large filter.
_LEAST_ELEMENTS = 200_000
_LEAST_COST = 12  # instructions; NumPy runs a shorter formula as fast as memory allows

#: Those whose references make several passes over memory. Products are not among them, since BLAS runs those.
_LAYERS = frozenset(
    f"pd.{name}"
    for name in """batch_norm bicubic_interp bilinear_interp conv2d conv2d_transpose depthwise_conv2d grid_sample
    group_norm instance_norm layer_norm log_softmax nearest_interp pool2d softmax""".split()  # noqa: SIM905
)


def is_large(op: Operation, device: str) -> bool:
    """Whether compiling an op is likely to save more time than it takes."""
    types = [value.type for value in (*op.inputs, *op.results)]
    tensors = [type_ for type_ in types if isinstance(type_, TensorType)]
    if device != HOST or len(tensors) < len(types) or not op.results or op.result.tensor.dtype != F32:
        return False
    if max(tensors[0].size or 0, op.result.tensor.size or 0) < _LEAST_ELEMENTS:
        return False
    elementwise = formula_of(op)
    return op.name in _LAYERS or (elementwise is not None and cost(elementwise.formula) >= _LEAST_COST)


class Compiled:
    """Some ops, copied into a program of their own and compiled."""

    def __init__(self, ops: Sequence[Operation], results: Sequence[Value]) -> None:
        program = Program()
        self._builder = Builder(program.block)
        self._copies: dict[Value, Value] = {}
        self._inputs: dict[str, Value] = {}
        for op in ops:
            self._copy(op)
        self._results = [value for value in dict.fromkeys(results) if value.owner in ops]
        for column, value in enumerate(self._results):
            self._builder.fetch(self._copies[value], name=f"result.{column}", col=column)
        self._compiled = CompiledProgram(program, CompileOptions())

    def _copy(self, op: Operation) -> None:
        operands = [None if value is None else self._operand(value) for value in op.operands]
        self._copies.update(zip(op.results, self._builder.create(op.definition, operands, dict(op.attrs)).results))

    def _operand(self, value: Value) -> Value:
        """What comes from outside is an input, unless it is a constant."""
        if value not in self._copies:
            if constant := value.producer("builtin.constant"):
                self._copy(constant)
            else:
                name = f"operand.{len(self._inputs)}"
                self._inputs[name] = value
                self._copies[value] = self._builder.data(name=name, shape=value.tensor.shape, dtype=value.tensor.dtype)
        return self._copies[value]

    def run(self, values: dict[Value | None, Array]) -> dict[Value | None, Array]:
        """Read the inputs from `values`, and add the results to it."""
        feeds = {name: values[value] for name, value in self._inputs.items()}
        values.update(zip(self._results, self._compiled.run(feeds, HOST)))
        return values
