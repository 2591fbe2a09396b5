"""Run a Python program in which `import paddle` gives newir.

usage: python -m newir.as_paddle SCRIPT [ARGUMENT...]
       python -m newir.as_paddle -m MODULE [ARGUMENT...]

SCRIPT is a file, or a command on PATH that is written in Python, such as `paddleocr`.
"""

from __future__ import annotations

import os
import runpy
import shutil
import sys
import sysconfig

from newir.as_paddle import install


def _run_script(name: str, arguments: list[str]) -> None:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    is_here = os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py"))
    script = name if is_here else shutil.which(name, path=folders)
    if script is None:
        sys.exit(f"newir.as_paddle: {name!r} is neither a script nor a command")
    sys.argv = [script, *arguments]
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")


def main(words: list[str]) -> None:
    install()
    match words:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-h" | "--help"]:
            print(__doc__)
        case [script, *arguments] if not script.startswith("-"):
            _run_script(script, arguments)
        case _:
            print(__doc__, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1:])
