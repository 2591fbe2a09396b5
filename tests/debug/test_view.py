import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import newir
from tests.control_flow import Flow
from tests.debug.models import X, command, network
from tests.programs import Legacy, random

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_browser = pytest.mark.skipif(not BROWSER, reason="there is no chromium on PATH")
TIMES = "\N{MULTIPLICATION SIGN}"
ODD = '</script><img src=x onerror="document.title=1">\\N&lt;$ops\x07'

# What a user does: type in the box, then click on the middle of an op where the browser has drawn it.
_USER = """
const boxes = () => [...document.querySelectorAll(".node")];
const labels = () => boxes().map(each => [...each.querySelectorAll("text")].map(line => line.textContent).join(" / "));
const box = word => boxes().find(each => each.textContent.includes(word));
const $ = selector => document.querySelector(selector);
function type(word) {
  $("#search").value = word;
  $("#search").dispatchEvent(new Event("input"));
  return $("#count").textContent;
}
function click(node) {
  node.scrollIntoView({block: "center", inline: "center"});
  const frame = node.getBoundingClientRect();
  document.elementFromPoint(frame.x + frame.width / 2, frame.y + frame.height / 2)
    .dispatchEvent(new MouseEvent("click", {bubbles: true}));
  return $("aside").innerText;
}
function overlaps() {
  const frames = boxes().map(each => each.querySelector("rect").getBoundingClientRect());
  const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return frames.filter(a => frames.some(b => meet(a, b))).length;
}
"""


def in_browser(page, expression):
    report = f"document.documentElement.textContent = 'RESULT' + JSON.stringify({expression}) + 'END'"
    Path("page.html").write_text(f"{page}<script>{_USER}{report}</script>", encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={Path('browser').resolve()}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = [BROWSER, *flags, "--window-size=1200,800", "--dump-dom", Path("page.html").resolve().as_uri()]
    done = subprocess.run(arguments, capture_output=True, encoding="utf-8", timeout=300)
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


def residual(blocks, shape=(None, 3, None, None)):
    """A strided convolution, then blocks of conv2d, relu, conv2d and a shortcut."""
    legacy = Legacy()

    def conv(x, stride=1):
        inputs = {"Input": x, "Filter": legacy.parameter(random(3, 3, 3, 3))}
        return legacy.op(
            "conv2d",
            inputs,
            {"Output": legacy.declare(f"conv{len(legacy.parameters)}")},
            strides=[stride] * 2,
            paddings=[1, 1],
        )

    value = conv(legacy.feed(X, "x", shape), stride=2)
    for _ in range(blocks):
        value = legacy.op("elementwise_add", {"X": value, "Y": conv(legacy.op("relu", {"X": conv(value)}))})
    return legacy.fetch(value)


def data_of(page):
    return json.loads(re.search(r"const data = (.*);\n", page)[1])


def outline(tree, ops):
    return [
        ops[item]["title"] if isinstance(item, int) else (item["title"], outline(item["children"], ops))
        for item in tree
    ]


def test_chains_and_repeated_blocks_are_grouped():
    written = data_of(newir.debug.view(residual(3).load()))["written"]
    block = [("conv2d", ["conv2d", "relu"]), "conv2d", "add"]
    repeat = ("3 blocks in a row", [(f"block {number} of 3", block) for number in (1, 2, 3)])
    assert outline(written["tree"], written["ops"])[:-1] == ["x", "conv2d", repeat]


@pytest.mark.parametrize("view", ["written", "fused"])
def test_windows_and_shapes_in_terms_of_the_input(view):
    def stem(**options):
        ops = data_of(newir.debug.view(residual(1).load(), **options))[view]["ops"]
        conv = next(op for op in ops if op["title"] == "conv2d")
        return conv["settings"].replace(TIMES, "x"), conv["shape"].replace(TIMES, "x")

    assert stem() == ("3x3 stride 2", "N x 3 x H/2 x W/2")
    assert stem(feed={"x": random(2, 3, 9, 20)})[1] == "2 x 3 x 5 x 10"


def test_a_size_that_is_no_multiple_of_an_inputs_stays_unknown():
    legacy = Legacy()
    padded = legacy.op("pad", {"X": legacy.feed(random(2, 5), "x", [None, None])}, paddings=[0, 0, 1, 1])
    assert data_of(newir.debug.view(legacy.fetch(padded).load()))["written"]["ops"][1]["shape"] == f"N {TIMES} ?"


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_with_an_input_each_fused_op_has_its_time(backend):
    command("view", network().save("."), "--random", "--backend", backend, "-o", "model.html")
    ops = data_of(Path("model.html").read_text("utf-8"))["fused"]["ops"]
    layers = [op for op in ops if op["title"] == "conv2d"]
    assert len(layers) == 2 and all(op["seconds"] > 0 and " ms" in op["kernels"][0] for op in layers)


@needs_browser
def test_search_click_and_the_fused_view():
    command("view", network().save("."), "-o", "model.html")
    page = Path("model.html").read_text(encoding="utf-8")
    assert "ada" not in page and not re.search(r"\b(src|href)=", page)
    steps = "[type('conv2d'), type('zzz'), type('SCALED'), click($('.found')), labels(), "
    steps += "($('#fused').click(), $('.chosen').textContent)]"
    several, none, one, details, drawn, fused = in_browser(page, steps)
    assert (several, none, one) == ("1 of 2", "no match", "1 of 1")
    assert f"sigmoid / {f' {TIMES} '.join('1588')}" in drawn and "+ scale, relu" in fused
    for fact in ("pd.scale", "bias = 1.0", "block 0, op 2 (scale)", "conv2d 1, scale 2, relu 3", "cpu.gemm"):
        assert fact in details


@needs_browser
def test_regions_are_drawn_and_names_stay_text():
    steps = "[[...document.querySelectorAll('.region > text')].map(each => each.textContent).sort(), "
    steps += "click(boxes()[0]), labels()[0], document.images.length, document.title, overlaps()]"
    regions, details, label, images, title, overlaps = in_browser(newir.debug.view(looping(ODD).load()), steps)
    assert regions == ["branch", "else", "loop", "then"] and (images, title, overlaps) == (0, "model.pdmodel", 0)
    assert ODD[:-1] in details and "</script><img" in label


@needs_browser
def test_two_thousand_ops_fold_and_can_be_searched_and_clicked():
    steps = "[boxes().length, (click(box('500 blocks').querySelector('.toggle circle')), boxes().length), "
    steps += "type('relu'), type('add 2001'), click($('.found')), "
    steps += "($('#unfold').click(), boxes().length), ($('#fold').click(), boxes().length)]"
    page = newir.debug.view(residual(500, X.shape).load(options={"enabled": False}))
    folded, opened, many, one, details, unfolded, refolded = in_browser(page, steps)
    assert (folded, opened, unfolded, refolded) == (4, 3 + 3 + 499, 2003, 4)
    assert (many, one) == ("1 of 500", "1 of 1") and "op 2001 (elementwise_add)" in details


def test_dot():
    looping().save(".")
    command("view", "model", "-o", "model.dot")
    text = command("view", "model", "--format", "dot")
    assert text == Path("model.dot").read_text("utf-8")
    assert text.startswith("digraph") and text.count("subgraph cluster") == 3
