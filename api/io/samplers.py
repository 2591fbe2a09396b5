"""The order in which samples are read, and their division into batches.

As in Paddle, a shuffle draws from `numpy.random`, so the same `numpy.random.seed` gives the same batches in both.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from numbers import Integral
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from newir.distributed import get_rank, get_world_size
from newir.io.datasets import IterableDataset
from newir.support import randomness
from newir.support.errors import require

Item = TypeVar("Item")


def require_count(name: str, value: object, least: int = 1) -> None:
    is_count = isinstance(value, Integral) and int(value) >= least
    require(is_count, f"{name} must be an integer of at least {least}, got {value!r}")


def in_batches(items: Iterable[Item], size: int, drop_last: bool) -> Iterator[list[Item]]:
    """Lists of `size` items, and then a shorter one with the rest, unless that is dropped."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        if len(batch) == size or not drop_last:
            yield batch


class Sampler(Generic[Item]):
    """Yields the indices of samples. A subclass defines `__iter__` and, if it can, `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Item]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")


class SequenceSampler(Sampler[int]):
    data_source: Sized

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """A `generator` supplies the indices itself, and is read on from epoch to epoch."""

    data_source: Sized

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        self.replacement = replacement
        self.generator = generator
        self._num_samples = num_samples
        require_count("the number of samples to shuffle", self.num_samples)
        is_possible = replacement or self.num_samples <= len(data_source)
        require(is_possible, f"{self.num_samples} samples cannot be drawn from {len(data_source)} without replacement")

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, self.num_samples)
        return map(int, np.random.choice(len(self.data_source), self.num_samples, self.replacement))

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler[int]):
    """Draws each index with a chance in proportion to its weight."""

    def __init__(self, weights: ArrayLike, num_samples: int, replacement: bool = True) -> None:
        require_count("num_samples", num_samples)
        self.weights = np.asarray(weights, np.float64)
        self.num_samples = num_samples
        self.replacement = replacement
        require(self.weights.ndim == 1, f"weights must be a vector, got the shape {list(self.weights.shape)}")
        require(np.all(np.isfinite(self.weights) & (self.weights >= 0)), "weights must be finite and not negative")
        needed = 1 if replacement else num_samples
        require(np.count_nonzero(self.weights) >= needed, f"at least {needed} of the weights must be above zero")

    def __iter__(self) -> Iterator[int]:
        chances = self.weights / self.weights.sum()
        return map(int, np.random.choice(len(chances), self.num_samples, self.replacement, chances))

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """These indices, in an order that `newir.seed` decides."""

    def __init__(self, indices: Sequence[int]) -> None:
        require(len(indices), "SubsetRandomSampler needs at least one index")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[position] for position in randomness.generator().permutation(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler[list[int]]):
    """Yields the indices of each batch, from either a data set or a sampler."""

    def __init__(
        self,
        dataset: Sized | None = None,
        sampler: Iterable[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        require_count("batch_size", batch_size)
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last
        if dataset is None:
            require(sampler is not None, "a BatchSampler needs a dataset or a sampler")
            require(not shuffle, "a sampler decides the order, so shuffle cannot be set with one")
        else:
            require(sampler is None, "a BatchSampler takes a dataset or a sampler, not both")
            require(not isinstance(dataset, IterableDataset), "an IterableDataset has no indices to sample")
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        assert sampler is not None
        self.sampler = sampler

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        if not isinstance(self.sampler, Sized):
            raise TypeError(f"the sampler, a {type(self.sampler).__name__}, has no length")
        return _batch_count(len(self.sampler), self.batch_size, self.drop_last)


class DistributedBatchSampler(BatchSampler):
    """One rank's batches. The first samples are repeated until every rank has as many as the others."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        require_count("batch_size", batch_size)
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.nranks = get_world_size() if num_replicas is None else num_replicas
        self.local_rank = get_rank() if rank is None else rank
        require_count("num_replicas", self.nranks)
        require(self.local_rank in range(self.nranks), f"rank must be below {self.nranks}, got {self.local_rank!r}")
        self.epoch = 0
        self.num_samples = _batch_count(len(dataset), self.nranks, drop_last=False)
        self.total_size = self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """The epoch is the seed of the shuffle, which is how the ranks agree on it."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        step_size = self.batch_size * self.nranks
        for step in in_batches(order.tolist(), step_size, self.drop_last):
            share = len(step) // self.nranks
            yield step[self.local_rank * share : (self.local_rank + 1) * share]

    def __len__(self) -> int:
        return _batch_count(self.num_samples, self.batch_size, self.drop_last)


def _batch_count(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else (samples + size - 1) // size
