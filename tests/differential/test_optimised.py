"""Graphs that Paddle's inference optimiser or its quantisers have saved give Paddle's answers."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.differential.cases import Case
from tests.differential.oracle import paddle_python

pytestmark = pytest.mark.paddle


def saved_by(script, release, folder):
    """The folders that a script fills, each with the answers of its model."""
    subprocess.run([paddle_python(release), Path(__file__).with_name(script), folder], capture_output=True, check=True)
    return sorted(folder.iterdir())


def check(graph, answers):
    with np.load(answers) as arrays:
        x, *want = arrays.values()
    Case.of_file(graph, [({"x": x}, want)], rtol=2e-4, atol=2e-4).check()


@pytest.mark.parametrize(("release", "name"), [(2, "_optimized.pdmodel"), (3, "_optimized.json")])
def test_optimised_graphs(release, name, tmp_path):
    folders = saved_by("paddle_optimiser.py", release, tmp_path)
    graphs = sorted(tmp_path.glob(f"*/*/{name}"))
    assert len(graphs) > 1.8 * len(folders) > 0  # Paddle crashes on a few
    for graph in graphs:
        check(graph, graph.parents[1] / "answers.npz")


def test_quantised_models(tmp_path):
    folders = saved_by("paddle_quantisers.py", 2, tmp_path)
    assert len(folders) == 10
    for folder in folders:
        check(folder / "model.pdmodel", folder / "answers.npz")
