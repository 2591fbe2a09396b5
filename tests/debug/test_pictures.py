import json
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import newir
from newir.pictures import PictureReader
from tests.debug.models import command
from tests.programs import Legacy, assert_same

cv2 = pytest.importorskip("cv2")
yaml = pytest.importorskip("yaml")
Image = pytest.importorskip("PIL.Image")

RGB = np.random.default_rng(0).integers(0, 256, (30, 50, 3), "u1")
BGR = RGB[..., ::-1].copy()
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = {"NormalizeImage": {"mean": MEAN, "std": STD, "scale": "1./255.", "order": "hwc"}}
DECODE = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}


def spec(name, *shape, dtype="f4"):
    return newir.TensorSpec(name, np.dtype(dtype), shape)


IMAGE = [spec("x", None, 3, None, None)]
DETECTOR = [spec("im_shape", None, 2), *IMAGE, spec("scale_factor", None, 2)]


@pytest.fixture(autouse=True)
def files(in_a_fresh_folder):
    """A picture, and a model that returns its input."""
    Image.fromarray(RGB).save("page.png")
    legacy = Legacy()
    x = legacy.feed(np.zeros((1, 3, 1, 1), "f4"), "x", [None, 3, None, None])
    legacy.fetch(legacy.op("assign", {"X": x}, {"Out": legacy.declare("y")})).save(".")


def batch_of(pixels):
    return np.float32(pixels).transpose(2, 0, 1)[None]


def resized(pixels, height, width, interpolation=cv2.INTER_LINEAR):
    return cv2.resize(pixels, (width, height), interpolation=interpolation)


def standard(pixels):
    return (pixels / 255 - MEAN) / STD


def padded(pixels, height, width, fill=0):
    return np.pad(pixels, [(0, height - len(pixels)), (0, width - pixels.shape[1]), (0, 0)], constant_values=fill)


def ocr(*steps, name="custom"):
    return {"Global": {"model_name": name}, "PreProcess": {"transform_ops": list(steps)}}


def run(*options, picture="x=page.png", model="model"):
    text = command("run", model, "-i", picture, "-o", "out.npz", *options)
    with np.load("out.npz") as saved:
        return saved["y"], text


def following(document):
    Path("settings.yml").write_text(yaml.dump(document))
    return PictureReader(preprocess="settings.yml")


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ([], RGB / 255),
        (["--bgr"], BGR / 255),
        (["--resize", "16,24"], resized(RGB, 16, 24) / 255),
        (["--resize", "16"], resized(RGB, 16, 16) / 255),
        (["--mean", "0.485,0.456,0.406", "--std", "[0.229, 0.224, 0.225]"], standard(RGB)),
        (["--mean", "127.5", "--std", "127.5"], RGB / 127.5 - 1),
        (["--mean", "104,117,123", "--bgr"], BGR - np.array([104, 117, 123])),
    ],
)
def test_the_options(options, want):
    assert_same(run(*options)[0], batch_of(want))


def test_the_command_says_what_it_did_and_keeps_json_clean():
    said = "Read page.png (30 x 50) as BGR, resized it to 8 x 9 (bilinear), computed (pixel / 255 - 0.5) / 0.25."
    assert run("--bgr", "--resize", "8,9", "--mean", 0.5, "--std", 0.25, picture="page.png")[1].startswith(said)
    for name, *options in (["profile", "--runs", 1], ["diff"], ["bench", "--seconds", 0]):
        assert command(name, "model", "-i", "page.png", *options).startswith("Read page.png")
    arguments = [sys.executable, "-m", "newir", "run", "model", "-i", "page.png", "--json", "--backend", "reference"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["inputs"][0]["shape"] == [1, 3, 30, 50] and "Read page.png" in done.stderr


@pytest.mark.parametrize(
    ("document", "want"),
    [
        (
            ocr(
                DECODE, {"DetLabelEncode": None}, {"DetResizeForTest": {"resize_long": 960}}, name="PP-OCRv5_mobile_det"
            ),
            resized(BGR, 32, 64),
        ),
        (ocr({"DetResizeForTest": {"resize_long": 96}}, name="PP-OCRv4_mobile_seal_det"), resized(RGB, 96, 160)),
        (ocr({"DetResizeForTest": {"resize_long": 200}}, name=None), resized(RGB, 128, 256)),
        (ocr({"DetResizeForTest": {"limit_side_len": 40, "limit_type": "max"}}), resized(RGB, 32, 32)),
        (
            ocr(DECODE, {"RecResizeImg": {"image_shape": [3, 48, 320]}}, {"KeepKeys": {"keep_keys": ["image"]}}),
            padded(resized(BGR, 48, 80) / 127.5 - 1, 48, 320),
        ),
        (ocr({"RecResizeImg": {"image_shape": [3, 48, 64]}}), resized(RGB, 48, 80) / 127.5 - 1),
        (ocr({"ClsResizeImg": {"image_shape": [3, 48, 64]}}), resized(RGB, 48, 64) / 127.5 - 1),
        (
            ocr({"ResizeTableImage": {"max_len": 40}}, IMAGENET, {"PaddingTableImage": {"size": [40, 40]}}),
            padded(standard(resized(RGB, 24, 40)), 40, 40),
        ),
        (
            ocr({"ResizeImage": {"resize_short": 20}}, {"CropImage": {"size": 16}}, IMAGENET, {"ToCHWImage": None}),
            standard(resized(RGB, 20, 33)[2:18, 8:24]),
        ),
        (
            ocr({"ResizeImage": {"size": [20, 10], "backend": "pil", "interpolation": "bicubic"}}),
            np.asarray(Image.fromarray(RGB).resize((20, 10), Image.Resampling.BICUBIC)),
        ),
        (
            {"Deploy": {"transforms": [{"type": "Resize", "target_size": [20, 10]}, {"type": "Normalize"}]}},
            resized(np.float32(RGB), 10, 20) / 127.5 - 1,
        ),
        (
            {"Global": {"model_name": "a"}, "Deploy": {"transforms": [{"type": "Resize", "target_size": [100, 40]}]}},
            resized(RGB, 64, 96),
        ),
        (
            {
                "Preprocess": [
                    {"type": "Resize", "target_size": [20, 10], "keep_ratio": False, "interp": 2},
                    {"type": "NormalizeImage", "mean": MEAN, "std": STD, "norm_type": "none"},
                    {"type": "Pad", "size": [24, 24], "fill_value": [7, 7, 7]},
                    {"type": "Permute"},
                ]
            },
            padded(resized(RGB, 20, 10, cv2.INTER_CUBIC) / 255, 24, 24, 7),
        ),
    ],
)
def test_the_steps_of_each_toolkit(document, want):
    assert_same(following(document).read("page.png", IMAGE).feed["x"], batch_of(want))


def test_a_detector_is_told_the_size_and_the_scale():
    steps = [{"type": "Resize", "target_size": [40, 90], "keep_ratio": True}, {"type": "PadStride", "stride": 32}]
    feed = following({"Preprocess": steps}).read("page.png", DETECTOR).feed
    assert_same(feed["x"], batch_of(padded(cv2.resize(RGB, None, fx=4 / 3, fy=4 / 3), 64, 96)))
    assert feed["im_shape"].tolist() == [[40, 67]]
    assert_same(feed["scale_factor"], np.float32([[4 / 3, 4 / 3]]))
    feed = PictureReader(resize=(60, 25)).read("page.png", DETECTOR).feed
    assert feed["scale_factor"].tolist() == [[2, 0.5]]


def test_a_detector_from_before_release_2():
    steps = [
        {"type": "Resize", "target_size": 16, "max_size": 0, "use_cv2": True, "image_shape": [16, 16], "interp": 1},
        {"type": "Normalize", "mean": MEAN, "std": STD, "is_scale": True, "is_channel_first": False},
        {"type": "Permute", "to_bgr": True, "channel_first": True},
    ]
    inputs = [*IMAGE, spec("im_size", None, 2, dtype="i4"), spec("im_shape", None, 3)]
    feed = following({"Preprocess": steps}).read("page.png", inputs).feed
    assert_same(feed["x"], batch_of(standard(resized(RGB, 16, 16))[..., ::-1]))
    assert (
        feed["im_size"].tolist() == [[30, 50]] and "im_shape" not in feed
    )  # one of three numbers means something else


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_settings_beside_a_model_are_the_default(encoding):
    text = yaml.dump(ocr(DECODE, {"ResizeImage": {"size": 8}}, IMAGENET) | {"labels": ["中"]}, allow_unicode=True)
    Path("inference.yml").write_text(text, encoding, newline="\r\n")
    with tarfile.open("packed.tar", "w") as archive:
        for name in ("model.pdmodel", "inference.yml"):
            archive.add(name, f"inside/{name}")
    for model in ("model", "packed.tar"):
        pixels, said = run(model=model)
        assert_same(pixels, batch_of(standard(resized(BGR, 8, 8))))
        assert "inference.yml" in said


def test_an_option_replaces_only_its_part_of_the_settings():
    Path("inference.yml").write_text(yaml.dump(ocr(DECODE, {"ResizeImage": {"size": 8}}, IMAGENET)))
    assert_same(run("--resize", "4,6", "--rgb")[0], batch_of(standard(resized(RGB, 4, 6))))
    assert_same(run("--mean", 127.5)[0], batch_of((resized(BGR, 8, 8) / 255 - 0.5) / STD))
    assert_same(run("--preprocess", "none")[0], batch_of(RGB / 255))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Preprocess: [{type: WarpAffine}]", "the step WarpAffine in .*infer_cfg.yml is not one that newir knows"),
        ("Preprocess: [{type: Permute, flip: true}]", "settings that newir does not know: flip"),
        ("Preprocess: [{type: Resize, target_size: 8, max_size: 13}]", "as max_size, got '13'"),
        ("Preprocess: [{type: Resize}]", "lacks target_size"),
        ("Preprocess: [{type: Resize, target_size: [0, 4]}]", "positive numbers as target_size"),
        ("Preprocess: [{type: Resize, target_size: 4, interp: 9}]", "as interp, got '9'"),
        ("PreProcess: {transform_ops: [NormalizeImage: {scale: 'exit()'}]}", "needs numbers as scale"),
        ("Preprocess: [Resize]", "step 1 in .* has no name"),
        ("mode: paddle", "no list of steps"),
        ("a: [\nb: : :", "not valid YAML .line 2"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(text, message):
    Path("infer_cfg.yml").write_text(text)
    with pytest.raises(newir.OptionError, match=message):
        PictureReader("model").read("page.png", IMAGE)
    command("run", "model", "--random")  # they do not matter without a picture


def test_the_input_decides_the_layout_and_the_default_size():
    def read(*shape, dtype="f4"):
        return PictureReader().read("page.png", [spec("x", *shape, dtype=dtype)]).feed["x"]

    assert_same(read(None, None, None, 3, dtype="u1"), RGB[None])
    assert_same(read(3, 8, 9), batch_of(resized(RGB, 8, 9) / 255)[0])
    assert read(None, 3, 48, None).shape == (1, 3, 48, 80)
    assert np.abs(read(1, 1, None, None)[0, 0] * 255 - RGB @ [0.299, 0.587, 0.114]).max() < 0.51


def test_pictures_as_people_save_them():
    def read(name, image, **options):
        image.save(name, **options)
        prepared = PictureReader(std=255).read(name, IMAGE)
        return np.rint(prepared.feed["x"][0].transpose(1, 2, 0) * 255), prepared.description

    upright = Image.fromarray(RGB)
    exif = Image.Exif()
    exif[0x0112] = 6
    grey = RGB[..., :1].repeat(3, 2)
    for name, image, options, want, said in [
        ("PAGE.BMP", upright, {}, RGB, ""),
        ("phone.png", upright.transpose(Image.Transpose.ROTATE_90), {"exif": exif}, RGB, "upright"),
        ("clear.png", Image.fromarray(np.dstack([RGB, RGB[..., 0]])), {}, RGB, "transparency"),
        ("deep.png", Image.fromarray(RGB[..., 0].astype("u2") * 257), {}, grey, "16 bits"),
        ("palette.gif", Image.fromarray(RGB[..., 0]), {}, grey, ""),
        ("scan.tiff", upright, {"save_all": True, "append_images": [upright]}, RGB, "first of its 2"),
    ]:
        pixels, description = read(name, image, **options)
        assert np.array_equal(pixels, want) and said in description, name
    Path("download").write_bytes(Path("page.png").read_bytes())
    assert_same(run(picture="download")[0], batch_of(RGB / 255))


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["-i", "x=text.png"], 1, "text.png is not a picture"),
        (["-i", "x=short.png"], 1, "cannot read short.png"),
        (["-i", "x=absent.png"], 1, "No such file"),
        (["-i", "y=page.png"], 1, "no input called 'y'"),
        (["-i", "page.png", "--shape", "x=1,3,8,8", "--resize", "4,4"], 1, "it becomes 4 x 4, but the input 'x'"),
        (["-i", "page.png", "--resize", "640x480"], 2, "the height and then the width"),
        (["-i", "page.png", "--resize", "0,4"], 1, "positive height"),
        (["-i", "page.png", "--resize", "900000,900000"], 1, "tensor_bytes"),
        (["-i", "page.png", "--mean", "0,5"], 1, "one number, or three"),
        (["-i", "page.png", "--std", "0"], 1, "std must be positive"),
        (["--random", "--bgr"], 1, "--bgr is for pictures"),
    ],
)
def test_what_is_refused(options, status, message):
    Path("text.png").write_text("<html>")
    Path("short.png").write_bytes(Path("page.png").read_bytes()[:200])
    assert message in command("run", "model", *options, status=status)


def test_without_pillow(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert "pip install pillow" in command("run", "model", "-i", "page.png", status=1)


def test_a_batch_of_pictures_is_run_again_when_the_options_change():
    Path("in").mkdir()
    Path("page.png").rename("in/page.png")
    Path("in/bad.jpg").write_text("<html>")
    assert "1 done, 0 done before, 1 failed" in command("batch", "model", "in", "out", status=1)
    Path("in/bad.jpg").unlink()
    assert "0 done, 1 done before" in command("batch", "model", "in", "out")
    text = command("batch", "model", "in", "out", "--bgr")
    assert "as BGR" in text and "1 done, 0 done before" in text
    with np.load("out/page.npz") as result:
        assert_same(result["y"], batch_of(BGR / 255))


def test_pictures_among_arrays_are_left_out_of_a_batch():
    Path("in").mkdir()
    Path("page.png").rename("in/page.png")
    np.save("in/page.npy", batch_of(RGB))
    assert "1 done" in command("batch", "model", "in", "out")


def test_a_reader_that_goes_to_a_worker_takes_its_settings_along():
    reader = following(ocr({"ResizeImage": {"size": 8}}))
    want = reader.read("page.png", IMAGE).feed["x"]
    Path("settings.yml").unlink()
    assert_same(pickle.loads(pickle.dumps(reader)).read("page.png", IMAGE).feed["x"], want)
