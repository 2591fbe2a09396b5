"""`max-autotune`: time each layer's algorithms and tiles at the shapes of a real run, and remember the winners."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from newir.executor.compiler.fusion.ops import filter_of
from newir.executor.compiler.pipeline import lower
from newir.executor.runtime.failures import real_size
from newir.executor.runtime.frame import Frame
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.probe import Probe
from newir.executor.runtime.results import Deliver
from newir.executor.runtime.store import ParameterStore
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.formulas import IDENTITY
from newir.ir.rewriter import replace_op
from newir.ir.schema import OPS
from newir.ir.types import Array
from newir.kernels.buffer import aligned_zeros
from newir.kernels.cpu import cache, jit
from newir.kernels.cpu.convolution import packed_size, packed_type
from newir.kernels.cpu.system import usable_cores
from newir.kernels.cpu.target import Target, current_target
from newir.kernels.cpu.tile import filter_tiling
from newir.support.locks import Lock

Choice = dict[str, Any]  # attributes of the layer
Shapes = dict[Operation, tuple[int, ...]]  # of the layers' inputs

_ROUNDS = 7
_MARGIN = 0.97  # the usual choice stays unless another is clearly faster
_MAX_COLD_BYTES = 64 << 20


class _Layers(Probe):
    """Notes the shape of each layer's input."""

    isolates = False

    def __init__(self) -> None:
        self.seen: Shapes = {}

    def after(self, op: Operation, frame: Frame) -> None:
        origin = op.origin
        if origin and op.name == "kernel.launch" and origin.op.name in ("fused.conv", "fused.linear"):
            shape = tuple(real_size(origin, frame.size_of, extent) for extent in origin.operands[0].shape)
            self.seen.setdefault(origin.op, shape)


class TuningInterpreter:
    """The first run uses the usual kernels and shows the shapes. Later runs use the winners."""

    def __init__(self, program: Program, store: ParameterStore, threads: int | None) -> None:
        self.program = program
        self._store = store
        self._threads = threads or usable_cores()
        self._layers = _Layers()
        self._interpreter = Interpreter(program, store, threads, probe=self._layers)
        self._is_tuned = False
        self._lock = Lock()

    def run(self, feeds: Mapping[str, Array], deliver: Deliver | None = None) -> list[Any]:
        results = self._interpreter.run(feeds, deliver)
        with self._lock:
            target = current_target()
            if self._layers.seen and target and self.program.source and not self._is_tuned:
                self.program = tuned(self.program.source, dict(self._layers.seen), target, self._threads)
                self._interpreter = Interpreter(self.program, self._store, self._threads)
                self._is_tuned = True
        return results


def tuned(program: Program, seen: Shapes, target: Target, threads: int) -> Program:
    """An optimized program, lowered with the best choice for each layer."""
    layers = [op for op in seen if op.inputs[1].producer("fused.pack")]
    layers = [op for op in layers if len(candidates(op, target)) > 1]
    weights = sum(4 * (op.inputs[1].tensor.size or 0) for op in layers)
    copies: dict[Value, Value] = {}
    result = Program(program.block.clone(copies), program.source)
    timed = False
    for number, op in enumerate(layers, 1):
        attrs = {name: value for name, value in op.attrs.items() if name != "formula"}
        key = jit.key_of(f"autotune {target.host} {threads} {op.name} {seen[op]} {attrs}", target)
        if (saved := cache.load(key)) is None:
            timed = True
            _progress(f"newir: tuning layer {number} of {len(layers)}")
            saved = json.dumps(fastest(op, seen[op], target, threads, weights)).encode()
            cache.store(key, saved)
        layer = copies[op.result].producer()
        assert layer is not None
        _apply(layer, json.loads(saved))
    if timed:
        print(f"{chr(13) * sys.stderr.isatty()}newir: tuned {len(layers)} layers".ljust(40), file=sys.stderr)
    return lower(result, "cpu", native=True)


def _progress(line: str) -> None:
    print(line, end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)


def candidates(op: Operation, target: Target) -> list[Choice]:
    """The usual choice first."""
    f = filter_of(op.attrs["filter"], op.attrs)
    found: dict[Any, Choice] = {}
    usual = op.attrs.get("algorithm", "gemm")
    if usual not in ("gemm", "winograd"):
        return []
    # Winograd's algorithm is tried only where the options and the cost model have allowed it.
    for algorithm in dict.fromkeys([usual, "gemm"]):
        for vectors in (0, 2, 3, 4, 6) if target.registers >= 32 else (0, 2, 3):
            choice: Choice = {"vectors": vectors} | ({"algorithm": algorithm} if op.name == "fused.conv" else {})
            found.setdefault((algorithm, filter_tiling(f._replace(vectors=vectors), target)), choice)
    return list(found.values())


def fastest(op: Operation, shape: Any, target: Target, threads: int, model_bytes: int) -> Choice:
    """Each candidate reads its weights from memory as large as the model's, so they are as cold as in a real run."""
    choices = candidates(op, target)
    trials = [_Trial(op, choice, shape, target, threads) for choice in choices]
    memory = aligned_zeros(max(min(model_bytes, _MAX_COLD_BYTES) // 4, *(trial.weights for trial in trials)))
    size = int(np.prod(shape))
    x = aligned_zeros(size).view(op.inputs[0].tensor.dtype)[:size].reshape(shape)
    memory[...] = x[...] = 1
    best = [float("inf")] * len(choices)
    position = 0
    for _ in range(_ROUNDS):
        for index, trial in enumerate(trials):
            position = 0 if position + trial.weights > len(memory) else position
            best[index] = min(best[index], trial.seconds(x, memory[position : position + trial.weights]))
            position += trial.weights + -trial.weights % 16
    best[0] *= _MARGIN
    return choices[best.index(min(best))]


class _Trial:
    """A program of one layer, whose packed weights are an input."""

    def __init__(self, op: Operation, choice: Choice, shape: tuple[int, ...], target: Target, threads: int) -> None:
        attrs = {**op.attrs, **choice, "formula": IDENTITY}
        f = filter_of(attrs["filter"], attrs)
        algorithm = attrs.get("algorithm", "gemm")
        self.weights = packed_size(f, algorithm, target)
        self._word = packed_type(f, algorithm)
        program = Program()
        b = Builder(program.block)
        x = b.data(name="x", shape=shape, dtype=op.inputs[0].tensor.dtype)
        weights = b.data(name="weights", shape=(self.weights,), dtype=self._word)
        gates = [None] if op.name == "fused.conv" else []
        b.fetch(b.create(op.definition, [x, weights, *gates], attrs).result, name="out", col=0)
        self._interpreter = Interpreter(lower(program, "cpu", native=True), ParameterStore(), threads, recycles=True)

    def seconds(self, x: Array, weights: Array) -> float:
        start = time.perf_counter()
        self._interpreter.run({"x": x, "weights": weights.view(self._word)}, list)
        return time.perf_counter() - start


def _apply(layer: Operation, choice: Choice) -> None:
    pack = layer.inputs[1].producer()
    assert pack is not None and layer.block is not None
    b = Builder(layer.block, layer, layer.location)
    weights = b.create(OPS["fused.pack"], pack.operands, {**pack.attrs, **choice}).result
    operands = [layer.operands[0], weights, *layer.operands[2:]]
    replace_op(layer, b.create(layer.definition, operands, {**layer.attrs, **choice}).results)
