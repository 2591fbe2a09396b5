"""One case of each kind of fault that fuzzing has found, and proof that the fuzzer sees each kind."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import newir
from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.translator.pir.translate import names_with_rules, rule_for
from tests.graphs import Graph
from tests.programs import assert_same
from tests.translator.test_layouts import GRAPH

OPERANDS = """
%x = pd.full() {shape = [1, 1, 2, 2], value = 1.5}
%m = pd.full() {shape = [2, 2], value = 1.5}
%v = pd.full() {shape = [2], value = 1.5}
%bytes = pd.full() {shape = [2], value = 1, dtype = i8}
%one = builtin.constant() {value = tensor<i64>[1]}
%far = builtin.constant() {value = tensor<i64>[900000000]}
%pair = builtin.constant() {value = tensor<2xi64>[1, 1]}
%j = builtin.constant() {value = tensor<c64>[2.5, 1.0]}
"""
W = 'name = "w", shape = [2]'


def run(text):
    return newir.load_model(f'{OPERANDS}{text}\npd.fetch(%y) {{name = "y"}}'.encode()).run({})[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%y = pd.clip(%x, %j, %one)", "a single real number"),
        ("%n = builtin.constant() {value = tensor<f32>[inf]} %y = pd.eye(%n, %one)", "a size cannot be inf"),
        ("%y = pd.linspace(%one, %one, %one) {dtype = bool}", "no ranges of bool"),
        (f"%y = pd.pool2d(%x, %pair) {{strides = [{2**64}, 1], paddings = [0, 0]}}", "fit in 64 bits"),
        (f"%y = pd.scale(%x, %one) {{bias = {10**399}}}", "too large"),
        (f"%y = pd.full() {{shape = [], value = {2**64}}}", "64 bits at most"),
        (f"%y = pd.pool2d(%x, %pair) {{strides = [{2**40}, 1], paddings = [{2**40}, 0]}}", "the padded image"),
        ("%y = pd.assign_value() {shape = [2], dtype = i64, values = [[1], 2]}", "must be numbers"),
        (f"%y = pd.full() {{shape = {[1] * 33}, value = 1}}", "33 dimensions"),
        (f"%y = pd.full() {{shape = [0, {2**62}, {2**62}], value = 1}}", "tensor_bytes"),
        (f"%y = pd.split_with_num(%x, %one) {{num = {2**40}}}", "the number of parts"),
        (f"%y = pd.spectral_norm(%m, %v, %v) {{power_iters = {2**30}}}", "power iteration"),
        ("%a = pd.create_array() %y = pd.array_write_(%a, %x, %far)", "places skipped"),
        ('%y = pd.interp_grad(%x, %pair, none, none, none) {method = "pd.relu", settings = []}', "no op that interp"),
        ('%y = pd.interp_grad(%x, %pair, none, none, none) {method = "pd.linear_interp", settings = [1]}', "pairs"),
        ('%y = legacy.op(%x) {type = "while", version = 0, inputs = [], outputs = [], attrs = []}', "no op that can"),
        ('%y = legacy.op(%x) {type = "relu", version = 0, inputs = 1, outputs = [], attrs = []}', "do not spell out"),
        ("%y = pd.select_input(%one, %v, %bytes) : tensor<2xf32>", "is said to be a tensor<2xf32>"),
        ('%y = cf.saved() {name = "x", shape = [2], dtype = f32}', "a backward program"),
        (f"%w = builtin.get_parameter() {{{W}, dtype = f32}} %y = builtin.get_parameter() {{{W}, dtype = i8}}", "two"),
        (
            f'%y = builtin.frozen_parameter() {{{W}, dtype = f32}} builtin.set_parameter(%bytes) {{name = "w"}}',
            "frozen",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_refused(text, message):
    with pytest.raises(newir.Error, match=message):
        run(text)


def test_odd_element_types_that_have_a_meaning():
    assert_same(run("%y = pd.full_like(%v, %j)"), np.float32([2.5, 2.5]))
    index = "%i = builtin.constant() {value = tensor<1xu64>[1]} "
    assert_same(run(index + "%y = pd.gather(%m, %i, %one)"), np.float32([[1.5], [1.5]]))


@pytest.mark.parametrize("strides", [[2**63 - 1, 1], [1, 2**63 - 1]])
def test_a_vast_stride_does_not_lengthen_a_kernel(strides):
    g = Graph()
    g.outputs(g.depthwise_conv2d(g.input(1, 4, 4, 2), g.weight(4, 1, 1, 1), groups=4, strides=strides)).check()


@pytest.mark.parametrize("strides", [[], [0, 0]])
def test_global_pooling_ignores_its_strides(strides):
    g = Graph()
    g.outputs(g.pool2d(g.input(1, 4, 3, 3), [1, 1], global_pooling=True, strides=strides)).check()


@pytest.mark.parametrize("strides", [[], [0, 0]])
def test_strides_are_checked_though_the_window_is_not_known(strides):
    window = '%k = pd.data() {name = "k", shape = [2], dtype = i64}'
    with pytest.raises(newir.Error, match="strides must be 2 positive numbers"):
        run(f"{window} %y = pd.pool2d(%x, %k) {{strides = {strides}}}")


def test_no_json_op_trips_over_an_absent_operand_or_a_tensor_for_a_list():
    b = Builder(Program().block)
    tensor = b.constant(np.ones((2, 2), np.float32))
    kinds = [None, tensor, b.combine(tensor, tensor)]
    choices = [choice for count in range(1, 5) for choice in itertools.product(kinds, repeat=count)]
    faults = {}
    for name in names_with_rules():
        rule = rule_for(name)
        for operands in choices:
            try:
                rule(b, *operands)
            except (newir.Error, TypeError, ValueError):  # the translation names the op in these
                pass
            except Exception as error:
                faults[name] = repr(error)
    assert not faults


def test_an_error_shows_only_the_near_part_of_a_long_line():
    with pytest.raises(newir.ParseError, match=r"column 100001: .*\n +\?\\x1b\n +\^$") as caught:
        newir.load_model(b"newir 1\n" + b" " * 100_000 + b"?\x1b")
    assert len(str(caught.value)) < 400


def test_an_escape_in_a_pickle_gives_no_warning():
    with pytest.raises(newir.ModelFileError, match="backslash"):
        newir.load_model(GRAPH, params=b"\x80\x02c\\>\nname\n.")


_SABOTAGED = """
import ctypes, itertools, sys
import numpy as np
from tests.fuzz import __main__ as fuzzer, cases
from tests.fences import fenced

faults = [
    lambda: {}["key"],
    lambda: ctypes.memset(fenced(8, False).ctypes.data, 0, 9),
    lambda: [None for _ in itertools.count() if False],
    lambda: cases._compare([np.float32([1])], [np.float32([2])]),
    lambda: np.ones(3 << 30, "u1"),
    lambda: "ran",
]
fuzzer.HANG_SECONDS = 0.25
fuzzer.case_of = lambda number, paths: cases.Case(cases.specimens.flow(0), "text", faults[number], None, "native", {})
fuzzer.attempt = lambda case: case.model()
sys.exit(fuzzer.main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer forks, and caps its memory")
def test_the_fuzzer_reports_each_kind_of_fault_and_goes_on():
    command, root = [sys.executable, "-c", _SABOTAGED, "--cases", "6"], Path(__file__).parents[2]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    for expected in ("0: KeyError", "1: death by SIGSEGV", "2: Hang", "3: AssertionError", "4: MemoryError", "1 ran"):
        assert expected in result.stdout
    assert result.returncode == 1
