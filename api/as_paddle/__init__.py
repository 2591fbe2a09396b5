"""Make `import paddle` give newir, for code whose imports cannot be edited."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from newir.as_paddle.importer import PaddleImporter, PaddleModule
from newir.support.errors import OptionError

__all__ = ["install"]

#: Holds a `paddle.py` that calls `install`. A new process has none of our importers, but inherits the search path.
_SEARCH_FOLDER = str(Path(__file__).with_name("path"))


def install() -> None:
    """From now on, `paddle` and its submodules are newir's, in this process and in the Pythons that it starts."""
    imported = sys.modules.get("paddle")
    if imported is not None and not isinstance(imported, PaddleModule):
        raise OptionError(f"{imported!r} is already imported; call newir.as_paddle.install() before `import paddle`")
    if not any(isinstance(each, PaddleImporter) for each in sys.meta_path):
        sys.meta_path.insert(0, PaddleImporter())
    if _SEARCH_FOLDER not in sys.path:
        sys.path.insert(1, _SEARCH_FOLDER)  # the first entry is the script's folder, and scripts count on that
    inherited = os.environ.get("PYTHONPATH")
    folders = inherited.split(os.pathsep) if inherited else []
    if _SEARCH_FOLDER not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([_SEARCH_FOLDER, *folders])
