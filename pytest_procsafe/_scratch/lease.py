"""One scratch directory, from its making to its removal."""

from __future__ import annotations

import pwd
import stat
from contextlib import suppress

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import could_not_grade, require
from pytest_procsafe._files import reaper, root
from pytest_procsafe._files.directory import is_within, make_private
from pytest_procsafe._files.liveness import DAY, OwnerIsGone
from pytest_procsafe._files.names import random_name
from pytest_procsafe._files.owned import Owned
from pytest_procsafe._files.removal import complaint
from pytest_procsafe._files.usage import Surroundings

# One for each use of a parent: a process left in an earlier directory can still reach "..".
# Every character here is one less for a socket's name.
_NAMES = ("tmp", *(f"t{number:02}" for number in range(1, 100)))

_reaped_roots: set[str] = set()


class Lease:
    """`path` is an empty private directory. Its parent holds `OWNER`.

    With `spares`, that parent is put there for the next lease, which halves the work on disk.
    Whoever passes the list removes what is in it at the end.
    """

    def __init__(
        self, test: str | None, user: str | int | None = None, spares: list[Owned] | None = None
    ) -> None:
        __tracebackhide__ = True
        self._spares = spares
        account = None if user is None else _account(user)
        self._came_from = _working_directory()
        try:
            self._make(root.location(), test, account)
            return
        except OSError as error:
            reason = f"cannot make a scratch directory: {error}"
        could_not_grade(reason)

    def _make(self, parent: str, test: str | None, account: tuple[int, int] | None) -> None:
        __tracebackhide__ = True
        try:
            root.check(parent)
        except FileNotFoundError:
            make_private(parent)
            root.check(parent)
        if parent not in _reaped_roots:
            _reaped_roots.add(parent)
            _reap_old(parent)
        self._owned = _claim(parent, test, self._spares or [])
        self._name = _NAMES[self._owned.withdrawals]
        self.path = f"{self._owned.directory.path}/{self._name}"
        try:
            os.mkdir(self.path, 0o700)
            if account:
                _hand_to(self.path, *account)
        except BaseException:
            self.end()
            raise

    def end(self) -> str | None:
        """Remove it. What would not go is left to the reaper, and named in the result."""
        # Otherwise every later test would run in a directory that is gone.
        if is_within(_working_directory(), self._owned.directory.path):
            with suppress(OSError):
                os.chdir(self._came_from)
        reusable = self._owned.is_ours and self._name != _NAMES[-1]
        if self._spares is not None and reusable and self._owned.withdraw(self._name):
            self._spares.append(self._owned)
            return None
        try:
            self._owned.remove()
        except OSError as error:
            return complaint(error)
        return None


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""


def _claim(parent: str, test: str | None, spares: list[Owned]) -> Owned:
    while spares:
        spare = spares.pop()
        with suppress(OSError):
            if spare.is_locked and os.path.dirname(spare.directory.path) == parent:
                spare.publish(f"{parent}/{random_name()}", test)
                return spare
            spare.remove()
    while True:
        with suppress(FileExistsError):
            return Owned.create(f"{parent}/{random_name()}", test)


def _reap_old(parent: str) -> None:
    rule = OwnerIsGone(Surroundings(parent), younger_stay=DAY)
    for entry in reaper.survey(reaper.children(parent), rule):
        reaper.carry_out(entry, rule)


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
