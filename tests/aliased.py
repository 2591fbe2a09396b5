"""`import paddle` gives newir for the length of a test."""

import importlib
import os
import sys
from contextlib import contextmanager
from unittest import mock

from newir import as_paddle


@contextmanager
def installed():
    with mock.patch.dict(os.environ), mock.patch.multiple(sys, path=[*sys.path], meta_path=[*sys.meta_path]):
        as_paddle.install()
        try:
            yield importlib.import_module("paddle")
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "paddle"]:
                del sys.modules[name]
