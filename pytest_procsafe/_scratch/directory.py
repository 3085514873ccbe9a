"""One scratch directory, from its making to its removal."""

import pwd
import stat
from contextlib import suppress
from functools import cache

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import could_not_grade, require
from pytest_procsafe._files import owner_file, reaper, removal, root
from pytest_procsafe._files.directory import Directory, is_within, make_private
from pytest_procsafe._files.names import random_name
from pytest_procsafe._files.owned import OwnedDirectory

# A process that was left in one directory can still reach its parent, so no name comes twice.
_LATER_NAMES = [f"t{number:02}" for number in range(99, 0, -1)]


class ScratchDirectory:
    """`path` is an empty private directory. Its parent, in the root, has the lock and `OWNER`."""

    def __init__(self, test: str | None, user: str | int | None = None) -> None:
        __tracebackhide__ = True
        account = None if user is None else _account(user)
        self._came_from = _working_directory()
        self._unused_names = [*_LATER_NAMES]
        try:
            self._owned = _new_entry(root.location(), test)
            self.path = f"{self._owned.directory.path}/tmp"
            try:
                os.mkdir(self.path, 0o700)
                if account:
                    _hand_to(self.path, *account)
                return
            except BaseException:
                self.remove()
                raise
        except OSError as error:
            reason = f"cannot make a scratch directory: {error}"
        could_not_grade(reason)

    def remove(self) -> str | None:
        """What would not go is left to the reaper, and named in the result."""
        self._leave()
        try:
            self._owned.remove()
        except OSError as error:
            return removal.complaint(error)
        return None

    def _leave(self) -> None:
        # Otherwise every later test would run in a directory that is gone.
        if is_within(_working_directory(), self._owned.directory.path):
            with suppress(OSError):
                os.chdir(self._came_from)

    def vacate(self) -> bool:
        """Remove `path` alone. Whether its parent can be used again; if not, call `remove`."""
        self._leave()
        with suppress(OSError):
            if self._unused_names and self._owned.is_intact():
                removal.remove(Directory.of(self.path, os.lstat(self.path)))
                return os.listdir(self._owned.directory.path) == [owner_file.FILE_NAME]
        return False

    def renew(self, test: str) -> bool:
        """After `vacate`: make a new `path` in the same parent. If False, call `remove`."""
        parent, home = self._owned.directory.path, root.location()
        with suppress(OSError):
            is_in_the_root = os.path.dirname(parent) == home and not root.fault_of(home)
            if is_in_the_root and self._owned.is_intact():
                owner_file.rewrite(parent, owner_file.this_process(test))
                self.path = f"{parent}/{self._unused_names.pop()}"
                os.mkdir(self.path, 0o700)
                self._came_from = _working_directory()
                return True
        return False


class ScratchSupply:
    """Gives each test its scratch directory, in the last test's parent where it can.

    To make and remove a parent and its `OWNER` is two thirds of the work on disk.
    """

    def __init__(self, pid: int | None = None) -> None:
        self._vacant: ScratchDirectory | None = None
        self._pid = pid  # of the process that will call `close`; no other keeps a parent

    def take(self, test: str) -> ScratchDirectory:
        __tracebackhide__ = True
        if self._vacant and self._vacant.renew(test):
            taken, self._vacant = self._vacant, None
            return taken
        self.close()
        return ScratchDirectory(test)

    def give_back(self, directory: ScratchDirectory) -> str | None:
        """Returns what would not go."""
        if self._vacant or self._pid != os.getpid() or not directory.vacate():
            return directory.remove()
        self._vacant = directory
        return None

    def close(self) -> None:
        if self._vacant:
            self._vacant.remove()
            self._vacant = None


def running_test() -> str | None:
    # pytest adds the phase, as in "test_a.py::test_x (setup)".
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] or None


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def _new_entry(parent: str, test: str | None) -> OwnedDirectory:
    __tracebackhide__ = True
    make_private(parent)
    root.check(parent)
    _reap_old(parent)
    while True:
        with suppress(FileExistsError):
            return OwnedDirectory.create(f"{parent}/{random_name()}", test)


_reap_old = cache(reaper.reap_old)  # once in a process


def _account(user: str | int) -> tuple[int, int]:
    __tracebackhide__ = True
    if isinstance(user, bool) or not isinstance(user, str | int):
        raise TypeError(f"user must be a name or a uid, not {user!r}")
    if isinstance(user, int) and not 0 <= user < 2**32 - 1:
        raise ValueError(f"{user} is not a uid")
    try:
        entry = pwd.getpwnam(user) if isinstance(user, str) else pwd.getpwuid(user)
        uid, gid = entry.pw_uid, entry.pw_gid
    except KeyError:
        require(isinstance(user, int), f"there is no user {user!r}")
        uid, gid = int(user), -1
    require(os.geteuid() in (0, uid), f"only root can make a directory for user {user!r}")
    return uid, gid


def _hand_to(path: str, uid: int, gid: int) -> None:
    __tracebackhide__ = True
    if uid == os.geteuid():
        return
    os.chown(path, uid, gid)
    # The user may pass through our two directories, but not list or change them.
    for _ in range(2):
        path = os.path.dirname(path)
        os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) | 0o011)
    while path != "/":
        path = os.path.dirname(path)
        status = os.stat(path)
        search = 0o100 if status.st_uid == uid else 0o010 if status.st_gid == gid else 0o001
        require(
            status.st_mode & search,
            f"uid {uid} cannot enter {path}: set PROCSAFE_ROOT to a place that it can reach",
        )
