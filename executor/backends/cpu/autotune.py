"""`max-autotune`: time each layer's algorithms and tiles at the shapes of a real run, and remember the winners."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from newir.executor.backends.cpu.table import NATIVE, Site
from newir.executor.compiler.fusion.ops import filter_of
from newir.executor.compiler.lowering import lower
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.results import Deliver
from newir.executor.runtime.store import ParameterStore
from newir.ir.builder import Builder
from newir.ir.core import Operation, Program, Value
from newir.ir.rewriter import replace_op
from newir.ir.schema import OPS
from newir.ir.types import F32, Array, TensorType
from newir.kernels.buffer import aligned_zeros, constant
from newir.kernels.cpu import cache, jit
from newir.kernels.cpu.convolution import algorithms, packed_size
from newir.kernels.cpu.plan import Planner
from newir.kernels.cpu.target import Target, current_target
from newir.support.locks import Lock

Choice = dict[str, Any]  # attributes of the layer

_ROUNDS = 7
_MARGIN = 0.97  # the usual choice stays unless another is clearly faster
_MAX_COLD_BYTES = 64 << 20


class TuningInterpreter:
    """The first run uses the usual kernels and shows the shapes. Later runs use the winners."""

    def __init__(self, program: Program, store: ParameterStore, threads: int | None) -> None:
        self.program, self._store = program, store
        self._interpreter = Interpreter(program, store, threads, "max-autotune")
        self._lock = Lock()

    def run(self, feeds: Mapping[str, Array], deliver: Deliver | None = None) -> list[Any]:
        results = self._interpreter.run(feeds, deliver)
        with self._lock:
            runtime, target = self._interpreter.runtime, current_target()
            if runtime.seen and target:
                self.program = tuned(self.program, dict(runtime.seen), target, runtime.threads)
                self._interpreter = Interpreter(self.program, self._store, runtime.threads)
        return results


def tuned(program: Program, seen: Mapping[Operation, Any], target: Target, threads: int) -> Program:
    layers = [op for op in seen if op.name in ("fused.conv", "fused.linear") and op.inputs[1].producer("fused.pack")]
    layers = [op for op in layers if len(candidates(op, target)) > 1]
    weights = sum(4 * (op.inputs[1].tensor.size or 0) for op in layers)
    copies: dict[Value, Value] = {}
    result, timed = Program(program.block.clone(copies)), False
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
    if op.attrs.get("algorithm") == "depthwise":
        return []
    for algorithm in algorithms(f) if op.name == "fused.conv" else ("",):
        for vectors in (0, 2, 3, 4, 6) if target.registers >= 32 else (0, 2, 3):
            choice: Choice = {"vectors": vectors} | ({"algorithm": algorithm} if algorithm else {})
            found.setdefault((algorithm, f._replace(vectors=vectors).tiling(target)), choice)
    return list(found.values())


def fastest(op: Operation, shape: Any, target: Target, threads: int, model_bytes: int) -> Choice:
    """Each candidate reads its weights from memory as large as the model's, so they are as cold as in a real run."""
    choices, memory = candidates(op, target), aligned_zeros(0)
    trials = []
    for choice in choices:
        attrs = {**op.attrs, **choice, "formula": 0}
        size = packed_size(filter_of(attrs["filter"], attrs), attrs.get("algorithm", "product"), target)
        if len(memory) < size:
            memory = aligned_zeros(max(size, min(model_bytes, _MAX_COLD_BYTES) // 4))
            memory[:] = 1
        trials.append((attrs, size))
    x = aligned_zeros(int(np.prod(shape))).reshape(shape)
    x[...] = 1
    best, position = [float("inf")] * len(choices), 0
    for _ in range(_ROUNDS):
        for index, (attrs, size) in enumerate(trials):
            position = 0 if position + size > len(memory) else position
            best[index] = min(
                best[index], _time(op, attrs, x, memory[position : position + size], Planner(target, threads))
            )
            position += size + -size % 16
    best[0] *= _MARGIN
    return choices[best.index(min(best))]


def _time(op: Operation, attrs: Mapping[str, Any], x: Array, weights: Array, p: Planner) -> float:
    gates = [None] if op.name == "fused.conv" else []
    types = op.definition.infer([TensorType(F32, x.shape), TensorType(F32, weights.shape), *gates], attrs)
    trial = Operation(op.definition, (), attrs, types)
    NATIVE[op.name].plan(Site(p, trial, types[0], None), constant(x), constant(weights), *gates)
    plan, start = p.finish(), time.perf_counter()
    plan.run([])
    return time.perf_counter() - start


def _apply(layer: Operation, choice: Choice) -> None:
    pack = layer.inputs[1].producer()
    assert pack is not None and layer.block is not None
    b = Builder(layer.block, layer, layer.location)
    weights = b.create(OPS["fused.pack"], pack.operands, {**pack.attrs, **choice}).result
    operands = [layer.operands[0], weights, *layer.operands[2:]]
    replace_op(layer, b.create(layer.definition, operands, {**layer.attrs, **choice}).results)
