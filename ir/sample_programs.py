"""An op's sample as a whole program, for the shared tests and for `newir selftest`."""

from __future__ import annotations

from typing import Any

import numpy as np

from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.ir.samples import Random, Sample
from newir.ir.types import Array


def sample_program(name: str, sample: Sample, *, sized: bool = True) -> tuple[Program, dict[str, Array]]:
    """The program and its feed. Unless it is `sized`, its inputs declare only their ranks."""
    program = Program()
    feed: dict[str, Array] = {}
    rng = np.random.default_rng(0)
    b = Builder(program.block)

    def operand(item: Any) -> Any:
        if isinstance(item, list) and any(isinstance(each, Random) for each in item):
            return [operand(each) for each in item]
        if not isinstance(item, Random):
            return item
        values: Array = rng.uniform(item.low, item.high, item.shape)
        if item.dtype.kind == "b":
            values = values > 0
        elif item.dtype.kind == "i":
            values = np.floor(values)
        elif item.dtype.kind == "u":
            values = np.abs(np.floor(values))
        key = f"x{len(feed)}"
        feed[key] = np.asarray(values).astype(item.dtype)
        feed[key].flags.writeable = False
        return b.data(name=key, dtype=item.dtype, shape=item.shape if sized else [-1] * len(item.shape))

    results = b.call(name, *map(operand, sample.operands), **sample.attrs)
    for col, result in enumerate(results if isinstance(results, tuple) else [results]):
        b.fetch(result, name=f"y{col}", col=col)
    return program, feed
