"""What the command line prints. Names come from strangers' files, so they are never markup or terminal escapes."""

from __future__ import annotations

import dataclasses
import io
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_IR_TOKENS = {
    "bright_black": r"^ *//.*",
    "cyan": r'%(?:[\w.@/#]+|"(?:[^"\\\n]|\\.)*")',
    "green": r'"(?:[^"\\\n]|\\.)*"',
    "magenta": r"kernel\.\w+(?=\()",
    "blue": r"(?:tensor|buffer)<[^>\n]*>",
    "yellow": r"[\w.]+(?=\()",
}
_DIFF_TOKENS = {"yellow": r"^(?:---|\+\+\+) .*", "cyan": r"^@@.*", "red": r"^-.*", "green": r"^\+.*"}


def escape_unencodable() -> None:
    """From now on, spell out what the encoding of standard output lacks, as Python does on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def printable(text: str) -> str:
    """With every control character spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str = "", **style: Any) -> None:
    """One line, never wrapped."""
    click.secho(printable(text), **style)


def echo_json(report: Any) -> None:
    click.echo(json.dumps(_plain(report), indent=2))


def _plain(value: Any) -> Any:
    """A dataclass is its fields. JSON has no NaN or infinity, so those are null."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [*map(_plain, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def echo_ir(text: str) -> None:
    """In colour on a terminal, unless `NO_COLOR` is set."""
    _echo_coloured(text, _IR_TOKENS)


def echo_diff(text: str) -> None:
    _echo_coloured(text, _DIFF_TOKENS)


def _echo_coloured(text: str, tokens: dict[str, str]) -> None:
    text = lines(text)
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        pattern = "|".join(f"(?P<{colour}>{token})" for colour, token in tokens.items())
        text = re.sub(pattern, lambda match: click.style(match[0], fg=match.lastgroup), text, flags=re.MULTILINE)
    click.echo(text if sys.stdout.isatty() else text.encode(), nl=False)  # a file of IR is UTF-8 in any locale


def heading(text: str) -> None:
    say()
    say(text, bold=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with `>` is of a column aligned to the right."""
    columns = [Column(h.lstrip(">"), justify="right" if h[:1] == ">" else "left", overflow="fold") for h in headers]
    grid = Table(*columns, box=None, pad_edge=False, header_style="dim", show_header=any(c.header for c in columns))
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:  # whatever reads a pipe wants names whole
        console.width = 10_000
    console.print(grid)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def size(count: int) -> str:
    return next((f"{count / 10**n:.1f} {unit}" for n, unit in _UNITS if count >= 10**n), f"{count} bytes")


_UNITS = (9, "GB"), (6, "MB"), (3, "kB")
