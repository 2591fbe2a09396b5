"""Find the files that Paddle would download, where Paddle would keep them. newir itself never uses the network."""

from __future__ import annotations

import hashlib
import os
import tarfile
import zipfile
from pathlib import Path

from newir.support.errors import ModelFileError

__all__ = ["get_path_from_url", "get_weights_path_from_url", "is_url"]

WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def get_path_from_url(
    url: str, root_dir: str, md5sum: str | None = None, check_exist: bool = True, decompress: bool = True
) -> str:
    """The file in `root_dir` that has the URL's last name. If it is not there, the error says where to put it."""
    path = Path(root_dir, url.rpartition("/")[2])
    if not check_exist or not path.is_file():
        raise ModelFileError(f"newir downloads nothing; fetch {url} yourself, and save it as {path}")
    if md5sum is not None and hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() != md5sum:
        raise ModelFileError(f"{path} does not have the MD5 sum {md5sum}; fetch {url} again")
    if decompress and (tarfile.is_tarfile(path) or zipfile.is_zipfile(path)):
        raise ModelFileError(f"{path} is an archive; unpack it, and give its folder in place of the URL")
    return str(path)
