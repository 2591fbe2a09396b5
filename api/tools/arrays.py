"""The command line's inputs and outputs: NumPy files, and made-up values."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any, BinaryIO

import numpy as np

from newir.ir.core import TensorSpec
from newir.ir.rules.sequences import SequenceSpec
from newir.ir.types import Array
from newir.lod import apart, one_sequence
from newir.support.errors import FeedError


def read_arrays(path: str) -> Array | dict[str, Array]:
    """The array of a `.npy`, or the dict of a `.npz`."""
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise FeedError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # NumPy, zipfile and zlib each have errors of their own
        raise FeedError(f"{path} is not a .npy or .npz file of numbers, as numpy.save writes") from error
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):  # NumPy gives the bytes of any other member of a zip archive
            raise FeedError(f"{path} is not a .npz file, as numpy.savez writes: it holds {name!r}, which is no array")
    return loaded if isinstance(loaded, np.ndarray) else arrays


def made_up(spec: TensorSpec, free_size: int, rng: np.random.Generator) -> Array:
    """Integers are 1, which is valid as an index, as a length and as a size. An input with LoD is one sequence."""
    if isinstance(spec, SequenceSpec):
        return one_sequence(_filled(spec, free_size, free_size, rng), spec.lod_level)
    return _filled(spec, 1, free_size, rng)


def _filled(spec: TensorSpec, free_rows: int, free_size: int, rng: np.random.Generator) -> Array:
    shape = [(free_size if axis else free_rows) if dim is None else dim for axis, dim in enumerate(spec.shape or ())]
    try:
        if spec.dtype.kind in "iu":
            return np.ones(shape, spec.dtype)
        values = rng.random(shape)
    except (ValueError, MemoryError) as error:
        raise FeedError(f"cannot make the input {spec.name!r} with the shape {shape}: {error}") from error
    return values < 0.5 if spec.dtype.kind == "b" else values.astype(spec.dtype)


def named(specs: Sequence[TensorSpec], results: Sequence[Any]) -> Iterator[tuple[str, Array]]:
    """A tensor array becomes one entry for each element."""
    for spec, result in zip(specs, results):
        if isinstance(result, list):
            yield from ((f"{spec.name}.{index}", element) for index, element in enumerate(result))
        else:
            yield spec.name, result


def name_and_type(name: str, tensor: TensorSpec | Array) -> dict[str, Any]:
    """A tensor as a report in JSON has it."""
    return {"name": name, "dtype": None if tensor.dtype is None else tensor.dtype.name, "shape": tensor.shape}


def write_outputs(file: BinaryIO, outputs: Sequence[tuple[str, Array]], comment: bytes = b"") -> None:
    """As `numpy.savez` would, were it to take any name. One that is taken, or unsafe to unzip, is replaced."""
    taken: set[str] = set()
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for index, (name, array) in enumerate(outputs):
            if not name.isprintable() or PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                name = f"output_{index}"
            while name in taken:
                name += f"#{index}"
            taken.add(name)
            for key, part in apart(name, array):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, part)
