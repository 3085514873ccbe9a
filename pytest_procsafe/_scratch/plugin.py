"""Keeps the files of tests that did not pass, and says where."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import require_posix
from pytest_procsafe._session.plugin import start_grading
from pytest_procsafe._session.run_state import RUN, Role, RunState

if TYPE_CHECKING:
    from pytest_procsafe._files.owned import Owned
    from pytest_procsafe._procs.output import Transcript
    from pytest_procsafe._scratch.attempt import Attempt, Transcripts
    from pytest_procsafe._scratch.evidence import Run

EVIDENCE: pytest.StashKey[Evidence] = pytest.StashKey()


class _Paths(NamedTuple):
    """A worker's test has these, and the controller keeps them should the worker die."""

    test: str
    paths: list[str | None]


class _Kept(NamedTuple):
    is_of_a_failure: bool
    notes: list[str]


def configure(config: pytest.Config) -> None:
    evidence = config.stash[EVIDENCE] = Evidence(config.stash[RUN])
    config.pluginmanager.register(evidence, "procsafe-evidence")


class Evidence:
    """Under xdist the workers keep the files, and the controller finishes the run and prunes."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self.home = state.settings.artifacts
        self._name: str | None = getattr(state.config, "workerinput", {}).get("procsafe_run")
        self._spares: list[Owned] = []
        self._run: Run | None = None
        self._attempts: dict[str, Attempt] = {}
        self._not_passing: str | None = None

    def attempt_at(self, test: str) -> Attempt:
        __tracebackhide__ = True
        if test not in self._attempts:
            require_posix("a scratch or artifacts directory")
            from pytest_procsafe._scratch.attempt import Attempt

            # A process forked to run one test never gets to the session's end.
            spares = self._spares if self._state.role is not Role.FORK else None
            start_grading(self._state.config)
            self._attempts[test] = Attempt(test, self._this_run(), spares)
        return self._attempts[test]

    def _run_path(self) -> str:
        from pytest_procsafe._files.names import run_name

        self._name = self._name or run_name()
        return os.path.join(self.home, self._name)

    def _run_exists(self) -> bool:
        return os.access(self._run_path(), os.F_OK)

    def _this_run(self) -> Run:
        if self._run is None:
            from pytest_procsafe._scratch.evidence import Run

            self._run = Run(self._run_path())
        return self._run

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["procsafe_run"] = os.path.basename(self._run_path())

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """A kept test_*.py is no test of the project's."""
        if not collection_path.name[:8].isdigit():
            return None
        from pytest_procsafe._files.names import RUN_NAME

        named_so = RUN_NAME.fullmatch(collection_path.name)
        return True if named_so and os.path.realpath(collection_path.parent) == self.home else None

    def pytest_procsafe_report_ready(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._note_failure(report)
        if report.when == "teardown":
            self._end_attempt(report.nodeid, passed=self._not_passing != report.nodeid)
            self._not_passing = None
        elif self._state.role is Role.WORKER and (attempt := self._attempts.get(report.nodeid)):
            self._state.add(_Paths(report.nodeid, attempt.paths()))

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        """The controller does for the test what its dead worker would have done."""
        if paths := dict(self._state.notes(_Paths)).get(report.nodeid):
            self.attempt_at(report.nodeid).take_over(paths)
            self._note_failure(report)
            self._end_attempt(report.nodeid, passed=False)

    def _end_attempt(self, test: str, passed: bool) -> None:
        if attempt := self._attempts.pop(test, None):
            notes = attempt.end(passed, [] if passed else self._transcripts())
            if notes or attempt.directory:
                self._state.add(_Kept(bool(attempt.directory and not passed), notes))

    def _note_failure(self, report: pytest.TestReport) -> None:
        from pytest_procsafe._session.report_data import add_remark

        self._not_passing = report.nodeid
        has_output = bool(self._children())
        has_any = has_output or report.nodeid in self._attempts
        if has_any and (line := self.attempt_at(report.nodeid).promise(has_output)):
            add_remark(report, line)

    def _children(self) -> list[Transcript]:
        from pytest_procsafe._procs.transcripts import PLUGIN_NAME

        transcripts: Any = self._state.config.pluginmanager.get_plugin(PLUGIN_NAME)
        return transcripts.in_use() if transcripts else []

    def _transcripts(self) -> Transcripts:
        return sorted((each.file_name(), each.text()) for each in self._children())

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self) -> None:
        """A worker's lock ends with the worker, and another run may be about to prune."""
        with suppress(OSError):
            if self._run_exists():
                self._this_run().open()

    def pytest_procsafe_session_over(self) -> None:
        if self._state.role not in (Role.MAIN, Role.WORKER):
            return
        # These were interrupted. Their fixtures have just been torn down, without a report.
        for test in [*self._attempts]:
            self._end_attempt(test, passed=False)
        for spare in self._spares:
            with suppress(OSError):
                spare.remove()
        if self._state.role is Role.MAIN and os.access(self.home, os.W_OK):
            # Whatever goes wrong here, a later run prunes again.
            with suppress(OSError):
                self._finish_and_prune()

    def _finish_and_prune(self) -> None:
        if sys.platform != "win32":
            from pytest_procsafe._scratch.retention import prune

            kept_any = self._run_exists() and self._this_run().finish()
            prune(self.home, self._run_path() if kept_any else None)

    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, exitstatus: int
    ) -> None:
        kept = self._state.notes(_Kept)
        lines = [line for each in kept for line in each.notes]
        # An interrupted worker sends no report that could tell of what it kept.
        interrupted = exitstatus == pytest.ExitCode.INTERRUPTED and self._name is not None
        if (any(each.is_of_a_failure for each in kept) or interrupted) and self._run_exists():
            lines = [_escape(f"this run's evidence is in {self._run_path()}"), *lines]
        for line in lines:
            terminalreporter.write_line(f"procsafe: {line}")

    def pytest_unconfigure(self) -> None:
        if self._run:
            self._run.close()


def _escape(text: str) -> str:
    from pytest_procsafe._core.redact import escape

    return escape(text)
