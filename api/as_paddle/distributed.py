"""The older ways in which training scripts ask for their rank."""

from __future__ import annotations

from types import SimpleNamespace

from newir.device import get_device
from newir.distributed import get_rank, get_world_size
from newir.executor.device import Device

__all__ = ["ParallelEnv", "is_available", "is_initialized"]


class ParallelEnv:
    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()  # Paddle's `local_rank` is the rank in the whole job too
        self.world_size = self.nranks = get_world_size()
        self.device_id = self.dev_id = Device.of(get_device()).gpu_id


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    """Whether there are other ranks to talk to. A collective joins them by itself."""
    return get_world_size() > 1


def get_rng_state_tracker() -> SimpleNamespace:
    """The random streams that `fleet` keeps for the parts of a sharded model, of which there are none."""
    return SimpleNamespace(states_={})
