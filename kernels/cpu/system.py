"""What differs between Linux, macOS and Windows, with fallbacks."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CGROUP_MOUNT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_ROOT_UID = 0
_sharers = 1


def share_cores(processes: int) -> None:
    """Say that this many workers or ranks run on the same cores, so that each takes only its part."""
    global _sharers
    _sharers = processes


def usable_cores() -> int:
    """This process's part of what the affinity mask and the container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min([cores, *_cpu_quotas()]) // _sharers, 1)


def _cpu_quotas() -> Iterator[int]:
    """The quota, in cores, of this process's cgroup and of each one above it. Any of them can throttle it."""
    memberships = []
    with suppress(OSError):
        memberships = os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines()
    for membership in memberships:
        _hierarchy, controllers, group = membership.split(":", 2)
        if not controllers:  # cgroup v2
            mount = _CGROUP_MOUNT
            files = ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount = _CGROUP_MOUNT / "cpu"
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for level in (own, *own.parents):
            with suppress(OSError, ValueError):  # a level that a container hides, or the quota "max"
                words = " ".join((mount / level / name).read_text() for name in files).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield math.ceil(quota / period)


def cache_folder() -> Path:
    if chosen := os.environ.get("NEWIR_CACHE_DIR"):
        return Path(chosen)
    import platformdirs  # a compiled model does without it

    return platformdirs.user_cache_path("newir", appauthor=False, opinion=False)


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == _ROOT_UID


def why_untrusted(folder: Path) -> str | None:
    """How a user other than this one and root could put files into the folder. None if none can."""
    status = folder.stat()
    if not hasattr(os, "geteuid"):
        return None
    if status.st_uid not in (os.geteuid(), _ROOT_UID):
        return f"belongs to another user (uid {status.st_uid})"
    if status.st_mode & 0o022:
        return f"other users can write it (its mode is {status.st_mode & 0o777:o})"
    return None
