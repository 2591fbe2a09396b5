"""How many cores a process takes, and that its workers are real threads."""

import os
import subprocess
import sys

import pytest

from newir.kernels.cpu import system

V1 = {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000", "cpu/job/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/slice/service", {"slice/service/cpu.max": "300000 100000"}, 3),
        ("0::/slice/service", {"slice/cpu.max": "200000 100000", "slice/service/cpu.max": "400000 100000"}, 2),
        ("0::/hidden/by/the/container", {"cpu.max": "50000 100000"}, 1),
        ("5:cpuset:/\n4:cpu,cpuacct:/job\n0::/", V1 | {"cpu/job/cpu.cfs_quota_us": "400000"}, 4),
        ("4:cpu,cpuacct:/", V1, 8),
    ],
)
def test_the_tightest_quota_above_the_process_counts(membership, files, cores, tmp_path, monkeypatch):
    for name, text in {**files, "own": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(system, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(system, "_sharers", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    assert system.usable_cores() == cores


UNDER_GEVENT = """
from gevent import monkey
monkey.patch_all()
import os, numpy as np, newir
from newir.demo import MODEL
model = newir.load_model(MODEL, options={"threads": 2, "mode": "reduce-overhead"})
before = len(os.listdir("/proc/self/task"))
model.run({"image": np.zeros((512, 1, 8, 8), "float32")})
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_under_gevent_a_worker_is_a_thread_and_not_a_greenlet():
    pytest.importorskip("gevent")
    assert subprocess.check_output([sys.executable, "-c", UNDER_GEVENT], text=True).strip() == "1"
