"""From samples to a batch: reading them, stacking their fields, and turning arrays into tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from newir.dygraph import Tensor
from newir.io.datasets import Dataset, IterableDataset
from newir.io.samplers import in_batches
from newir.ir.types import new_array
from newir.support.errors import OpError, require

#: Arrays, tensors, numbers and text, in any nest of lists and dicts. Its form is the user's to choose.
Batch: TypeAlias = Any
#: A batch's indices, or one index where there is no batching. A stream takes None, and reads on.
Indices: TypeAlias = Any


class EndOfStream:
    """What is read in place of a batch once an `IterableDataset` has no more."""


@dataclass
class BatchReader:
    """Reads batches from a data set, in the main process or in a worker. Arrays stay arrays."""

    dataset: Dataset[Any]
    collate: Callable[[Any], Batch] | None
    is_batched: bool
    #: The size of a stream's batches, and whether to drop a last one that is smaller.
    stream_batches: tuple[int, bool]
    _stream: Iterator[object] | None = None

    def read(self, indices: Indices) -> Batch | EndOfStream:
        if isinstance(self.dataset, IterableDataset):
            samples = self._read_on(self.dataset)
            if isinstance(samples, EndOfStream):
                return samples
        elif self.is_batched:
            samples = [self.dataset[index] for index in indices]
        else:
            samples = self.dataset[indices]
        return samples if self.collate is None else self.collate(samples)

    def rewind(self) -> None:
        """Start a stream again, for a new epoch."""
        self._stream = None

    def _read_on(self, dataset: IterableDataset[object]) -> object:
        if self._stream is None:
            self._stream = in_batches(dataset, *self.stream_batches) if self.is_batched else iter(dataset)
        return next(self._stream, EndOfStream())


def default_collate_fn(batch: Sequence[Batch]) -> Batch:
    """Stack each field of the samples along a new first axis. Text becomes a list."""
    first = batch[0]
    if isinstance(first, (np.ndarray, np.bool_, Tensor, Number)):
        arrays = [new_array(field) if isinstance(field, int) else np.asarray(field) for field in batch]
        shapes = sorted({array.shape for array in arrays})
        require(len(shapes) == 1, f"a field has the shapes {shapes} in one batch; resize them, or give a collate_fn")
        return np.stack(arrays)
    if isinstance(first, (str, bytes)):
        return list(batch)
    if isinstance(first, Mapping):
        require(all(sample.keys() == first.keys() for sample in batch), "the samples of a batch have different keys")
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        lengths = sorted({len(sample) for sample in batch})
        require(len(lengths) == 1, f"a list has the lengths {lengths} in one batch; pad them, or give a collate_fn")
        return [default_collate_fn(fields) for fields in zip(*batch)]
    raise OpError(f"a {type(first).__name__} cannot be put in a batch; make it an array, or give a collate_fn")


def map_arrays(function: Callable[[Any], object], batch: Batch) -> Batch:
    """The batch with `function` applied to each array and tensor. As in Paddle, tuples become lists."""
    if isinstance(batch, (np.ndarray, Tensor)):
        return function(batch)
    if isinstance(batch, Mapping):
        return {key: map_arrays(function, field) for key, field in batch.items()}
    if isinstance(batch, (list, tuple)):
        return [map_arrays(function, field) for field in batch]
    return batch
