import threading

import pytest

import newir
from newir.executor.compiler import pipeline
from newir.support import flags
from newir.translator.legacy import model as legacy_model
from tests.programs import Legacy, assert_same, random

FLAG, ALIAS = "FLAGS_enable_new_ir_in_executor", "FLAGS_enable_pir_in_executor"


@pytest.fixture(autouse=True)
def no_flag_is_set(monkeypatch):
    monkeypatch.setattr(flags, "_set", {})


def program():
    legacy = Legacy()
    return legacy.fetch(legacy.op("scale", {"X": legacy.feed(random(3), "x")}, scale=2.0))


def executor(**settings):
    return program().load(**settings).executor


def test_it_is_on_by_default():
    assert executor() == "new_ir"
    assert newir.get_flags([FLAG, ALIAS]) == {FLAG: True, ALIAS: True}


@pytest.mark.parametrize("name", [FLAG, ALIAS])
@pytest.mark.parametrize(("word", "want"), [("0", "legacy"), ("False", "legacy"), ("1", "new_ir"), ("", "new_ir")])
def test_the_environment(monkeypatch, name, word, want):
    monkeypatch.setenv(name, word)
    assert executor() == want


@pytest.mark.parametrize("name", [FLAG, ALIAS])
def test_set_flags(name):
    newir.set_flags({name: False})
    assert executor() == "legacy"
    assert newir.get_flags(FLAG) == {FLAG: False}


def test_the_more_explicit_wins(monkeypatch):
    monkeypatch.setenv(FLAG, "0")
    assert executor() == "legacy"
    newir.set_flags({FLAG: True})
    assert executor() == "new_ir"
    with newir.flags_guard({ALIAS: False}):
        assert (executor(), executor(new_ir=True)) == ("legacy", "new_ir")
    assert (executor(), executor(new_ir=False)) == ("new_ir", "legacy")


def test_a_guard_ends_on_an_error_and_holds_for_its_thread_alone():
    seen = []
    with pytest.raises(KeyError), newir.flags_guard({FLAG: False}):
        raise KeyError
    assert executor() == "new_ir"

    entered = threading.Event()
    other = threading.Thread(target=lambda: entered.wait() and seen.append(executor()))
    other.start()
    with newir.flags_guard({FLAG: False}):
        entered.set()
        other.join()
    assert seen == ["new_ir"]


def test_a_model_keeps_the_executor_that_it_was_loaded_with():
    model = program().load()
    newir.set_flags({FLAG: False})
    assert model.executor == "new_ir" and "new_ir" in repr(model)


def test_off_there_is_no_whole_program_ir_and_no_pass(monkeypatch):
    monkeypatch.delattr(legacy_model, "translate")
    monkeypatch.delattr(pipeline, "optimize")
    assert_same(program().load(new_ir=False).run({"x": random(3)}), [random(3) * 2])


def test_bad_flags(monkeypatch):
    with pytest.raises(newir.OptionError, match=f"unknown flag 'FLAGS_x'.*{FLAG}"):
        newir.set_flags({"FLAGS_x": 1})
    with pytest.raises(newir.OptionError, match="two values"):
        newir.set_flags({FLAG: True, ALIAS: False})
    with pytest.raises(newir.OptionError, match="new_ir must be"):
        executor(new_ir="no")
    monkeypatch.setenv(FLAG, "maybe")
    with pytest.raises(newir.OptionError, match="true or false"):
        executor()
