"""Most families of ops are imported when a program names one, and the tables that say where they are stay true."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import newir.ir.ops
import newir.translator.ops
from newir.ir.schema import OPS
from newir.translator.table import TABLE

#: Prints the common families, the module that makes each declaration, and the module of each gradient rule.
SCRIPT = """
import json, sys
from newir.ir.registry import Registry

homes, declare = {}, Registry.__setitem__

def noting(registry, name, declaration):
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>":
        frame = frame.f_back
    homes[name] = frame.f_globals["__name__"]
    declare(registry, name, declaration)

Registry.__setitem__ = noting
import newir.ir.ops
from newir.ir.schema import OPS

common = [module for module in sys.modules if module.startswith("newir.ir.ops.")]
import newir.translator.ops
from newir.translator.table import TABLE

at_first = common + [module for module in sys.modules if module.startswith("newir.translator.ops.")]
OPS.import_all(), TABLE.import_all()
rules = {name: getattr(each.derivative and each.derivative.rule, "__module__", None) for name, each in OPS.items()}
print(json.dumps([at_first, homes, rules]))

from newir.extend import Tensor, op

@op("pd.erfinv")  # as a plugin did before newir had it
def mine(x: Tensor) -> Tensor:
    return x

assert OPS["pd.erfinv"] is mine
"""


@pytest.fixture(scope="module")
def fresh_process():
    return json.loads(subprocess.run([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(("package", "registry"), [(newir.ir.ops, OPS), (newir.translator.ops, TABLE)])
def test_each_family_is_common_or_listed_with_its_ops(package, registry, fresh_process):
    at_first, homes, _ = fresh_process
    advice = f"each file of {package.__name__} is imported by its __init__.py, or listed there with its ops"
    families = {f"{package.__name__}.{path.stem}" for path in Path(package.__file__).parent.glob("[!_]*.py")}
    rare = set(registry.homes.values())
    assert families - set(at_first) == rare, advice
    assert {name: module for name, module in homes.items() if module in rare} == registry.homes, advice
    for_freezers = Path(package.__file__).read_text().partition("if TYPE_CHECKING")[2].partition("_OCCASIONAL")[0]
    assert [module for module in rare if module.rpartition(".")[2] not in for_freezers] == [], advice


def test_no_gradient_waits_for_another_family_to_be_imported(fresh_process):
    _, homes, rules = fresh_process
    late = set(OPS.homes.values())
    assert {name: module for name, module in rules.items() if module in late and module != homes[name]} == {}


def test_an_op_that_is_not_yet_imported_is_taken_all_the_same():
    script = "from newir.ir.builder import OPS; assert OPS.is_taken('pd.roi_align') and not OPS.is_taken('pd.erfinv')"
    subprocess.run([sys.executable, "-c", script], check=True)
