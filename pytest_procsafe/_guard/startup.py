"""Puts the run under a keeper where it can, and sees to what belongs to the run as a whole."""

from __future__ import annotations

import atexit
import logging
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

import pytest

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._guard import settings as guard_settings
from pytest_procsafe._guard.plugin import Guard
from pytest_procsafe._keeper import channel as board
from pytest_procsafe._keeper import keeper
from pytest_procsafe._session import private
from pytest_procsafe._session.results import results
from pytest_procsafe._system import subreaper, table, tree
from pytest_procsafe._tracking import marks
from pytest_procsafe._tracking.tracker import Tracker, existing_tracker, shared_tracker


def switch_on(config: pytest.Config) -> None:
    results(config).guarded = True  # first, so that a bad setting leaves no earlier report
    settings = guard_settings.read(config)
    tracker = existing_tracker()
    nested = bool(tracker and tracker.scope_owners)  # pytest.main() inside a guarded test
    why_portable = _find_keeper(settings.backend) if not nested else None
    config.pluginmanager.register(
        GuardedRun(config, settings, why_portable, nested), "procsafe-run"
    )


def _find_keeper(backend: str) -> str | None:
    """Returns why there is none, if there is none."""
    if backend == "portable":
        return "procsafe_backend asks for it"
    if obstacle := subreaper.unavailable() or _obstacle_to_forking():
        return None if sys.platform == "linux" and board.nearest() else obstacle
    try:
        keeper.go_under_keeper()
    except OSError as error:
        return f"the keeper could not be started ({error})"
    return None


def _obstacle_to_forking() -> str | None:
    if not private.started_from_command_line():
        return "pytest was called from a program; start that with `procsafe run`"
    if len(os.listdir("/proc/self/task")) > 1:
        return "another plugin had started a thread"
    # Older children are those of the program that exec'd us. pytest imports logging before plugins.
    seconds_in_pytest = logging.makeLogRecord({}).relativeCreated / 1000
    children = filter(None, map(tree.look, tree.children_reader()(os.getpid())))
    if any(table.age(child) < seconds_in_pytest for child in children):
        return "another plugin had started a process"
    return None


class GuardedRun:
    def __init__(
        self,
        config: pytest.Config,
        settings: guard_settings.GuardSettings,
        why_portable: str | None,
        nested: bool,
    ) -> None:
        self._config = config
        self._settings = settings
        self._results = results(config)
        self._session: pytest.Session | None = None
        self._board: board.Board | None = None
        self._guard: Guard | None = None
        self._judges_at_exit = False
        if unusable := table.unusable():
            self._header = f"procsafe: the guard cannot run: {unusable}"
            self._results.add_finding("the guard", Verdict.COULD_NOT_GRADE, unusable)
            return
        tracker = shared_tracker(lambda: None if why_portable else board.nearest_keeper())
        if tracker.keeper == os.getppid() and not nested:
            self._take_board(tracker)
        if not nested:
            others = set(threading.enumerate()) - {threading.current_thread()}
            tracker.thread_owners.update(dict.fromkeys(others, tracker.outside))
        self._guard = Guard(config, settings, tracker, self._board)
        config.pluginmanager.register(self._guard, "procsafe-guard")
        config.add_cleanup(self._finish)
        self._is_the_program = private.started_from_command_line()
        if not self._board:
            atexit.register(self._judge_at_exit)  # now, so that it runs after the suite's own
        self._exit_handlers = atexit._ncallbacks()
        self._name_backend(tracker, why_portable or "this process has no keeper")

    def _name_backend(self, tracker: Tracker, why_portable: str) -> None:
        self._results.sections["backend"] = backend = "keeper" if tracker.keeper else "portable"
        self._header = f"procsafe: guard on, {backend} backend"
        if not tracker.keeper:
            marking = "resets its resource limits and " if marks.in_limit else ""
            self._header += (
                f" ({why_portable})\nprocsafe: it cannot see an orphan that {marking}"
                "clears its environment, and cannot clean up after a crash"
            )
            if self._settings.backend == "keeper":
                reason = f"procsafe_backend is keeper, but there is none: {why_portable}"
                self._results.add_finding("the guard", Verdict.COULD_NOT_GRADE, reason)

    def _take_board(self, tracker: Tracker) -> None:
        notes = self._board = board.nearest()
        assert notes
        notes.post("terms", self._terms())
        notes.post("session", "began")
        tracker.on_helper = lambda helper: notes.post("helper", helper)

    def _terms(self) -> dict[str, Any]:
        """The fields of `aftermath.Terms`."""
        return {
            "grace": self._settings.grace,
            "may_outlive": self._settings.may_outlive,
            "warn": self._settings.warn,
            "could_not_grade_exit": self._results.exit_code,
            "report": self._results.report_path,
            # Before the session, a JUnit file can only be an earlier run's.
            "junit": self._results.junit_path if self._session else None,
        }

    def pytest_configure(self, config: pytest.Config) -> None:
        # A worker's keeper is its alone: programs that the tests start must not find it.
        if self._board and hasattr(config, "workerinput"):
            os.environ.pop(board.VARIABLE, None)

    def pytest_report_header(self) -> str:
        return self._header

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        from pytest_procsafe._keeper import launch

        for spec in specs:
            if self._board and spec.popen and not spec.via:
                spec.python = launch.worker_interpreter(spec.python, self._board)

    def _finish(self) -> None:
        """The last thing that pytest does. What the run itself owns is still to be judged."""
        guard = self._guard
        if guard is None or guard.tracker.pid != os.getpid():
            return
        try:
            suspect = guard.tracker.holds_any() and not guard.run.ended
            if self._board:
                self._leave_to_keeper(guard, self._board, suspect)
            elif suspect and atexit._ncallbacks() > self._exit_handlers:
                self._judges_at_exit = True  # one of the new handlers may be meant to stop them
            elif suspect:
                self._judge_the_run(guard)
        finally:
            guard.close()
            if not self._judges_at_exit:
                atexit.unregister(self._judge_at_exit)

    def _leave_to_keeper(self, guard: Guard, notes: board.Board, suspect: bool) -> None:
        if suspect:
            from pytest_procsafe._guard import exit as guard_exit

            # Only we know their lines, and only we can call the redaction hooks.
            notes.post("described", guard.judge.describe_live(guard.run))
            guard_exit.watch_the_last_join(guard, notes, self._settings.grace)
        notes.post("terms", self._terms())
        graded = self._results.exited_could_not_grade
        notes.post("session", "could-not-grade" if graded else "finished")

    def _judge_the_run(self, guard: Guard) -> None:
        from pytest_procsafe._guard import exit as guard_exit
        from pytest_procsafe._keeper import cleanup as aftermath

        outcome = guard_exit.judge_the_run(guard)
        guard.judge.stop_leaks()
        terms = aftermath.Terms(**self._terms())
        aftermath.announce(outcome, terms)
        if session := self._session:
            graded = self._results.exited_could_not_grade
            session.exitstatus = aftermath.exit_code(outcome, terms, session.exitstatus, graded)

    def _judge_at_exit(self) -> None:
        guard, session = self._guard, self._session
        if self._judges_at_exit and guard and session and guard.tracker.pid == os.getpid():
            before = session.exitstatus
            self._judge_the_run(guard)
            if self._is_the_program and session.exitstatus != before:
                os._exit(session.exitstatus)  # nothing else can change the exit code now
