import os

import numpy as np
import pytest
from click.testing import CliRunner

import newir
from newir.cli import main
from newir.support.randomness import seed
from newir.translator.export.save import save_program
from newir.translator.legacy.proto import ATTR_FIELDS, ProgramDesc
from tests.exports import PROGRAMS, X, program_of, save_sample, swapping_loop
from tests.ir.test_samples import SAMPLES
from tests.programs import WAYS, Legacy, assert_same, run_ir


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_program_means_the_same_once_saved(function, tmp_path):
    program = program_of(function)
    text = str(program)
    save_program(program, {}, tmp_path / "m")
    assert str(program) == text and os.listdir(tmp_path) == ["m.pdmodel"]
    for way in WAYS.values():
        model = newir.load_model(tmp_path / "m", **way)
        assert [spec.name for spec in model.outputs] == [spec.name for spec in program.outputs]
        for n in (0, 1, 4):
            feed = {"x": X, "n": np.array([n])}
            assert_same(model.run(feed), run_ir(program, feed), rtol=1e-6, atol=0)


def test_attributes_have_the_types_that_paddle_demands(tmp_path):
    save_program(program_of(lambda b, x, n: [b.argmax(b.clip(x, 0, 1), 1), b.constant(1)]), {}, tmp_path / "m")
    ops = ProgramDesc.FromString((tmp_path / "m.pdmodel").read_bytes()).blocks[0].ops
    fields = {(op.type + b"." + attr.name).decode(): ATTR_FIELDS[attr.type] for op in ops for attr in op.attrs}
    assert [fields[key] for key in ("arg_max.axis", "clip.min", "fill_constant.shape")] == ["l", "f", "longs"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, x, n: b.gammaincc(x, x), "pd.gammaincc cannot be saved: the legacy format has no such op"),
        (lambda b, x, n: b.cumprod(x, dim=0, reverse=True), "has no reverse = True in cumprod"),
    ],
)
def test_what_cannot_be_saved_is_named_and_nothing_is_written(function, message, tmp_path):
    with pytest.raises(newir.UnsupportedError, match=message):
        save_program(program_of(function), {}, tmp_path / "m")
    assert not os.listdir(tmp_path)


def doubling():
    legacy = Legacy()
    legacy.op("scale", {"X": legacy.parameter(X, "h")}, {"Out": "h"}, scale=2.0)
    return legacy.fetch("h")


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("new_ir", [True, False])
def test_parameters_are_saved_as_they_are_now_even_over_the_open_files(new_ir, tmp_path):
    model = newir.load_model(path := doubling().save(tmp_path), new_ir=new_ir)
    model.run({}), model.run({})
    model.save(path)
    again = newir.load_model(path)
    assert_same([*again.run({}), *again.run({}), *model.run({})], [X * 8, X * 16, X * 8])


def test_old_params_do_not_outlive_their_graph(tmp_path):
    save_program(program_of(swapping_loop), {}, doubling().save(tmp_path))
    assert list(files(tmp_path)) == ["model.pdmodel"]


def test_the_params_of_a_json_model_are_spared(tmp_path):
    model = newir.load_model(path := doubling().save(tmp_path))
    path.with_suffix(".json").write_text("{}")
    model.save(path)
    model.run({})
    with pytest.raises(newir.ModelFileError, match="belongs to"):
        model.save(path)


def test_convert(tmp_path):
    source = str(doubling().save(tmp_path))
    result = CliRunner().invoke(main, ["convert", source, str(tmp_path / "out" / "v1.2")])
    assert result.exit_code == 0 and sorted(files(tmp_path / "out")) == ["v1.2.pdiparams", "v1.2.pdmodel"]
    assert_same(newir.load_model(tmp_path / "out").run({}), [X * 2])
    result = CliRunner().invoke(main, ["convert", source, str(tmp_path)])
    assert result.exit_code == 1 and "is a folder" in result.output


def test_each_sample_is_refused_or_means_the_same_once_saved(tmp_path):
    kept = 0
    for each in SAMPLES:
        if saved := save_sample(*each.values, tmp_path / "m", sized=False):
            seed(0)
            try:
                assert_same(newir.load_model(tmp_path / "m", options={"enabled": False}).run(saved[0]), saved[1])
            except (AssertionError, newir.Error) as error:
                raise AssertionError(f"{each.id} is saved wrongly") from error
            kept += 1
    assert kept > 0.85 * len(SAMPLES)
