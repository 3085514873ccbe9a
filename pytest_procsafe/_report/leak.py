"""What an owner left running, as plain, redacted data."""

import enum
from typing import NamedTuple

from pytest_procsafe._core.scope import Scope

SHOWN = 12  # a message lists this many processes, and counts the rest


class Description(NamedTuple):
    """One process."""

    pid: int
    start: int
    depth: int  # in its tree
    command: str
    state: str
    age: float | None
    ports: list[int]
    fork: bool  # of this interpreter, so its command line says little
    orphan: bool
    guessed: bool
    started_at: str | None
    source: str | None


class LeakStatus(enum.StrEnum):
    FAIL = "fail"
    WARN = "warn"
    KNOWN = "known"
    CUT_SHORT = "cut short"  # its owner was interrupted, and never had its chance to clean up


class Leak(NamedTuple):
    """All that one owner left."""

    scope: Scope
    test: str | None  # after `hand_over`, the class or module
    fixture: str | None
    processes: list[Description]
    status: LeakStatus
    grace: float
    stopped: bool
    excuses: tuple[str, ...] = ()  # what makes it a known leak
    rerun: tuple[str, ...] = ()  # the tests with which `--lf` would meet it again

    @property
    def failed_test(self) -> str | None:
        """A wider owner's leak fails the run, but none of its tests."""
        return self.test if (self.status, self.scope) == (LeakStatus.FAIL, Scope.FUNCTION) else None


class Zombie(NamedTuple):
    pid: int
    command: str
    test: str | None
    fixture: str | None
