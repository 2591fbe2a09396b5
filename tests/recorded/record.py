"""Record Paddle's answers to the programs of `tests/differential/`, so that `make test` needs no Paddle.

    python -m tests.recorded.record             every module
    python -m tests.recorded.record pooling     those of tests/differential/test_pooling.py

NEWIR_PADDLE1, 2 and 3 name the Pythons of Paddle 1.8.5, 2.6.2 and 3.3.1. newir runs none of the programs here.
"""

import lzma
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.differential.cases import RECORD_INTO, Case

HERE = Path(__file__).parent
DIFFERENTIAL = HERE.with_name("differential")
#: The others compare something other than a saved program's outputs, and most have recordings of their own.
MODULES = """boundary control convolution detection elementwise functions json_exports linalg losses normalization
    optimised pooling quantization rearranging recurrent reduction resizing tensors training uncommon warping""".split()  # noqa: SIM905
#: In characters. A longer case is a whole vision model with its weights.
LONGEST = 600_000


def _file(module):
    return HERE / f"{module}.jsonl.xz"


def recorded(module):
    with lzma.open(_file(module), "rt", encoding="ascii") as lines:
        yield from map(Case.from_line, lines)


def write(module, lines):
    kept = "".join(line for line in lines if len(line) <= LONGEST)
    _file(module).write_bytes(lzma.compress(kept.encode("ascii")))


def record(module):
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "cases.jsonl")
        command = [sys.executable, "-m", "pytest", "-q", DIFFERENTIAL / f"test_{module}.py"]
        subprocess.run(command, env=os.environ | {RECORD_INTO: str(target)}, check=True)
        write(module, target.read_text().splitlines(keepends=True))


if __name__ == "__main__":
    if missing := [name for release in "123" if not os.environ.get(name := f"NEWIR_PADDLE{release}")]:
        sys.exit(f"set {' and '.join(missing)}: a recording holds the answers of all three releases")
    for each in sys.argv[1:] or MODULES:
        record(each)
