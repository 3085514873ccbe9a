"""One run's directory of evidence, and what is kept there for each test."""

from __future__ import annotations

import errno
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from itertools import count

from pytest_procsafe._core.redact import redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import removal, tree
from pytest_procsafe._files.directory import Directory, exists, make_private, write_all, write_file
from pytest_procsafe._files.owned import Owned
from pytest_procsafe._files.owner_file import FILE_NAME as OWNER
from pytest_procsafe._files.usage import mounts

FINISHED = "FINISHED"
_GITIGNORE = ".gitignore"

MOST_FOR_A_TEST = 64 * 10**6
# When every test of a big suite fails, their copies must not fill the disk.
MOST_FOR_A_PROCESS = 4 * MOST_FOR_A_TEST
LEAST_FOR_A_TEST = 10**6
_BLOCK = 4096
_MOST_NAMED = 5


class Run:
    """Several processes may share one: the first makes it, and each holds its lock."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._owned: Owned | None = None
        self._copied = 0
        self._numbers: dict[str, count[int]] = {}

    def open(self) -> None:
        # A test may have cleaned the project since.
        if self._owned and exists(self.path):
            return
        self.close()
        make_private(os.path.dirname(self.path))
        try:
            self._owned = Owned.create(self.path, None)
        except FileExistsError:
            self._owned = Owned(self.path)
        # Here, not in the parent, which may hold the user's own files.
        with suppress(FileExistsError):
            write_file(f"{self.path}/{_GITIGNORE}", b"*\n")

    def new_directory(self, test: str) -> str:
        """A place for one attempt at one test."""
        self.open()
        stem = f"{self.path}/{_file_name(test)}"
        numbers = self._numbers.setdefault(stem, count(1))
        while True:
            number = next(numbers)
            path = stem if number == 1 else f"{stem}-{number}"
            with suppress(FileExistsError):
                os.mkdir(path, 0o700)
                return path

    def keep_tree(self, source: str, target: str) -> list[str]:
        """Copy the smallest files first, within the limits. Returns what to say of the others."""
        failures: list[str] = []

        def failed(path: str, error: OSError) -> None:
            failures.append(f"{os.path.relpath(path, source)} ({error.strerror})")

        found = tree.walk(source, {mount.point for mount in mounts()}, failed)
        files = sorted(
            (status.st_size, path, status) for path, status in found if is_worth_keeping(status)
        )
        room = min(MOST_FOR_A_TEST, max(MOST_FOR_A_PROCESS - self._copied, LEAST_FOR_A_TEST))
        too_big = []
        for size, path, status in files:
            cost = max(size, _BLOCK)
            if cost > room:
                too_big.append(f"{path[len(source) + 1 :]} ({tree.in_units(size)})")
                continue
            room -= cost
            self._copied += cost
            try:
                _copy(path, status, target + path[len(source) :])
            except OSError as error:
                failed(path, error)
        return _listed("too big to keep", too_big[::-1]) + _listed("could not keep", failures)

    def finish(self) -> bool:
        """Record that the run is over, still holding its lock. False if it kept nothing."""
        self.open()
        assert self._owned
        if set(os.listdir(self.path)) <= {OWNER, _GITIGNORE}:
            self._owned.remove()
            return False
        with suppress(OSError):  # a full disk is all the more reason to go on and prune
            write_file(f"{self.path}/{FINISHED}", b"")
        return True

    def close(self) -> None:
        if self._owned:
            self._owned.release()
            self._owned = None


def is_worth_keeping(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def holds_anything(directory: str) -> bool:
    return any(is_worth_keeping(status) for _, status in tree.walk(directory, ()))


def keep_output(transcripts: Iterable[tuple[str, str]], target: str) -> None:
    for name, text in dict(transcripts).items():
        make_private(target)
        write_file(f"{target}/{name}", text.encode(errors="backslashreplace"))


def tidy(directory: str) -> None:
    with suppress(OSError):
        removal.drop_what_holds_nothing(Directory.of(directory, os.lstat(directory)))


def _file_name(test: str) -> str:
    """Short, and safe to paste into a shell. The test's own name matters more than its file's."""
    module, _, name = redact(test[:1000]).partition("::")
    words = re.sub(r"[^\w.]+", "-", f"{os.path.basename(module)[:40]} {name}").strip("-.")
    return words.encode()[:120].decode(errors="ignore") or "test"


def _listed(heading: str, names: list[str]) -> list[str]:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return [f"{heading}: {', '.join(names[:_MOST_NAMED])}{more}"] if names else []


def _copy(source: str, status: os.stat_result, target: str) -> None:
    make_private(os.path.dirname(target))
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
    else:
        _copy_content(source, status, target)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _copy_content(source: str, status: os.stat_result, target: str) -> None:
    # A process that the test left running may be changing the file, or its kind.
    reading = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if not stat.S_ISREG(os.fstat(reading).st_mode):
            raise OSError(errno.EINVAL, "no longer a regular file")
        writing = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            left = status.st_size
            while left and (chunk := os.read(reading, min(left, 1 << 20))):
                write_all(writing, chunk)
                left -= len(chunk)
            os.fchmod(writing, status.st_mode & 0o777)
        finally:
            os.close(writing)
    finally:
        os.close(reading)
