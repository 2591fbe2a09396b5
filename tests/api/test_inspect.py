"""`newir inspect`, on models that cannot be loaded above all."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from newir.cli import main
from tests.programs import Legacy, random
from tests.translator.test_pir_json import Json

X, W = random(2, 3), random(3, 4)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    legacy = Legacy()
    legacy.fetch(legacy.op("matmul_v2", {"X": legacy.feed(X, "x"), "Y": legacy.parameter(W)})).save(".")


def inspect(*arguments, status=0):
    result = CliRunner().invoke(main, ["inspect", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.output) if "--json" in arguments else result.output


def refused(name):
    return [tuple(each.values()) for each in inspect(name, "--json", "--check", status=1)["refused"]]


def test_it_names_the_params_file():
    assert "model.pdiparams" in inspect("model", "--check")
    assert inspect("model", "--json")["params"] == ["model.pdiparams"]


def test_a_graph_with_no_params_file_is_shown_but_fails_the_check():
    whole = inspect("model", "--json")
    os.remove("model.pdiparams")
    report = inspect("model", "--json")
    assert report["params"] == [] and "there is no model.pdiparams" in report["problem"]
    assert all(report[key] == whole[key] for key in ("parameters", "inputs", "outputs", "ops"))
    assert "It cannot be loaded" in inspect("model", "--check", status=1)


def test_every_refused_attribute_is_listed_even_after_an_unsupported_op():
    legacy = Legacy()
    x = legacy.op("no_such_op", {"X": X}, {"Out": legacy.declare("unknown", X)})
    for index, (op_type, attrs) in enumerate([("relu", {"leak": 1}), ("tanh", {"gain": 2}), ("relu", {"leak": 1})]):
        x = legacy.op(op_type, {"X": x}, {"Out": legacy.declare(f"h{index}", X)}, **attrs)
    legacy.fetch(x).save(".", "odd")
    assert refused("odd") == [
        ("relu", "newir does not handle the attribute leak = 1", 2),
        ("tanh", "newir does not handle the attribute gain = 2", 1),
    ]
    assert all(word in inspect("odd") for word in ("no_such_op", "leak = 1", "gain = 2"))


def test_every_refused_attribute_of_json_is_listed():
    p = Json()
    x = p.op("1.no_such_op", p.op("1.relu", p.data("x", X), leak=1))
    Path("odd.json").write_bytes(p.fetch(p.op("1.tanh", x, gain=2)).text())
    assert refused("odd.json") == [
        ("pd_op.relu", "newir does not handle the attribute leak = 1", 1),
        ("pd_op.tanh", "newir does not handle the attribute gain = 2", 1),
    ]
