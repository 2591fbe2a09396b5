"""What paddleocr needs to read a page with no network: the page, model folders and an environment."""

import json
import os
import shutil
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

LINES = [
    "The quick brown fox jumps over the lazy dog",
    "Invoice number 20481 was paid in March",
    "Seven crates of oranges left the harbour",
    "Deliver to 35 Station Road before Friday",
    "Total amount due: 1934.75",
    "Thank you for reading this page",
]
DETECTOR = "PP-OCRv4_mobile_det"
RECOGNISER = "PP-OCRv4_mobile_rec"


def draw_page(path):
    page = Image.new("RGB", (960, 640), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(page).text((60, 60 + 90 * row), line, "black", ImageFont.load_default(36))
    page.save(path)


def letters(lines):
    """The recogniser was trained mostly on Chinese, and drops some spaces, in Paddle too."""
    return [line.replace(" ", "") for line in lines]


def lay_out_models(corpus, dictionary, folder):
    """Copy PP-OCRv4 from the corpus, and write the settings that PaddleX keeps beside a model. JSON is valid YAML."""
    decode = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
    detector_steps = [decode, {"DetResizeForTest": {"resize_long": 960}}, {"NormalizeImage": {}}, {"ToCHWImage": {}}]
    recogniser_steps = [decode, {"RecResizeImg": {"image_shape": [3, 48, 320]}}]
    characters = dictionary.read_text("utf-8").rstrip("\n").split("\n")
    for name, source, steps, last_step in [
        (DETECTOR, "ppocrv4_det", detector_steps, {"name": "DBPostProcess"}),
        (RECOGNISER, "ppocrv4_rec", recogniser_steps, {"name": "CTCLabelDecode", "character_dict": characters}),
    ]:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file in ("inference.pdmodel", "inference.pdiparams"):
            shutil.copyfile(corpus / source / file, folder / name / file)
        settings = {"Global": {"model_name": name}, "PreProcess": {"transform_ops": steps}, "PostProcess": last_step}
        (folder / name / "inference.yml").write_text(json.dumps(settings, ensure_ascii=False), "utf-8")


def paddleocr_3_options(models):
    """With a folder for each model in use, none is downloaded."""
    return {
        "text_detection_model_name": DETECTOR,
        "text_detection_model_dir": str(models / DETECTOR),
        "text_recognition_model_name": RECOGNISER,
        "text_recognition_model_dir": str(models / RECOGNISER),
        "use_doc_orientation_classify": False,
        "use_doc_unwarping": False,
        "use_textline_orientation": False,
    }


def offline_environment(scratch):
    """The clients' checks of hosts and of updates are off, and their caches are in `scratch`."""
    font = scratch / "font.ttf"
    font.write_bytes(ImageFont.load_default(10).font_bytes)
    return os.environ | {
        "PYTHONPATH": str(Path(__file__).with_name("offline")),
        "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
        "PADDLE_PDX_CACHE_HOME": str(scratch / "paddlex"),
        "PADDLE_PDX_LOCAL_FONT_FILE_PATH": str(font),
        "PADDLE_OCR_BASE_DIR": str(scratch / "paddleocr"),
        "NO_ALBUMENTATIONS_UPDATE": "1",
    }
