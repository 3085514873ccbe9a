"""The three verdicts, and the way to say that a check measured nothing."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NoReturn, Protocol

if TYPE_CHECKING:
    import pytest


class Verdict(enum.Enum):
    """What a check found. Compare with `is`: a verdict has no truth value."""

    PASS = "pass"
    FAIL = "fail"
    COULD_NOT_GRADE = "could-not-grade"

    def __str__(self) -> str:
        return self.value

    def __bool__(self) -> NoReturn:
        raise TypeError("a verdict is neither true nor false: write `verdict is Verdict.PASS`")

    @property
    def exit_code(self) -> int:
        return {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.COULD_NOT_GRADE: 2}[self]

    @staticmethod
    def worst(*verdicts: Verdict) -> Verdict:
        """Fail outranks could-not-grade, which outranks pass."""
        return max(verdicts, key=[Verdict.PASS, Verdict.COULD_NOT_GRADE, Verdict.FAIL].index)

    def outranks(self, other: Verdict) -> bool:
        return Verdict.worst(other, self) is not other


class CouldNotGrade(Exception):
    """Raised by `could_not_grade`. Catching it does not take the verdict back."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class ActiveSession(Protocol):
    """A run of pytest, as seen by code that also works outside one."""

    config: pytest.Config

    def hear(self, error: CouldNotGrade | AssertionError) -> None:
        """Of a verdict, as it is raised."""

    def start_grading(self) -> object: ...


# The last is in charge: a test may run pytest inside its own process.
sessions: list[ActiveSession] = []

# A context variable, so that one thread's expectation cannot hide another thread's verdict.
_expected: ContextVar[list[CouldNotGrade] | None] = ContextVar("expected", default=None)


def could_not_grade(reason: str) -> NoReturn:
    """End the test as neither passed nor failed: it could not measure what it set out to."""
    __tracebackhide__ = True
    error = CouldNotGrade(str(reason))
    expected = _expected.get()
    if expected is not None:
        expected.append(error)
    elif sessions:
        sessions[-1].hear(error)
    raise error


def fail(text: str) -> NoReturn:
    """For our own checks, whose failure is a fail in every output, even from a teardown."""
    __tracebackhide__ = True
    from pytest_procsafe._core import redact

    error = AssertionError(redact.without_known_secrets(text))
    if sessions:
        sessions[-1].hear(error)
    raise error


def require(condition: object, reason: str) -> None:
    """State a precondition: if it is false, the test is could-not-grade."""
    __tracebackhide__ = True
    if not condition:
        could_not_grade(reason)


@contextmanager
def expect_could_not_grade() -> Iterator[CouldNotGrade]:
    """Catch a could-not-grade, and fail if none comes. Afterwards the result has its `.reason`."""
    __tracebackhide__ = True
    caught = CouldNotGrade()
    raised: list[CouldNotGrade] = []
    token = _expected.set(raised)
    try:
        yield caught
    except CouldNotGrade as error:
        raised.append(error)
    finally:
        _expected.reset(token)
    if not raised:
        fail("expected could-not-grade, but the block was graded")
    caught.reason = raised[0].reason
    caught.args = raised[0].args
