"""Spread a job over a Dask cluster. Only paths travel: workers read the model and the inputs, and write the results."""

from __future__ import annotations

import logging
import os
import queue
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, get_worker
from distributed.comm import get_address_host

from newir.batch.inputs import Item
from newir.batch.job import Job, Outcome
from newir.kernels.cpu.system import share_cores
from newir.support.errors import Error, OptionError

_LOOPBACK = "127.0.0.1"
_SETTINGS = {
    "distributed.scheduler.allowed-failures": 1,
    # Or Dask gives a worker up for good if it is starting again 15 s after any of its deaths.
    "distributed.deploy.lost-worker-timeout": "365d",
    # These sample all the time, for a dashboard that is not there.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "1s",
}
_LEAVE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # to this process, which ends them
# Dask spends milliseconds on a task, so quick inputs go in chunks.
_CHUNK_SECONDS = 0.5
_MAX_CHUNK = 512
#: A slot is one thread of a worker. With a second chunk queued, it never waits for the driver.
_CHUNKS_PER_SLOT = 2
#: How often the workers are counted, and how long a local cluster may have none.
_CENSUS_SECONDS = 2
_RESTART_SECONDS = 120


@contextmanager
def started(workers: int) -> Iterator[Client]:
    """Start a cluster on this machine, and give a client of it.

    Every address is spelled out: for one that is not, Dask listens on all interfaces and looks for a public one.
    """
    environment = dict(os.environ)
    with ExitStack() as stack:
        stack.callback(_restore, environment)
        stack.enter_context(dask.config.set(_SETTINGS))
        try:
            cluster = LocalCluster(
                host=_LOOPBACK,
                protocol="tcp://",
                processes=True,
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=0,  # Dask would pause, for ever, a worker whose model fills its share
                dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
                preload=[_LEAVE_CTRL_C],
            )
        except (RuntimeError, OSError) as error:
            hint = 'each imports the main script again, so that must keep its work under `if __name__ == "__main__":`'
            raise Error(f"Dask's workers did not start ({error}); {hint}") from error
        yield stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


def _restore(environment: Mapping[str, str]) -> None:
    """Undo the variables, such as OMP_NUM_THREADS, that Dask sets for its workers in the process that starts them."""
    for name in dask.config.get("distributed.nanny.pre-spawn-environ").keys() | {"PYTHONHASHSEED"}:
        os.environ.pop(name, None)
        if name in environment:
            os.environ[name] = environment[name]


@contextmanager
def joined(scheduler: object) -> Iterator[Client]:
    """A client of a running cluster. One that the caller gave is left open."""
    if isinstance(scheduler, Client):
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler:
        raise OptionError(f"scheduler must be an address such as tcp://HOST:8786, or a Client, got {scheduler!r}")
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise OptionError(f"cannot join the Dask scheduler at {scheduler}: {error}") from error
    with client:
        yield client


def spread(client: Client, job: Job, items: Sequence[Item]) -> Iterator[Outcome]:
    """Run the items in chunks, and yield the outcome of each chunk as it ends.

    Dask runs a dead worker's chunks again, and gives up on one that was there at several deaths. That chunk may only
    have waited behind the input that kills, so its files are run again at the end, each with nothing beside it.
    """
    submitted = _Submitted(client, job)
    suspects: list[Item] = []
    position = 0
    size = 1
    try:
        while position < len(items) or submitted.chunks:
            room = _CHUNKS_PER_SLOT * max(submitted.slots, 1)
            while position < len(items) and len(submitted.chunks) < room:
                count = min(size, max((len(items) - position) // room, 1))  # smaller towards the end, to end together
                submitted.submit(items[position : position + count])
                position += count
            chunk, outcome = submitted.next_outcome()
            if outcome is None:
                suspects += chunk
                continue
            fitting = int(_CHUNK_SECONDS * len(chunk) / max(outcome.seconds, 1e-9))
            size = max(min(fitting, 4 * len(chunk), _MAX_CHUNK), 1)
            yield outcome
        for item in suspects:
            submitted.submit([item])
            _, outcome = submitted.next_outcome()
            yield outcome or Outcome([item], {item.source: "every worker that ran it died, perhaps out of memory"})
    except (OSError, CancelledError) as error:
        raise Error(f"the Dask cluster was lost; a second run will resume ({error})") from error
    except (ImportError, RuntimeError) as error:
        raise Error(f"the cluster cannot run the job; its scheduler and workers need this newir ({error})") from error
    finally:
        for future in submitted.chunks:
            future.release()


class _Submitted:
    """The chunks that the cluster has been given and has not finished."""

    def __init__(self, client: Client, job: Job) -> None:
        self._client = client
        self._job = job
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self.chunks: dict[Future, Sequence[Item]] = {}
        self._count_slots()
        if not self.slots:
            warnings.warn("the Dask cluster has no workers yet; waiting for one", stacklevel=1)

    def _count_slots(self) -> None:
        self._hosts = Counter[str]()
        for address, threads in self._client.nthreads().items():
            self._hosts[get_address_host(address)] += threads
        self.slots = self._hosts.total()
        self._counted = time.monotonic()

    def submit(self, chunk: Sequence[Item]) -> None:
        future = self._client.submit(_Work(self._job, chunk, dict(self._hosts)), key=f"newir-batch-{uuid.uuid4().hex}")
        self.chunks[future] = chunk
        future.add_done_callback(self._finished.put)

    def next_outcome(self) -> tuple[Sequence[Item], Outcome | None]:
        """Wait for the next chunk to end. It has no outcome if its workers died."""
        future = self._next()
        chunk = self.chunks.pop(future)
        if not self.slots or time.monotonic() - self._counted > _CENSUS_SECONDS:
            self._count_slots()
        try:
            return chunk, future.result()
        except KilledWorker:
            return chunk, None

    def _next(self) -> Future:
        """Wait for a future to finish. A cluster elsewhere may yet get workers, but a local one with none is lost."""
        seconds_without_workers = 0
        while seconds_without_workers < _RESTART_SECONDS or not isinstance(self._client.cluster, LocalCluster):
            with suppress(queue.Empty):
                return self._finished.get(timeout=_CENSUS_SECONDS)
            self._count_slots()
            seconds_without_workers = 0 if self.slots else seconds_without_workers + _CENSUS_SECONDS
        raise Error("Dask's workers have died and do not start again; a second run will resume")


class _Work:
    """What a worker is asked to do. It is one object, since Dask would search each argument for keys and futures."""

    def __init__(self, job: Job, chunk: Sequence[Item], slots: Mapping[str, int]) -> None:
        self._job = job
        self._chunk = chunk
        self._slots = slots

    def __call__(self) -> Outcome:
        worker = get_worker()
        share_cores(self._slots.get(get_address_host(worker.address), worker.state.nthreads))
        return self._job(self._chunk)
