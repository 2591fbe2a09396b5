"""A function is matched to its text by its bytecode, which each release of Python changes."""

import ast
import linecache
import runpy

import pytest

import newir as pd

X = pd.ones([1], "int64")
TEXT = """
twins = (lambda x: x + 1 if x else x), (lambda x: x + 2 if x else x), (lambda x: x + 2.0 if x else x * 1.0)
floats = (lambda x: x * 1000 if x else x * 1000), (lambda x: x * 1000.0 if x else x * 1000.0)
constants = (lambda x: x * (1 if x else 2) * True), (lambda x: x * (1 if x else 2) * False)
swapped = (lambda x, y=X * 3: x - y if x else x), (lambda y, x=X * 3: x - y if x else x)
logic = (lambda x: x and x * 2), (lambda x: x or x * 2), (lambda x: x if x else -x), (lambda x: x if not x else -x)
grouped = (lambda x: (x - 2) * 2 if x else x), (lambda x: x - 2 * 2 if x else x)
nested = (lambda: lambda x: -x if x else x)(), (lambda x, f=lambda x: x * 5 if x else x: f(x) + 1 if x else x)

def annotated(x):
    def twice(y: list[int], times: int = 2) -> object:
        return y * times
    return twice(x) if x else x
"""


def test_each_function_gets_its_own_text(tmp_path):
    """From a file of its own, since pytest rewrites a test's."""
    (script := tmp_path / "script.py").write_text(TEXT)
    names = runpy.run_path(str(script), {"X": X})
    groups = [names[name] for name in ("twins", "floats", "constants", "swapped", "logic", "grouped", "nested")]
    for function in (*(function for group in groups for function in group), names["annotated"]):
        got, want = pd.jit.to_static(function)(X), function(X)
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


def test_a_file_that_was_edited_is_not_believed(tmp_path):
    text = (
        "def block(x, residual=True):\n    return x * 3 if {}residual else x\ndef other(x):\n    return x if x else -x"
    )
    (script := tmp_path / "script.py").write_text(text.format(""))
    names = runpy.run_path(str(script))
    script.write_text(text.format("not "))
    assert pd.jit.to_static(names["block"])(X).tolist() == [3]
    assert pd.jit.to_static(names["other"])(X).tolist() == [1]


def test_a_branch_in_an_edited_function_names_the_cause(tmp_path):
    (script := tmp_path / "script.py").write_text("def block(x):\n    return x if x else -x")
    block = runpy.run_path(str(script))["block"]
    script.write_text("def block(x):\n    return x if not x else -x")
    with pytest.raises(pd.jit.ConversionError, match="source of block is missing, or has changed"):
        pd.jit.to_static(block)(X)


def test_a_notebook_cell_is_compiled_a_statement_at_a_time():
    text, name, names = "import newir\ndef f(x):\n    return newir.abs(x) if x else -x\n", "<cell 1>", {}
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), names)
    assert pd.jit.to_static(names["f"])(-X).tolist() == [1]
