"""A directory's identity, its lock, and the plain files in it."""

from __future__ import annotations

import errno
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pytest_procsafe._core.unpatched import fcntl, os

OPEN_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Directory(NamedTuple):
    """One particular directory: another that takes its name is not it."""

    path: str
    device: int
    inode: int

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> Directory:
        return cls(path, status.st_dev, status.st_ino)

    def matches(self, status: os.stat_result) -> bool:
        return (status.st_dev, status.st_ino) == (self.device, self.inode)


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def exists(path: str) -> bool:
    # Not os.path.exists, which tests often patch.
    return os.access(path, os.F_OK)


def make_private(path: str) -> None:
    """Make a directory and its missing parents, each with mode 0700."""
    missing = []
    while path.strip("/") and not exists(path):
        missing.append(path)
        path = os.path.dirname(path)
    for path in reversed(missing):
        with suppress(FileExistsError):  # another run was quicker
            os.mkdir(path, 0o700)


def write_file(path: str, content: bytes) -> None:
    """Make a new private file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        os.close(descriptor)


def read_file(path: str, start: int, size: int, parent: int | None = None) -> bytes:
    """Whoever is changing the file, or its kind, can neither lead us elsewhere nor block us."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "no longer a regular file")
        content = b""
        while chunk := os.pread(descriptor, size - len(content), start + len(content)):
            content += chunk
        return content
    finally:
        os.close(descriptor)


def lock_holder(descriptor: int) -> str | None:
    """Why the lock is not free, or None if it is."""
    with locked(descriptor, fcntl.LOCK_EX) as is_free:
        if is_free:
            return None
    with locked(descriptor, fcntl.LOCK_SH) as is_shared:
        return "its lock is held" + ("" if is_shared else " exclusively, as by another reaper")


@contextmanager
def locked(descriptor: int, kind: int) -> Iterator[bool]:
    """Gives whether the lock could be had at once."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        yield False
        return
    try:
        yield True
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a thread forked meanwhile
