"""Read a model's inputs from the files that a user names: NumPy's arrays, and pictures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from newir.ir.core import TensorSpec
from newir.ir.rules.sequences import LOD
from newir.ir.types import Array
from newir.lod import joined
from newir.pictures import PictureReader
from newir.pictures.files import is_picture
from newir.support.errors import FeedError
from newir.tools.arrays import read_arrays


def read_inputs(
    arguments: Sequence[str], inputs: Sequence[TensorSpec], pictures: PictureReader, tell: Callable[[str], None]
) -> dict[str, Array]:
    """A feed from `-i` arguments. Each is `NAME=FILE`, or a file that needs no name. `tell` hears of each picture."""
    feed: dict[str, Array] = {}
    from_pictures: dict[str, Array] = {}
    for argument in arguments:
        name, path = _name_and_path(argument)
        if is_picture(path):
            prepared = pictures.read(path, inputs, name)
            from_pictures |= prepared.feed
            tell(prepared.description)
        else:
            feed |= _arrays(path, name, [spec.name for spec in inputs])
    return joined(from_pictures | feed)  # an array overrides the `scale_factor` that a picture brings


def read_feed(path: str, inputs: Sequence[TensorSpec], pictures: PictureReader) -> dict[str, Array]:
    """The whole of a feed from one file, for the commands that go through many."""
    if is_picture(path):
        return pictures.read(path, inputs).feed
    arrays = read_arrays(path)
    if isinstance(arrays, dict):
        return joined(arrays)
    names = [spec.name for spec in inputs]
    if len(names) != 1:
        raise FeedError(f"a .npy holds one array, but the model's inputs are {names}; put them in a .npz by name")
    return {names[0]: arrays}


def _name_and_path(argument: str) -> tuple[str | None, str]:
    if "=" not in argument or Path(argument).is_file():
        return None, argument
    name, _, path = argument.partition("=")
    return name or None, path


def _arrays(path: str, name: str | None, input_names: Sequence[str]) -> dict[str, Array]:
    arrays = read_arrays(path)
    if not isinstance(arrays, dict):
        if name is None and len(input_names) != 1:
            raise FeedError(f"say which input {path} is, as NAME={path}; the model's inputs are {list(input_names)}")
        return {name or input_names[0]: arrays}
    if name is None:
        return arrays
    if name not in arrays and len(arrays) != 1:
        raise FeedError(f"{path} has no array {name!r}; it has {list(arrays)}")
    offsets = {key: array for key, array in arrays.items() if key.startswith(name + LOD)}
    return {name: arrays[name if name in arrays else next(iter(arrays))], **offsets}
