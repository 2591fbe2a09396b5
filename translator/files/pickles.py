"""Read Paddle's pickled weights (`.pdparams`, `.pdopt`) without running anything that the file names.

Even NumPy's own constructors trust their input, so each global is a stand-in that only records its arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from newir.ir.types import DTYPE_NAMES
from newir.support.errors import ModelFileError
from newir.support.limits import enough_memory, require_holdable, require_within
from newir.translator.files.formats import DAMAGE
from newir.translator.files.params import StoredTensor
from newir.translator.files.sources import BytesSource, Source, read
from newir.translator.files.unpickling import Recorded, table, unpickle

Result = TypeVar("Result")
VARIABLE_NAMES = "StructuredToParameterName@@"
_SPLIT_ARRAYS = "UnpackBigParamInfor@@"
_DTYPES = {dtype.str[1:]: dtype for dtype in DTYPE_NAMES}


class _Array(Recorded):
    axes: Any = None  # the order in which to take the stored ones

    def tensor(self, name: str) -> StoredTensor:
        _, shape, element, is_fortran, data = self.state
        dtype = _DTYPES[_text(element.args[0])]
        data = _bytes(data)
        if not all(type(dim) is int and dim >= 0 for dim in shape):
            raise ValueError("a shape is not a list of sizes")
        require_holdable(shape, dtype, f"an array of {name}")
        if math.prod(shape) * dtype.itemsize != len(data):
            raise ValueError(f"{len(data)} bytes cannot be {dtype} of the shape {shape}")
        flat = np.frombuffer(data, dtype.newbyteorder(_text(element.state[1])))
        array = flat.reshape(shape, order="F" if is_fortran else "C")
        if self.axes is not None:
            if sorted(axis for axis in self.axes if type(axis) is int) != [*range(array.ndim)]:
                raise ValueError("an array's axes are not a permutation")
            array = array.transpose(self.axes)
        if is_fortran or self.axes is not None or element.state[1] == ">":
            data = array.astype(dtype.newbyteorder("<")).tobytes()
        return StoredTensor(BytesSource(name, data), 0, dtype, array.shape)


def _from_buffer(data: Any, element: Any, shape: Any, order: Any, axes: Any = None) -> _Array:
    """How protocol 5, the default from Python 3.14 on, has an array."""
    array = _Array()
    array.state, array.axes = (1, shape, element, _text(order) == "F", data), axes
    return array


class _Scalar(Recorded):
    def number(self) -> Any:
        element, data = self.args
        (number,) = np.frombuffer(_bytes(data), _DTYPES[_text(element.args[0])].newbyteorder(_text(element.state[1])))
        return number


def _text(value: Any) -> Any:
    """Anything else may be nested too deeply to hash or to show."""
    if not isinstance(value, str):
        raise ValueError(f"it has a {type(value).__name__} in place of a name")
    return value


def _bytes(data: Any, encoding: str = "latin1") -> bytes:
    """Python 2, and protocol 2, store bytes as text."""
    if encoding != "latin1" or not isinstance(data, (str, bytes)):
        raise ValueError("an array's data is not bytes")
    return data.encode("latin1") if isinstance(data, str) else data


def _evaluate(expression: str, variables: dict[str, Any]) -> Any:
    """Paddle pickles a raw tensor as `eval("data", {"data": array})`."""
    if _text(expression) != "data":
        raise ValueError(f"it asks to evaluate {expression!r}")
    return variables["data"]


_GLOBALS: dict[str, Callable[..., Any]] = {
    **{f"numpy.{core}.multiarray._reconstruct": _Array for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _Scalar for core in ("core", "_core")},
    **{f"{builtins}.tuple": tuple for builtins in ("builtins", "__builtin__")},
    **{f"{builtins}.bytes": lambda: b"" for builtins in ("builtins", "__builtin__")},
    **{f"{builtins}.eval": _evaluate for builtins in ("builtins", "__builtin__")},
    "numpy.ndarray": Recorded,
    "numpy.dtype": Recorded,
    "_codecs.encode": _bytes,
    "collections.OrderedDict": table,
}


def read_weights(source: Source) -> dict[str, StoredTensor]:
    """The arrays of a pickled dict, by variable name."""
    return _decoded(source, _tensors)


def read_checkpoint(source: Source) -> Any:
    """All that was saved, as plain data and arrays."""
    return _decoded(source, _checkpoint)


@enough_memory()
def _decoded(source: Source, convert: Callable[[Any, str], Result]) -> Result:
    require_within("file_bytes", source.size, f"the size in bytes of {source.name}")
    try:
        return convert(unpickle(read(source), _GLOBALS), source.name)
    except DAMAGE as error:
        raise ModelFileError(
            f"{source.name} is not a dict of Paddle's weights, or is damaged or cut short: {error}"
        ) from error


def _whole(split: Any, take: Callable[[str], Any]) -> Any:
    """Old protocols cannot hold a large array in one piece."""
    return np.concatenate([take(_text(piece)) for piece in split["slices"]]).reshape(split["OriginShape"])


def _tensors(saved: dict[Any, Any], name: str) -> dict[str, StoredTensor]:
    arrays = {key: value[-1] if isinstance(value, tuple) and value else value for key, value in saved.items()}
    tensors = {key: array.tensor(name) for key, array in arrays.items() if isinstance(array, _Array)}
    for key, split in saved.get(_SPLIT_ARRAYS, {}).items():
        whole = _whole(split, lambda piece: tensors.pop(piece)())
        data = whole.astype(whole.dtype.newbyteorder("<"), copy=False).tobytes()
        tensors[key] = StoredTensor(BytesSource(name, data), 0, whole.dtype, whole.shape)
    variables = saved.get(VARIABLE_NAMES, {})
    return {_text(variables.get(key, str(key))): tensor for key, tensor in tensors.items()}


def _checkpoint(saved: Any, name: str) -> Any:
    def leaf(value: Any) -> Any:
        if isinstance(value, Recorded) or callable(value):
            return value.tensor(name)() if isinstance(value, _Array) else _Scalar.number(value)
        return value

    found = mapped(leaf, saved)
    if isinstance(found, dict):
        found |= {key: _whole(split, found.pop) for key, split in found.pop(_SPLIT_ARRAYS, {}).items()}
    return found


def mapped(function: Callable[[Any], Any], data: Any, is_leaf: Callable[[Any], bool] = lambda value: False) -> Any:
    """Nested dicts, lists and tuples with other leaves. A part that occurs twice is visited once, and stays shared."""
    done: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if id(value) not in done:
            if isinstance(value, dict):
                done[id(value)] = {key: visit(each) for key, each in value.items()}
            elif isinstance(value, (list, tuple)) and not is_leaf(value):
                done[id(value)] = (list if isinstance(value, list) else tuple)(map(visit, value))
            else:
                done[id(value)] = function(value)
        return done[id(value)]

    return visit(data)
