"""The manual's lists and defaults are those of the code."""

import re
import subprocess
import sys

import newir
from newir.kernels.emitter import KERNELS
from tests.manual.pages import read


def test_the_page_of_ops_is_current():
    """In a process of its own, since other tests declare ops."""
    command = [sys.executable, "-c", "from newir.cli import main; main()", "ops", "--markdown"]
    page = subprocess.run(command, capture_output=True, check=True).stdout.decode().splitlines()
    assert read("docs/ops.md").splitlines() == page, "run `make docs`"


def test_the_list_of_cuda_kernels_is_whole():
    listed = set(re.findall(r"`(cuda\.\w+)`", read("docs/cuda.md")))
    assert listed == {name for name in KERNELS if name.startswith("cuda.")}


def test_the_limits_have_their_defaults():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) ?(\w*) \|", read("docs/reliability.md"), re.MULTILINE)
    units = {"": 0, "MiB": 20, "GiB": 30}
    assert {name: int(number.replace(",", "")) << units[unit] for name, number, unit in rows} == newir.get_limits()


def test_eager_mode_lists_every_name():
    page, nn, optimizer = read("docs/eager.md"), newir.nn, newir.optimizer
    modules = newir.tensor, newir.linalg, nn, nn.functional, nn.initializer, nn.utils, optimizer, optimizer.lr
    assert [name for module in modules for name in module.__all__ if f"{name}`" not in page] == []
