"""A strict stand-in for CuPy, which computes with NumPy.

It has only the names in `cupy.txt`, with the signatures and the ufunc loops that real CuPy gives them. It refuses what
CuPy refuses, goes wrong where CuPy goes wrong silently, and notes each copy, launch and wait.
"""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

from newir.kernels.gpu import graphs, grids
from tests.standin.arrays import host
from tests.standin.driver import Driver
from tests.standin.machine import card, watching
from tests.standin.modules import MODULES

__all__ = ["MODULES", "card", "environment", "forget_card", "host", "install", "installed", "watching"]


def install():
    sys.modules.update(MODULES)
    graphs.driver = Driver


def forget_card():
    """So that newir sees what a test changes in `card`."""
    grids.card_of.cache_clear()
    grids._function.cache_clear()


@contextmanager
def installed():
    """Inside, `import cupy` gives the stand-in. Real CuPy, if it was imported, comes back afterwards."""
    earlier = {name: sys.modules.get(name) for name in MODULES}
    driver = graphs.driver
    install()
    try:
        yield MODULES["cupy"]
    finally:
        graphs.driver = driver
        for name, module in earlier.items():
            if module is None:
                del sys.modules[name]
            else:
                sys.modules[name] = module


def environment():
    """That of a process in which `import cupy` gives the stand-in."""
    here = Path(__file__).resolve().parent
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [here / "site", here.parents[1]]))}
