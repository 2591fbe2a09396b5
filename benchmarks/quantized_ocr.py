"""Quantise a PP-OCR recogniser on 32 drawn lines of text, and compare it with the float model on 100 others.

python benchmarks/quantized_ocr.py MODEL [FONT.ttf ...]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import newir

WORDS = """the of and invoice total order number street station market window garden Monday London Paris River Company
quickly between service balance payment address Phone Email weight yellow bridge Quarter review kitchen jump zero"""
HEIGHT, WIDTH = 48, 320


def drawn_line(rng: np.random.Generator, fonts: list[Path]) -> np.ndarray:
    """Dark words and numbers on a light ground, scaled and padded as PaddleOCR does."""
    words = [*rng.choice(WORDS.split(), 2), str(rng.integers(10 ** rng.integers(1, 5)))]
    text = " ".join(rng.permutation(words))
    points = int(rng.integers(24, 40))
    font = ImageFont.truetype(fonts[rng.integers(len(fonts))], points) if fonts else ImageFont.load_default(points)
    picture = Image.new("RGB", (int(font.getlength(text)) + 16, points * 3 // 2), (*rng.integers(190, 256, 3),))
    ImageDraw.Draw(picture).text((8, points // 8), text, (*rng.integers(0, 80, 3),), font)
    width = picture.width * HEIGHT // picture.height
    pixels = np.zeros((1, 3, HEIGHT, max(width, WIDTH)), np.float32)
    pixels[0, :, :, :width] = np.asarray(picture.resize((width, HEIGHT))).transpose(2, 0, 1) / 127.5 - 1
    return pixels


def reading(model: newir.Model, feed: dict[str, np.ndarray]) -> list[int]:
    best = model.run(feed)[0][0].argmax(axis=1)
    return best[(best != 0) & (best != np.r_[0, best[:-1]])].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("fonts", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    exact = newir.load_model(args.model)
    feeds = [{exact.inputs[0].name: drawn_line(rng, args.fonts)} for _ in range(132)]
    with tempfile.TemporaryDirectory() as folder:
        report = newir.quantize(exact, feeds[:32], f"{folder}/int8", progress=True)
        quantized = newir.load_model(f"{folder}/int8")
        same = sum(reading(exact, feed) == reading(quantized, feed) for feed in feeds[32:])
        times: dict[newir.Model, list[float]] = {exact: [], quantized: []}
        for model in [exact, quantized] * 5:
            for feed in feeds[:20]:
                start = time.perf_counter()
                model.run(feed)
                times[model].append(time.perf_counter() - start)
    before, after = (statistics.median(each) * 1e3 for each in times.values())
    count = sum(layer.is_quantized for layer in report.layers)
    print(f"{count} of {len(report.layers)} layers in int8, with an error of {report.error:.2%}")
    print(f"{same} of 100 lines read alike; {before:.2f} ms in float32, {after:.2f} ms in int8: {before / after:.2f}x")


if __name__ == "__main__":
    main()
