"""Both releases of paddleocr read a drawn page through the launcher, with no Paddle installed. `.ci/clients` runs this.

NEWIR_CLIENTS names a folder with the virtual environments `paddleocr2` and `paddleocr3`, and NEWIR_OCR_MODELS one with
the three PP-OCRv4 models.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.clients import setting
from tests.clients.setting import letters

pytestmark = pytest.mark.skipif(
    not {"NEWIR_CLIENTS", "NEWIR_OCR_MODELS"} <= os.environ.keys(), reason="these need the clients; run .ci/clients"
)
CLIENTS = Path(os.environ.get("NEWIR_CLIENTS", "")).absolute()
CORPUS = Path(os.environ.get("NEWIR_OCR_MODELS", "")).absolute()
MODELS = CLIENTS / "models"
OPTIONS_2 = {
    "det_model_dir": str(CORPUS / "ppocrv4_det"),
    "rec_model_dir": str(CORPUS / "ppocrv4_rec"),
    "cls_model_dir": str(CORPUS / "ppocr_cls"),
    "use_angle_cls": True,
}
OPTIONS_3 = setting.paddleocr_3_options(MODELS)


@pytest.fixture(scope="module", autouse=True)
def models():
    (dictionary,) = CLIENTS.glob("paddleocr2/lib/*/site-packages/paddleocr/ppocr/utils/ppocr_keys_v1.txt")
    setting.lay_out_models(CORPUS, dictionary, MODELS)
    assert not [*CLIENTS.glob("paddleocr[23]/lib/*/site-packages/paddle")], "Paddle is installed"


def launch(release, folder, *arguments):
    """What the program printed."""
    setting.draw_page(folder / "page.png")
    done = subprocess.run(
        [CLIENTS / f"paddleocr{release}/bin/python", "-m", "newir.as_paddle", *arguments],
        cwd=folder,
        env=setting.offline_environment(folder),
        capture_output=True,
        encoding="utf-8",
    )
    assert not done.returncode, done.stderr[-4000:]
    return done.stdout


def as_flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


@pytest.mark.parametrize(
    ("release", "options", "lines"),
    [
        (2, OPTIONS_2, "[text for _box, (text, _score) in reader.ocr('page.png')[0]]"),
        (3, OPTIONS_3, "reader.predict('page.png')[0]['rec_texts']"),
    ],
    ids=["2", "3"],
)
def test_the_library(tmp_path, release, options, lines):
    script = ["import json, paddleocr", f"reader = paddleocr.PaddleOCR(**{options!r})", f"print(json.dumps({lines}))"]
    (tmp_path / "read.py").write_text("\n".join(script), "utf-8")
    printed = launch(release, tmp_path, "read.py")
    assert letters(json.loads(printed.splitlines()[-1])) == letters(setting.LINES)


def test_the_command_of_release_2(tmp_path):
    printed = launch(2, tmp_path, "paddleocr", "--image_dir=page.png", *as_flags(OPTIONS_2))
    assert letters(re.findall(r"\('(.*)', [0-9.]+\)\]", printed)) == letters(setting.LINES)


def test_the_command_of_release_3(tmp_path):
    launch(3, tmp_path, "paddleocr", "ocr", "--input=page.png", "--save_path=.", *as_flags(OPTIONS_3))
    result = json.loads((tmp_path / "page_res.json").read_text("utf-8"))
    assert letters(result["rec_texts"]) == letters(setting.LINES)
