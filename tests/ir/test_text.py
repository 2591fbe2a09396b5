"""The printer and the parser."""

import re
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from newir.executor.compiler.pipeline import lower
from newir.ir.builder import Builder
from newir.ir.core import Program
from newir.ir.parser import parse_program
from newir.ir.printer import print_program
from newir.ir.regions import build_if, build_while
from newir.ir.schema import OPS, OpDef
from newir.ir.signature import Anything, Floats, Ints
from newir.ir.types import BOOL, DTYPE_NAMES, F32, DType
from newir.support.errors import ParseError, VerifyError


def _rule(
    x: Anything | None, *, flag: bool, count: int, real: float, text: str, ints: Ints, floats: Floats,
    dtype: DType | None, array: np.ndarray, free: Any = 0,
) -> None:  # fmt: skip
    """Has an attribute of every kind."""


EVERY_KIND = OpDef("test.attributes", _rule)

dtypes = st.sampled_from(list(DTYPE_NAMES))
texts = st.text(st.characters(), max_size=5) | st.sampled_from(['"', "\\", "a//b", "}", "\ud800", "\x1b[2J", "none"])
names = st.none() | texts | st.sampled_from(["x", "x#1", "1", "2"])
reals = st.floats() | st.sampled_from([-0.0, float("nan"), float("-inf"), 1e16, 5e-324])
constants = arrays(dtypes, array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
scalars = st.one_of(st.none(), st.booleans(), st.integers(), reals, texts, dtypes, st.complex_numbers())
attributes = st.fixed_dictionaries(
    {
        "flag": st.booleans(),
        "count": st.integers(),
        "real": reals,
        "text": texts,
        "ints": st.lists(st.integers(), max_size=2),
        "floats": st.lists(reals, max_size=2),
        "dtype": st.none() | dtypes,
        "array": constants,
        "free": st.recursive(scalars | st.floats(width=32).map(np.float32), st.lists, max_leaves=4),
    }
)


@st.composite
def programs(draw):
    program = Program()
    top = Builder(program.block)
    condition = top.data(name="condition", shape=[], dtype=BOOL)
    shape = draw(st.none() | st.lists(st.integers(-1, 3), max_size=3))

    def fill(b, visible, depth):
        visible = list(visible)
        for _ in range(draw(st.integers(1, 3))):
            x = draw(st.sampled_from(visible))
            kind = draw(st.sampled_from(["constant", "attributes", "list", "array", "cast", "if", "while"]))
            if kind == "constant":
                visible.append(b.constant(draw(constants)))
            elif kind == "attributes":
                b.create(EVERY_KIND, [draw(st.sampled_from([None, x, b.undefined()]))], draw(attributes))
            elif kind == "list":
                visible.extend(b.elements(b.combine(*[x] * draw(st.integers(0, 2)))))
            elif kind == "array":
                visible.append(b.array_read(b.array_write_(b.create_array(), x, 0), 0))
            elif kind == "if" and depth:
                visible.extend(build_if(b, condition, *[lambda b: [fill(b, visible, depth - 1)]] * 2))
            elif kind == "while" and depth:
                visible.extend(
                    build_while(b, condition, [x], lambda b, v: [condition, fill(b, [*visible, v], depth - 1)])
                )
            else:
                visible.append(b.cast(x, dtype=draw(dtypes)))
            visible[-1].name = draw(names)
        return visible[-1]

    top.fetch(fill(top, [top.data(name=draw(texts), shape=shape, dtype=draw(dtypes))], 2), name=draw(texts))
    return lower(program, "gpu:0") if draw(st.booleans()) else program


def bits(value):
    """Tells -0.0 from 0.0 and 1 from True, but no NaN from another."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, repr(value.tolist())
    return [bits(item) for item in value] if isinstance(value, tuple) else (type(value), repr(value))


def structure(program):
    """All that a program is, but for its values' names. It does not go through the printer."""
    numbers, rows = {None: None}, []
    for op in program.walk():
        defined = [*op.results, *(arg for region in op.regions for arg in region.block.args)]
        numbers |= {value: len(numbers) + offset for offset, value in enumerate(defined)}
        attrs = {name: bits(value) for name, value in op.attrs.items()}
        rows.append((op.name, [numbers[v] for v in op.operands], attrs, [v.type for v in defined]))
    return rows


@given(programs())
def test_a_program_survives_printing_and_parsing(program):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(OPS, EVERY_KIND.name, EVERY_KIND)
        parsed = parse_program(text := str(program))
    assert structure(parsed) == structure(program)
    assert str(parsed) == text
    assert all(line.isprintable() for line in text.split("\n"))


X = '%x = pd.data() {name = "x", shape = [2], dtype = f32}\n'
LOOP = f"""{X}%c = builtin.constant() {{value = tensor<bool>[false]}}
%y = pd.while(%c, %x) : tensor<2xf32> {{
  ^(%v: tensor<2xf32>)
  %w = pd.softmax(%v) {{axis = 0}}
  cf.yield(%c, %w)
}}
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("newir 99", "has format 99"),
        ("%y = pd.nothing()", "line 1, column 6: there is no op pd.nothing"),
        (X + "%y = pd.relu(%z)", "line 2, column 14: %z is not defined"),
        (X + X, "%x is defined twice"),
        (LOOP + "%z = pd.relu(%w)", "%w is not defined"),
        (X + "%y = pd.relu(%x", "expected ')'"),
        (X + "%y pd.relu(%x)", "expected '='"),
        (X + "pd.relu(%x)", "has 1 results, not 0"),
        (X + "%y = pd.relu(%x, %x)", "takes the operands (x), got 2"),
        (X + "%y = pd.relu(none)", "x is missing"),
        (X + "%y = pd.relu(%x) : tensor<3xf32>", "imply tensor<2xf32>"),
        (X + "%y = pd.relu(%x) : tensor<2xf31>", "expected a type"),
        (X + "%y = pd.softmax(%x) {axis = 1.5}", "axis must be an integer"),
        (X + "%y = pd.softmax(%x) {axis = 0, axis = 0}", "axis is given twice"),
        (X + "%y = pd.softmax(%x) {axes = 0}", "has no attribute axes"),
        (X + "%y = pd.relu(%x) { cf.yield() }", "takes 0 regions"),
        (LOOP.replace("cf.yield(%c, %w)", ""), "must end in cf.yield"),
        ("^(%a: tensor<f32>)", "only the body of a loop has arguments"),
        ('pd.fetch(%"\\q")', "a bad escape"),
        ("%c = builtin.constant() {value = tensor<2xf32>[1]}", "not the elements"),
        ("%c = builtin.constant() {value = tensor<1xi32>[1.5]}", "not the elements"),
        ("%c = builtin.constant() {value = tensor<1xi32>[nan]}", "not the elements"),
        ("%c = builtin.constant() {value = tensor<1xu8>[256]}", "not the elements"),
        ("%c = builtin.constant() {value = tensor<1xf16>[1e9]}", "not the elements"),
        ("%c = builtin.constant() {value = tensor<0x?xf32>[]}", "not the elements"),
        pytest.param("%c = pd.full() {shape = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("%c = pd.full() {shape = [], value = " + "1" * 5000 + "}", "expected '}'", id="long"),
        (X + "?", "expected an operation"),
    ],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(ParseError, match=re.escape(message)):
        parse_program(text)


def test_text_with_any_one_character_missing_parses_or_is_refused():
    refused = 0
    for position in range(len(LOOP)):
        try:
            parse_program(LOOP[:position] + LOOP[position + 1 :])
        except (ParseError, VerifyError):
            refused += 1
    assert len(LOOP) / 2 < refused < len(LOOP)


def test_an_error_points_at_its_place():
    with pytest.raises(ParseError) as caught:
        parse_program(X + "%y = pd.relu(%z)")
    assert str(caught.value).splitlines()[1:] == ["  %y = pd.relu(%z)", "               ^"]


def test_large_constants_can_be_elided():
    program = Program()
    for size in (2, 3):
        Builder(program.block).constant(np.ones(size), F32)
    text = print_program(program, elide_above=2)
    assert "tensor<2xf32>[1.0, 1.0]" in text and "tensor<3xf32>[...]" in text
