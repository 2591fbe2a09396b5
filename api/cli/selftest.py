"""`newir selftest`."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from newir.cli.options import takes_device, takes_json
from newir.executor.backends.gpu.card import card_name, namespace
from newir.executor.device import resolve_device
from newir.ir.runtime.transfer import HOST
from newir.tools.terminal import duration, echo_json, heading, lines, say, table

if TYPE_CHECKING:
    from newir.selftest.race import Race


@click.command()
@click.argument("word", default="")
@takes_device
@click.option("--small", is_flag=True, help="Time only the first blocks of each network, on a small input.")
@click.option(
    "--seconds", type=click.FloatRange(0, 86400), default=2.0, show_default=True, help="How long to time each engine."
)
@takes_json
def selftest(word: str, device: str, small: bool, seconds: float, as_json: bool) -> None:
    """Check every op and kernel against NumPy, and time three networks.

    The networks run on the tuned kernels, on plain CuPy or NumPy ops, and in PyTorch if it is installed. With WORD,
    only what has it in its name is run. It exits with 1 if anything is wrong.

    \b
    Examples:
      newir selftest --device gpu
      newir selftest conv --device gpu:1
    """
    from newir.selftest.checks import kernel_checks, op_checks, problem
    from newir.selftest.networks import networks
    from newir.selftest.race import find_torch, race

    place = resolve_device(device)
    checks = {"op samples": list(op_checks(word)), "kernel cases": list(kernel_checks(word))}
    timed = [network for network in networks(small) if word in network.name]
    if not (timed or any(checks.values())):
        raise click.ClickException(f"no op, kernel or network has {word!r} in its name")
    torch, torch_version = find_torch(place) if timed else (None, "not used")
    facts = {"device": f"{place}, {platform.machine() if place == HOST else card_name(place)}"}
    facts |= {"numpy" if place == HOST else "cupy": namespace(place).__version__, "pytorch": torch_version}

    jobs = [check for group in checks.values() for check in group]
    problems = {check.name: problem(check, place) for check in _progress("Checking", jobs)}
    races = [race(network, place, seconds, torch) for network in _progress("Timing", timed)]
    failures = {name: text for name, text in (problems | {r.network: r.problem for r in races}).items() if text}
    counts = {title: len(group) for title, group in checks.items()} | {"networks": len(races)}
    if as_json:
        echo_json(facts | {"checked": counts, "failures": failures, "networks": races})
    else:
        _print(facts, counts, failures, races)
    if failures:
        sys.exit(1)


def _progress(label: str, items: Sequence[Any]) -> Iterator[Any]:
    if not (items and sys.stderr.isatty()):
        yield from items
        return
    with click.progressbar(items, label=label, file=sys.stderr) as bar:
        yield from bar


def _print(facts: dict[str, str], counts: dict[str, int], failures: dict[str, str], races: list[Race]) -> None:
    table(["", ""], facts.items())
    if engines := list(dict.fromkeys(engine for each in races for engine in each.seconds)):
        heading("Median time of a call at batch 1, and relative error")
        cells = [{e: f"{duration(s)} ({each.error[e]:.0e})" for e, s in each.seconds.items()} for each in races]
        rows = [[each.network, *(row.get(engine, "") for engine in engines)] for each, row in zip(races, cells)]
        table(["", *(f">{engine}" for engine in engines)], rows)
    say()
    for name, text in failures.items():
        click.echo(lines(f"FAIL {name}: {text}"))
    checked = ", ".join(f"{count} {title[:-1] if count == 1 else title}" for title, count in counts.items() if count)
    say(f"{len(failures)} wrong, of {checked}." if failures else f"All agree with NumPy: {checked}.")
