"""Run a page's blocks from top to bottom.

python:  runs, and later blocks see its names. One that imports Paddle is only compiled, and one that needs a GPU gets
         the stand-in for CuPy.
mlir:    parses.
console: each `$ newir ...` prints what follows it. It may end in `> FILE`, `| grep WORD` or `| head -N`. With
         NEWIR_UPDATE_DOCS set, the page is rewritten instead.
"""

import contextlib
import os
import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from newir.cli import main
from newir.ir.parser import parse_program
from tests import standin
from tests.manual.pages import BLOCK, read

UPDATING = bool(os.environ.get("NEWIR_UPDATE_DOCS"))


def output_of(line):
    command, operator, rest = (*re.split(r" ([>|]) ", line), "", "")[:3]
    text = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False).output
    if operator == ">":
        Path(rest).write_text(text, encoding="utf-8")
        return ""
    if operator == "|":
        (tool, argument), lines = shlex.split(rest), text.splitlines(keepends=True)
        return "".join(lines[: -int(argument)] if tool == "head" else [each for each in lines if argument in each])
    return text


def comparable(line, text):
    """Without what depends on the machine: times, the kernels that are chosen, and the last digits of floats."""
    if line.split()[1] not in ("run", "diff", "profile"):
        return text
    rows = [re.sub(r"-?\d+(\.\d+)?e[-+]\d+|-?\d+\.\d+|[\d.]+ m?s\b", "#", row) for row in text.splitlines()]
    rows = [" ".join(re.sub(r"# m?s\b", "#", row).split()) for row in rows]
    return sorted(row for row in rows if " cpu." not in row) if "profile" in line else rows


def renewed(session):
    fresh = ""
    for line, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", session):
        printed = output_of(line)
        is_current = comparable(line, printed) == comparable(line, shown)
        assert is_current or UPDATING, f"run `make docs`; this now prints:\n$ {line}\n{printed}"
        fresh += f"$ {line}\n{shown if is_current else printed}"
    return fresh


def run_python(text, script, line, namespace):
    code = compile("\n" * line + text, script, "exec")
    if not re.search(r"(?m)^(import|from) paddle\b", text):
        needs_card = re.search(r"cupy|\"gpu|CUDAPlace|\.cuda\(", text)
        with standin.installed() if needs_card else contextlib.nullcontext():
            exec(code, namespace)


def as_script(source):
    """The page's Python alone, on the same lines, since `to_static` reads a function's source from its file."""
    script = ""
    for block in BLOCK.finditer(source):
        if block[1] == "python":
            script += "\n" * (source.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def run_page(page, folder):
    os.chdir(folder)
    source, script, namespace = read(page), Path(f"{Path(page).name}.py").resolve(), {"__name__": "__main__"}
    script.write_text(as_script(source), encoding="utf-8")

    def run(block):
        language, text = block.groups()
        if language == "python":
            run_python(text, script, source.count("\n", 0, block.start(2)), namespace)
        elif language == "mlir":
            assert parse_program(text).outputs
        return f"```console\n{renewed(text)}```" if language == "console" else block[0]

    if (fresh := BLOCK.sub(run, source)) != source and UPDATING:
        Path(page).write_text(fresh, encoding="utf-8")
