"""The loader's workers: their order, their randomness, and every way in which they end."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import newir
from newir.io import DataLoader, Dataset, IterableDataset, WorkerError, get_worker_info

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these data sets reach a worker only by a fork")


class Calls(Dataset):
    def __init__(self, function, count=8):
        self.function, self.count = function, count

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.count


def at_five(action):
    return Calls(lambda index: action() if index == 5 else index)


def values(loader):
    return [batch.tolist() for batch in loader]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "worker 1 of the DataLoader was ended by signal 9.*memory"),
        (lambda: os._exit(3), "worker 1 of the DataLoader exited with the code 3"),
        (lambda: sys.exit(0), "exited with the code 0"),
    ],
)
def test_a_worker_that_dies_is_an_error(action, message):
    with pytest.raises(WorkerError, match=message):
        values(DataLoader(at_five(action), num_workers=2))


def test_a_worker_that_hangs_is_an_error_if_there_is_a_timeout():
    with pytest.raises(WorkerError, match=r"no batch within the timeout of 0\.05 s"):
        values(DataLoader(Calls(lambda index: threading.Event().wait()), num_workers=1, timeout=0.05))


def test_an_exception_arrives_in_its_turn_with_its_type_and_its_trace():
    batches = iter(DataLoader(at_five(lambda: open("no such picture")), num_workers=2))  # noqa: SIM115
    assert [int(next(batches)) for _ in range(5)] == [0, 1, 2, 3, 4]
    with pytest.raises(FileNotFoundError, match="no such picture") as caught:
        next(batches)
    assert "in __getitem__" in str(caught.value.__cause__)


def test_what_cannot_be_pickled_is_reported():
    class Local(Exception):
        pass

    def fail(_):
        raise Local("the cause")

    with pytest.raises(WorkerError, match="Local: the cause"):
        values(DataLoader(Calls(int), num_workers=1, worker_init_fn=fail))
    with pytest.raises(TypeError, match="cannot pickle"):
        values(DataLoader(Calls(int), num_workers=1, collate_fn=lambda _: threading.Lock()))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stray_stop_iteration_does_not_end_an_epoch_quietly(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        values(DataLoader(at_five(lambda: next(iter([]))), num_workers=workers))


def test_large_requests_and_batches_do_not_block_each_other():
    loader = DataLoader(Calls(int, 600_000), batch_size=100_000, num_workers=1, collate_fn=np.array, prefetch_factor=4)
    assert [int(batch[-1]) for batch in loader] == list(range(99_999, 600_000, 100_000))


def test_each_worker_and_epoch_draws_its_own_numbers_and_a_seed_repeats_them():
    loader = DataLoader(Calls(lambda _: np.array([random.random(), np.random.rand(), float(newir.rand([]))]), 2))
    loader.num_workers = 2
    np.random.seed(0)
    first, second = values(loader), values(loader)
    assert len(np.unique([first, second])) == 12
    np.random.seed(0)
    assert values(loader) == first


class Shares(IterableDataset):
    def __iter__(self):
        return iter([[0, 1, 2, 3, 4], [10]][get_worker_info().id])


def test_persistent_workers_read_a_stream_again_in_each_epoch():
    loader = DataLoader(Shares(), batch_size=2, num_workers=2, persistent_workers=True)
    assert values(loader) == [[0, 1], [10], [2, 3], [4]]
    workers = set(multiprocessing.active_children())
    assert values(loader) == [[0, 1], [10], [2, 3], [4]]
    assert set(multiprocessing.active_children()) == workers
    assert next(iter(loader)).tolist() == [0, 1]  # an epoch that is dropped leaves nothing for the next
    assert values(loader) == [[0, 1], [10], [2, 3], [4]]


def test_workers_end_when_the_main_process_is_killed():
    script = """if True:
        import os, numpy, newir.io
        batches = iter(newir.io.DataLoader(numpy.zeros([50, 100_000]), num_workers=3))
        next(batches)
        os.kill(os.getpid(), 9)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)  # workers hold its pipes
    assert (done.returncode, done.stderr) == (-9, b"")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: values(DataLoader(Calls(np.zeros), batch_size=2)), r"shapes \[\(0,\), \(1,\)\] in one batch"),
        (lambda: values(DataLoader(Calls(lambda index: [0] * index), batch_size=2)), r"lengths \[0, 1\]"),
        (lambda: values(DataLoader(Calls(lambda index: {index: 0}), batch_size=2)), "different keys"),
        (lambda: values(DataLoader(Calls(lambda index: None))), "a NoneType cannot be put in a batch"),
        (lambda: DataLoader(Shares(), shuffle=True), "shuffle needs"),
        (lambda: DataLoader(Calls(int), batch_size=0), "batch_size must be an integer of at least 1"),
        (lambda: DataLoader(Calls(int), batch_sampler=[[0]], shuffle=True), "takes the place of"),
        (lambda: newir.io.random_split(Calls(int), [3, 4]), "sizes that add up to 8"),
        (lambda: newir.io.DistributedBatchSampler(Calls(int), 2, 2, rank=2), "rank must be below 2"),
    ],
)
def test_a_mistake_is_named(use, message):
    with pytest.raises(newir.OpError, match=message):
        use()


def test_a_random_split_deals_each_sample_once():
    parts = newir.io.random_split(Calls(int), [5, 3])
    assert sorted([*parts[0], *parts[1]]) == list(range(8))
