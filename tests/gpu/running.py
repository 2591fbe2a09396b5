"""Run IR programs on the stand-in, with the CUDA kernels."""

from newir.executor.compiler.pipeline import compile_program
from newir.executor.dialect import kernel_name
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore


def lowered(program, precision="float32"):
    return compile_program(program, CompileOptions(precision=precision), "gpu:0", verify_each=True)


def on_gpu(program, parameters=(), precision="float32"):
    """A function from a feed to the outputs."""
    store = ParameterStore()
    store.update(dict(parameters))
    return Interpreter(lowered(program, precision), store).run


def computing_kernels(program):
    """The names of the kernels that it launches, and of the ops whose references it calls on every run."""
    names = [kernel_name(op) for op in lowered(program).walk() if not op.is_fixed]
    return [name for name in names if name and not name.startswith(("builtin.", "cf.", "pd.data", "pd.fetch"))]


def references(program):
    return [name for name in computing_kernels(program) if not name.startswith("cuda.")]
