"""Composite ops: how they are expanded and placed, and the `empty` family that is made of them."""

import numpy as np
import pytest

from newir.executor.compiler.pipeline import compile_program, lower, optimize
from newir.executor.device import DEFAULT_DEVICE
from newir.executor.dialect import target_of
from newir.executor.options import CompileOptions
from newir.ir.parser import parse_program
from newir.ir.passes.decompose import decompose
from newir.ir.schema import OPS, OpDef
from newir.ir.signature import Tensor
from newir.ir.types import TensorType
from newir.support.errors import Error
from tests.programs import assert_same, run_ir

X = np.arange(12, dtype="f4").reshape(3, 4)
FEED = {"x": X, "n": np.array([2, 3, 4])}
EMPTIES = {
    "pd.empty(%n) {dtype = i32}": np.zeros((2, 3, 4), "i4"),
    "pd.empty_like(%x)": np.zeros((3, 4), "f4"),
    "pd.empty_like(%x) {dtype = bool}": np.zeros((3, 4), "?"),
    "pd.empty_permuted(%n) {physical_layout = [1, 2, 0]}": np.zeros((2, 3, 4), "f4"),
    "pd.empty_strided() {shape = [2, 3], stride = [10, 2], dtype = i64}": np.zeros((2, 3), "i8"),
    "pd.empty_strided() {shape = [2, 3], stride = [0, 0]}": np.zeros((2, 3), "f4"),
    "pd.empty_strided() {shape = [0, 3], stride = [3, 1]}": np.zeros((0, 3), "f4"),
    "pd.empty_strided() {shape = [], stride = []}": np.zeros((), "f4"),
}


def program_of(line, x_shape="[-1, -1]"):
    return parse_program(
        f"""
        %x = pd.data() {{name = "x", shape = {x_shape}, dtype = f32}}
        %n = pd.data() {{name = "n", shape = [3], dtype = i64}}
        %y = {line}
        pd.fetch(%y) {{name = "y"}}
        """
    )


@pytest.mark.parametrize("options", [{}, {"backend": "reference"}, {"enabled": False}])
@pytest.mark.parametrize("line", EMPTIES)
def test_empty_from_text(line, options):
    assert_same(run_ir(program_of(line), FEED, **options), [EMPTIES[line]])


@pytest.mark.parametrize("line", EMPTIES)
def test_empty_needs_no_kernel(line):
    program = program_of(line)
    assert OPS[line.partition("(")[0]].compute is None
    decompose(program)
    assert [op.name for op in program.walk() if "empty" in op.name] == []


@pytest.mark.parametrize("line", EMPTIES)
def test_what_is_created_goes_on_the_target_device(line):
    def places(program):
        return {value.type.place for op in program.walk() for value in op.results if isinstance(value.type, TensorType)}

    expanded = optimize(program_of(line), options := CompileOptions(enabled=False))
    assert places(expanded) == {None}
    on_gpu = lower(expanded, "gpu:1")
    assert {op.result.tensor.place for op in on_gpu.walk() if op.name.startswith("pd.full")} == {"gpu:1"}
    assert "memcpy_h2d" not in str(on_gpu)
    assert target_of(compile_program(program_of(line), options)).device == DEFAULT_DEVICE


def test_empty_like_of_unknown_rank():
    assert_same(run_ir(program_of("pd.empty_like(%x)", "none"), FEED), [np.zeros_like(X)])


def test_decompositions_nest_and_a_reference_ends_them(monkeypatch):
    def rule(x: Tensor) -> Tensor:
        return x.with_shape(x.shape)

    for name in ("pd.twice", "pd.four_times", "pd.with_kernel"):
        monkeypatch.setitem(OPS, name, OpDef(name, rule))
    OPS["pd.four_times"].decomposition(lambda b, x: b.twice(b.twice(x)))
    OPS["pd.twice"].decomposition(lambda b, x: b.with_kernel(x))
    OPS["pd.with_kernel"].decomposition(lambda b, x: b.add(x, x))
    OPS["pd.with_kernel"].reference(lambda xp, x: 2 * x)
    decompose(program := program_of("pd.four_times(%x)"))
    assert [op.name for op in program.walk()][2:] == ["pd.with_kernel", "pd.with_kernel", "pd.fetch"]
    assert_same(run_ir(program, FEED), [4 * X])


@pytest.mark.parametrize(
    ("attrs", "want"),
    [
        ("dims = [2, 3], stride = [1, 4]", [[0, 4, 8], [1, 5, 9]]),
        ("dims = [2, 2], stride = [1, 1], offset = 36", [[9, 10], [10, 11]]),
        ("dims = [3], stride = [0], offset = 4", [1, 1, 1]),
        ("dims = [], stride = [], offset = 44", 11),
        ("dims = [1], stride = [4611686018427387904]", [0]),
        ("dims = [0], stride = [5], offset = 400", []),
    ],
)
def test_as_strided(attrs, want):
    assert_same(run_ir(program_of(f"pd.as_strided(%x) {{{attrs}}}"), FEED), [np.array(want, "f4")])


def test_as_strided_counts_in_row_order_whatever_the_memory():
    program = program_of("pd.as_strided(%x) {dims = [3], stride = [1]}")
    assert_same(run_ir(program, FEED | {"x": X.T}), [np.array([0, 4, 8], "f4")])


@pytest.mark.parametrize("x_shape", ["[3, 4]", "[-1, -1]", "none"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pd.as_strided(%x) {dims = [2, 3], stride = [4, 4]}", "reaches element 12"),
        ("pd.as_strided(%x) {dims = [1], stride = [1], offset = 48}", "reaches element 12"),
        ("pd.as_strided(%x) {dims = [5], stride = [4611686018427387904]}", "reaches element"),
        ("pd.as_strided(%x) {dims = [2], stride = [-1], offset = 8}", "stride cannot be negative"),
        ("pd.as_strided(%x) {dims = [2], stride = [1], offset = -4}", "offset of -4 bytes"),
        ("pd.as_strided(%x) {dims = [2], stride = [1], offset = 2}", "offset of 2 bytes"),
        ("pd.as_strided(%x) {dims = [2, 2], stride = [1]}", "a stride for each axis"),
        ("pd.empty_strided() {shape = [-2], stride = [1]}", "cannot be negative"),
        ("pd.empty_permuted(%n) {physical_layout = [0, 0, 1]}", "not a permutation"),
    ],
)
def test_refused(line, message, x_shape):
    with pytest.raises(Error, match=message):
        run_ir(program_of(line, x_shape), FEED)
