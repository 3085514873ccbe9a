"""Tells whether an exception amounts to could-not-grade, and to nothing worse."""

import ast
import linecache
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

import pytest

from pytest_procsafe._core import frames
from pytest_procsafe._core.verdict import CouldNotGrade
from pytest_procsafe._session import private


def reasons_in(error: BaseException | None) -> list[str]:
    """Empty unless could-not-grade is all that `error` amounts to."""
    if isinstance(error, CouldNotGrade):
        return [] if _displaced_a_failure(error) else [error.reason]
    reasons = [reasons_in(each) for each in _wrapped_in(error)]
    return [reason for each in reasons for reason in each] if all(reasons) else []


def _wrapped_in(error: BaseException | None) -> Sequence[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions
    doctest = sys.modules.get("doctest")
    if doctest and isinstance(error, doctest.UnexpectedException):
        return [error.exc_info[1]]
    return private.doctest_failures(error)


def _displaced_a_failure(error: CouldNotGrade) -> bool:
    """From a `finally` or an `__exit__`, on a failure's way out. An `except` does it on purpose."""
    failure = error.__context__
    if isinstance(failure, CouldNotGrade):
        return _displaced_a_failure(failure)
    if (
        not isinstance(failure, (AssertionError, pytest.fail.Exception))
        or not failure.__traceback__
    ):
        return False
    frame = failure.__traceback__.tb_frame  # as far as the failure got
    lines = [line for each, line in traceback.walk_tb(error.__traceback__) if each is frame]
    with suppress(SyntaxError, IndexError):
        source = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
        return not any(
            isinstance(node, ast.ExceptHandler)
            and node.lineno <= lines[0] <= (node.end_lineno or 0)
            for node in ast.walk(source)
        )
    return True


def users_line(error: BaseException) -> str:
    """The innermost one that the error passed through."""
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if not frames.runs_the_tests(file, module) and not frame.f_locals.get("__tracebackhide__"):
            where = f"{file}:{line}"
    return where
