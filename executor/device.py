"""Parse the ways to name a device. `backends/gpu/card.py` finds out whether a GPU can be used."""

from __future__ import annotations

import enum
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, TypeAlias

from newir.executor.backends.gpu.card import card_count, card_name, namespace
from newir.ir.runtime.transfer import HOST
from newir.support.caller import warn_caller
from newir.support.errors import DeviceError, OptionError

DEFAULT_DEVICE = HOST
AUTO = "auto"
_SPELLING = r"(?P<kind>cpu|gpu|cuda|dla)(?::(?P<number>[0-9]{1,9}))?"
#: Where launchers put a process's rank on its machine: Open MPI, MPICH's Hydra, MVAPICH, Paddle's and Slurm. Last is
#: the rank in the whole job, which is all that a launcher for one machine gives.
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PADDLE_LOCAL_RANK",
    "SLURM_LOCALID",
    "PMI_RANK",
)


class DeviceType(str, enum.Enum):
    CPU = "cpu"
    GPU = "gpu"
    #: NVIDIA's deep-learning accelerator, for which there are no kernels.
    DLA = "dla"


@dataclass(frozen=True)
class Device:
    """Where a model runs.

    device_type:        a `DeviceType`, or its name.
    gpu_id:             which GPU, counted as CUDA counts them.
    dla_core:           which accelerator, for the type "dla".
    allow_gpu_fallback: lets "dla" run on the GPU `gpu_id`, with a warning. Nothing ever falls back to the CPU.
    """

    device_type: DeviceType | str = DeviceType.GPU
    gpu_id: int = 0
    dla_core: int | None = None
    allow_gpu_fallback: bool = False

    def __post_init__(self) -> None:
        kind = _device_type(self.device_type)
        core = None if self.dla_core is None else _index("dla_core", self.dla_core)
        gpu_id = _index("gpu_id", self.gpu_id)
        vars(self).update(device_type=kind, gpu_id=gpu_id, dla_core=core)  # it is frozen, so not by assignment
        if not isinstance(self.allow_gpu_fallback, bool):
            raise OptionError(f"allow_gpu_fallback must be True or False, got {self.allow_gpu_fallback!r}")
        if kind is DeviceType.CPU and self.gpu_id:
            raise OptionError(f"the device type is cpu, so gpu_id cannot be {self.gpu_id}")
        if kind is not DeviceType.DLA and core is not None:
            raise OptionError(f"the device type is {kind.value}, so it can have no dla_core")

    @staticmethod
    def of(spec: DeviceLike) -> Device:
        """Make one from "gpu:1", a place, a dict of the fields, or a dict of options with one under "device"."""
        if isinstance(spec, Device):
            return spec
        if isinstance(spec, Mapping):
            return _from_fields(spec)
        match = re.fullmatch(_SPELLING, spec.lower()) if isinstance(spec, str) else None
        if match is None:
            raise OptionError(
                f"device must be 'cpu', 'gpu', 'gpu:N', 'auto', a place, a newir.Device or a dict, got {spec!r}"
            )
        return _from_name(match["kind"], match["number"])

    @property
    def _name(self) -> str:
        if self.device_type == DeviceType.DLA:
            return f"dla:{self.dla_core or 0}"
        return HOST if self.device_type == DeviceType.CPU else f"gpu:{self.gpu_id}"

    def __str__(self) -> str:
        return self._name


DeviceLike: TypeAlias = Device | str | Mapping[str, Any]


def _from_name(kind: str, digits: str | None) -> Device:
    if kind == "dla":
        return Device(DeviceType.DLA, dla_core=int(digits or 0))
    if kind == "cpu":
        return Device(DeviceType.CPU, int(digits or 0))
    return Device(DeviceType.GPU, _own_gpu() if digits is None else int(digits))


def _from_fields(spec: Mapping[str, Any]) -> Device:
    names = [field.name for field in fields(Device)]
    is_options = "device" in spec and not any(name in spec for name in names)
    if is_options:
        return Device.of(spec["device"])
    unknown = [repr(key) for key in spec if key not in names]
    if unknown:
        raise OptionError(f"a device has no field {', '.join(unknown)}; the fields are {', '.join(names)}")
    return Device(**spec)


def _local_rank() -> int:
    """This process's rank on its machine, or 0 if no launcher started it."""
    for name in _LOCAL_RANKS:
        rank = os.environ.get(name, "")
        if rank.isdecimal():
            return int(rank)
    return 0


def _own_gpu() -> int:
    """The GPU meant by "gpu" with no number. The ranks of a machine take its GPUs in turn."""
    rank = _local_rank()
    if rank == 0:
        return 0
    try:
        return rank % max(card_count(), 1)
    except DeviceError:  # whatever goes on to use the GPU says why it cannot
        return 0


def _device_type(given: object) -> DeviceType:
    """Parse a `device_type`. A member of any other enum is refused, whatever its value."""
    if isinstance(given, DeviceType):
        return given
    names = [member.value for member in DeviceType]
    if isinstance(given, enum.Enum) or not isinstance(given, str) or given.lower() not in names:
        raise OptionError(f"device_type must be a newir.DeviceType or one of {', '.join(names)}, got {given!r}")
    return DeviceType(given.lower())


def _index(name: str, given: object) -> int:
    if isinstance(given, (bool, enum.Enum)) or not isinstance(given, Integral) or int(given) < 0:
        raise OptionError(f"{name} must be an integer that is not negative, got {given!r}")
    return int(given)


def place_for(spec: DeviceLike) -> str:
    """The place to compile for, "cpu" or "gpu:N", whether or not this machine has it."""
    if isinstance(spec, str) and spec.lower() == AUTO:
        return _automatic_place()
    device = Device.of(spec)
    if device.device_type != DeviceType.DLA:
        return device._name
    place = f"gpu:{device.gpu_id}"
    if not device.allow_gpu_fallback:
        raise DeviceError(f"there are no kernels for {device}; with allow_gpu_fallback=True it runs on {place}")
    warn_caller(f"there are no kernels for {device}, so everything runs on {place}")
    return place


def resolve_device(spec: DeviceLike) -> str:
    """The place to run on. A GPU has been seen to work, or else this raises `DeviceError` with the reason."""
    place = place_for(spec)
    namespace(place)
    return place


def _automatic_place() -> str:
    """Choose for "auto", and say why."""
    place = f"gpu:{_own_gpu()}"
    try:
        why = card_name(place)
    except DeviceError as error:
        place = HOST
        why = str(error)
    print(f"newir: the device 'auto' is {place} ({why})", file=sys.stderr)
    return place
