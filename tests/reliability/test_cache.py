"""The kernel cache: whatever is wrong with it, the answer is right."""

import compileall
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import newir
from newir.kernels.cpu import cache, jit, llvm, system
from newir.kernels.cpu.target import current_target
from newir.support import writing
from tests.graphs import Graph
from tests.reliability.concurrency import in_child, needs_fork, start_child, status_of


@pytest.fixture
def folder(tmp_path, monkeypatch):
    current_target()  # its first call leaves a note in the cache
    monkeypatch.setenv("NEWIR_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def run_afresh(slopes=(0.125,), may_compile=True):
    """Run a kernel for each slope, as a process would that has not loaded it yet."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_loaded", {})
        if not may_compile:
            patch.setattr(llvm, "compile_object", None)
        for slope in slopes:
            g = Graph()
            g.outputs(g.leaky_relu(g.input(2, values=[-1, 2]), negative_slope=slope))
            np.testing.assert_array_equal(g.run(threads=1)[0], [-slope, 2])
        assert jit._loaded


def limit_files(size, on_excess):
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    signal.signal(signal.SIGXFSZ, on_excess)


def test_a_kernel_is_compiled_once_and_then_read(folder):
    run_afresh()
    run_afresh(may_compile=False)


@needs_fork
def test_eight_processes_fill_it_at_once(folder):
    slopes, (wait, go) = [0.5**power for power in range(1, 7)], os.pipe()
    children = [start_child(lambda: os.read(wait, 1) and run_afresh(slopes)) for _ in range(8)]
    os.write(go, bytes(8))
    assert [*map(status_of, children)] == [0] * 8
    os.close(wait), os.close(go)
    assert all(cache.load(path.name) for path in folder.iterdir())
    run_afresh(slopes, may_compile=False)


@needs_fork
def test_a_kill_in_the_middle_of_a_write_leaves_a_scrap_that_is_cleared_later(folder, monkeypatch):
    assert in_child(lambda: limit_files(100, signal.SIG_DFL) or run_afresh()) == -signal.SIGXFSZ
    (scrap,) = folder.iterdir()
    assert scrap.stat().st_size == 100
    run_afresh()
    run_afresh(may_compile=False)
    assert scrap.exists()  # it might still be being written
    os.utime(scrap, (time.time() - 7200,) * 2)
    monkeypatch.setattr(writing, "_swept_folders", set())
    cache.store("key", b"code")
    assert not scrap.exists()


@needs_fork
def test_with_no_room_it_runs_and_leaves_nothing(folder):
    def child():
        limit_files(100, signal.SIG_IGN)  # writes stop short, then fail
        with pytest.warns(UserWarning, match="cannot be written"):
            run_afresh()

    assert in_child(child) == 0
    assert not any(folder.iterdir())


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:40] + b"x" + data[41:], lambda data: b""]
)
def test_a_damaged_entry_is_compiled_and_stored_again(folder, damage):
    run_afresh()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
        assert cache.load(path.name) is None
    run_afresh()
    run_afresh(may_compile=False)


def test_an_entry_under_another_name_is_not_used(folder):
    cache.store("key", b"code")
    (folder / "key").rename(folder / "other")
    assert cache.load("other") is None


needs_permissions = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")


@needs_permissions
def test_a_folder_that_others_can_write_is_not_used_and_that_is_said_once(folder):
    cache.store("key", b"code")
    assert folder.stat().st_mode & 0o022 == 0
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="is ignored.*other users can write it") as caught:
        assert cache.load("key") is None
        run_afresh()
    assert len(caught) == 1


@needs_permissions
def test_a_folder_of_root_is_read_by_any_user_and_that_of_another_user_is_not(folder, monkeypatch):
    owner = os.geteuid()
    with monkeypatch.context() as patch:
        patch.setattr(system, "_ROOT_UID", owner)
        run_afresh()
        assert folder.stat().st_mode & 0o005 == 0o005
        patch.setattr(os, "geteuid", lambda: owner + 1)
        run_afresh(may_compile=False)
        patch.setattr(system, "_ROOT_UID", owner + 2)
        with pytest.warns(UserWarning, match=f"belongs to another user \\(uid {owner}\\)"):
            assert not any(cache.load(path.name) for path in folder.iterdir())


def test_it_works_with_no_folder(folder):
    folder.write_text("a file is in the way")
    folder.chmod(0o644)
    with pytest.warns(UserWarning, match="cannot be written") as caught:
        run_afresh()
    assert len(caught) == 1


def test_the_oldest_entries_go_when_it_is_full(folder, monkeypatch):
    keys = [cache.key_for(letter) for letter in "abcd"]
    for age, key in enumerate(keys[:3]):
        cache.store(key, bytes(100))
        os.utime(folder / key, (age, age))
    monkeypatch.setattr(cache, "MAX_BYTES", 300)
    cache.store(keys[3], bytes(100))
    assert {path.name for path in folder.iterdir()} == set(keys[1:])


def test_files_that_newir_did_not_write_are_never_removed(folder, monkeypatch):
    folder.mkdir(mode=0o700)
    names = ["conv.cu", "Makefile", "k" + "0" * 40, "notes.partial", ".newir-notes.partial"]
    for name in names:
        (folder / name).write_text("a user's work" * 100)
        os.utime(folder / name, (0, 0))
    monkeypatch.setattr(cache, "MAX_BYTES", 16)
    run_afresh()
    assert all((folder / name).read_text() == "a user's work" * 100 for name in names)


def test_two_installs_of_bytecode_alone_do_not_share_kernels(folder, tmp_path):
    def key_in_install(name, edit):
        package = tmp_path / name / "kernels"
        shutil.copytree(Path(newir.kernels.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
        with open(package / "cpu" / "vecmath.py", "a") as file:
            file.write(edit)
        compileall.compile_dir(package, quiet=1, legacy=True, ddir="kernels")
        for source in list(package.rglob("*.py")):
            source.unlink()
        script = (
            "import newir, sys; newir.__path__.insert(0, sys.argv[1]); from newir.kernels.cpu import jit;"
            "assert jit.__file__.endswith('.pyc'); print(jit.key_of('relu', None))"
        )
        return subprocess.check_output([sys.executable, "-c", script, package.parent])

    assert key_in_install("old", "") == key_in_install("same", "") != key_in_install("new", "RELEASE = 2")


def test_a_generator_whose_code_is_hidden_is_known_by_what_it_writes(folder, monkeypatch):
    monkeypatch.setattr(jit, "generator_fingerprint", lambda: None)

    def answer(number):
        def generate(symbol, target):
            return f"define i32 @{symbol}() {{ ret i32 {number} }}"

        (address,) = jit.addresses([jit.Plain("one name", generate)], current_target())
        return ctypes.CFUNCTYPE(ctypes.c_int)(address)()

    assert [answer(1), answer(2)] == [1, 2]


def test_files_that_vanish_while_it_is_trimmed_do_no_harm(folder):
    folder.mkdir(mode=0o700)
    (folder / cache.key_for("gone")).symlink_to("nowhere")  # listed, but not there to look at
    cache.store("key", b"code")
    assert cache.load("key") == b"code"
