"""Reads and writes the real files, also while the test has pyfakefs or a mock in place."""

from pathlib import Path
from typing import NamedTuple

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import linux


class FileVersion(NamedTuple):
    content: bytes
    mode: int = 0  # its permissions, where they are not those that the file has anyway


def read_bytes(path: Path | str) -> bytes:
    return linux.read_bytes(str(path))


def write_bytes(path: Path, content: bytes, mode: int = 0o644) -> None:
    """The umask is not asked. A `mode` of 0 leaves a file that exists the one that it has."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    try:
        if mode:
            os.fchmod(descriptor, mode)
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        os.close(descriptor)
