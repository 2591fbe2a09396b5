"""Tell files apart by their first bytes, since Paddle lets a model's files have any names."""

from __future__ import annotations

import enum
import re

from newir.support.limits import require_within
from newir.translator.files.sources import Source, read


class Format(enum.Enum):
    """The value says what the file is, in a message."""

    PROGRAM_DESC = "a Paddle program"
    PIR_JSON = "a Paddle 3 program"
    IR_TEXT = "newir's IR text"
    TENSORS = "a params file"
    PICKLE = "a pickle"
    TAR = "a tar archive"
    ZIP = "a zip archive"
    GZIP = "a gzip file"
    BZIP2 = "a bzip2 file"
    XZ = "an xz file"
    EMPTY = "empty"
    LFS_POINTER = "a Git LFS pointer, which `git lfs pull` replaces with the real file"
    WEB_PAGE = "a web page (HTML or XML), as a failed download leaves"
    OTHER_JSON = "JSON with no program in it, such as a server's error message or a model's settings"
    UTF16 = "text in UTF-16, which must be saved as UTF-8"
    LITE = "a Paddle-Lite model (.nb); give the inference model that it was converted from"
    ONNX = "probably an ONNX model; give the Paddle inference model that it was converted from"
    COMPILED = (
        "a compiled model, which holds machine code and so can do anything when it is opened. If you trust its source, "
        "open it with newir.load_compiled, or give a command --trust"
    )
    UNKNOWN = "in no format that newir knows"


GRAPHS = (Format.PROGRAM_DESC, Format.PIR_JSON)
MODEL_FILES = (*GRAPHS, Format.TENSORS, Format.PICKLE)
ARCHIVES = (Format.TAR, Format.ZIP, Format.GZIP, Format.BZIP2, Format.XZ)

#: What comes of reading data that has another structure than it should.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

_BINARY_SIGNATURES = {
    Format.COMPILED: rb"\x89newir\r\n",
    Format.TAR: rb".{257}ustar(\x0000|  \0)",
    Format.PROGRAM_DESC: rb"\n[\x80-\xff]{0,5}[\0-\x7f]\x08\0\x10",  # a block, its length, index 0, a parent
    Format.TENSORS: rb"\0{4}[\0-\x10]\0{7}",
    Format.PICKLE: rb"\x80[\2-\5]",
    Format.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Format.GZIP: rb"\x1f\x8b",
    Format.BZIP2: rb"BZh",
    Format.XZ: rb"\xfd7zXZ",
    Format.EMPTY: rb"\Z",
    Format.LFS_POINTER: rb"version https://git-lfs",
    Format.UTF16: rb"\xff\xfe.\0|\xfe\xff\0",
    Format.LITE: rb"[\0-\2]\0(v?\d\.\d|[0-9a-f]{7}|release)",  # the format's version, then a tag or a commit
    Format.ONNX: rb"\x08[\1-\x10][\x12\x3a]",
}
_TEXT_SIGNATURES = {
    Format.PIR_JSON: r'\s*\{\s*"(base_code"|program"\s*:\s*\{\s*"regions")',
    Format.WEB_PAGE: r"\s*<(?i:!doctype|!--|html|head|body|meta|script|title|h1|error|\?xml)",
    Format.OTHER_JSON: r'\s*\{\s*"\w+"\s*:',
    Format.IR_TEXT: r"\s*(newir +[0-9]|//|%[\w\"])",
}


def read_graph(source: Source) -> bytes:
    """A graph is parsed whole, and takes many times its size once it is."""
    require_within("graph_bytes", source.size, f"the size in bytes of the graph {source.name}")
    return read(source)


def decode(data: bytes, errors: str = "strict") -> str:
    """The text of a file: UTF-8, with or without a byte-order mark."""
    return data.decode("utf-8-sig", errors)


def identify(source: Source) -> Format:
    head = read(source, 0, 512)
    for form, signature in _BINARY_SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return form
    text = decode(head, errors="replace")  # the head may end within a character
    for form, pattern in _TEXT_SIGNATURES.items():
        if re.match(pattern, text, re.ASCII):
            return form
    return Format.UNKNOWN
