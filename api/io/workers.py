"""The processes that read batches for a `DataLoader`.

Each has a pipe of its own, and answers its requests in order. So no lock is shared that a dying worker could keep, and
the main process learns of a death the moment that it waits for that worker.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import queue
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import numpy as np

from newir.device import set_device
from newir.io.batches import Batch, BatchReader, EndOfStream, Indices, map_arrays
from newir.io.datasets import Dataset
from newir.support import randomness
from newir.support.errors import Error

#: Seconds that a worker gets to end by itself.
_GRACE = 5.0


class WorkerError(Error, RuntimeError):
    """A worker of a `DataLoader` died, hung or failed."""


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    dataset: Dataset[Any]
    seed: int


class _Request(NamedTuple):
    epoch: int
    indices: Indices


class _Failure(NamedTuple):
    """An exception on its way to the main process. `pickled` is empty for one that cannot make the trip."""

    pickled: bytes
    trace: str


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Which worker this process is. None in the main process."""
    return _this_worker


class Worker:
    """The main process's end of one worker."""

    def __init__(self, reader: BatchReader, info: WorkerInfo, initialize: Callable[[int], object] | None) -> None:
        # Paddle forks, so scripts written for it neither guard their main code nor keep their data sets picklable.
        method = multiprocessing.get_start_method(allow_none=True) or ("fork" if sys.platform == "linux" else "spawn")
        context: Any = multiprocessing.get_context(method)
        self._name = f"worker {info.id} of the DataLoader"
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, reader, info, initialize), daemon=True)
        self._process.start()
        self._owner = os.getpid()
        far_end.close()

    def request(self, epoch: int, indices: Indices) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` reports the death, after the batches that came before
            self._pipe.send(_Request(epoch, indices))

    def receive(self, timeout: float | None) -> Batch | EndOfStream:
        """The answer to the oldest request. What the worker raised is raised here."""
        ready = wait([self._pipe, self._process.sentinel], timeout)
        if not ready:
            raise WorkerError(f"{self._name} gave no batch within the timeout of {timeout} s")
        if self._pipe not in ready:
            raise self._death()
        try:
            message = self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._death() from None
        answer = pickle.loads(message)
        if not isinstance(answer, _Failure):
            return answer
        report = WorkerError(f"{self._name} failed:\n{answer.trace}")
        if not answer.pickled:
            raise report
        raise pickle.loads(answer.pickled) from report

    def _death(self) -> WorkerError:
        self._process.join(_GRACE)
        code = self._process.exitcode or 0
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with the code {code}"
        hint = "; if memory ran out, lower num_workers or batch_size" if code == -9 else ""
        return WorkerError(f"{self._name} {how}{hint}. With num_workers=0 the data set is read in this process")

    def stop(self, is_idle: bool) -> None:
        """An idle worker is let go, so that what it printed is flushed. A busy one is killed."""
        if os.getpid() != self._owner:  # a forked child has collected its copy of the loader
            return
        if is_idle:
            with contextlib.suppress(ConnectionError):
                self._pipe.send(None)
            self._process.join(_GRACE)
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe: Connection, reader: BatchReader, info: WorkerInfo, initialize: Callable[[int], object] | None) -> None:
    """A worker's whole life: answer requests until told to stop, or until the main process is gone."""
    _become_worker(info)
    # A thread sends, so that the next batch is read while the last waits in the pipe.
    outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(outbox, pipe), daemon=True).start()
    epoch = None
    while (request := _next_request(pipe)) is not None:
        try:
            if epoch is None and initialize is not None:
                initialize(info.id)
            if request.epoch != epoch:
                epoch = request.epoch
                reader.rewind()
            batch = map_arrays(np.asarray, reader.read(request.indices))
            outbox.put(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
        except Exception as error:
            outbox.put(pickle.dumps(_failure(error)))


def _become_worker(info: WorkerInfo) -> None:
    global _this_worker
    _this_worker = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # PaddleOCR's handler would kill the whole process group
    set_device("cpu")
    # Forked workers would otherwise all draw the same augmentations.
    random.seed(info.seed)
    np.random.seed(info.seed)
    randomness.seed(info.seed)


def _next_request(pipe: Connection) -> _Request | None:
    parent: Any = multiprocessing.parent_process()
    if parent.sentinel in wait([pipe, parent.sentinel]):
        return None
    try:
        request: _Request | None = pipe.recv()
    except (EOFError, ConnectionError):
        return None
    return request


def _send_all(outbox: queue.SimpleQueue[bytes], pipe: Connection) -> None:
    with contextlib.suppress(OSError):  # the main process has gone
        while True:
            pipe.send_bytes(outbox.get())


def _failure(error: Exception) -> _Failure:
    trace = "".join(traceback.format_exception(error))
    try:
        pickled = pickle.dumps(error)
        pickle.loads(pickled)
    except Exception:  # an exception's own class decides how that fails
        pickled = b""
    return _Failure(pickled, trace)
