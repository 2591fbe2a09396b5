"""Make small programs for tests, and run them every way that newir can."""

import tempfile
from pathlib import Path

import numpy as np

import newir
from newir.executor.compiler.pipeline import compile_program
from newir.executor.options import CompileOptions
from newir.executor.runtime.interpreter import Interpreter
from newir.executor.runtime.store import ParameterStore
from newir.ir.types import new_array
from newir.translator.files.params import serialize_params
from newir.translator.legacy.program import DTYPE_CODES, LegacyBlock, LegacyOp, LegacyProgram, LegacyVar, VarKind
from newir.translator.legacy.program_desc import serialize_program_desc

WAYS = {
    "native": {},
    "reference": {"options": {"backend": "reference"}},
    "no passes": {"options": {"enabled": False}},
    "flag off": {"new_ir": False},
}
RELEASES = {1: 1_008_005, 2: 2_006_002, 3: 3_003_001}


def random(*shape, seed=0, dtype="float32"):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


class Legacy:
    """A legacy program under construction. Variables are strings."""

    def __init__(self, release=2):
        self.program = LegacyProgram([LegacyBlock()], RELEASES[release])
        self.block = 0  # where ops and variables go
        self.parameters, self.feeds = {}, {}
        self.declare("feed", kind=VarKind.FEED_HOLDER, persistable=True)
        self.declare("fetch", kind=VarKind.FETCH_HOLDER, persistable=True)

    def declare(self, name, like=None, **fields):
        if like is not None:
            fields = {"dtype_code": DTYPE_CODES[like.dtype], "shape": like.shape} | fields
        self.program.blocks[self.block].vars[name] = LegacyVar(name, **fields)
        return name

    def fresh(self, stem):
        return f"{stem}_{sum(len(block.vars) for block in self.program.blocks)}"

    def feed(self, value, name=None, shape=None):
        """`shape` is the declared one, with None for any size."""
        value = value if isinstance(value, np.ndarray) else new_array(value)
        name = self.declare(name or self.fresh("x"), value, shape=value.shape if shape is None else tuple(shape))
        self.op("feed", {"X": "feed"}, {"Out": name}, col=len(self.feeds))
        self.feeds[name] = value
        return name

    def parameter(self, value, name=None):
        name = self.declare(name or self.fresh("w"), np.asarray(value), persistable=True)
        self.parameters[name] = np.asarray(value)
        return name

    def op(self, op_type, inputs=(), outputs=("Out",), /, **attrs):
        """Inputs are names, arrays (which get fed), or lists of either.

        `outputs` lists slots, or maps each to a name, a list of names, or a count of new variables.
        Returns the output's name, or a list of the names if there are several.
        """

        def names(items):
            items = items if isinstance(items, list) else [items]
            return [item if isinstance(item, str) else self.feed(item) for item in items]

        reads = {slot: names(items) for slot, items in dict(inputs).items()}
        writes = {}
        for slot, wanted in (outputs if isinstance(outputs, dict) else dict.fromkeys(outputs, 1)).items():
            is_count = isinstance(wanted, int)
            writes[slot] = [self.declare(self.fresh(op_type)) for _ in range(wanted)] if is_count else names(wanted)
        ops = self.program.blocks[self.block].ops
        ops.append(LegacyOp(op_type, reads, writes, attrs, self.block, len(ops)))
        written = [name for each in writes.values() for name in each]
        return written[0] if len(written) == 1 else written

    def fetch(self, *names):
        for name in names:
            col = sum(op.type == "fetch" for op in self.program.blocks[0].ops)
            self.op("fetch", {"X": name}, {"Out": "fetch"}, col=col)
        return self

    def save(self, folder, stem="model"):
        path = Path(folder) / f"{stem}.pdmodel"
        path.write_bytes(serialize_program_desc(self.program))
        if self.parameters:
            path.with_suffix(".pdiparams").write_bytes(serialize_params(v for _, v in sorted(self.parameters.items())))
        return path

    def load(self, **settings):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return newir.load_model(self.save(folder), **settings)

    def run(self, feed=None):
        """The outputs, once every way of running the program has been seen to agree."""
        first, *others = (self.load(**way).run(self.feeds if feed is None else feed) for way in WAYS.values())
        for outputs in others:
            assert_same(outputs, first)
        return first


def run_op(op_type, inputs=(), outputs=("Out",), /, *, release=2, **attrs):
    """Run one legacy op every way. Returns its output, or a list of them."""
    legacy = Legacy(release)
    names = legacy.op(op_type, inputs, outputs, **attrs)
    results = legacy.fetch(*([names] if isinstance(names, str) else names)).run()
    return results[0] if isinstance(names, str) else results


def run_ir(program, feed, parameters=(), **options):
    """Run an IR program, verifying it after each pass."""
    options = CompileOptions(**options)
    store = ParameterStore()
    store.update(dict(parameters))
    return Interpreter(compile_program(program, options, verify_each=True), store, options.threads).run(feed)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    """Equal dtypes and shapes, equal integers, and close floats."""
    if isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want):
            assert_same(*pair, rtol, atol)
        return
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "fc":
        with np.errstate(invalid="ignore"):  # NumPy 1 warns of a complex infinity
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(got, want)
