import mmap

import pytest

from newir.executor.backends.cpu import native
from tests.fences import fence_all_memory


@pytest.fixture
def use_target(monkeypatch):
    """Chooses the target, with memory fenced, and with even tiny launches shared among threads."""
    monkeypatch.setattr(native, "_CHUNK_CYCLES", 1)
    if hasattr(mmap, "PROT_READ"):
        fence_all_memory(monkeypatch)
    return lambda name: monkeypatch.setenv("NEWIR_CPU_TARGET", name)
