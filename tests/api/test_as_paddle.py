"""`import paddle` gives newir under the launcher, and what only stands in refuses to be used."""

import importlib
import subprocess
import sys
import types

import pytest

import newir
from newir import as_paddle
from newir.as_paddle import paths, stand_ins
from tests.aliased import installed
from tests.manual.pages import read

WORKERS = """
import importlib.util, multiprocessing, subprocess, sys
import beside


def home(_):
    from paddle.inference import Config

    return Config.__module__


if __name__ == "__main__":
    assert importlib.util.find_spec("paddle") and "paddle" not in sys.modules
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sys.argv[1:], *pool.map(home, [0]), flush=True)
    subprocess.run([sys.executable, "-c", "import paddle.device as d; print(d.get_device())"])
    sys.exit(3)
"""


def launch(*words, **options):
    command = [sys.executable, "-m", "newir.as_paddle", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_a_script_and_the_processes_that_it_starts_get_newir(tmp_path):
    (tmp_path / "beside.py").touch()
    (tmp_path / "script.py").write_text(WORKERS)
    done = launch(tmp_path / "script.py", "-m", "x")
    assert done.stdout.splitlines() == ["['-m', 'x'] newir.inference.config", "cpu"], done.stderr
    assert done.returncode == 3


def test_a_module_and_a_command_run(tmp_path):
    (tmp_path / "tool.py").write_text("import paddle, sys; print(__name__, sys.argv[1], paddle.get_device())")
    assert launch("-m", "tool", "a", cwd=tmp_path).stdout.split() == ["__main__", "a", "cpu"]
    assert "Usage: newir" in launch("newir", "--help", cwd=tmp_path).stdout
    assert "neither a script nor a command" in launch("no_such_script.py").stderr


def test_a_python_without_newir_keeps_its_own_paddle(tmp_path):
    (tmp_path / "paddle.py").write_text("print('its own')")
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import paddle"
    with installed():
        assert subprocess.check_output([sys.executable, "-S", "-c", code], text=True) == "its own\n"


def test_the_package_is_the_command_line():
    assert b"Usage: newir" in subprocess.check_output([sys.executable, "-m", "newir", "--help"])


@pytest.fixture
def paddle():
    with installed() as module:
        yield module


def test_it_refuses_once_the_real_paddle_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", types.ModuleType("paddle"))
    with pytest.raises(newir.OptionError, match="already imported"):
        as_paddle.install()


def test_paddles_names_are_newirs_but_for_the_version(paddle):
    from paddle.nn.functional import relu
    from paddle.nn.layer.norm import _BatchNormBase

    assert relu is newir.nn.functional.relu and issubclass(paddle.nn.BatchNorm2D, _BatchNormBase)
    assert paddle.__version__.startswith("3.") and not newir.__version__.startswith("3.")
    assert paddle.Model is not newir.Model and not hasattr(newir.nn.layer, "norm")
    assert "Hardswish" in vars(paddle.nn.layer.activation)
    space = {}
    exec("from paddle import *; from paddle.nn import *", space)
    assert space["concat"] is newir.concat and space["Linear"] is newir.nn.Linear


def test_a_submodule_does_not_hide_the_function_of_its_name(paddle):
    from paddle.amp.auto_cast import amp_state

    assert amp_state() is None and paddle.amp.auto_cast is newir.amp.auto_cast


def test_what_is_neither_there_nor_listed_is_missing(paddle):
    assert not hasattr(paddle.nn, "Conv9D") and not hasattr(paddle.distributed.fleet, "nothing")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("paddle.fluid")


def test_a_patch_reaches_the_layers(paddle, monkeypatch):
    monkeypatch.setattr(paddle.nn.functional, "linear", lambda *operands: "patched")
    assert paddle.nn.Linear(1, 1)(None) == "patched"


def test_flags_that_change_no_result_are_taken(paddle):
    paddle.set_flags({"FLAGS_cudnn_deterministic": True})
    assert paddle.get_flags("FLAGS_cudnn_deterministic") == {"FLAGS_cudnn_deterministic": True}
    with pytest.raises(newir.OptionError, match="unknown flag"):
        paddle.set_flags({"FLAGS_nonsense": 1})


def test_a_legacy_op_is_called_by_name_eagerly_and_through_a_helper_when_converted(paddle):
    from paddle.common_ops_import import LayerHelper

    def order(x):
        if paddle.in_dynamic_mode():
            return paddle._legacy_C_ops.argsort(x, "axis", 0, "descending", True)[1]
        helper = LayerHelper("argsort", **locals())
        positions = helper.create_variable_for_type_inference("int32")
        helper.append_op(type="argsort", inputs={"X": x}, outputs={"Indices": positions}, attrs={"descending": True})
        return positions

    x = paddle.to_tensor([1.0, 3.0, 2.0])
    assert order(x).tolist() == paddle.jit.to_static(order, infer={"backend": "reference"})(x).tolist() == [1, 2, 0]
    with pytest.raises(newir.UnsupportedError, match="cannot append 'relu'"):
        LayerHelper("relu").append_op(type="relu", inputs={}, outputs={})


def test_the_suppression_of_detectors_takes_paddles_order_of_arguments(paddle):
    boxes = paddle.to_tensor([[[0.0, 0, 4, 4], [0, 0, 4, 5], [6, 6, 7, 7], [8, 8, 9, 9]]])
    scores = paddle.to_tensor([[[0.5, 0.75, 0.25, 0.05]]])
    rows, positions, counts = paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.1, 4, 3, 0.5, True, 1.0, -1)
    assert (rows[:, 1].tolist(), positions.tolist(), counts.tolist()) == ([0.75, 0.25], [[1], [2]], [2])


def found(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def test_every_listed_path_leads_somewhere(paddle):
    assert [path for path in paths.MODULES if not dir(importlib.import_module(path))] == []
    assert [path for path in paths.NAMES if isinstance(found(path), stand_ins.StandIn)] == []


def test_each_stand_in_refuses_to_be_called(paddle):
    for path, reason in stand_ins.REASONS.items():
        with pytest.raises(newir.UnsupportedError) as raised:
            found(path)()
        assert str(raised.value) == f"{path} is only a stand-in: {reason}"


def test_a_stand_in_can_be_subclassed_and_tested_for_but_not_used(paddle):
    from paddle.distributed.fleet.meta_parallel import PipelineLayer

    class Piped(paddle.nn.Layer, PipelineLayer, metaclass=type("Meta", (type,), {})):
        def __init__(self):
            pass

    assert not isinstance(1, (PipelineLayer, str))
    for use in (Piped, lambda: PipelineLayer.apply):
        with pytest.raises(newir.UnsupportedError, match="PipelineLayer is only a stand-in: newir has no `fleet`"):
            use()
    assert paddle.ones([1]).dtype != paddle.bfloat16
    with pytest.raises(newir.Error, match="no bfloat16"):
        paddle.ones([1]).astype(paddle.bfloat16)


def test_a_real_name_wins_over_a_stand_in(paddle, monkeypatch):
    monkeypatch.setitem(stand_ins.REASONS, "paddle.nn.Linear", "it is missing")
    assert paddle.nn.Linear is newir.nn.Linear


def test_the_page_of_stand_ins_is_current():
    assert read("docs/stand-ins.md") == stand_ins.manual_page(), "run `make docs`"
