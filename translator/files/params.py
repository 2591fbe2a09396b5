"""Saved tensors. A combined params file is their records end to end, with no names: the program supplies those."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from newir.ir.types import F32, U16, Array, DType, TensorType, compatible
from newir.support.errors import ModelFileError, UnsupportedError
from newir.support.limits import MAX_RANK, require_holdable
from newir.support.threads import for_each_on_threads
from newir.translator.files.bfloat16 import from_bits
from newir.translator.files.checksums import checksum, checksum_in
from newir.translator.files.sources import BytesSource, Source, changed, read
from newir.translator.legacy.program import BFLOAT16, DTYPE_CODES, dtype_from_code
from newir.translator.legacy.proto import TensorDesc

#: For some parameters, the types that a record may have besides the declared one.
OtherTypes: TypeAlias = Mapping[str, Sequence[TensorType]]

_SHARED_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class StoredTensor:
    source: Source
    offset: int
    dtype: DType
    shape: tuple[int, ...]
    #: Of its bytes when the model was loaded. None where they cannot change.
    checksum: int | None = None
    #: Whether it is float32 that the file holds as bfloat16.
    is_bfloat16: bool = False

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def nbytes(self) -> int:
        """In the file."""
        return math.prod(self.shape) * self._stored.itemsize

    @property
    def _stored(self) -> DType:
        return U16 if self.is_bfloat16 else self.dtype

    def __call__(self) -> Array:
        """Read it."""
        array = self._bytes().view(self._stored.newbyteorder("<")).reshape(self.shape)
        return from_bits(array) if self.is_bfloat16 else array.astype(self.dtype, copy=False)

    def read_as(self, declared: TensorType) -> StoredTensor:
        """A pickle has no bfloat16. Where the graph wants floats, its uint16 are the bits of that."""
        return replace(self, dtype=F32, is_bfloat16=True) if (self.dtype, declared.dtype) == (U16, F32) else self

    def _bytes(self) -> Array:
        data = np.empty(self.nbytes, np.uint8)
        self.source.read_into(self.offset, data.data)
        if self.checksum is not None and checksum(data) != self.checksum:
            raise changed(self.source)
        return data

    def sealed(self) -> StoredTensor:
        """This tensor as it is now: a later read gives these very bytes, or raises."""
        if not self.source.is_on_disk:
            return self
        return replace(self, checksum=checksum_in(self.source, self.offset, self.nbytes))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the bytes, since it may be opened where the file is not."""
        source = BytesSource(self.source.name, self._bytes().tobytes())
        return StoredTensor, (source, 0, self.dtype, self.shape, None, self.is_bfloat16)

    def __deepcopy__(self, memo: Any) -> StoredTensor:
        return self


def sealed(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Seal each. Reading and summing free the GIL, so a second thread takes its share of a large file."""
    found = dict(tensors)

    def seal(name: str) -> None:
        found[name] = tensors[name].sealed()

    is_large = sum(tensor.nbytes for tensor in tensors.values()) >= _SHARED_BYTES
    for_each_on_threads(seal, iter(tensors), 2 if is_large else 1)
    return found


def index_params(
    source: Source, expected: Mapping[str, TensorType], others: OtherTypes | None = None
) -> dict[str, StoredTensor]:
    """Find each expected tensor in turn. A wrong order would still parse, so every record is held to its type."""
    tensors = {}
    offset = 0
    for name, declared in expected.items():
        try:
            tensor = tensors[name] = _read_header(source, offset)
        except EOFError:
            raise ModelFileError(
                f"{source.name} is cut short: it ends after {source.size:,} bytes, in the parameter {name!r}"
            ) from None
        except (ValueError, DecodeError, UnsupportedError) as error:
            raise ModelFileError(f"{source.name} has no valid record for the parameter {name!r}: {error}") from error
        if not others or not any(compatible(tensor.type, other) for other in others.get(name, ())):
            require_match(name, tensor, declared)
        offset = tensor.offset + tensor.nbytes
        if offset > source.size:
            raise ModelFileError(
                f"{source.name} is cut short: the parameter {name!r} lacks {offset - source.size:,} bytes"
            )
        require_holdable(tensor.shape, tensor.dtype, f"the parameter {name!r}")
    if offset < source.size:
        last = f"its last parameter, {next(reversed(tensors))!r}" if tensors else "a graph that has no parameters"
        raise ModelFileError(
            f"{source.name} does not match the graph: it has {source.size - offset:,} bytes after {last}"
        )
    return tensors


def require_match(name: str, tensor: StoredTensor, declared: TensorType) -> None:
    if not compatible(tensor.type, declared):
        raise ModelFileError(
            f"{tensor.source.name} does not match the graph: "
            f"the parameter {name!r} is {declared} in the graph, and {tensor.type} in the file"
        )


def _read_header(source: Source, offset: int) -> StoredTensor:
    def take(count: int) -> bytes:
        nonlocal offset
        if offset + count > source.size:
            raise EOFError
        offset += count
        return read(source, offset - count, count)

    version, levels = struct.unpack("<IQ", take(12))
    if version or levels > 16:
        raise ValueError("this is not a saved tensor")
    for _ in range(levels):
        (length,) = struct.unpack("<Q", take(8))
        offset += length
    version, length = struct.unpack("<Ii", take(8))
    if version or not 0 <= length <= 1024:
        raise ValueError("this is not a saved tensor")
    desc = TensorDesc.FromString(take(length))
    if min(desc.dims, default=0) < 0 or len(desc.dims) > MAX_RANK:
        raise ValueError(f"it has the shape {list(desc.dims)}")
    return StoredTensor(
        source, offset, dtype_from_code(desc.data_type), tuple(desc.dims), is_bfloat16=desc.data_type == BFLOAT16
    )


def serialize_params(arrays: Iterable[Array]) -> bytes:
    records = []
    for array in arrays:
        desc = TensorDesc(data_type=DTYPE_CODES[array.dtype], dims=array.shape).SerializeToString()
        records += [
            struct.pack("<IQIi", 0, 0, 0, len(desc)),
            desc,
            array.astype(array.dtype.newbyteorder("<")).tobytes(),
        ]
    return b"".join(records)
