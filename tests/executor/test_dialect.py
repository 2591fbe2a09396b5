"""The kernel dialect prints, parses and verifies, and its text is what runs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import newir
from newir.executor.backends.cpu.backend import CpuBackend
from newir.executor.compiler.passes.buffers import free_buffers
from newir.executor.compiler.pipeline import backend_with, optimize
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.parser import parse_program
from newir.ir.passes.manager import PassManager
from newir.ir.verifier import verify
from newir.support.errors import Error, OpError
from tests.graphs import Graph
from tests.ir.filecheck import cases, check
from tests.networks import image, network
from tests.programs import assert_same


def run(text, feed, weights=()):
    store = ParameterStore()
    store.update(dict(weights))
    program = parse_program(text)
    verify(program)
    return Interpreter(program, store).run(feed)


def doubling():
    g = Graph()
    return g.outputs(g.scale(g.input(2, 3, free=[0]), 2.0))


def test_a_network_runs_from_its_text_at_any_size():
    g = network()
    text = str(g.lowered())
    assert str(parse_program(text)) == text
    for sizes in ((1, 32, 32), (3, 17, 40)):
        g.feed = image(*sizes)
        assert_same(run(text, g.feed, g.weights), g.run(), 0, 0)


def test_an_edited_program_gives_another_result():
    g = doubling()
    text = str(g.lowered())
    assert_same(run(text, g.feed), [2 * g.feed["x0"]])
    assert_same(run(text.replace("x0 * x1", "x0 + x1 + 3.0"), g.feed), [g.feed["x0"] + 5])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cpu.elementwise", "cpu.banana", "there is no kernel 'cpu.banana'"),
        ("steps =", "stairs =", "takes the settings"),
        ("cpu.elementwise", "cpu.softmax", "takes the settings"),
        ("x0 * x1", "banana(x0)", "banana"),
        ("kernel.target", "// kernel.target", "starts with kernel.target"),
    ],
)
def test_a_wrong_program_is_refused(old, new, message):
    g = doubling()
    with pytest.raises(Error, match=message):
        run(str(g.lowered()).replace(old, new), g.feed)


def test_a_program_for_another_class_of_processor_is_refused(monkeypatch):
    monkeypatch.setenv("NEWIR_CPU_TARGET", "sse2")
    text = str(doubling().lowered())
    monkeypatch.setenv("NEWIR_CPU_TARGET", "neon")
    with pytest.raises(OpError, match="packed for the kernels of sse2"):
        run(text, doubling().feed)


def test_a_loop_that_is_written_by_hand():
    """The sum of the squares below `n`, in sizes alone."""
    text = f"""
        kernel.target() {{device = "cpu", kernels = "{backend_with(CompileOptions()).cpu.name}"}}
        %zero = size.constant() {{value = 0}}
        %one = size.constant() {{value = 1}}
        %x = pd.data() {{name = "x", shape = [-1], dtype = f32}}
        %n = size.dim(%x) {{axis = 0}}
        %go = size.less(%zero, %n)
        kernel.check(%go, %n) {{message = "got {{}} elements"}}
        %count, %total = kernel.while(%go, %zero, %zero) {{
          ^(%i: size, %so_far: size)
          %square = size.multiply(%i, %i)
          %sum = size.add(%so_far, %square)
          %next = size.add(%i, %one)
          %again = size.less(%next, %n)
          cf.yield(%again, %next, %sum)
        }}
        %y = size.tensor(%total) {{shape = [], dtype = i64}}
        pd.fetch(%y) {{name = "y"}}"""
    assert run(text, {"x": np.zeros(1000, "float32")}) == [sum(i * i for i in range(1000))]
    with pytest.raises(OpError, match="got 0 elements"):
        run(text, {"x": np.zeros(0, "float32")})


def lower(program):
    """As a pass, which edits its program."""
    program.block = backend_with(CompileOptions()).lower(optimize(program, CompileOptions())).block


def execute(program, store):
    if program.block.first.name != "kernel.target":
        program = backend_with(CompileOptions(enabled=False)).lower(program)
    elif not any(op.name == "mem.free" for op in program.walk()):
        program = PassManager([free_buffers]).run(program)
    return Interpreter(program, store).run


@pytest.mark.parametrize("text", cases(Path(__file__).with_name("dialect")))
def test_pass(text):
    check(text, {each.__name__: each for each in (lower, *CpuBackend.scheduling)}, execute=execute, atol=2e-4)


def test_every_rule_and_kernel_is_found_by_its_name_alone():
    """Some are imported on demand, and a rule that is missing from its table would quietly never be used."""
    code = """if True:
        import importlib, pkgutil, newir
        from newir.executor.backends.cpu.backend import cpu_rule, rule
        from newir.kernels.emitter import KERNELS
        tables = rule, cpu_rule, KERNELS
        named = [{*table._declared, *table.homes} for table in tables]
        for package in ("executor.compiler.rules", "executor.backends.cpu", "kernels.cpu"):
            for module in pkgutil.iter_modules(importlib.import_module(f"newir.{package}").__path__):
                importlib.import_module(f"newir.{package}.{module.name}")
        print([sorted(names ^ {*table}) for names, table in zip(named, tables)])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[[], [], []]"


def test_the_dialect_never_opens_as_a_model():
    with pytest.raises(Error, match="stage"):
        newir.load_model(str(doubling().lowered()).encode())
