"""The pretend cards, and the record of the traffic with them."""

import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path


def _host_shim(code, name, options):
    from tests.shim import compile_kernel

    return compile_kernel(code, name, options)


@dataclass
class Card:
    """What a test may change, with `monkeypatch`."""

    count: int = 2
    generation: int = 9
    shared_bytes: int = 227 << 10
    #: `(code, name, options) -> launch(grid, block, args, shared_mem)`, which runs a raw kernel on NumPy arrays.
    compiler: object = _host_shim


class _Thread(threading.local):
    device = 0
    stream = None


card, current = Card(), _Thread()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status
        super().__init__(
            {
                35: "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version",
                101: "cudaErrorInvalidDevice: invalid device ordinal",
            }[status]
        )


def require_card(device=0):
    if not 0 <= device < card.count:
        raise CUDARuntimeError(101 if card.count else 35)


@dataclass
class Traffic:
    """Each entry says what was done, and from which line. A download is not counted among the syncs."""

    uploads: list = field(default_factory=list)
    downloads: list = field(default_factory=list)
    syncs: list = field(default_factory=list)
    launches: list = field(default_factory=list)
    #: Launches of graphs, whose grids are among the launches too, and changes to their nodes.
    graphs: list = field(default_factory=list)
    moves: list = field(default_factory=list)


_watchers = []
_HERE = str(Path(__file__).parent)


@contextmanager
def watching():
    _watchers.append(traffic := Traffic())
    try:
        yield traffic
    finally:
        _watchers[:] = [each for each in _watchers if each is not traffic]


def note(kind, what):
    if _watchers:
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_HERE):
            frame = frame.f_back
        for traffic in _watchers:
            getattr(traffic, kind).append(f"{what} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}")
