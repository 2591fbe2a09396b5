"""Data sets, and the ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from newir.dygraph import Tensor
from newir.support import randomness
from newir.support.errors import require
from newir.tensor.arguments import refuse

Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """Samples that are found by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no __len__ method")


class IterableDataset(Dataset[Sample]):
    """A stream of samples. A subclass defines `__iter__`, which shares them among workers by `get_worker_info`."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")

    def __getitem__(self, idx: int) -> Sample:
        raise TypeError(f"{type(self).__name__} is an IterableDataset, which cannot be indexed")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is an IterableDataset, which has no length")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        _require_one_length("TensorDataset", [len(tensor) for tensor in tensors])
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        if not -len(self) <= index < len(self):  # this is what ends a `for` over the data set
            raise IndexError(f"there is no sample {index} among {len(self)}")
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class ComposeDataset(Dataset[tuple[object, ...]]):
    """Data sets side by side: sample `i` has the fields of sample `i` of each."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = list(datasets)
        _require_one_length("ComposeDataset", [len(dataset) for dataset in self.datasets])

    def __getitem__(self, idx: int) -> tuple[object, ...]:
        fields: list[object] = []
        for dataset in self.datasets:
            sample = dataset[idx]
            fields += sample if isinstance(sample, (list, tuple)) else [sample]
        return tuple(fields)

    def __len__(self) -> int:
        return len(self.datasets[0])


class ConcatDataset(Dataset[Sample]):
    """Indexed data sets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Sample]]) -> None:
        self.datasets = list(datasets)
        require(self.datasets, "ConcatDataset needs at least one data set")
        self.cumulative_sizes = list(itertools.accumulate(len(dataset) for dataset in self.datasets))

    def __getitem__(self, idx: int) -> Sample:
        position = range(len(self))[idx]
        part = bisect.bisect_right(self.cumulative_sizes, position)
        start = self.cumulative_sizes[part - 1] if part else 0
        return self.datasets[part][position - start]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Sample]):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[IterableDataset[Sample]]) -> None:
        self.datasets = list(datasets)
        are_streams = all(isinstance(dataset, IterableDataset) for dataset in self.datasets)
        require(are_streams, "ChainDataset takes IterableDatasets; ConcatDataset joins the other kind")

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain.from_iterable(self.datasets)


class Subset(Dataset[Sample]):
    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, idx: int) -> Sample:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset[Sample], lengths: Sequence[float], generator: None = None) -> list[Subset[Sample]]:
    """Deal the samples into subsets, of these sizes or these fractions. `newir.seed` makes the deal repeat."""
    refuse(generator is not None, "random_split with a generator")
    order = iter(randomness.generator().permutation(len(dataset)).tolist())
    return [Subset(dataset, list(itertools.islice(order, size))) for size in _sizes(lengths, len(dataset))]


def _sizes(lengths: Sequence[float], total: int) -> list[int]:
    require(all(length >= 0 for length in lengths), f"lengths cannot be negative, got {list(lengths)}")
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(fraction * total) for fraction in lengths]
        for extra in range(total - sum(sizes)):
            sizes[extra % len(sizes)] += 1
        return sizes
    sizes = [int(length) for length in lengths]
    fits = sizes == list(lengths) and sum(sizes) == total
    require(fits, f"lengths must be fractions that add up to 1, or sizes that add up to {total}, got {list(lengths)}")
    return sizes


def _require_one_length(taker: str, lengths: list[int]) -> None:
    require(len(set(lengths)) == 1, f"{taker} needs parts of one length, got the lengths {lengths}")
