"""Quantised programs whose every result is exact, so that kernels can be held to the references bit for bit."""

import numpy as np

from newir.ir.types import F32
from tests.graphs import Graph
from tests.programs import assert_same


class Quantized(Graph):
    """A scale of 127 makes a level stand for itself."""

    def stored(self, array):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(array)
        return self.get_parameter(name=name, dtype=self.weights[name].dtype, shape=self.weights[name].shape)

    def integers(self, *shape):
        """The extremes are frequent, since they are where a product would saturate."""
        drawn = np.random.default_rng([len(self.weights), *shape]).integers(-170, 170, shape)
        return drawn.clip(-128, 127).astype("int8")

    def image(self, *shape, **settings):
        return self.input(*shape, values=self.integers(*shape), **settings)

    def rounded(self, x, round_type=0):
        scale = self.stored(np.array([127], F32))
        levels = self.call("pd.quantize_linear", x, scale, quant_axis=-1, round_type=round_type)[0]
        return self.call("pd.dequantize_linear", levels, scale, quant_axis=-1)[0]

    def levels(self, *shape, axis=0):
        """A weight. Its steps are powers of two, and bring a layer's results back to about the range of levels."""
        depth = np.prod(shape) // shape[axis]
        steps = 2.0 ** -(np.arange(shape[axis]) % 2 + round(np.log2(100 * depth**0.5)))
        operands = self.stored(self.integers(*shape)), self.stored((127 * steps).astype(F32))
        return self.call("pd.dequantize_linear", *operands, quant_axis=axis)[0]

    def dots(self):
        """Those of its layers' kernels."""
        return {op.attrs["f"].dot for op in self.lowered().walk() if op.name == "kernel.launch" and "f" in op.attrs}

    def check_exactly(self):
        got = self.run(threads=1)
        assert_same(got, self.run(enabled=False), 0, 0)
        assert_same(self.run(threads=3), got, 0, 0)
        assert all(len(np.unique(each)) > 3 for each in got)
