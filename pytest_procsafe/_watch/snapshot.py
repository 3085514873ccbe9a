"""Records the state of some trees, and says how two records differ."""

import stat
import sys
from collections.abc import Callable, Sequence

from pytest_procsafe._core.unpatched import os, time

# Mode, owner and group; for all but directories, the inode; for files and links, also size,
# mtime and ctime. No program can set a ctime, so it shows a rewrite that restored the rest.
Signature = tuple[int, ...]

_SECOND = 10**9
# Linux stamps files from CLOCK_REALTIME_COARSE, which Python does not name.
_FILE_CLOCK = 5 if sys.platform == "linux" else 0


def _signature(status: os.stat_result) -> Signature:
    mode = status.st_mode
    if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        return (
            mode,
            status.st_uid,
            status.st_gid,
            status.st_ino,
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
        )
    if stat.S_ISDIR(mode):
        return mode, status.st_uid, status.st_gid
    return mode, status.st_uid, status.st_gid, status.st_ino


class Snapshot:
    """The signature of every path under the roots, at one moment.

    `passed_over(directory)` gives a test for names in it that do not count, or None.
    """

    def __init__(
        self,
        roots: Sequence[str],
        budget: int,
        passed_over: Callable[[str], Callable[[str], object] | None],
    ) -> None:
        self.entries: dict[str, Signature] = {}
        # Paths at or below which something may exist that `entries` lacks, each with the reason.
        self.gaps: dict[str, str] = {}
        self._budget = budget
        self._passed_over = passed_over
        self._pending: list[str] = []
        for root in roots:
            self._add_root(root)
        self._limit = budget + len(self.entries)
        while self._pending:
            self._list(self._pending.pop())

    def _add_root(self, root: str) -> None:
        try:
            status = os.stat(root)  # a root that is a symlink means its target
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            self.gaps[root] = f"{root} cannot be read: {error.strerror}"
            return
        self.entries[root] = _signature(status)
        if stat.S_ISDIR(status.st_mode):
            self._pending.append(root)

    def _list(self, directory: str) -> None:
        try:
            # Through a descriptor, so that the kernel does not walk the whole path for each file.
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            try:
                self._add_entries(directory, descriptor)
            finally:
                os.close(descriptor)
        except (FileNotFoundError, NotADirectoryError):
            self.entries.pop(directory, None)
        except OSError as error:
            self.gaps[directory] = f"{directory} cannot be read: {error.strerror}"

    def _add_entries(self, directory: str, descriptor: int) -> None:
        prefix = directory.rstrip("/") + "/"
        passed_over = self._passed_over(directory)
        entries = self.entries
        with os.scandir(descriptor) as listing:
            for entry in listing:
                path = prefix + entry.name
                if path in entries or (passed_over and passed_over(entry.name)):
                    continue
                if len(entries) >= self._limit:
                    self.gaps[directory] = f"there are more than budget={self._budget} entries"
                    return
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                entries[path] = _signature(status)
                if stat.S_ISDIR(status.st_mode):
                    self._pending.append(path)

    def lacks(self, path: str) -> bool:
        """Whether the path was seen not to exist, rather than just not seen."""
        if path in self.entries:
            return False
        while self.gaps:
            if path in self.gaps:
                return False
            if path in self.entries or path == "/":
                break
            path = os.path.dirname(path)
        return True

    def wait_for_clock_tick(self) -> None:
        """Return once a new write would get a later ctime than any recorded here.

        File times move in steps, so a rewrite within the same step would leave no trace.
        """
        now = time.clock_gettime_ns(_FILE_CLOCK)
        ctimes = (signature[6] for signature in self.entries.values() if len(signature) > 6)
        # One far ahead of ours comes from another clock, and waiting for it would not help.
        newest = max((ctime for ctime in ctimes if ctime < now + _SECOND // 20), default=0)
        if newest % _SECOND == 0:  # this file system keeps whole seconds
            newest += _SECOND
        deadline = time.monotonic() + 1.1
        while time.clock_gettime_ns(_FILE_CLOCK) <= newest and time.monotonic() < deadline:
            time.sleep(0.0005)
