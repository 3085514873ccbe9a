"""A number that a process hands down to all its descendants, and that tells whose they are.

It lives in the soft RLIMIT_LOCKS, which Linux no longer enforces, and so survives setsid, an
emptied environment and setuid. For a `Procs`, and without a keeper, it is also put in the
environment, which survives what resets the limits.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_procsafe._core.unpatched import os, resource
from pytest_procsafe._system import linux, table

RLIMIT_LOCKS = 10
VARIABLE = "PROCSAFE_MARKS"
UNMARKED: int = getattr(resource, "RLIM_INFINITY", -1)
# The same in every run, so that the keepers of xdist's controller and `procsafe run` honour it.
MAY_OUTLIVE = 2**62 - 1


def _limit_carries_marks() -> bool:
    """By trying: prlimit may be refused, the hard limit may be set, or a mark may not fit."""
    try:
        before = resource.prlimit(os.getpid(), RLIMIT_LOCKS, (MAY_OUTLIVE - 1, UNMARKED))
    except (OSError, ValueError, OverflowError):
        return False
    tried = resource.prlimit(os.getpid(), RLIMIT_LOCKS, before)[0]
    return tried == MAY_OUTLIVE - 1 and before[1] == UNMARKED


in_limit = sys.platform == "linux" and _limit_carries_marks()


def random_base() -> int:
    """Where one tracker's marks begin: far from any real limit, and from other trackers'."""
    return 2**62 + int.from_bytes(os.urandom(8)) % 2**61


def own() -> int:
    return resource.getrlimit(RLIMIT_LOCKS)[0] if in_limit else UNMARKED


def give(pid: int, mark: int) -> None:
    """Mark a process (0 is this one), if we may."""
    if in_limit:
        try:  # noqa: SIM105 (suppress() would double the cost of this hot call)
            resource.prlimit(pid, RLIMIT_LOCKS, (mark, UNMARKED))
        except (OSError, ValueError):
            pass


@contextmanager
def wearing(mark: int) -> Iterator[None]:
    """For the children that are born meanwhile."""
    worn = own()
    give(0, mark)
    try:
        yield
    finally:
        give(0, worn)


def of(pid: int) -> int:
    if not in_limit:
        return UNMARKED
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except PermissionError:  # another user's, but the file is open to all
        with suppress(OSError, ValueError, IndexError):
            limits = linux.read_bytes(f"/proc/{pid}/limits")
            return int(limits.partition(b"Max file locks")[2].split()[0])
    except ProcessLookupError:
        pass
    return UNMARKED


def in_environment(pid: int) -> list[int]:
    """The marks in its environment, one for each tracker that it descends from."""
    words = table.environ(pid).get(VARIABLE, "").split()
    return [int(word) for word in words if word.isdecimal() and len(word) < 20]
