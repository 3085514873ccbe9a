"""Where scratch directories live."""

import stat
import tempfile
from functools import lru_cache

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import could_not_grade


def location() -> str:
    """The root's path, with symlinks resolved in all but its own name. It need not exist."""
    named = os.environ.get("PROCSAFE_ROOT") or f"{tempfile.gettempdir()}/procsafe-{os.geteuid()}"
    return _resolved(named if named.startswith("/") else os.path.abspath(named))


@lru_cache(maxsize=1)
def _resolved(path: str) -> str:
    parent, name = os.path.split(os.path.normpath(path))
    return os.path.join(os.path.realpath(parent), name)


def check(root: str) -> None:
    """Refuse a root in which someone else could plant or swap a directory."""
    __tracebackhide__ = True
    if fault := fault_of(root):
        advice = "set PROCSAFE_ROOT to a directory that only you can write"
        could_not_grade(f"the scratch root {root} {fault}: {advice}")


def fault_of(root: str) -> str | None:
    status = os.lstat(root)
    if stat.S_ISLNK(status.st_mode):
        return "is a symlink"
    if not stat.S_ISDIR(status.st_mode):
        return "is not a directory"
    if status.st_uid != os.geteuid():
        return f"belongs to uid {status.st_uid}"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return f"is writable by others (mode {stat.S_IMODE(status.st_mode):04o})"
    return None
