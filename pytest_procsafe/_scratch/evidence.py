"""One run's directory of evidence, and what is kept there for each test."""

import re
import stat
from contextlib import suppress
from itertools import count, takewhile

from pytest_procsafe._core.redact import escape, redact, without_kept_secrets
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import tree
from pytest_procsafe._files.directory import exists, make_private, read_file, write_file
from pytest_procsafe._files.owned import OwnedDirectory
from pytest_procsafe._files.owner_file import FILE_NAME as OWNER
from pytest_procsafe._files.usage import mount_points

FINISHED = "FINISHED"
_GITIGNORE = ".gitignore"

MOST_FOR_A_TEST = 64 * 10**6
# When every test of a big suite fails, their copies must not fill the disk.
MOST_FOR_A_PROCESS = 4 * MOST_FOR_A_TEST
LEAST_FOR_A_TEST = 10**6
_BLOCK = 4096
_MOST_NAMED = 5


class RunDirectory:
    """Where a run keeps evidence. Its first process to need it makes it, and each locks it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.printable_path = escape(path)
        self._owned: OwnedDirectory | None = None
        self._copied = 0
        self._numbers: dict[str, count[int]] = {}

    def open(self) -> None:
        # A test may have cleaned the project since.
        if self._owned and exists(self.path):
            return
        self.close()
        make_private(os.path.dirname(self.path))
        try:
            self._owned = OwnedDirectory.create(self.path, None)
        except FileExistsError:
            self._owned = OwnedDirectory(self.path)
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

    def latest_directory(self, test: str) -> str | None:
        """The last that any process has made for this test."""
        stem = f"{self.path}/{_file_name(test)}"
        made = takewhile(exists, (stem if n == 1 else f"{stem}-{n}" for n in count(1)))
        return [None, *made][-1]

    def keep_tree(self, source: str, target: str) -> list[str]:
        """Copy the smallest files first, within the limits. Returns what to say of the others."""
        failures: list[str] = []

        def failed(path: str, error: OSError) -> None:
            failures.append(f"{os.path.relpath(path, source)} ({error.strerror})")

        found = tree.walk(source, mount_points(), failed)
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
                _copy(path, status, target + _masked(path[len(source) :]))
            except OSError as error:
                failed(path, error)
        return listed("too big to keep", too_big[::-1]) + listed("could not keep", failures)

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


def _file_name(test: str) -> str:
    """Short, and safe to paste into a shell. The test's own name matters more than its file's."""
    file, name, case, _ = parse_id(redact(test[:1000]))
    words = re.sub(r"[^\w.]+", "-", f"{os.path.basename(file)[:40]} {name}{case}").strip("-.")
    return words.encode()[:120].decode(errors="ignore") or "test"


def listed(heading: str, names: list[str]) -> list[str]:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return [f"{heading}: {_masked(', '.join(names[:_MOST_NAMED]))}{more}"] if names else []


def _masked(path: str) -> str:
    return os.fsdecode(without_kept_secrets(os.fsencode(path)))


def _copy(source: str, status: os.stat_result, target: str) -> None:
    make_private(os.path.dirname(target))
    if stat.S_ISLNK(status.st_mode):
        os.symlink(_masked(os.readlink(source)), target)
    else:
        write_file(target, without_kept_secrets(read_file(source, 0, status.st_size)))
        os.chmod(target, status.st_mode & 0o777)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
