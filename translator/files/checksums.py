"""Notice that the bytes of a weight have changed since its model was loaded.

A file's size and times cannot tell: `touch` changes them and no byte, and `cp -p` the other way round.
"""

from __future__ import annotations

import zlib

import numpy as np

from newir.ir.types import Array
from newir.translator.files.sources import Source

_ROW_WORDS = 1023  # odd, so that flipping the top bit of every word changes a row's sum
_ROW_BYTES = 8 * _ROW_WORDS
_BLOCK_BYTES = 63 * _ROW_BYTES  # which stays in the second-level cache between its read and its sums


def checksum(data: Array, running: int = 0) -> int:
    """The checksum of a flat array of bytes.

    It is a CRC of the sums of the rows and of the columns of each block, taken as a table of 64-bit words. Those
    change with any edit of up to three words and with a reordering, and cost a fifth of a CRC of the bytes themselves.
    """
    for start in range(0, len(data), _BLOCK_BYTES):
        block = data[start : start + _BLOCK_BYTES]
        in_rows = len(block) - len(block) % _ROW_BYTES
        if in_rows:
            table = block[:in_rows].view(np.uint64).reshape(-1, _ROW_WORDS)
            running = zlib.crc32(table.sum(axis=0), running)
            running = zlib.crc32(table.sum(axis=1), running)
        running = zlib.crc32(block[in_rows:].data, running)
    return running


def checksum_in(source: Source, offset: int, count: int) -> int:
    """The checksum of `count` bytes of a source, read a block at a time."""
    buffer = np.empty(min(count, _BLOCK_BYTES), np.uint8)
    running = 0
    for start in range(0, count, _BLOCK_BYTES):
        block = buffer[: count - start]
        source.read_into(offset + start, block.data)
        running = checksum(block, running)
    return running
