"""What each release stored must open in this one and mean the same. Never change its files to make these pass."""

import re
from pathlib import Path

import numpy as np
import pytest

import newir
from newir import static
from newir.kernels.cpu.processor import HOST_SYSTEM
from newir.translator.opening import TrustedPath
from tests.programs import WAYS, assert_same
from tests.stored.make import learn, learner

RELEASES = {folder.name: folder for folder in sorted(Path(__file__).parent.glob("[0-9]*"))}
releases = pytest.mark.parametrize("folder", RELEASES.values(), ids=RELEASES)


def recorded(path):
    """A feed, and the outputs that it gave."""
    with np.load(path) as arrays:
        feed = {name.removeprefix("feed "): arrays[name] for name in arrays if name.startswith("feed ")}
        return feed, [arrays[f"arr_{index}"] for index in range(len(arrays) - len(feed))]


def test_this_release_has_stored_its_formats():
    assert newir.__version__ in RELEASES, "run `python -m tests.stored.make`"


@releases
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_saved_model(folder, way):
    feed, want = recorded(folder / "model.npz")
    assert_same(newir.load_model(folder / "model", **way).run(feed), want)


@releases
def test_ir_text(folder):
    feed, want = recorded(folder / "model.npz")
    assert_same(newir.load_model(folder / "text.ir", params=folder / "model").run(feed), want)


@releases
@pytest.mark.filterwarnings("ignore:.*so it is compiled again")
def test_a_compiled_model(folder):
    """Its machine code runs in the release that wrote it, and its IR in every other."""
    if folder.name == "0.1.0":
        pytest.skip("this release had no compiled files")
    feed, want = recorded(folder / "model.npz")
    assert_same(newir.load_model(TrustedPath(folder / "model.newir")).run(feed), want)
    if HOST_SYSTEM == "linux":
        assert_same(newir.load_compiled(folder / "model.newir").run(feed), want)


@releases
def test_training_goes_on_from_a_checkpoint(folder):
    feed, want = recorded(folder / "checkpoint.npz")
    program = static.Program.parse_from_string((folder / "checkpoint.pdmodel").read_bytes())
    with static.scope_guard(static.Scope()):
        static.load(program, folder / "checkpoint")
        assert_same(static.Executor().run(program, feed, ["w", "v"]), want)


@releases
def test_training_goes_on_from_state_dicts(folder):
    (feed, want), (layer, optimizer, schedule) = recorded(folder / "state.npz"), learner()
    layer.set_state_dict(newir.load(folder / "state.pdparams"))
    optimizer.set_state_dict(newir.load(folder / "state.pdopt"))
    assert_same(learn(layer, optimizer, schedule, **feed), want)


@releases
def test_no_file_holds_a_path_of_the_machine_that_wrote_it(folder):
    for path in folder.iterdir():
        assert not re.search(rb'[/\\]\w{3,}[/\\]\w{3,}|File "', path.read_bytes()), path.name
