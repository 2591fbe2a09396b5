"""Load and run damaged models, and list the faults: crashes, hangs, wrong answers and errors that are not newir's.

Cases run in a forked process under a cap on memory, with every buffer of a generated kernel against a guard page.
Every other batch of cases uses the real arena instead, where a buffer that is freed too early gives a wrong answer.
"""

import argparse
import contextlib
import faulthandler
import io
import itertools
import json
import os
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict

import pytest

import newir
from newir.support import limits
from tests.fences import fence_all_memory
from tests.fuzz.cases import attempt, case_of

MEMORY_CAP = 2 << 30
HANG_SECONDS = 5  # of CPU time, as the timeout is here, so that a busy machine changes nothing
BATCH = 1000  # cases for one process
# Small, so that a case is quick whatever sizes the damage asks for.
LIMITS = {"tensor_bytes": 4 << 20, "constant_bytes": 16 << 20}


class Hang(BaseException):
    pass


def _hang(*_):
    raise Hang(f"still running after {HANG_SECONDS} s")


def confine(is_fenced):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    signal.signal(signal.SIGPROF, _hang)
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", ".* of Paddle's JSON format")  # which damage to the version earns
    newir.set_limits(LIMITS)
    limits.monotonic = time.process_time
    if is_fenced:
        fence_all_memory(pytest.MonkeyPatch())


def outcome_of(case):
    """What came of a case and, if that is a fault, its traceback."""
    # The signal is seen only between bytecodes. A hang in native code ends the process.
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time() + HANG_SECONDS) + 15, resource.RLIM_INFINITY))
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # models may print
            return attempt(case), None
    except (Exception, Hang) as error:
        frames = reversed([each for each in traceback.extract_tb(error.__traceback__) if each.name != "_hang"])
        place = next(frame for frame in frames if not frame.filename.startswith((sys.prefix, sys.base_prefix, "<")))
        return f"{type(error).__name__} at {os.path.relpath(place.filename)}:{place.lineno}", traceback.format_exc()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def results(numbers, paths):
    """The number, target, outcome and traceback of each case. A process that dies is replaced."""
    while numbers:
        batch = [*itertools.takewhile(lambda number, first=numbers[0]: number // BATCH == first // BATCH, numbers)]
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.close(reader)
            _serve(batch, paths, writer)
        os.close(writer)
        with open(reader) as lines:
            for line in lines:
                numbers = numbers[1:]
                yield json.loads(line)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            cause = signal.Signals(-status).name if status < 0 else f"the exit status {status}"
            yield numbers[0], "any", f"death by {cause}", "see the standard error\n"
            numbers = numbers[1:]


def _serve(numbers, paths, writer):
    try:
        confine(is_fenced=numbers[0] // BATCH % 2 == 0)
        with open(writer, "w", buffering=1) as lines:
            for number in numbers:
                case = case_of(number, paths)
                outcome, trace = outcome_of(case)
                print(json.dumps([number, case.target, outcome, trace and f"{case}\n{trace}"]), file=lines)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the number of the first; a number is a seed")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="run these again, with tracebacks")
    parser.add_argument("--models", nargs="+", default=(), metavar="PATH", help="damage these, not the project's own")
    given = parser.parse_args()
    numbers = given.only or range(given.first, given.first + given.cases)
    counts, faults = defaultdict(Counter), Counter()
    for number, target, outcome, trace in results(numbers, given.models):
        counts[target]["fault" if trace else outcome] += 1
        if trace:
            faults[outcome] += 1
            if given.only:
                print(f"case {number}: {trace}")
            elif faults[outcome] == 1:
                lines = trace.splitlines()
                print(f"case {number}: {outcome} ({lines[0]})\n    {lines[-1][:200]}", flush=True)
    for target, outcomes in sorted(counts.items()):
        print(f"{target:9}{outcomes.total():7}: " + ", ".join(f"{n} {name}" for name, n in outcomes.most_common()))
    print(f"{len(numbers)} cases, {faults.total()} faults of {len(faults)} kinds, {sum(os.times()[:4]):.0f} s of CPU")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
