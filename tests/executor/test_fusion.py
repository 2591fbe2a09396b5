from pathlib import Path

import pytest

from newir.executor.compiler.fusion.bfloat16 import use_bfloat16
from newir.executor.compiler.pipeline import lower, passes_for
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from tests.ir.filecheck import cases, check


def execute(program, store):
    is_fused = any(op.name.startswith("fused.") for op in program.walk())
    return Interpreter(lower(program, "cpu", native=is_fused), store).run


@pytest.mark.parametrize("text", cases(Path(__file__).with_name("fusion")))
def test_pattern(text):
    check(
        text,
        {each.__name__: each for each in (*passes_for(CompileOptions()), use_bfloat16)},
        execute=execute,
        atol=2e-4,
    )
