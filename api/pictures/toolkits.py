"""What each toolkit means by the steps in its file of settings.

The toolkits share names of steps and differ in their meaning, down to whether a size gives the height first. PaddleX
takes over the steps of the others under the name `inference.yml`, with a few changes of its own.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from newir.pictures import sizes
from newir.pictures.settings import WAY_OUT, Settings, is_null, read_yaml
from newir.pictures.sizes import Size
from newir.pictures.steps import OPENCV, PILLOW, CropCentre, Normalize, Pad, Resize, ScaleWithin, Step, ToFloat
from newir.support.errors import OptionError
from newir.translator.files.sources import Source

#: The files that are looked for beside a model, in this order.
FILE_NAMES = ("inference.yml", "infer_cfg.yml", "deploy.yaml")

_IMAGENET_MEAN = [0.485, 0.456, 0.406]
_IMAGENET_STD = [0.229, 0.224, 0.225]
_WIDEST_LINE = 3200
_UNLIMITED = 2**31
#: Each way in which a file names an interpolation: newir's own name, OpenCV's constant, and that constant's number.
_SPELLINGS = {
    spelling: name
    for number, (name, constant) in enumerate(OPENCV.items())
    for spelling in (name, constant.lower(), str(number))
} | {name: name for name in PILLOW}


@dataclass
class Recipe:
    """How pictures are prepared for one model."""

    steps: list[Step] = field(default_factory=list)
    bgr: bool = False
    #: The name under which PaddleX knows the model. Empty if another toolkit wrote the file.
    paddlex_name: str = ""


#: Adds to a recipe what one step of a file means.
_Reader: TypeAlias = Callable[[Settings, Recipe], None]


def read_recipe(file: Source) -> Recipe:
    document = read_yaml(file)
    name = _inside(document, "Global", "model_name")
    recipe = Recipe(paddlex_name=name if isinstance(name, str) else "")
    for keys, readers in _TOOLKITS.items():
        listed = _inside(document, *keys)
        if not isinstance(listed, list):
            continue
        if readers is _SEGMENTATION and not recipe.paddlex_name:
            recipe.steps.append(ToFloat())
        for step, values in _steps(listed, file.name):
            settings = Settings(step, file.name, values)
            if step.endswith(("LabelEncode", "BoxEncode")):  # these prepare the labels for training
                continue
            if step not in readers:
                settings.refuse(f"is not one that newir knows; those are {', '.join(readers)}")
            readers[step](settings, recipe)
            settings.require_all_read()
        return recipe
    places = ", ".join(".".join(keys) for keys in _TOOLKITS)
    raise OptionError(f"{file.name} has no list of steps under any of {places}. {WAY_OUT}")


def _inside(document: object, *keys: str) -> object:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return None if is_null(document) else document


def _steps(listed: list[object], file: str) -> Iterator[tuple[str, object]]:
    """Each step's name and settings. One is written either `{type: NAME, ...}` or `{NAME: {...}}`."""
    for number, entry in enumerate(listed, 1):
        if isinstance(entry, dict) and isinstance(entry.get("type"), str):
            yield entry["type"], {name: value for name, value in entry.items() if name != "type"}
        elif isinstance(entry, dict) and len(entry) == 1:
            yield from entry.items()
        else:
            raise OptionError(f"step {number} in {file} has no name, or several; is it indented wrongly? {WAY_OUT}")


def _interpolation(s: Settings, name: str, library: Mapping[str, str] = OPENCV) -> str:
    choices = [spelling for spelling, meant in _SPELLINGS.items() if meant in library]
    return _SPELLINGS[s.choice(name, choices, "bilinear")]


def _no_effect(s: Settings, recipe: Recipe) -> None:
    """The order of the axes is taken from the model's input."""


# PaddleOCR and PaddleClas


def _decode(s: Settings, recipe: Recipe) -> None:
    s.ignore("channel_first", "to_np", "backend")
    recipe.bgr = s.choice("img_mode", ("rgb", "bgr"), "rgb") == "bgr" or not s.flag("to_rgb", True)


def _resize_page(s: Settings, recipe: Recipe) -> None:
    rule: sizes.Rule
    if "image_shape" in s:
        size = s.height_and_width("image_shape")
        keeps_ratio = s.flag("keep_ratio", False)
        rule = partial(sizes.page_by_height, height=size.height) if keeps_ratio else partial(sizes.exactly, size=size)
    elif "resize_long" in s and not recipe.paddlex_name:
        rule = partial(sizes.page_by_long_side, length=s.length("resize_long"))
    else:
        # PaddleX only ever shrinks a page for its general text detectors, and only enlarges it for the others.
        shrinks = "limit_side_len" not in s and re.fullmatch(r"PP-OCRv\d+_[a-z]+_det", recipe.paddlex_name)
        limit = s.length("limit_side_len", s.length("resize_long", 960 if shrinks else 736))
        kind = s.choice("limit_type", ("max", "min", "resize_long"), "max" if shrinks else "min")
        rule = partial(sizes.page, limit=limit, kind=kind)
    recipe.steps += [Pad(Size(32, 32), only_below=64), Resize(rule)]


def _resize_line(s: Settings, recipe: Recipe, *, may_widen: bool) -> None:
    s.ignore("eval_mode", "infer_mode", "character_dict_path")
    _, height, width = s.lengths("image_shape", [3])
    usual = Size(height, width)
    rule = partial(sizes.line, usual=usual, widest=_WIDEST_LINE if may_widen else width)
    recipe.steps += [Resize(rule), Normalize((0.5,), (0.5,)), Pad(usual)]


def _resize_table(s: Settings, recipe: Recipe) -> None:
    s.ignore("resize_bboxes", "infer_mode")
    recipe.steps.append(Resize(partial(sizes.long_side, length=s.length("max_len", 488))))


def _pad_table(s: Settings, recipe: Recipe) -> None:
    recipe.steps.append(Pad(s.height_and_width("size", 488), fill=s.numbers("pad_value", [0])))


def _resize_image(s: Settings, recipe: Recipe) -> None:
    s.ignore("return_numpy")
    rule: sizes.Rule
    if "resize_short" in s:
        s.ignore("size")
        rule = partial(sizes.short_side, length=s.length("resize_short"))
    else:
        rule = partial(sizes.exactly, size=s.width_and_height("size"))
    by_pillow = s.choice("backend", ("cv2", "pil"), "cv2") == "pil"
    recipe.steps.append(Resize(rule, _interpolation(s, "interpolation", PILLOW if by_pillow else OPENCV), by_pillow))


def _crop_image(s: Settings, recipe: Recipe) -> None:
    recipe.steps.append(CropCentre(s.width_and_height("size", 224)))


def _normalize_image(s: Settings, recipe: Recipe) -> None:
    s.ignore("order")
    s.choice("channel_num", ("1", "3"), "3")
    scale = s.positive("scale", [1 / 255])[0]
    recipe.steps.append(Normalize(s.numbers("mean", _IMAGENET_MEAN), s.positive("std", _IMAGENET_STD), 1 / scale))


_OCR_AND_CLASSIFICATION: dict[str, _Reader] = {
    "DecodeImage": _decode,
    "DetResizeForTest": _resize_page,
    "RecResizeImg": partial(_resize_line, may_widen=True),
    "ClsResizeImg": partial(_resize_line, may_widen=False),
    "ResizeTableImage": _resize_table,
    "PaddingTableImage": _pad_table,
    "ResizeImage": _resize_image,
    "CropImage": _crop_image,
    "NormalizeImage": _normalize_image,
    "ToCHWImage": _no_effect,
    "KeepKeys": lambda s, recipe: s.ignore("keep_keys"),
}


# PaddleDetection


def _resize_scene(s: Settings, recipe: Recipe) -> None:
    size = s.height_and_width("target_size")
    interpolation = _interpolation(s, "interp")
    is_static = "max_size" in s  # from a release before 2.0
    if is_static:
        s.ignore("image_shape", "resize_box")
        s.choice("use_cv2", ("true",), "true")
        s.choice("max_size", ("0",), "0")  # what any other value means depends on the detector's architecture
    if is_static or not s.flag("keep_ratio", not recipe.paddlex_name):
        recipe.steps.append(Resize(partial(sizes.exactly, size=size), interpolation))
    elif recipe.paddlex_name:
        recipe.steps.append(Resize(partial(sizes.within, box=size), interpolation))
    else:
        recipe.steps.append(ScaleWithin(size, interpolation))


def _normalize_scene(s: Settings, recipe: Recipe) -> None:
    s.ignore("is_channel_first")
    divisor = 255 if s.flag("is_scale", True) else 1
    if s.choice("norm_type", ("mean_std", "none"), "mean_std") == "none":
        s.ignore("mean", "std")
        recipe.steps.append(Normalize(divisor=divisor))
    else:
        recipe.steps.append(Normalize(s.numbers("mean", _IMAGENET_MEAN), s.positive("std", _IMAGENET_STD), divisor))


def _permute(s: Settings, recipe: Recipe) -> None:
    """To swap the channels now is to read them swapped, and to swap what the earlier steps do to each."""
    s.ignore("channel_first")
    if s.flag("to_bgr", False):
        recipe.bgr = True
        for index, step in enumerate(recipe.steps):
            if isinstance(step, Normalize):
                recipe.steps[index] = replace(step, mean=step.mean[::-1], std=step.std[::-1])
            elif isinstance(step, Pad):
                recipe.steps[index] = replace(step, fill=step.fill[::-1])


def _pad_to_stride(s: Settings, recipe: Recipe) -> None:
    """A stride of 0 or -1 means no padding."""
    recipe.steps.append(Pad(multiple=max(int(s.numbers("stride", [32 if recipe.paddlex_name else 0])[0]), 1)))


def _pad_scene(s: Settings, recipe: Recipe) -> None:
    fill = s.numbers("fill_value", [127.5 if recipe.paddlex_name else 114])
    recipe.steps.append(Pad(s.height_and_width("size"), fill=fill))


_DETECTION: dict[str, _Reader] = {
    "Resize": _resize_scene,
    "NormalizeImage": _normalize_scene,
    "Normalize": _normalize_scene,
    "PadStride": _pad_to_stride,
    "Pad": _pad_scene,
    "Permute": _permute,
}


# PaddleSeg


def _resize_for_masks(s: Settings, recipe: Recipe) -> None:
    size = s.width_and_height("target_size", 512)
    multiple = s.length("size_divisor", 32 if recipe.paddlex_name else 1)
    rule: sizes.Rule = partial(sizes.exactly, size=size.rounded_up(multiple))
    if s.flag("keep_ratio", bool(recipe.paddlex_name)):
        rule = partial(sizes.within, box=size, multiple=multiple)
    recipe.steps.append(Resize(rule, _interpolation(s, "interp")))


def _resize_by_long(s: Settings, recipe: Recipe) -> None:
    recipe.steps.append(Resize(partial(sizes.long_side, length=s.length("long_size"))))


def _resize_by_short(s: Settings, recipe: Recipe) -> None:
    recipe.steps.append(Resize(partial(sizes.short_side, length=s.length("short_size"))))


def _limit_long(s: Settings, recipe: Recipe) -> None:
    rule = partial(sizes.long_side_between, least=s.length("min_long", 1), most=s.length("max_long", _UNLIMITED))
    recipe.steps.append(Resize(rule))


def _pad_for_masks(s: Settings, recipe: Recipe) -> None:
    s.ignore("label_padding_value")
    recipe.steps.append(Pad(s.width_and_height("target_size"), fill=s.numbers("im_padding_value", [127.5])))


def _normalize_for_masks(s: Settings, recipe: Recipe) -> None:
    recipe.steps.append(Normalize(s.numbers("mean", [0.5]), s.positive("std", [0.5])))


_SEGMENTATION: dict[str, _Reader] = {
    "Resize": _resize_for_masks,
    "ResizeByLong": _resize_by_long,
    "ResizeByShort": _resize_by_short,
    "LimitLong": _limit_long,
    "Padding": _pad_for_masks,
    "Normalize": _normalize_for_masks,
}

#: By the keys under which a toolkit lists its steps.
_TOOLKITS: dict[tuple[str, ...], dict[str, _Reader]] = {
    ("PreProcess", "transform_ops"): _OCR_AND_CLASSIFICATION,
    ("Preprocess",): _DETECTION,
    ("Deploy", "transforms"): _SEGMENTATION,
}
