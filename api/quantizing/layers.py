"""The layers of a program that can be quantised, and the ranges of their inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from newir.executor.compiler.eligibility import is_float32
from newir.executor.compiler.fusion.integer_layers import LAYERS
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.passes.dce import dce
from newir.ir.types import F64, Array

_MOST_COVARYING = 2048  # channels; their covariance takes 34 MB


@dataclass(frozen=True)
class Layer:
    """A convolution or a product with a weight. `filter` is that as `[groups, outputs, inputs, taps]` of a group."""

    op: Operation
    filter: Array

    @property
    def name(self) -> str:
        return self.op.result.name or self.op.name

    @property
    def axis(self) -> int:
        """Of the channels, in its input and its result."""
        return 1 if self.op.attrs.get("data_format") == "NCHW" else self.op.inputs[0].tensor.rank - 1

    @property
    def channels(self) -> int:
        return int(self.filter.shape[0] * self.filter.shape[2])

    @property
    def window(self) -> Sequence[int | None]:
        return self.op.inputs[1].tensor.dims[2:] or (1, 1)

    @property
    def source(self) -> tuple[Value, int]:
        """Layers with the same one share a quantiser."""
        return self.op.inputs[0], self.axis

    @property
    def is_depthwise(self) -> bool:
        return bool(self.filter.shape[2] == 1 < self.filter.shape[0])

    @property
    def has_covariance(self) -> bool:
        """Whether that of its input's channels is measured."""
        groups, _, inputs, _ = self.filter.shape
        return bool(groups == 1 and inputs <= _MOST_COVARYING)

    @property
    def is_padded(self) -> bool:
        attrs = self.op.attrs
        if self.op.name == "pd.matmul" or attrs["padding_algorithm"] == "VALID":
            return False
        return bool(self.filter.shape[3] > 1) if attrs["padding_algorithm"] == "SAME" else any(attrs["paddings"])


def is_quantizable(op: Operation) -> bool:
    if op.name not in LAYERS or not is_float32(op.result.type) or op.attrs.get("transpose_x"):
        return False
    x, weights = op.inputs
    rank = 2 if op.name == "pd.matmul" else 4
    has_weight = weights.fixed and bool(weights.tensor.size) and weights.tensor.rank == rank
    return has_weight and not x.fixed and len(x.tensor.shape or ()) >= 2


def layer_of(op: Operation, weights: Array) -> Layer:
    if op.name == "pd.matmul":
        return Layer(op, (weights if op.attrs["transpose_y"] else weights.T)[None, :, :, None])
    groups = op.attrs["groups"]
    return Layer(op, weights.reshape(groups, len(weights) // groups, weights.shape[1], -1))


class Ranges(NamedTuple):
    """Of each channel of a layer's input. `positions` is how many results a channel of the layer had in all."""

    low: Array
    high: Array
    mean: Array
    positions: int
    covariance: Array | None


def fetch_only(program: Program, values: Sequence[Value]) -> None:
    """Make these the program's outputs, in place of its own."""
    for op in program.output_ops:
        op.erase()
    b = Builder(program.block)
    for col, value in enumerate(values):
        b.fetch(value, name=f"output {col}", col=col)
    dce(program)


def measuring_program(program: Program, layers: Sequence[Layer]) -> Program:
    """A copy whose outputs are what `gather_ranges` reads."""
    copies: dict[Value, Value] = {}
    measuring = Program(program.block.clone(copies))
    b = Builder(measuring.block)
    outputs = []
    for layer in layers:
        x = copies[layer.op.inputs[0]]
        others = [axis for axis in range(x.tensor.rank) if axis != layer.axis]
        rows = b.reshape(b.transpose(x, perm=[*others, layer.axis]), [-1, layer.channels])
        outputs += [b.min(rows, [0]), b.max(rows, [0]), b.sum(rows, [0]), b.shape64(rows)]
        outputs.append(b.matmul(rows, rows, transpose_x=True) if layer.has_covariance else b.constant(0.0))
        outputs.append(b.shape64(copies[layer.op.result]))
    fetch_only(measuring, outputs)
    return measuring


@dataclass
class _Totals:
    low: Array = np.inf
    high: Array = -np.inf
    sums: Array = 0.0
    products: Array = 0.0
    rows: int = 0
    positions: int = 0


def gather_ranges(layers: Sequence[Layer], runs: Iterable[Sequence[Array]]) -> list[Ranges]:
    """`runs` are the outputs of the measuring program, for each sample."""
    totals = [_Totals() for _ in layers]
    for outputs in runs:
        measures = iter(outputs)
        for layer, total in zip(layers, totals):
            low, high, sums, (rows, _), products, result_shape = islice(measures, 6)
            total.low = np.minimum(total.low, low)
            total.high = np.maximum(total.high, high)
            total.sums += sums.astype(F64)
            total.products += products.astype(F64)
            total.rows += int(rows)
            total.positions += int(np.delete(result_shape, layer.axis).prod())
    found = []
    for layer, total in zip(layers, totals):
        mean = total.sums / total.rows
        covariance = total.products / total.rows - np.outer(mean, mean) if layer.has_covariance else None
        found.append(Ranges(total.low, total.high, mean, total.positions, covariance))
    return found
