"""Each page runs as `run.py` describes, in a process of its own, since examples declare ops and set limits."""

import multiprocessing
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.manual.folder import prepare
from tests.manual.pages import PAGES, read
from tests.manual.run import run_page

RUNNABLE = [page for page in PAGES if re.search(r"(?m)^```(python|mlir|console)$", read(page))]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    prepare(folder := tmp_path_factory.mktemp("files"))
    return folder


def lacking(page, folder):
    """Why the page was skipped, if it was. pytest's own exception cannot be pickled."""
    try:
        run_page(page, folder)
    except pytest.skip.Exception as skipped:
        return skipped.msg


def run(page, files, folder):
    shutil.copytree(files, folder, dirs_exist_ok=True)
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["newir.cli", "newir.debug", "newir.nn", "newir.jit", "llvmlite.binding", "pytest"])
    with ProcessPoolExecutor(1, context) as process:
        if reason := process.submit(lacking, page, folder).result():
            pytest.skip(reason)


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_its_examples_run(page, files, tmp_path):
    run(page, files, tmp_path)


def test_a_wrong_example_fails_at_its_line(files, tmp_path):
    (page := tmp_path / "page.md").write_text("```python\nx = 1\n```\n\n```python\nassert x == 2\n```\n")
    with pytest.raises(AssertionError) as raised:
        run(page, files, tmp_path)
    assert 'page.md.py", line 6' in str(raised.value.__cause__)
