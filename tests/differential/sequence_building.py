"""What the programs for `paddle_sequences.py` are built with. This runs under Paddle 1.8 or 2.6."""

from functools import partial

import numpy as np
import paddle

RELEASE = int(paddle.__version__[0])
if RELEASE == 1:
    from paddle import fluid as base
    from paddle.fluid import layers
else:
    from paddle import base

    paddle.enable_static()

#: The LoD of each run.
FLAT = [[[0, 3, 4, 8]], [[0, 2]]]
WITH_EMPTY = [[[0, 3, 4, 8]], [[0, 0, 2, 2, 5, 5]]]
NESTED = [[[0, 2, 3], [0, 3, 4, 8]], [[0, 1, 1, 4], [0, 2, 2, 3, 6]]]
NESTED_FULL = [[[0, 2, 3], [0, 3, 4, 8]], [[0, 1, 4], [0, 2, 3, 4, 6]]]

PROGRAMS = {}


def program(make=None, releases=(1, 2), name=None):
    if make is None:
        return partial(program, releases=releases, name=name)
    if RELEASE in releases:
        PROGRAMS[name or make.__name__] = make
    return make


def variants(releases=(1, 2), **settings):
    """A program for each keyword, whose value is the function's own keywords."""

    def register(make):
        for label, keywords in settings.items():
            program(partial(make, **keywords), releases, f"{make.__name__}_{label}")

    return register


class Inputs:
    """Declares a program's inputs, and draws their values for each run."""

    def __init__(self):
        self.values, self.random = {}, np.random.RandomState(0)

    def floats(self, *shape):
        return np.round(self.random.uniform(-1, 1, shape), 2).astype("float32")

    def given(self, arrays, lods=None, is_fixed=False):
        lods = lods or [[] for _ in arrays]
        shape = [dims[0] if len(set(dims)) == 1 else -1 for dims in zip(*(array.shape for array in arrays))]
        name, depth = f"x{len(self.values)}", len(lods[0])
        self.values[name] = list(zip(arrays, lods))
        data = base.data if RELEASE == 1 else paddle.static.data
        var = data(name, [-1, *shape[1:]], arrays[0].dtype.name, lod_level=depth)
        var.desc.set_shape(shape if is_fixed else [-1, *shape[1:]])
        var.stop_gradient = arrays[0].dtype.kind != "f"
        return var

    def rows(self, lods, *row):
        return self.given([self.floats(lod[-1][-1], *row) for lod in lods], lods)

    def tokens(self, lods, count, dtype="int64"):
        return self.given([self.random.randint(0, count, (lod[-1][-1], 1)).astype(dtype) for lod in lods], lods)

    def one_each(self, lods, *row):
        """A row for each sequence of the first level."""
        return self.given([self.floats(len(lod[0]) - 1, *row) for lod in lods])

    def dense(self, *shape):
        return self.given([self.floats(*shape), self.floats(*shape)], is_fixed=True)

    def ints(self, *values, dtype="int64"):
        return self.given([np.array(each, dtype) for each in values])

    def runs(self):
        return [dict(zip(self.values, run)) for run in zip(*self.values.values())]


def weight(*shape):
    create = layers.create_parameter if RELEASE == 1 else paddle.create_parameter
    return create(list(shape), "float32")


def op(op_type, inputs, outputs="Out", scratch="", dtype="float32", **attrs):
    """The variables in the slots `outputs` of a new op."""
    block = base.default_main_program().current_block()
    made = {
        slot: block.create_var(name=base.unique_name.generate(op_type), dtype=dtype)
        for slot in f"{outputs} {scratch}".split()
    }
    given = {slot: value for slot, value in inputs.items() if value is not None}
    block.append_op(type=op_type, inputs=given, outputs=made, attrs=attrs)
    return [made[slot] for slot in outputs.split()]


def with_gradients(outputs):
    """The outputs, and the gradients of every weight and input for a loss that is made from the first."""
    (loss,) = op("mean", {"X": op("sin", {"X": outputs[0]})})
    base.backward.append_backward(loss)
    block = base.default_main_program().global_block()
    sources = [var for var in block.vars.values() if var.persistable or var.is_data]
    return [*outputs, *(block.var(f"{var.name}@GRAD") for var in sources if block.has_var(f"{var.name}@GRAD"))]
