"""Rare families of ops are imported when a program names one, and the tables that say where they are stay true."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import newir.ir.ops
import newir.translator.ops
from newir.ir.schema import OPS
from newir.translator.table import TABLE

#: Prints the modules that a first translation imports, and then the module that makes each declaration.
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
import newir.translator.pir.translate
from newir.extend import Tensor, op
from newir.ir.schema import OPS
from newir.translator.table import TABLE

at_first = list(sys.modules)
OPS.import_all(), TABLE.import_all()
print(json.dumps([at_first, homes]))

@op("pd.erfinv")  # as a plugin did before newir had it
def mine(x: Tensor) -> Tensor:
    return x

assert OPS["pd.erfinv"] is mine
"""


@pytest.fixture(scope="module")
def fresh_process():
    return json.loads(subprocess.run([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(("package", "registry"), [(newir.ir.ops, OPS), (newir.translator.ops, TABLE)])
def test_each_family_is_common_or_listed_as_rare(package, registry, fresh_process):
    at_first, homes = fresh_process
    advice = f"each file of {package.__name__} is imported by its __init__.py, or listed there in _RARE with its ops"
    families = {f"{package.__name__}.{path.stem}" for path in Path(package.__file__).parent.glob("[!_]*.py")}
    rare = set(registry.homes.values())
    assert families - set(at_first) == rare, advice
    assert {name: module for name, module in homes.items() if module in rare} == registry.homes, advice
    for_freezers = Path(package.__file__).read_text().partition("if TYPE_CHECKING")[2].partition("_RARE")[0]
    assert [module for module in rare if module.rpartition(".")[2] not in for_freezers] == [], advice
