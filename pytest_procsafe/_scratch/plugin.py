"""Keeps the files of tests that did not pass, and says where."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import names, require_posix
from pytest_procsafe._session.plugin import start_grading
from pytest_procsafe._session.run_state import RUN, Role, RunState

if TYPE_CHECKING:
    from pytest_procsafe._procs.output import Transcript
    from pytest_procsafe._scratch.evidence import RunDirectory
    from pytest_procsafe._scratch.files_of_test import FilesOfTest

EVIDENCE: pytest.StashKey[EvidencePlugin] = pytest.StashKey()


class _PathsAtWorker(NamedTuple):
    """A worker's test has these, and the controller keeps them should the worker die."""

    test: str
    paths: list[str | None]
    may_have_secrets: bool


class _KeptEvidence(NamedTuple):
    is_of_a_failure: bool
    notes: list[str]


def configure(config: pytest.Config) -> None:
    evidence = config.stash[EVIDENCE] = EvidencePlugin(config.stash[RUN])
    config.pluginmanager.register(evidence, "procsafe-evidence")


class EvidencePlugin:
    """Under xdist the workers keep the files, and the controller finishes the run and prunes.

    It is in every run, so it imports the rest of this folder only once there is something to keep.
    """

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._home = names.evidence_home(state.settings.artifacts, str(state.config.rootpath))
        self._name: str | None = getattr(state.config, "workerinput", {}).get("procsafe_run")
        self._files: dict[str, FilesOfTest] = {}
        self._not_passing: str | None = None

    def files_of(self, test: str) -> FilesOfTest:
        __tracebackhide__ = True
        if test not in self._files:
            require_posix("a scratch or artifacts directory")
            from pytest_procsafe._scratch.files_of_test import FilesOfTest

            start_grading(self._state.config)
            self._files[test] = FilesOfTest(test, self._run)
        return self._files[test]

    @cached_property
    def _run(self) -> RunDirectory:
        from pytest_procsafe._scratch.evidence import RunDirectory

        self._name = self._name or names.run_name()
        return RunDirectory(os.path.join(self._home, self._name))

    def _run_exists(self) -> bool:
        return self._name is not None and os.access(f"{self._home}/{self._name}", os.F_OK)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._name = node.workerinput["procsafe_run"] = self._name or names.run_name()

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """A kept test_*.py is no test of the project's, and another user's cannot even be read."""
        if re.fullmatch(names.RUN_NAME, collection_path.name):
            is_in_ours = os.path.realpath(collection_path.parent) == self._home
            return is_in_ours or os.access(collection_path / "OWNER", os.F_OK) or None
        less_uid = re.sub(r"-\d+$", "", str(collection_path))
        leads_there = f"{self._state.settings.artifacts}/".startswith(f"{less_uid}/")
        return True if leads_there and not os.access(collection_path, os.R_OK) else None

    def pytest_procsafe_report_ready(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._note_failure(report)
        if report.when == "teardown":
            self._end(report.nodeid, passed=self._not_passing != report.nodeid)
            self._not_passing = None
        elif self._state.role is Role.WORKER and (files := self._files.get(report.nodeid)):
            self._state.add(_PathsAtWorker(report.nodeid, files.paths(), _may_have_secrets()))

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        """The controller does for the test what its dead worker would have done."""
        latest = {each.test: each for each in self._state.notes(_PathsAtWorker)}
        if told := latest.get(report.nodeid):
            self.files_of(report.nodeid).take_over(told.paths, told.may_have_secrets)
            self._note_failure(report)
            self._end(report.nodeid, passed=False)

    def _end(self, test: str, passed: bool) -> None:
        if files := self._files.pop(test, None):
            notes = files.end(passed, [] if passed else self._children())
            if notes or files.directory:
                self._state.add(_KeptEvidence(bool(files.directory and not passed), notes))

    def _note_failure(self, report: pytest.TestReport) -> None:
        from pytest_procsafe._session.report_data import add_remark

        self._not_passing = report.nodeid
        has_output = bool(self._children())
        has_any = has_output or report.nodeid in self._files
        if has_any and (line := self.files_of(report.nodeid).promise(has_output)):
            add_remark(report, line)

    def _children(self) -> list[Transcript]:
        from pytest_procsafe._procs.transcripts import PLUGIN_NAME

        transcripts: Any = self._state.config.pluginmanager.get_plugin(PLUGIN_NAME)
        return transcripts.in_use() if transcripts else []

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self) -> None:
        """A worker's lock ends with the worker, and another run may be about to prune."""
        with suppress(OSError):
            if self._run_exists():
                self._run.open()

    def pytest_procsafe_session_over(self) -> None:
        if self._state.role not in (Role.MAIN, Role.WORKER) or sys.platform == "win32":
            return
        # These were interrupted. Their fixtures have just been torn down, without a report.
        for test in [*self._files]:
            self._end(test, passed=False)
        if self._state.role is Role.MAIN and os.access(self._home, os.W_OK):
            from pytest_procsafe._scratch.retention import prune

            with suppress(OSError):  # a later run prunes again
                kept_any = self._run_exists() and self._run.finish()
                said = prune(self._home, self._run.path if kept_any else None)
                self._state.add(_KeptEvidence(False, said))

    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, exitstatus: int
    ) -> None:
        kept = self._state.notes(_KeptEvidence)
        lines = [line for each in kept for line in each.notes]
        # An interrupted worker sends no report that could tell of what it kept.
        interrupted = exitstatus == pytest.ExitCode.INTERRUPTED
        if (any(each.is_of_a_failure for each in kept) or interrupted) and self._run_exists():
            lines.insert(0, f"this run's evidence is in {self._run.printable_path}")
        for line in lines:
            terminalreporter.write_line(f"procsafe: {line}")

    def pytest_unconfigure(self) -> None:
        if "_run" in vars(self):
            self._run.close()


def _may_have_secrets() -> bool:
    """A test may keep one and die before its next report, so to import `keep_secret` is enough."""
    from pytest_procsafe._core.redact import kept_secrets

    return bool(kept_secrets) or "pytest_procsafe._keeper.secrets" in sys.modules
