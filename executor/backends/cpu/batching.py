"""Find the runs of ops that should go through a batch a few images at a time.

A batch of large images pushes every intermediate result out of the cache. One image at a time, through a whole run
of layers, does not. Once the images are small the batch goes together again, so that weights are read only once.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from newir.executor.compiler.eligibility import is_float32
from newir.executor.compiler.fusion.ops import IMAGE_OPS
from newir.ir.core import Operation, Value
from newir.ir.types import ListType

_PER_IMAGE = (*IMAGE_OPS, "pd.pool2d", "pd.mean", "fused.map", "pd.concat", "builtin.combine")


def _shapes(type_: Any) -> list[Any]:
    return [each.shape for each in type_.elements or ()] if isinstance(type_, ListType) else [type_.shape]


def _batch(op: Operation, types: Mapping[Value, Any]) -> int:
    """The number of images that `op` treats separately, or 0. `types` has those of the computed values."""
    if op.name not in _PER_IMAGE or _shapes(types[op.result])[0][:1] == (1,):
        return 0
    computed = [shape for value in (*op.inputs, op.result) if value in types for shape in _shapes(types[value])]
    if any(len(shape) != 4 or shape[:1] != computed[-1][:1] for shape in computed):
        return 0
    if op.name == "pd.concat" and (op.operand("axis").tensor.item or 0) % 4 == 0:
        return 0
    others = [value.type for value in op.inputs if value not in types]
    is_shared = all(value.fixed or not is_float32(value.type) for value in op.inputs if value not in types)
    has_batch = any(shape is None or (len(shape) >= 4 and shape[0] != 1) for each in others for shape in _shapes(each))
    if not is_shared or has_batch or op.inputs[0] not in types or (others and op.name == "builtin.combine"):
        return 0
    return int(computed[-1][0])


def runs(
    ops: Sequence[Operation], types: Mapping[Value, Any], cache_bytes: int
) -> Iterator[tuple[list[Operation], int, int]]:
    """Each run of ops, with its batch and how many images to take at once. For the whole batch, both are 0."""
    for batch, group in itertools.groupby(ops, lambda op: _batch(op, types)):
        run = list(group)
        sizes = [4 * types[op.result].size // batch if batch > 1 and op.name != "builtin.combine" else 0 for op in run]
        end = max((index + 1 for index, size in enumerate(sizes) if size > cache_bytes // 4), default=0)
        early, step = run[:end], max(cache_bytes // max(*sizes, 1), 1)
        lists = [value for op in early for value in (*op.inputs, op.result) if isinstance(value.type, ListType)]
        if end and step < batch and all({value.owner, *value.users} <= {*early} for value in lists):
            yield early, batch, step
            run = run[end:]
        yield run, 0, 0
