"""Build IR programs for tests of the generated kernels, and hold them to the reference."""

import numpy as np

from newir.executor.compiler.pipeline import compile_program
from newir.executor.dialect import kernel_name
from newir.executor.options import CompileOptions
from newir.ir.builder import Builder
from newir.ir.core import Program
from tests.programs import assert_same, random, run_ir

_PLUMBING = ("pd.data", "pd.fetch", "builtin.get_parameter", "cf.yield")


class Graph(Builder):
    """A builder that also makes up inputs and weights."""

    def __init__(self):
        self.program, self.feed, self.weights = Program(), {}, {}
        super().__init__(self.program.block)

    def input(self, *shape, free=(), values=None, dtype="float32"):
        """The axes in `free` are declared to have any size."""
        name = f"x{len(self.feed)}"
        self.feed[name] = np.array(random(*shape, seed=len(self.feed)) if values is None else values, dtype)
        self.feed[name].flags.writeable = False
        declared = [-1 if axis in free else dim for axis, dim in enumerate(self.feed[name].shape)]
        return self.data(name=name, dtype=np.dtype(dtype), shape=declared)

    def weight(self, *shape, scale=1.0, positive=False):
        name = f"w{len(self.weights)}"
        values = np.asarray(random(*shape, seed=100 + len(self.weights)) * np.float32(scale))
        self.weights[name] = np.abs(values) + np.float32(0.5) if positive else values
        return self.get_parameter(name=name, dtype=np.dtype("float32"), shape=shape)

    def outputs(self, *values):
        for col, value in enumerate(values):
            self.fetch(value, name=f"y{col}", col=col)
        return self

    def run(self, **options):
        return run_ir(self.program, self.feed, self.weights, **options)

    def lowered(self):
        return compile_program(self.program, CompileOptions())

    def kernels(self):
        """The names of the kernels that it launches, and of the ops whose references it calls on every run."""
        names = [kernel_name(op) for op in self.lowered().walk() if not op.is_fixed]
        return [name for name in names if name and name not in _PLUMBING]

    def check(self, rtol=1e-4, atol=2e-5):
        """All of it is generated, agrees with the reference, and does not depend on the number of threads."""
        assert [name for name in self.kernels() if not name.startswith("cpu.")] == []
        got = self.run(threads=1)
        assert_same(got, self.run(enabled=False), rtol, atol)
        assert_same(self.run(threads=3), got, 0, 0)
