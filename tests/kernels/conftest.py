import mmap

import pytest

from newir.executor.backends.cpu import native
from newir.kernels.cpu.target import TARGETS
from tests.fences import fence_all_memory


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    """Each vector width and register count, on this host. Even tiny launches are shared among threads."""
    monkeypatch.setenv("NEWIR_CPU_TARGET", request.param)
    monkeypatch.setattr(native, "_CHUNK_CYCLES", 1)
    if hasattr(mmap, "PROT_READ"):
        fence_all_memory(monkeypatch)
    return request.param
