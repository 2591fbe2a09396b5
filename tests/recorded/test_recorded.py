"""The references give what Paddle gave for the programs of `tests/differential/`. `record.py` makes the recordings.

Only the reference backend runs, since compiling them all is far slower. Other tests hold the kernels to it.
"""

import pytest

import newir
from tests.recorded.record import MODULES, recorded


@pytest.mark.parametrize("module", MODULES)
def test_the_answers_are_paddles(module):
    count, problems = 0, []
    for count, case in enumerate(recorded(module), 1):
        try:
            case.check_way("reference")
        except (AssertionError, newir.Error) as error:
            problems.append(f"line {count}, from {case.test}: {' '.join(str(error).split())[:240]}")
    assert count
    assert not problems, f"{len(problems)} of {count} programs differ:\n" + "\n".join(problems[:10])
