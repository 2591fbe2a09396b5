"""Text tests of passes. A `.ir` file is a program with directives in its comments:

    // PASSES: canonicalize, dce     run in this order, with the verifier after each
    // CHECK: text                   a later line of the result holds this text
    // CHECK-NEXT: text              the very next line does
    // CHECK-NOT: text               no line between the neighbouring matches does

`{{...}}` in a text is a regular expression, and a line `// -----` starts another case. The result must also survive
printing and parsing, and give the same outputs as the original on random inputs and parameters.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from newir.executor.compiler.pipeline import lower
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.parser import parse_program
from newir.ir.passes.manager import PassManager
from newir.support.randomness import seed
from tests.programs import assert_same

_DIRECTIVE = re.compile(r"^\s*// *(PASSES|CHECK[A-Z-]*):(.*)$", re.MULTILINE)
_PARAMETERS = ("builtin.get_parameter", "builtin.frozen_parameter")
_TRIALS = 4


def cases(folder):
    """Each case of each `.ir` file in a folder, as a parameter for pytest."""
    return [
        pytest.param(text, id=f"{path.stem}-{index}")
        for path in sorted(Path(folder).glob("*.ir"))
        for index, text in enumerate(re.split(r"(?m)^// -----$", path.read_text(encoding="utf-8")))
    ]


def execute(program, store):
    """What runs a program that the passes have left. Returns a function of the feed."""
    return Interpreter(lower(program, "cpu"), store).run


def check(text, passes, *, execute=execute, rtol=1e-4, atol=1e-5):
    """Run one case. `passes` maps the names that it may use to functions that edit a program."""
    directives = [(kind, rest.strip()) for kind, rest in _DIRECTIVE.findall(text)]
    names = [name.strip() for kind, rest in directives if kind == "PASSES" for name in rest.split(",")]
    expectations = [directive for directive in directives if directive[0] != "PASSES"]
    assert names and expectations, "a case needs a PASSES line and a CHECK line"

    before = parse_program(text)
    after = PassManager([passes[name] for name in names], verify_each=True).run(before)
    match(printed := str(after), expectations)
    assert str(parse_program(printed)) == printed
    for trial in range(_TRIALS):
        inputs = _random_inputs(before, trial)
        assert_same(_observe(after, inputs, execute), _observe(before, inputs, execute), rtol, atol)


def match(printed, expectations):
    lines, position, forbidden = printed.splitlines(), 0, []

    def refuse_forbidden(end):
        for text in forbidden:
            assert not any(_holds(line, text) for line in lines[position:end]), f"found {text!r} in\n{printed}"
        forbidden.clear()

    for kind, text in expectations:
        assert kind in ("CHECK", "CHECK-NEXT", "CHECK-NOT"), f"there is no directive {kind}"
        if kind == "CHECK-NOT":
            forbidden.append(text)
            continue
        candidates = range(position, len(lines))[: 1 if kind == "CHECK-NEXT" else None]
        found = next((index for index in candidates if _holds(lines[index], text)), None)
        assert found is not None, f"{kind}: {text!r} is not found from line {position + 1} of\n{printed}"
        refuse_forbidden(found)
        position = found + 1
    refuse_forbidden(len(lines))


def _holds(line, text):
    parts = re.split(r"\{\{(.*?)\}\}", " ".join(text.split()))
    return re.search("".join(f"(?:{p})" if odd % 2 else re.escape(p) for odd, p in enumerate(parts)), line)


@dataclass
class _Inputs:
    feed: dict
    parameters: dict


def _random_inputs(program, trial):
    """Bools alternate between trials, and integers are 0 to 3. Parameters named `var...` are positive."""
    rng = np.random.default_rng(trial)

    def draw(op):
        type_ = op.result.tensor
        shape = [trial + 2 if dim is None else dim for dim in ((2, 3) if type_.shape is None else type_.shape)]
        if type_.kind == "b" and type_.size == 1:
            return np.full(shape, trial % 2 == 0)
        values = (
            rng.standard_normal(shape)
            if type_.kind in "fc"
            else rng.integers(2 if type_.kind == "b" else 4, size=shape)
        )
        return np.asarray(np.abs(values) + 0.5 if op.attrs["name"].startswith("var") else values, type_.dtype)

    return _Inputs(
        {op.attrs["name"]: draw(op) for op in program.input_ops},
        {op.attrs["name"]: draw(op) for op in program.walk() if op.name in _PARAMETERS},
    )


def _observe(program, inputs, execute):
    """The outputs of a run, and the parameters after it."""
    store = ParameterStore()
    store.update(inputs.parameters)
    seed(0)
    outputs = execute(program, store)({name: array.copy() for name, array in inputs.feed.items()})
    return [*outputs, *(store[name] for name in inputs.parameters)]
