import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import newir
from newir.translator.files.params import serialize_params
from newir.translator.legacy.program_desc import serialize_program_desc
from newir.translator.opening import open_model
from tests.programs import Legacy, assert_same, random

X, W, B = random(2, 3), random(3, 4), random(4)


def linear(bias="b"):
    legacy = Legacy()
    product = legacy.op("matmul_v2", {"X": legacy.feed(X, "x"), "Y": legacy.parameter(W, "w")})
    return legacy.fetch(legacy.op("elementwise_add", {"X": product, "Y": legacy.parameter(B, bias)}))


GRAPH, PARAMS = serialize_program_desc(linear().program), serialize_params([B, W])
LAYOUTS = {
    "prefix": {"m.pdmodel": GRAPH, "m.pdiparams": PARAMS, "m.pdiparams.info": b"\x80\x02}.", "infer.yml": b"\na: 1"},
    "combined": {"__model__": GRAPH, "__params__": PARAMS},
    "free names": {"model": GRAPH, "params": PARAMS, "labels.json": b'{"0": "cat"}'},
    "separate": {"__model__": GRAPH, "w": serialize_params([W]), "b": serialize_params([B])},
}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def packed(kind, files):
    buffer = io.BytesIO()
    if kind.startswith("zip"):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED if kind == "zip" else zipfile.ZIP_STORED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(fileobj=buffer, mode=f"w:{kind}") as archive:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def check(*where, **settings):
    assert_same(newir.load_model(*where, **settings).run({"x": X}), [X @ W + B])


def refused(message, *where, **settings):
    with pytest.raises(newir.ModelFileError, match=message):
        newir.load_model(*where, **settings)


@pytest.mark.parametrize(
    ("layout", "given"),
    [
        *(("prefix", name) for name in ("", "m", "m.pdmodel", "m.pdiparams", "m.pdiparams.info")),
        *(("combined", name) for name in ("", "__model__", "__params__")),
        *(("free names", name) for name in ("", "model", "params")),
        *(("separate", name) for name in ("", "__model__")),
    ],
)
def test_layouts_on_disk(tmp_path, layout, given):
    check(write(tmp_path, LAYOUTS[layout]) / given)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["", "gz", "bz2", "xz", "zip", "zip stored"])
def test_archives_are_told_by_content_and_read_in_place(tmp_path, layout, kind):
    files = {f"./export/v1/{name}": data for name, data in LAYOUTS[layout].items()}
    data = packed(kind, files | {"export/v1/._m.pdmodel": b"\0\5\x16\7", "__MACOSX/m.pdmodel": b"", "README": b"hi"})
    check(write(tmp_path, {"download": data}) / "download")
    check(data)
    assert os.listdir(tmp_path) == ["download"]


@pytest.mark.parametrize("kind", ["", "zip stored"])
@pytest.mark.skipif(sys.platform == "win32", reason="there a model reads from a copy")
def test_weights_stay_in_an_uncompressed_archive_until_they_are_read(tmp_path, kind):
    path = write(tmp_path, {"a": packed(kind, LAYOUTS["prefix"])}) / "a"
    weight = open_model(path).parameters["w"]
    assert_same(weight(), W)
    path.write_bytes(b"overwritten")
    with pytest.raises(newir.ModelFileError, match="has changed"):
        weight()


def test_memory_and_explicit_params(tmp_path):
    write(tmp_path, {"a/graph": GRAPH, "b/weights": PARAMS})
    check(GRAPH, params=memoryview(PARAMS))
    check(bytearray(GRAPH), params=tmp_path / "b/weights")
    check(tmp_path / "a/graph", params=PARAMS)
    refused("2 parameters.*params=", GRAPH)
    refused("not a params file: it is a Paddle program", GRAPH, params=GRAPH)
    refused("a path or as bytes, got int", 3)


def test_a_prefix_may_have_dots_and_a_folder_of_its_name(tmp_path):
    write(tmp_path, {"v1.2.pdmodel": GRAPH, "v1.2.pdiparams": PARAMS, "v1.2/log.txt": b"log"})
    check(tmp_path / "v1.2")


def test_two_models_are_listed_and_each_can_be_named(tmp_path):
    files = {"det.pdmodel": GRAPH, "det.pdiparams": PARAMS, "rec.pdmodel": GRAPH}
    refused(r"2 models: det\.pdmodel, rec\.pdmodel", write(tmp_path, files))
    refused(r"2 models: a/__model__, b/__model__", packed("", {"a/__model__": GRAPH, "b/__model__": GRAPH}))
    check(tmp_path / "det")
    refused(r"no rec\.pdiparams", tmp_path / "rec")  # and it does not borrow the other's


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (GRAPH[:-9], "damaged or cut short"),
        (b"plain text", "not a Paddle program"),
        (PARAMS, "only parameters"),
    ],
)
def test_what_is_not_a_model_is_named(tmp_path, data, message):
    refused(rf"m\.bin .*{message}", write(tmp_path, {"m.bin": data}) / "m.bin")


def test_nothing_there(tmp_path):
    refused("no file or folder", tmp_path / "absent")
    refused("no file or folder", tmp_path / "absent" / "model.pdmodel")
    refused("holds no Paddle model", tmp_path)
    refused("holds no Paddle model", packed("zip", {"README": b"hi"}))


@pytest.mark.parametrize("kind", ["", "gz", "xz", "zip"])
def test_an_archive_that_is_cut_short(kind):
    data = packed(kind, {"m.pdmodel": GRAPH, "m.pdiparams": PARAMS + np.random.default_rng(0).bytes(50_000)})
    refused("cut short", data[: len(data) // 2])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (PARAMS[:-4], "cut short: the parameter 'w' lacks 4 bytes"),
        (serialize_params([B]), "cut short.*the parameter 'w'"),
        (b"", "cut short.*the parameter 'b'"),
        (PARAMS + b"\0", "1 bytes after its last parameter, 'w'"),
        (serialize_params([W, B]), "'b' is tensor<4xf32> in the graph, and tensor<3x4xf32> in the file"),
        (serialize_params([B, W.astype("f8")]), "'w' is tensor<3x4xf32> in the graph, and tensor<3x4xf64>"),
        (b"\xff" * 99, "no valid record for the parameter 'b'"),
    ],
)
def test_bad_params_name_the_file_and_the_parameter(tmp_path, params, message):
    refused(rf"m\.pdiparams .*{message}", write(tmp_path, {"m.pdmodel": GRAPH, "m.pdiparams": params}))


def test_a_missing_variable_file_is_named(tmp_path):
    (write(tmp_path, LAYOUTS["separate"]) / "w").unlink()
    refused("none for 'w'", tmp_path)


def separate(bias):
    return {"__model__": serialize_program_desc(linear(bias).program), "w": serialize_params([W])}


def test_a_variable_may_be_in_a_folder_below(tmp_path):
    check(write(tmp_path, separate("fc/b") | {"fc/b": serialize_params([B])}))


@pytest.mark.parametrize("name", ["../b", "fc/../../b", "..\\b", "{outside}/b", "C:b"])
def test_names_are_confined_to_the_folder(tmp_path, name):
    files = separate(name.format(outside=tmp_path))
    write(tmp_path, {"b": serialize_params([B])})
    refused("names a file outside", write(tmp_path / "model", files))
    refused("names a file outside", packed("", {f"model/{key}": data for key, data in files.items()}))


@pytest.mark.skipif(sys.platform == "win32", reason="few users can make links there, and Wine makes none")
def test_links_may_lead_only_where_the_graph_does(tmp_path):
    store, model = write(tmp_path / "store", LAYOUTS["separate"]), tmp_path / "model"
    model.mkdir()
    for name in LAYOUTS["separate"]:
        (model / name).symlink_to(store / name)
    check(model)
    (model / "__model__").unlink()
    shutil.copy(store / "__model__", model)
    refused("names a file outside", model)


def test_separate_files_are_not_held_open(tmp_path):
    weight = open_model(write(tmp_path, LAYOUTS["separate"])).parameters["w"]
    (tmp_path / "w").unlink()
    with pytest.raises(newir.ModelFileError, match="cannot read"):
        weight()


def test_a_plain_model_imports_no_other_reader(tmp_path):
    """NumPy and llvmlite import `pickle` and `zipfile` for themselves, and are left out."""
    code = "import sys, numpy; had = {*sys.modules}; import newir; newir.load_model(sys.argv[1], new_ir=False); "
    command = [sys.executable, "-c", code + "print(*sys.modules.keys() - had)", write(tmp_path, LAYOUTS["prefix"])]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    ours = [f"newir.translator.{name}" for name in ("archives", "pickles", "pir_json")]
    assert "newir.translator.opening" in imported
    assert not {"tarfile", "zipfile", "pickle", "click", "rich", *ours} & {*imported}
