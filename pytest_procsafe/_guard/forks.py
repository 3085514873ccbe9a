"""Makes a forked child's failure the test's, and keeps a fork from running on into pytest."""

import mmap
import sys
import traceback
from collections.abc import Generator
from contextlib import suppress
from types import FrameType
from typing import Any

import pytest

from pytest_procsafe._core import verdict
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import CouldNotGrade, Verdict
from pytest_procsafe._session import private
from pytest_procsafe._session.run_state import RunState
from pytest_procsafe._system import signals

__tracebackhide__ = True

# Memory that forks share, since a test may count descriptors. It begins with a flag, and each
# child writes to a slot that its pid chooses: a verdict's letter, its test, then the text.
_SLOT, _SLOTS = 2048, 31
_FAIL, _NO_GRADE = b"F", b"?"
_CHECKERS = {"_pytest", "unittest", "mock", "pytest_mock"}


class Forks:
    """In the test's process it reads what forks have said. In a fork, it stands for the session."""

    def __init__(self, run: RunState) -> None:
        self.config = run.config
        self._run = run
        self.item: pytest.Item | None = None  # the test that is running
        self._is_a_tests_fork = False
        self._memory = mmap.mmap(-1, 1 + _SLOT * _SLOTS)
        os.register_at_fork(after_in_child=self._enter_fork)

    # In a fork

    def _enter_fork(self) -> None:
        """Between tests, it is a plugin's, which may mean to run the next test in it."""
        if self.item is None:
            return
        if not self._is_a_tests_fork:
            self._is_a_tests_fork = True
            verdict.sessions.append(self)
        # multiprocessing and its copies catch what their child's `run` raises.
        launcher = sys._getframe().f_back
        if launcher and "process_obj" in launcher.f_code.co_varnames:
            self._watch(launcher.f_locals["process_obj"])

    def _watch(self, process: Any) -> None:
        run = process.run

        def run_and_tell() -> None:
            vars(process).pop("run", None)
            try:
                run()
            except (AssertionError, pytest.fail.Exception) as error:
                if self._is_the_tests_own(error):
                    self._tell(_FAIL, f"an assertion failed in a forked child\n\n{_account(error)}")
                raise

        process.run = run_and_tell

    def _is_the_tests_own(self, error: BaseException) -> bool:
        file = _frames_to_the_check(error)[-1][0].f_globals.get("__file__")
        return self.item is not None and file == str(self.item.path)

    def hear(self, error: CouldNotGrade | AssertionError) -> None:
        if isinstance(error, CouldNotGrade):
            self._tell(_NO_GRADE, error.reason)

    def start_grading(self) -> None:
        """A fork makes no reports."""

    def pytest_fixture_post_finalizer(self) -> None:
        self.end_if_returned(None)

    def end_if_returned(self, error: BaseException | None) -> None:
        """Wherever a test or a fixture gives control back to pytest."""
        if not self._is_a_tests_fork:
            return
        error = error or private.error_caught_by_unittest(self.item)
        if not isinstance(error, CouldNotGrade):
            text = (
                "a forked child ran on into pytest, and was ended before it could run the other "
                "tests again. End it with os._exit(), in a `finally`."
            )
            self._tell(_FAIL, f"{text}\n\n{_account(error)}" if error else text)
        signals.exit_now(1)

    def _tell(self, kind: bytes, text: str) -> None:
        from pytest_procsafe._core.redact import printable

        place = 1 + os.getpid() % _SLOTS * _SLOT
        said = f"{_name(self.item)}\n{printable(text)}".encode()
        self._memory[place + 1 : place + _SLOT] = said[: _SLOT - 2].ljust(_SLOT - 1, b"\0")
        self._memory[place : place + 1] = kind
        self._memory[0] = 1

    # In the test's process

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        try:
            result = yield
        except BaseException as error:
            self.collect(error)
            raise
        self.collect(None)
        return result

    def collect(self, own_error: BaseException | None) -> None:
        """At the end of a phase. Fails the test if a fork has, and the test has not already."""
        self.end_if_returned(own_error)
        if not self._memory[0]:
            return
        self._memory[0] = 0
        failures: dict[str, None] = {}
        for place in range(1, len(self._memory), _SLOT):
            if (kind := self._memory[place : place + 1]) != b"\0":
                said = self._memory[place + 1 : place + _SLOT].rstrip(b"\0").decode(errors="ignore")
                self._memory[place] = 0
                test, _, text = said.partition("\n")
                if test != _name(self.item):  # too late for that test, and no fault of this one
                    grade = Verdict.FAIL if kind == _FAIL else Verdict.COULD_NOT_GRADE
                    self._run.add_finding(
                        "a fork", grade, f"{text}\n\nIt was forked during {test}."
                    )
                elif kind == _FAIL:
                    failures[text] = None
                else:
                    with suppress(CouldNotGrade):
                        verdict.could_not_grade(text)
        if failures and own_error and not _is_a_skip(own_error):
            own_error.add_note("\n\n".join(failures))
        elif failures:
            pytest.fail("\n\n".join(failures), pytrace=False)


def _name(item: pytest.Item | None) -> str:
    from pytest_procsafe._core.redact import escape

    return escape(item.nodeid[:300]) if item else ""


def _is_a_skip(error: BaseException) -> bool:
    of_unittest = getattr(sys.modules.get("unittest"), "SkipTest", ())
    return isinstance(error, (pytest.skip.Exception, of_unittest))


def _frames_to_the_check(error: BaseException) -> list[tuple[FrameType, int]]:
    """Without those of `assertEqual`, `pytest.raises`, a mock and their like."""
    return [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _CHECKERS
    ]


def _account(error: BaseException) -> str:
    shown = traceback.StackSummary.extract(_frames_to_the_check(error)[-1:])
    return "".join(
        [*traceback.format_list(shown), *traceback.format_exception_only(error)]
    ).rstrip()
