"""Write a program's layers as Paddle's `quantize_linear` and `dequantize_linear`, with int8 weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import count

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Program, Value
from newir.ir.passes.dce import dce
from newir.ir.rewriter import replace_op
from newir.ir.types import F32, Array
from newir.quantizing.layers import Layer, Ranges
from newir.quantizing.rounding import TOP
from newir.quantizing.scales import input_grid, quantized_weights


class Rewriter:
    """Makes copies of `program` with some layers quantised. `parameters` has the new ones that those read."""

    def __init__(self, program: Program, layers: Sequence[Layer], ranges: Sequence[Ranges], taken: Iterable[str]):
        self._program = program
        self._layers = layers
        self._taken = {*taken, *(spec.name for spec in (*program.inputs, *program.outputs))}
        self.parameters: dict[str, Array] = {}
        self._names: dict[tuple[int, str], str] = {}
        readers = defaultdict(list)
        for index, layer in enumerate(layers):
            readers[layer.source].append(index)
        #: For each layer, the first that reads the same tensor.
        self._firsts = [readers[layer.source][0] for layer in layers]
        grids = {
            first: input_grid([layers[first], *(layers[index] for index in others)], ranges[first])
            for first, *others in readers.values()
        }
        self._grids = [grids[first] for first in self._firsts]
        self._weights = [*map(quantized_weights, layers, self._grids, ranges)]
        #: The extra inputs of the switched program, one for each layer.
        self.switches = [self._unique("switch") for _ in layers]

    def quantized(self, chosen: Collection[int]) -> Program:
        return self._rewritten(sorted(chosen), is_switched=False)

    def switched(self) -> Program:
        """Each layer is computed both ways, and its switch, 0 or 1, picks the float result or the quantised one.

        So one compiled program shows what any set of quantised layers would give.
        """
        return self._rewritten(range(len(self._layers)), is_switched=True)

    def _rewritten(self, chosen: Iterable[int], is_switched: bool) -> Program:
        copies: dict[Value, Value] = {}
        program = Program(self._program.block.clone(copies))
        inputs: dict[int, Value] = {}
        for index in chosen:
            op = copies[self._layers[index].op.result].producer()
            assert op is not None
            b = Builder(program.block, op, op.location)
            first = self._firsts[index]
            if first not in inputs:
                inputs[first] = self._quantized_input(b, first, op.inputs[0])
            sums = b.create(op.definition, [inputs[first], self._dequantized_weights(b, index)], dict(op.attrs)).result
            result = b.add(sums, self._by_channel(b, index, "bias", self._weights[index].bias))
            if is_switched:
                exact = b.create(op.definition, op.operands, dict(op.attrs)).result
                switch = b.data(name=self.switches[index], shape=(), dtype=F32)
                result = b.add(exact, b.multiply(b.subtract(result, exact), switch))
            replace_op(op, [result])
        dce(program)
        return program

    def _quantized_input(self, b: Builder, index: int, x: Value) -> Value:
        """It is stretched to the levels themselves, so the quantiser only rounds and clips."""
        centre, step = self._grids[index]
        x = b.multiply(x, self._by_channel(b, index, "stretch", 1 / step))
        if centre.any():
            x = b.add(x, self._by_channel(b, index, "shift", -centre / step))
        scale = self._parameter(b, index, "input_scale", np.array([TOP], F32))
        levels = b.call("pd.quantize_linear", x, scale, quant_axis=-1)[0]
        rounded: Value = b.call("pd.dequantize_linear", levels, scale, quant_axis=-1)[0]
        return rounded

    def _dequantized_weights(self, b: Builder, index: int) -> Value:
        op = self._layers[index].op
        levels, scale, _ = self._weights[index]
        axis = int(op.name == "pd.matmul" and not op.attrs["transpose_y"])
        stored = levels[0, :, :, 0].T if axis else levels.reshape(op.inputs[1].tensor.dims)
        operands = self._parameter(b, index, "levels", stored), self._parameter(b, index, "scale", scale)
        weights: Value = b.call("pd.dequantize_linear", *operands, quant_axis=axis)[0]
        return weights

    def _by_channel(self, b: Builder, index: int, role: str, vector: Array) -> Value:
        layer = self._layers[index]
        trailing = layer.op.inputs[0].tensor.rank - 1 - layer.axis
        return self._parameter(b, index, role, vector.reshape(-1, *[1] * trailing))

    def _parameter(self, b: Builder, index: int, role: str, array: Array) -> Value:
        if (index, role) not in self._names:
            name = self._names[index, role] = self._unique(f"{self._layers[index].name}.{role}")
            self.parameters[name] = np.ascontiguousarray(array)
        return b.frozen_parameter(name=self._names[index, role], shape=array.shape, dtype=array.dtype)

    def _unique(self, hint: str) -> str:
        candidates = (f"{hint}_{number}" if number else hint for number in count())
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name
