import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import newir
from newir.tools import terminal
from tests.debug.models import ACTIVE, FEED, LOGITS, command, network
from tests.programs import assert_same


def test_a_file_for_each_pass_and_each_parses():
    command("dump", network().save("."), "--after-each-pass", "passes", "--full")
    files = sorted(Path("passes").iterdir())
    assert [files[0].name, files[1].name, files[-1].name[2:]] == ["00-input.ir", "01-dce.ir", "-free_buffers.ir"]
    assert files[0].read_text() == command("dump", "model") and "kernel.launch(" in files[-1].read_text()
    for file in files:
        assert command("opt", file) == file.read_text()


def test_the_diff_shows_only_what_each_pass_changed():
    text = newir.debug.dump_passes(network().load(), "passes")
    assert text == command("dump", network().save("."), "--diff") and Path("passes/00-input.ir").exists()
    frozen = text.split("-freeze_parameters.ir\n")[1].split("--- ")[0]
    changed = [line for line in frozen.splitlines() if line[0] in "+-"]
    assert len(changed) == 4 and all("_parameter()" in line for line in changed)
    assert "+++ 01-dce.ir" not in text


def test_names_survive_fusion():
    text = newir.debug.dump(network().load(), "kernel")
    assert "%active@nhwc = mem.alloc(" in text
    assert re.search(r'kernel\.launch\(.*%active@nhwc.*"cpu\.gemm"', text)


@pytest.mark.parametrize("stage", ["legacy", "ir", "optimized", "kernel"])
def test_the_authors_paths_are_shown_only_if_asked_for(stage):
    model = network().load()
    assert "ada" not in newir.debug.dump(model, stage, full=True)
    assert "op 5 (sigmoid), written at /home/ada/net.py:42, in forward" in newir.debug.dump(
        model, stage, locations=True
    )


def test_the_flag_prints_before_and_after_lowering(capsys):
    network().load()
    assert capsys.readouterr() == ("", "")
    with newir.flags_guard({"FLAGS_print_ir": True}):
        network().load()
    before, after = capsys.readouterr().err.split("// after lowering\n")
    assert "pd.conv2d" in before and "kernel.launch" not in before and "kernel.launch" in after


@pytest.mark.parametrize(
    ("is_terminal", "no_color", "coloured"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_colour_on_a_terminal_only(is_terminal, no_color, coloured, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setenv("NO_COLOR", no_color)
    terminal.echo_ir(str(network().load().program))
    assert ("\x1b[36m%conv" in capsys.readouterr().out) == coloured


@pytest.mark.parametrize("params", ["model.pdiparams", "model", "."])
def test_an_edited_dump_runs(params):
    text = command("dump", network().save("."), "--full", "--locations").replace("pd.sigmoid", "pd.tanh")
    Path("edited.ir").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    model = newir.load_model("edited.ir", params=params)
    assert_same(model.run(FEED), [np.tanh(LOGITS)])
    assert_same(model.run(FEED, fetch=["active"]), [ACTIVE])
    assert "1 pd.tanh" in " ".join(command("inspect", "edited.ir", "--params", params).split())


def test_a_dump_runs_with_some_of_the_params_and_with_a_lone_params_file():
    Path("head.ir").write_text(command("dump", network().save("."), "--outputs", "active"))
    Path("whole.ir").write_text(command("dump", "model"))
    assert_same(newir.load_model("head.ir", params="model.pdiparams").run(FEED), [ACTIVE])
    whole = newir.load_model("whole.ir", params=Path("model.pdiparams").read_bytes(), outputs=["logits"])
    assert_same(whole.run(FEED), [LOGITS])


@pytest.mark.parametrize(
    ("stage", "edit", "message"),
    [
        ("ir", ("pd.relu", "pd.rellu"), "line 7, column 11: there is no op pd.rellu"),
        ("ir", ("[1, 3, 8, 8]", "[...]"), "--full"),
        ("ir", ('"w2"', '"w3"'), "the parameter 'w3', which the params do not have"),
        ("kernel", ("", ""), "at the stage ir"),
    ],
)
def test_a_dump_that_cannot_run_says_why(stage, edit, message):
    Path("bad.ir").write_text(command("dump", network().save("."), "--stage", stage).replace(*edit))
    assert message in command("run", "bad.ir", "--params", "model", "--random", status=1)


def test_opt():
    text = (
        '%x = pd.data() {name = "x", shape = [2], dtype = f32}\n%a = pd.exp(%x)\n%b = pd.exp(%x)\n%idle = pd.sin(%x)\n'
    )
    text += '%y = pd.add(%a, %b)\npd.fetch(%y) {name = "y"}'
    merged = command("opt", "-", "--passes", "cse,dce", input=text)
    assert "pd.add(%a, %a)" in merged and "idle" not in merged
    assert merged == str(newir.debug.opt(text, ["cse", "dce"]))
    assert "idle" in command("opt", "-", "--passes", "cse", input=text)
    assert "no pass 'csee'; the passes are dce" in command("opt", "-", "--passes", "csee", input=text, status=1)


def test_inference_imports_none_of_the_tools():
    code = f"import sys, newir; newir.load_model({str(network().save('.'))!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "newir.model" in modules
    assert not [
        name for name in modules if name.endswith(("networkx", "debug", "probe", "nan_check", "surgery", "ir_text"))
    ]


def test_the_command_line_imports_a_tools_libraries_only_when_it_is_used():
    code = "import sys, newir.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "newir.cli" in modules and not {"networkx", "PIL", "cv2", "yaml"} & set(modules)
