import numpy as np
import pytest

from newir.ir.builder import Builder
from newir.ir.core import Operation
from newir.ir.parser import parse_program
from newir.ir.passes.manager import PassManager
from newir.ir.schema import OPS
from newir.ir.types import F32, TensorType
from newir.ir.verifier import verify
from newir.support.errors import VerifyError

TEXT = """
%x = pd.data() {name = "x", shape = [2], dtype = f32}
%c = pd.data() {name = "c", shape = [], dtype = bool}
%a = pd.relu(%x)
%r = pd.if(%c) {
  %then = pd.tanh(%a)
  cf.yield(%then)
} {
  %else = pd.sigmoid(%a)
  cf.yield(%else)
}
%w = pd.while(%c, %r) {
  ^(%arg: tensor<2xf32>)
  %stop = pd.logical_not(%c)
  %step = pd.relu(%arg)
  cf.yield(%stop, %step)
}
%y = pd.relu(%w)
pd.fetch(%y) {name = "y"}
"""


@pytest.fixture
def program():
    return parse_program(TEXT)


@pytest.fixture
def values(program):
    found = {result.name: result for op in program.walk() for result in op.results}
    return found | {"arg": found["w"].owner.regions[0].block.args[0]}


def refuses(program, message):
    with pytest.raises(VerifyError, match=message):
        verify(program)


@pytest.mark.parametrize(
    ("user", "operand"),
    [("a", "a"), ("a", "y"), ("y", "then"), ("else", "then"), ("then", "r"), ("y", "arg"), ("step", "w")],
)
def test_a_definition_must_dominate_its_uses(program, values, user, operand):
    values[user].owner.set_operands([values[operand]])
    refuses(program, "does not dominate")


def test_a_value_of_another_program_is_refused(program, values):
    values["y"].owner.set_operands([program.clone().input_ops[0].result])
    refuses(program, "does not dominate")


def test_a_user_must_be_listed(program, values):
    values["x"].users.clear()
    refuses(program, "missing from the users")


@pytest.mark.parametrize("name", ["x", "arg"])
def test_a_listed_user_must_be_in_the_program(program, values, name):
    Operation(OPS["pd.relu"], [values[name]], {}, [values[name].type])
    refuses(program, "lists a user")


def test_a_user_in_an_abandoned_block_is_refused(program, values):
    Builder(type(program.block)()).relu(values["x"])
    refuses(program, "lists a user")


def test_a_region_must_end_in_a_yield(program, values):
    values["then"].owner.next.erase()
    refuses(program, "must end in cf.yield")


def test_a_region_must_know_its_owner(program, values):
    values["r"].owner.regions[0].owner = None
    refuses(program, "names another owner")


@pytest.mark.parametrize("before", ["y", "then"])
def test_a_yield_must_end_a_region(program, values, before):
    op = values[before].owner
    Builder(op.block, op).call("cf.yield")
    refuses(program, "last operation of a region")


def test_outputs_belong_at_the_top(program, values):
    op = values["then"].owner
    Builder(op.block, op).fetch(values["x"], name="z")
    refuses(program, "cannot be inside a region")


def test_inputs_have_names_of_their_own(program):
    Builder(program.block).data(name="x", shape=[], dtype=F32)
    refuses(program, "two inputs have one name")


@pytest.mark.parametrize("type_", [TensorType(F32, (3,)), TensorType(F32, (2, 1)), TensorType(np.dtype("f8"), (2,))])
def test_a_result_type_must_follow_the_rule(program, values, type_):
    values["y"].type = type_
    refuses(program, "its operands imply")


def test_operands_must_suit_the_op(program, values):
    values["r"].owner.set_operands([values["x"]])
    refuses(program, "single bool")


def test_attributes_must_be_declared(program, values):
    values["y"].owner.attrs = {"slope": 1}
    refuses(program, "has no attribute slope")


def test_branches_must_yield_equally_many_values(program, values):
    values["then"].owner.next.set_operands([])
    refuses(program, "one path gives 0 values")


def test_a_loop_argument_must_cover_every_trip(program, values):
    op = values["step"].owner.next
    b = Builder(op.block, op)
    op.set_operands([values["stop"], b.concat([values["step"], values["step"]], 0)])
    refuses(program, r"takes tensor<2xf32>, but may be given tensor<\?xf32>")


def test_the_pass_that_broke_a_program_is_named_and_the_original_is_untouched(program):
    def vandal(copy):
        copy.input_ops[0].result.users.clear()

    with pytest.raises(VerifyError, match="after the pass vandal"):
        PassManager([vandal], verify_each=True).run(program)
    verify(program)
