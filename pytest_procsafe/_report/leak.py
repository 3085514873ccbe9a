"""What an owner left running, as plain, redacted data."""

import enum
from typing import NamedTuple

from pytest_procsafe._core.scope import Scope

SHOWN = 12  # a message lists this many processes, and counts the rest
SHARED_SECONDS = 5.0  # that a shared process may outlast the interpreter


class Description(NamedTuple):
    """One process."""

    pid: int
    start: int
    depth: int  # in its tree
    command: str
    state: str
    age: float | None
    ports: list[int]
    directory: str | None
    fork: bool  # of this interpreter, so its command line says little
    orphan: bool
    guessed: bool
    started_at: str | None
    # That line and the innermost of the project's code, each as a place and its source.
    lines: list[tuple[str, str | None]]


class LeakStatus(enum.StrEnum):
    FAIL = "fail"
    WARN = "warn"
    KNOWN = "known"
    CUT_SHORT = "cut short"  # its owner was interrupted, and never had its chance to clean up


class Cause(enum.Enum):
    """What makes it a leak."""

    FORGOTTEN = enum.auto()  # it outlasted its owner, and nothing held its handle
    SHARED = enum.auto()  # something did, but never stopped it
    BLOCKED_EXIT = enum.auto()  # and the interpreter waited for it
    ESCAPED = enum.auto()  # it left a shared or known tree during this test


class Leak(NamedTuple):
    """All that one owner left."""

    scope: Scope
    test: str | None  # after `hand_over`, the class or module
    fixture: str | None
    processes: list[Description]
    status: LeakStatus
    grace: float
    stopped: bool
    cause: Cause = Cause.FORGOTTEN
    excuses: tuple[str, ...] = ()  # what makes it a known leak
    rerun: tuple[str, ...] = ()  # the tests with which `--lf` would meet it again

    @property
    def failed_test(self) -> str | None:
        """A wider owner's leak fails the run but no test, and so does one that shows too late."""
        is_a_tests = (self.scope, self.cause) == (Scope.FUNCTION, Cause.FORGOTTEN)
        return self.test if is_a_tests and self.status is LeakStatus.FAIL else None


class Shared(NamedTuple):
    """Processes that something still holds, as the leak that they will be if they stay."""

    leak: Leak


class Zombie(NamedTuple):
    pid: int
    command: str
    test: str | None
    fixture: str | None
