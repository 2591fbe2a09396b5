"""The loader, which reads a data set in batches, in order, with or without worker processes."""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from newir.dygraph import Tensor
from newir.executor.device import DeviceLike
from newir.io.batches import Batch, BatchReader, EndOfStream, Indices, default_collate_fn, map_arrays
from newir.io.datasets import Dataset, IterableDataset
from newir.io.samplers import BatchSampler, require_count
from newir.io.workers import Worker, WorkerInfo
from newir.support.errors import require
from newir.tensor.arguments import refuse
from newir.tensor.creation import to_tensor


class DataLoader:
    """Yields batches, with a tensor in place of each array. With `batch_size=None` it yields the samples themselves.

    `return_list`, `use_buffer_reader`, `reader_buffer_size` and `use_shared_memory` choose among Paddle's ways of
    moving a batch, and change no result.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        feed_list: None = None,
        places: DeviceLike | Sequence[DeviceLike] | None = None,
        return_list: bool = True,
        batch_sampler: Iterable[Indices] | None = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Batch] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        *,  # Paddle 2 and 3 order the rest differently
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        refuse(feed_list is not None, "a DataLoader with a feed_list")
        require_count("num_workers", num_workers, least=0)
        require_count("prefetch_factor", prefetch_factor)
        require(timeout >= 0, f"timeout cannot be negative, got {timeout!r}")
        is_stream = isinstance(dataset, IterableDataset)
        if batch_sampler is not None:
            require(not is_stream, "an IterableDataset has no indices, so it takes no batch_sampler")
            is_alone = batch_size == 1 and not shuffle and not drop_last
            require(is_alone, "a batch_sampler takes the place of batch_size, shuffle and drop_last")
            batch_size = None
        elif batch_size is None or is_stream:
            require(not shuffle, "shuffle needs a batch_size, and a data set with indices")
        else:
            batch_sampler = BatchSampler(dataset, shuffle=shuffle, batch_size=batch_size, drop_last=drop_last)
        if batch_size is not None:
            require_count("batch_size", batch_size)

        self.dataset = dataset
        self.batch_sampler = batch_sampler
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.collate_fn = collate_fn
        self.num_workers = num_workers
        self.prefetch_factor = prefetch_factor
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self._place = _only_place(places)
        self._persistent_workers = persistent_workers
        self._epoch = 0
        #: Workers that have finished an epoch and wait for the next.
        self._idle: list[Worker] = []
        weakref.finalize(self, _stop_all, self._idle, is_idle=True)

    def __len__(self) -> int:
        indices = self._indices()
        if not isinstance(indices, Sized):
            raise TypeError("this DataLoader has no length, since its data set or its batch_sampler has none")
        return len(indices)

    def __iter__(self) -> Iterator[Batch]:
        return _Epoch(self, self._from_workers() if self.num_workers else self._from_this_process())

    def __call__(self) -> Iterator[Batch]:
        return iter(self)

    def _indices(self) -> Iterable[Indices]:
        if isinstance(self.dataset, IterableDataset):
            return itertools.repeat(None)
        return range(len(self.dataset)) if self.batch_sampler is None else self.batch_sampler

    def _reader(self) -> BatchReader:
        is_batched = self.batch_sampler is not None or self.batch_size is not None
        collate = self.collate_fn or (default_collate_fn if is_batched else None)
        return BatchReader(self.dataset, collate, is_batched, (self.batch_size or 1, self.drop_last))

    def _from_this_process(self) -> Generator[Batch, None, None]:
        reader = self._reader()
        for indices in self._indices():
            batch = reader.read(indices)
            if isinstance(batch, EndOfStream):
                return
            yield batch

    def _from_workers(self) -> Generator[Batch, None, None]:
        """Workers take turns, and each is asked for another batch when one of its own is taken."""
        self._epoch += 1
        epoch = self._epoch
        requests = iter(self._indices())
        awaited: collections.deque[Worker] = collections.deque()

        def ask(worker: Worker) -> None:
            for indices in itertools.islice(requests, 1):
                worker.request(epoch, indices)
                awaited.append(worker)

        workers = list(self._idle)
        self._idle.clear()
        is_finished = False
        try:
            if not workers:
                workers.extend(self._new_workers())
            for worker in workers * self.prefetch_factor:
                ask(worker)
            while awaited:
                worker = awaited.popleft()
                batch = worker.receive(self.timeout or None)
                if not isinstance(batch, EndOfStream):
                    ask(worker)
                    yield batch
            is_finished = True
        finally:
            if is_finished and self._persistent_workers and not self._idle:
                self._idle.extend(workers)
            else:
                _stop_all(workers, is_idle=is_finished)

    def _new_workers(self) -> Iterator[Worker]:
        first_seed = int(np.random.randint(2**31 - 1))
        for number in range(self.num_workers):
            info = WorkerInfo(number, self.num_workers, self.dataset, first_seed + number)
            yield Worker(self._reader(), info, self.worker_init_fn)

    def _as_tensor(self, array: object) -> Tensor:
        return to_tensor(array, place=self._place)


class _Epoch(Iterator[Batch]):
    """One pass over a loader. Unlike a generator it has a length, which progress bars ask for."""

    def __init__(self, loader: DataLoader, batches: Iterator[Batch]) -> None:
        self._loader = loader
        self._batches = batches

    def __next__(self) -> Batch:
        return map_arrays(self._loader._as_tensor, next(self._batches))

    def __len__(self) -> int:
        return len(self._loader)


def _only_place(places: DeviceLike | Sequence[DeviceLike] | None) -> DeviceLike | None:
    if isinstance(places, str) or not isinstance(places, Sequence):
        return places
    refuse(len(places) != 1, f"a DataLoader with {len(places)} places")
    return places[0]


def _stop_all(workers: list[Worker], is_idle: bool) -> None:
    for worker in workers:
        worker.stop(is_idle)
