"""Puts the run under a keeper where it can, and sees to what belongs to the run as a whole."""

import logging
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from pytest_procsafe._core import descriptors
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._guard import known_leaks
from pytest_procsafe._guard.exiting import after_exit_handlers
from pytest_procsafe._guard.plugin import Guard
from pytest_procsafe._keeper import channel, launch
from pytest_procsafe._keeper.enclosure import Enclosure
from pytest_procsafe._keeper.messages import Progress, Terms
from pytest_procsafe._session import private
from pytest_procsafe._session.run_state import Role, RunState
from pytest_procsafe._system import signals, subreaper, table, tree
from pytest_procsafe._tracking import marks
from pytest_procsafe._tracking.tracker import existing_tracker, shared_tracker

if TYPE_CHECKING:
    from pytest_procsafe._guard.exit import Exit

_TITLE = "the guard"


def switch_on(run: RunState, is_late: bool, enclosure: Enclosure | None = None) -> str | None:
    """Returns why it has no keeper, if it has none."""
    tracker = existing_tracker()
    is_nested = bool(tracker and tracker.guard)  # pytest.main() inside a guarded test
    why_portable = None if is_nested else _find_keeper(run.settings.backend, is_late, enclosure)
    run.pid, run.is_guarded = os.getpid(), True
    guarded = GuardedRun(run, why_portable, is_nested, enclosure)
    run.config.pluginmanager.register(guarded, "procsafe-run")
    return why_portable


def _find_keeper(backend: str, is_late: bool, enclosure: Enclosure | None) -> str | None:
    """Returns why there is none, if there is none."""
    if backend == "portable":
        return "procsafe_backend asks for it"
    if obstacle := subreaper.unavailable() or _obstacle_to_forking(is_late):
        return None if channel.nearest() else obstacle
    try:
        launch.go_under_keeper(enclosure)
    except OSError as error:
        return f"the keeper could not be started ({error})"
    return None


def _obstacle_to_forking(is_late: bool) -> str | None:
    if is_late:
        return "a conftest.py has loaded us; give `-p procsafe`"
    if not private.started_from_command_line():
        return "pytest was called from a program; start that with `procsafe run`"
    if _has_other_threads():
        return "another plugin had started a thread"
    # Older children are those of the program that exec'd us. pytest imports logging before plugins.
    seconds_in_pytest = logging.makeLogRecord({}).relativeCreated / 1000
    children = filter(None, map(tree.look, tree.children_reader()(os.getpid())))
    if any(table.age(child) < seconds_in_pytest for child in children):
        return "another plugin had started a process"
    return None


def _has_other_threads() -> bool:
    """That a fork would lose. OpenBLAS, which numpy loads, ends its own before any fork."""
    if len(os.listdir("/proc/self/task")) > threading.active_count() == 1:
        with suppress(OSError), warnings.catch_warnings(action="ignore"):
            os.waitpid(os.fork() or signals.exit_now(0), 0)
    return len(os.listdir("/proc/self/task")) > 1


class GuardedRun:
    """Starts the guard, and has what the run itself owns judged when all else is over."""

    def __init__(
        self,
        run: RunState,
        why_portable: str | None,
        is_nested: bool,
        enclosure: Enclosure | None,
    ) -> None:
        self._run = run
        self._enclosure = enclosure
        if unusable := table.unusable():
            self._header = f"procsafe: the guard cannot run: {unusable}"
            run.add_finding(_TITLE, Verdict.COULD_NOT_GRADE, unusable)
            return
        tracker = shared_tracker(lambda: None if why_portable else channel.nearest_keeper())
        self._name_backend(tracker.keeper, why_portable or "this process has no keeper")
        if not is_nested:
            others = set(threading.enumerate()) - {threading.current_thread()}
            tracker.thread_owners.update(dict.fromkeys(others, tracker.outside))
        if not is_nested and tracker.keeper == os.getppid() and (keeper := channel.nearest()):
            run.keeper, settings = keeper, run.settings
            limits = settings.timeout, settings.exit_timeout
            terms = Terms(
                settings.grace,
                settings.may_outlive,
                settings.warn,
                *limits,
                str(run.config.rootpath),
            )
            keeper.send(terms, Progress(run.report, run.files, is_final=False))
        if run.settings.timeout and not run.keeper:
            reason = f"--procsafe-timeout needs a keeper, but {why_portable or 'there is none'}"
            run.add_finding(_TITLE, Verdict.COULD_NOT_GRADE, reason)
        self._exit: Exit | None = None
        if not run.keeper:
            after_exit_handlers(self._judge_at_exit)
        table.keep_last_pid_at_hand()
        descriptors.reserve()
        self._guard = Guard(run, tracker)
        run.config.pluginmanager.register(self._guard, "procsafe-guard")
        run.config.add_cleanup(self._finish)
        self._is_the_program = private.started_from_command_line()
        self._is_in_a_test = private.started_from_a_test()

    def _name_backend(self, keeper: int | None, why_portable: str) -> None:
        self._run.report.backend = backend = "keeper" if keeper else "portable"
        self._header = f"procsafe: guard on, {backend} backend"
        if not keeper:
            marking = "resets its resource limits and " if marks.in_limit else ""
            self._header += (
                f" ({why_portable})\nprocsafe: it cannot see an orphan that {marking}"
                "clears its environment, and cannot clean up after a crash"
            )
            if sys.platform == "darwin":
                self._header += "\nprocsafe: macOS also hides the environment of its own programs"
            if self._run.settings.backend == "keeper":
                reason = f"procsafe_backend is keeper, but there is none: {why_portable}"
                self._run.add_finding(_TITLE, Verdict.COULD_NOT_GRADE, reason)

    def pytest_configure(self) -> None:
        # A worker's keeper is its alone: programs that the tests start must not find it.
        if self._run.keeper and self._run.role is Role.WORKER:
            os.environ.pop(channel.VARIABLE, None)

    def pytest_report_header(self) -> str:
        return self._header

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        for spec in specs:
            if self._run.keeper and spec.popen and not spec.via:
                spec.python = launch.worker_interpreter(
                    spec.python, self._run.keeper, self._enclosure
                )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        known_leaks.note_excuses(self._run, items)

    @pytest.hookimpl(trylast=True)
    def pytest_procsafe_session_over(self) -> None:
        run = self._run
        if run.role is Role.MAIN and (
            run.report.leaks
            or run.report.zombies
            or (run.report.shared and run.config.option.verbose > 0)
            or known_leaks.stale(run)
        ):
            from pytest_procsafe._guard.summary import LeakSummary

            run.config.pluginmanager.register(LeakSummary(run), "procsafe-leak-summary")

    def _finish(self) -> None:
        guard, run = self._guard, self._run
        if guard.tracker.pid != os.getpid():
            return
        try:
            if guard.tracker.holds_any() or run.report.shared:
                from pytest_procsafe._guard.exit import Exit

                self._exit = Exit(run, guard.tracker, guard.judge, guard.the_run)
                self._exit.begin(guard.first_mark, self._is_the_program)
        finally:
            guard.close()

    def _judge_at_exit(self) -> None:
        if self._exit and self._run.role is Role.MAIN:
            self._exit.judge_at_exit(sets_exit_code=not self._is_in_a_test)
