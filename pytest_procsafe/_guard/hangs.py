"""Tells the keeper what it needs to explain a hang: timers, debuggers, threads and stacks."""

import faulthandler
import functools
import sys
import threading
from typing import Any
from weakref import WeakKeyDictionary

import pytest

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._guard.exiting import as_exit_begins
from pytest_procsafe._keeper.channel import Channel
from pytest_procsafe._keeper.messages import STACK_SIGNAL, Debugging, Exiting, LiveThread
from pytest_procsafe._session.run_state import RunState
from pytest_procsafe._system import waiting

_EXPLAINING_SECONDS = 2.0


class HangReporter:
    """For a run that has a keeper."""

    def __init__(self, run: RunState, keeper: Channel) -> None:
        self._run = run
        self._keeper = keeper
        self._timer = 0.0  # when pytest-timeout will fire, or has
        self._started_by: WeakKeyDictionary[threading.Thread, str | None] = WeakKeyDictionary()
        self._note_who_starts_threads()
        run.config.add_cleanup(self._finish)
        if run.settings.timeout:
            self._offer_stacks()
        if getattr(sys.modules.get("pydevd"), "get_global_debugger", lambda: None)():
            keeper.send(Debugging(True))  # an editor's, which we cannot follow

    def _offer_stacks(self) -> None:
        faulthandler.register(STACK_SIGNAL, self._keeper.fileno(), chain=True)

    def _note_who_starts_threads(self) -> None:
        start = threading.Thread.start

        @functools.wraps(start)
        def note_and_start(thread: threading.Thread) -> None:
            self._started_by[thread] = self._keeper.running()
            start(thread)

        threading.Thread.start = note_and_start  # type: ignore[method-assign, assignment]

    def _finish(self) -> None:
        # The last to be registered, so the first thing that Python does as it exits.
        if os.getpid() == self._run.pid:
            as_exit_begins(self._tell_of_exit)

    def _tell_of_exit(self) -> None:
        threads = [
            LiveThread(
                each.ident or 0,
                each.native_id or 0,
                _printable(each.name),
                each.daemon,
                self._started_by.get(each),
            )
            for each in threading.enumerate()
            if each is not threading.main_thread()
        ]
        self._offer_stacks()
        self._keeper.send(Exiting(threads))

    def pytest_sessionstart(self) -> None:
        """pytest tells only of the prompts that it opens itself."""
        if debugger := getattr(sys.modules.get("pdb"), "Pdb", None):
            interact = debugger.interaction

            def interact_in_no_time(*args: Any, **kwargs: Any) -> Any:
                self.pytest_enter_pdb()
                try:
                    return interact(*args, **kwargs)
                finally:
                    self.pytest_leave_pdb()

            debugger.interaction = interact_in_no_time

    def pytest_enter_pdb(self) -> None:
        self._keeper.send(Debugging(True))

    def pytest_leave_pdb(self) -> None:
        self._keeper.send(Debugging(False))

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> None:
        if os.getpid() == self._run.pid:
            self._timer = time.monotonic() + settings.timeout
            self._keeper.set_timer(self._timer)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        if os.getpid() == self._run.pid and time.monotonic() < self._timer:
            self._timer = 0.0
            self._keeper.set_timer(0.0)

    def add_explanation(self, report: pytest.TestReport) -> None:
        """To a report that has failed, if pytest-timeout has fired during its phase."""
        from pytest_procsafe._session.report_data import add_remark

        timer = self._timer
        if timer and 0 <= time.monotonic() - timer <= time.time() - report.start:
            self._timer = 0.0
            if waiting.poll(lambda: bool(self._keeper.explanation(timer)), _EXPLAINING_SECONDS):
                add_remark(report, _printable(self._keeper.explanation(timer)))
            self._keeper.set_timer(0.0)


def _printable(text: str) -> str:
    from pytest_procsafe._core.redact import printable

    return printable(text)
