"""The options that several commands share. Each group reaches a command as one object."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeAlias

import click
import numpy as np

from newir.compiled.model import CompiledModel, load_compiled
from newir.executor.device import DEFAULT_DEVICE
from newir.executor.options import BACKENDS, PRECISIONS, CompileOptions
from newir.executor.runtime.feeds import describe
from newir.ir.core import TensorSpec
from newir.ir.types import Array
from newir.model import Model, Shapes, load_model, open_cut
from newir.pictures import PictureReader
from newir.pictures.files import is_picture
from newir.support.errors import FeedError, OptionError
from newir.tools.arrays import made_up
from newir.tools.inputs import read_inputs
from newir.tools.terminal import say
from newir.translator.files.formats import MODEL_FILES, identify
from newir.translator.files.sources import FileSource
from newir.translator.opening import TrustedPath, is_trusted_compiled
from newir.translator.saved import SavedModel

Command: TypeAlias = Callable[..., None]


@dataclass(frozen=True)
class Opening:
    """Which model, and how it is cut."""

    path: str
    params: str | None
    inputs: list[str] | None
    outputs: list[str] | None
    shapes: Shapes

    def open(self) -> SavedModel:
        return open_cut(self.path, self.params, self.inputs, self.outputs, self.shapes)

    def load(self, device: str, options: CompileOptions | None = None, new_ir: bool | None = True) -> Model:
        return load_model(device=device, options=options, new_ir=new_ir, **vars(self))

    def load_to_run(self, device: str, options: CompileOptions, new_ir: bool | None) -> Model | CompiledModel:
        """Load the model for `run` or `bench`.

        A compiled file runs its own machine code, unless an option asks for something else.
        """
        is_whole = not (self.params or self.inputs or self.outputs or self.shapes)
        is_usual = (
            device == DEFAULT_DEVICE and new_ir is not False and options == CompileOptions(threads=options.threads)
        )
        if self.is_compiled and is_whole and is_usual:
            return load_compiled(self.path, options.threads, verify=True)
        return self.load(device, options, new_ir)

    @property
    def is_compiled(self) -> bool:
        """Whether it is a compiled file, and the user has said that it is trusted."""
        return is_trusted_compiled(self.path)

    def spare(self, output: Path | None) -> None:
        """Refuse to write a command's output over a file of this model, or of any other."""
        if output is None or not output.is_file():
            return
        if any(os.path.isfile(given) and output.samefile(given) for given in (self.path, self.params or "")):
            raise OptionError(f"{output} is the model itself; choose another file to write")
        if (form := identify(FileSource(output))) in MODEL_FILES:
            raise OptionError(f"{output} is {form.value}, which would be lost; choose another file to write")


@dataclass(frozen=True)
class Picturing:
    """How pictures become inputs. The fields are the arguments of `PictureReader`."""

    resize: tuple[int, int] | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    bgr: bool | None
    preprocess: str | None

    def reader(self, opening: Opening) -> PictureReader:
        return PictureReader(opening.path, **{field.name: getattr(self, field.name) for field in fields(Picturing)})

    def describe_first(self, reader: PictureReader, files: Sequence[str], inputs: Sequence[TensorSpec]) -> None:
        """Say what is done to the first picture among many files, which stands for them all."""
        first = next(filter(is_picture, files), None)
        if first is None:
            self.require_unused()
            return
        with suppress(FeedError):  # the command names a bad picture in its turn
            remark(reader.read(first, inputs).description)

    def require_unused(self) -> None:
        """Refuse these options in a command that has no picture, lest one seem to have had an effect."""
        for field in fields(Picturing):
            if getattr(self, field.name) is not None:
                raise OptionError(f"--{field.name} is for pictures, and no input is a picture")


@dataclass(frozen=True)
class Feeding(Picturing):
    """Where the inputs of one run come from."""

    files: Sequence[str]
    random: bool
    free_size: int
    seed: int

    def feed(
        self, model: Model | CompiledModel, opening: Opening, defaults: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """Read or make up the inputs. `defaults` serve for the inputs that no file gives."""
        descriptions: list[str] = []
        feed = {**(defaults or {}), **read_inputs(self.files, model.inputs, self.reader(opening), descriptions.append)}
        for description in descriptions:
            remark(description)
        if not descriptions:
            self.require_unused()
        if self.random:
            rng = np.random.default_rng(self.seed)
            feed |= {spec.name: made_up(spec, self.free_size, rng) for spec in model.inputs if spec.name not in feed}
        elif model.inputs and not feed:
            listed = ", ".join(f"{spec.name!r} ({describe(spec.dtype, spec.shape)})" for spec in model.inputs)
            raise FeedError(f"give the inputs with -i NAME=FILE.npy, or make them up with --random; they are {listed}")
        return feed


def remark(text: str) -> None:
    """Say what a command is doing, on standard error if standard output is kept for JSON."""
    say(text, err=bool(click.get_current_context().params.get("as_json")))


def _grouped(group: Any, *options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Make a decorator of several options.

    The command takes the dataclass `group`, under its name in lower case, in place of the options.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> None:
            gathered = group(**{field.name: given.pop(field.name) for field in fields(group)})
            command(**given, **{group.__name__.lower(): gathered})

        decorated: Command = gathering
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _parse_shapes(ctx: click.Context, parameter: click.Parameter, arguments: Sequence[str]) -> Shapes:
    shapes = {}
    for argument in arguments:
        name, _, sizes = argument.rpartition("=")
        dims = [dim.strip().replace("?", "-1") for dim in sizes.split(",") if sizes]
        if not name or not all(dim == "-1" or dim.isdecimal() for dim in dims):
            raise click.BadParameter(f"expected NAME=SIZES, such as x=1,3,48,192, got {argument!r}")
        shapes[name] = [int(dim) for dim in dims]
    return shapes


def _parse_size(ctx: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    # "640x480" is left out, since it usually gives the width first.
    if not (match := re.fullmatch(r"[\s\[(]*(\d+)(?:\s*[,\uff0c]\s*(\d+))?[\s\])]*", text)):
        raise click.BadParameter(f"expected the height and then the width, such as 480,640, got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _parse_numbers(ctx: click.Context, parameter: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, re.split(r"\s*[,\uff0c]\s*|\s+", text.strip("[]() "))))
    except ValueError:
        raise click.BadParameter(f"expected one number or three, such as 0.485,0.456,0.406, got {text!r}") from None


def parse_names(ctx: click.Context, parameter: click.Parameter, arguments: Sequence[str]) -> list[str] | None:
    return [name.strip() for argument in arguments for name in argument.split(",")] or None


def _note_trust(ctx: click.Context, parameter: click.Parameter, is_trusted: bool) -> None:
    ctx.meta["newir.trust"] = is_trusted


def _mark_if_trusted(ctx: click.Context, parameter: click.Parameter, path: str) -> str:
    return TrustedPath(path) if ctx.meta.get("newir.trust") else path


takes_model = _grouped(
    Opening,
    click.argument("path", metavar="MODEL", callback=_mark_if_trusted),
    click.option(
        "--trust",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_note_trust,
        help="Accept a file from `newir compile`. It holds machine code.",
    ),
    click.option("--params", metavar="FILE", help="The params file, if it cannot be found from MODEL."),
    click.option(
        "--inputs",
        multiple=True,
        metavar="NAME,...",
        callback=parse_names,
        help="Make these variables inputs, and cut away what computed them.",
    ),
    click.option(
        "--outputs",
        "--fetch",
        multiple=True,
        metavar="NAME,...",
        callback=parse_names,
        help="Compute these variables in place of the model's outputs.",
    ),
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="NAME=SIZES",
        callback=_parse_shapes,
        help="Replace an input's declared shape, as in x=1,3,48,192. -1 is any size.",
    ),
)
_PICTURE_OPTIONS = (
    click.option("--resize", metavar="H,W", callback=_parse_size, help="Resize pictures to this height and width."),
    click.option("--mean", metavar="A,B,C", callback=_parse_numbers, help="Subtract these from a picture's channels."),
    click.option(
        "--std",
        metavar="A,B,C",
        callback=_parse_numbers,
        help="Then divide by these. Pixels run from 0 to 1, or to 255 if a mean or a std is above 1.",
    ),
    click.option("--bgr/--rgb", default=None, help="The order of a picture's channels.  [default: rgb]"),
    click.option(
        "--preprocess",
        metavar="FILE|none",
        help="The defaults for pictures.  [default: the inference.yml, infer_cfg.yml or deploy.yaml beside MODEL]",
    ),
)
takes_pictures = _grouped(Picturing, *_PICTURE_OPTIONS)
takes_feed = _grouped(
    Feeding,
    click.option(
        "-i",
        "--input",
        "files",
        multiple=True,
        metavar="NAME=FILE",
        help="A .npy file or a picture; or one .npz for all.",
    ),
    *_PICTURE_OPTIONS,
    click.option("--random", is_flag=True, help="Make up the inputs not given: floats from 0 to 1, and integers 1."),
    click.option(
        "--size",
        "free_size",
        type=click.IntRange(0),
        default=64,
        show_default=True,
        metavar="N",
        help="For --random: each free dimension but the first, which is 1. --shape sets them one by one.",
    ),
    click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For --random."),
)
takes_backend = click.option(
    "--backend",
    type=click.Choice(BACKENDS),
    default="native",
    show_default=True,
    help="Generated kernels, or plain ones.",
)
takes_device = click.option(
    "--device", default=DEFAULT_DEVICE, show_default=True, metavar="DEVICE", help="cpu, gpu, gpu:N or auto."
)
takes_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, with times in seconds.")
takes_precision = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="float32",
    show_default=True,
    help="Of large products. tf32 and float16 are for GPUs. auto takes a narrow type where that is faster.",
)
takes_threads = click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="For generated kernels.  [default: all cores]"
)
