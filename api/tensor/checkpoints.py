"""`.pdparams` and `.pdopt`: pickles of plain data and arrays, which Paddle reads and writes too."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from newir.dygraph import Tensor
from newir.ir.types import DTYPE_NAMES, U16
from newir.support.errors import ModelFileError
from newir.support.writing import whole_file
from newir.tensor.arguments import choice
from newir.tensor.creation import to_tensor
from newir.translator.files.bfloat16 import as_float32
from newir.translator.files.pickles import VARIABLE_NAMES, mapped, read_checkpoint
from newir.translator.files.sources import BytesSource, FileSource

__all__ = ["load", "save"]

_PLAIN = (type(None), bool, int, float, str, bytes)


def save(obj: Any, path: Any, protocol: int = 4) -> None:
    """Write nested dicts, lists and tuples of tensors, arrays, numbers and text, to a path or a binary file.

    A file that is already there is replaced only once the new one is whole.
    """
    if isinstance(obj, dict) and all(isinstance(value, Tensor) and value.dtype != U16 for value in obj.values()):
        names = {key: tensor.name for key, tensor in obj.items()}
        obj = {**mapped(np.asarray, obj), VARIABLE_NAMES: names}
    data = pickle.dumps(mapped(_storable, obj), choice("protocol", protocol, [2, 3, 4]), fix_imports=False)
    if hasattr(path, "write"):
        path.write(data)
        return
    if not os.path.basename(path) or (target := Path(path)).is_dir():
        raise ModelFileError(f"cannot write {path}: it is a folder")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(target, follow_links=False) as file:
            file.write(data)
    except OSError as error:
        raise ModelFileError(f"cannot write {path}: {error.strerror or error}") from error


def _storable(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.name, value.numpy()
    if type(value) in _PLAIN or (isinstance(value, np.generic) and value.dtype in DTYPE_NAMES):
        return value
    if isinstance(value, np.ndarray) and value.dtype in DTYPE_NAMES:
        return np.asarray(value)
    hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
    raise ModelFileError(f"a checkpoint holds plain data, and cannot hold a {type(value).__name__}{hint}")


def load(path: Any, *, return_numpy: bool = False) -> Any:
    """Read what `save` or Paddle wrote. Nothing that the file names is run.

    The bfloat16 of a state dict, which Paddle stores as uint16, comes as float32.
    """
    saved = read_checkpoint(BytesSource("the stream", path.read()) if hasattr(path, "read") else FileSource(Path(path)))
    names = saved.pop(VARIABLE_NAMES, None) if isinstance(saved, dict) else None
    if isinstance(names, dict):
        saved = {
            key: (names[key], as_float32(value)) if _is_named((names.get(key), value)) else value
            for key, value in saved.items()
        }

    def restored(value: Any) -> Any:
        if not (_is_named(value) or (isinstance(value, np.ndarray) and not has_names)):
            return value
        name, array = value if isinstance(value, tuple) else (None, value)
        if return_numpy:
            return np.array(array)
        tensor = to_tensor(array)
        tensor.name = name
        return tensor

    kinds: list[bool] = []
    mapped(lambda value: kinds.append(_is_named(value)), saved, _is_named)
    has_names = any(kinds)  # if so, as in Paddle, a bare array was saved as an array and stays one
    return mapped(restored, saved, _is_named)


def _is_named(value: Any) -> bool:
    """How Paddle pickles a tensor."""
    return (
        isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], np.ndarray)
    )
