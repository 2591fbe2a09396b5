import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import newir
from tests.control_flow import Flow
from tests.debug.models import X, command, network
from tests.programs import Legacy

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_browser = pytest.mark.skipif(not BROWSER, reason="there is no chromium on PATH")
ODD = '</script><img src=x onerror="document.title=1">\\N&lt;$ops\x07'

# What a user does: type in the box, then click on the middle of an op where the browser has drawn it.
_USER = """
const $ = selector => document.querySelector(selector);
function type(word) {
  $("#search").value = word;
  $("#search").dispatchEvent(new Event("input"));
  return $("#count").textContent;
}
function click(node) {
  node.scrollIntoView({block: "center", inline: "center"});
  const box = node.getBoundingClientRect();
  document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)
    .dispatchEvent(new MouseEvent("click", {bubbles: true}));
  return $("aside").innerText;
}
"""


def in_browser(page, expression):
    report = f"document.documentElement.textContent = 'RESULT' + JSON.stringify({expression}) + 'END'"
    Path("page.html").write_text(f"{page}<script>{_USER}{report}</script>", encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={Path('browser').resolve()}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = [BROWSER, *flags, "--window-size=1200,800", "--dump-dom", Path("page.html").resolve().as_uri()]
    done = subprocess.run(arguments, capture_output=True, encoding="utf-8", timeout=120)
    found = re.search(r'<html lang="en">RESULT(.*)END', done.stdout, re.DOTALL)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))


def looping(name="x"):
    flow = Flow()
    total = flow.assign(flow.feed(X, name))
    with flow.repeat(flow.constant(2)):
        positive = flow.binary("less_than", flow.op("mean", {"X": total}), flow.constant(0, "float32"))
        flow.assign(
            flow.cond(positive, lambda: flow.op("sin", {"X": total}), lambda: flow.op("cos", {"X": total})), total
        )
    return flow.fetch(total)


@needs_browser
def test_search_and_click():
    command("view", network().save("."), "-o", "model.html")
    page = Path("model.html").read_text(encoding="utf-8")
    assert "ada" not in page and not re.search(r"\b(src|href)=", page)
    steps = "[type('conv2d'), type('zzz'), type('SCALED'), click($('.found')), $('svg').textContent]"
    several, none, one, details, drawn = in_browser(page, steps)
    assert (several, none, one) == ("1 of 2", "no match", "1 of 1") and "1x5x8x8xf32" in drawn
    for fact in ("pd.scale", "bias = 1.0", "block 0, op 2 (scale)", "cpu.gemm: conv2d 1, scale 2, relu 3"):
        assert fact in details


@needs_browser
def test_regions_are_drawn_and_names_stay_text():
    steps = "[[...document.querySelectorAll('.cluster')].map(each => each.textContent.trim()).sort(), "
    steps += "click($('#n0')), $('#n0').textContent, document.images.length, document.title]"
    regions, details, label, images, title = in_browser(newir.debug.view(looping(ODD).load()), steps)
    assert regions == ["body", "else", "then"] and (images, title) == (0, "model.pdmodel")
    assert ODD[:-1] in details and "</script><img" in label


@needs_browser
def test_two_thousand_ops_can_be_searched_and_clicked():
    legacy = Legacy()
    value = legacy.feed(X, "x")
    for _ in range(500):
        gate = legacy.op("sigmoid", {"X": legacy.op("scale", {"X": value}, scale=2.0)})
        value = legacy.op("elementwise_add", {"X": value, "Y": legacy.op("tanh", {"X": gate})})
    page = newir.debug.view(legacy.fetch(value).load(options={"enabled": False}))
    count, details = in_browser(page, "[type('tanh'), click($('#n2000'))]")
    assert count == "1 of 500" and "op 2000 (elementwise_add)" in details


def test_dot_needs_no_graphviz(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    looping().save(".")
    command("view", "model", "-o", "model.dot")
    text = command("view", "model", "--format", "dot")
    assert text == Path("model.dot").read_text() and text.startswith("digraph") and text.count("subgraph cluster") == 3
    assert "pip install" in command("view", "model", "-o", "model.html", status=1)
