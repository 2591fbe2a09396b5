"""Run IR programs on the stand-in's tuned kernels."""

from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore


def lowered(program):
    return compile_program(program, CompileOptions(), "gpu:0", verify_each=True)


def on_gpu(program, parameters=()):
    """A function from a feed to the outputs."""
    store = ParameterStore()
    store.update(dict(parameters))
    return Interpreter(lowered(program), store).run


def computing_kernels(program):
    """Those that run on every call, but for views."""
    ops = [op for op in lowered(program).walk() if not op.definition.moves_data and op.name != "builtin.combine"]
    return [op.kernel.name for op in ops if op.kernel.name.startswith(("cuda.", "reference."))]
