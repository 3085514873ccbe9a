"""The `scratch` and `artifacts` fixtures, and the keeping of a failed test's files."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import names, require_posix
from pytest_procsafe._procs import CHILDREN_PLUGIN, EVIDENCE_PLUGIN
from pytest_procsafe._session.plugin import start_grading
from pytest_procsafe._session.run_state import RUN, Role, RunState

if TYPE_CHECKING:
    from pytest_procsafe._procs.output.transcript import Log
    from pytest_procsafe._scratch.directory import ScratchSupply
    from pytest_procsafe._scratch.evidence import RunDirectory
    from pytest_procsafe._scratch.files_of_test import FilesOfTest
    from pytest_procsafe._scratch.log_files import LogFiles
    from pytest_procsafe._scratch.salvage import Salvage

EVIDENCE: pytest.StashKey[EvidencePlugin] = pytest.StashKey()


class _KeptEvidence(NamedTuple):
    is_of_a_failure: bool
    notes: list[str]


def configure(config: pytest.Config) -> None:
    evidence = config.stash[EVIDENCE] = EvidencePlugin(config.stash[RUN])
    config.pluginmanager.register(evidence, EVIDENCE_PLUGIN)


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
        self._shared: dict[str, str] = {}  # each open `owned_scratch()`, and its name
        self._logs: dict[str, LogFiles] = {}  # of those, as read during this test
        self._salvage: Salvage | None = None

    def files_of(self, test: str) -> FilesOfTest:
        __tracebackhide__ = True
        if test not in self._files:
            require_posix("a scratch or artifacts directory")
            from pytest_procsafe._scratch.files_of_test import FilesOfTest

            start_grading(self._state.config)
            self._files[test] = FilesOfTest(test, self._run, self._supply)
        return self._files[test]

    @contextmanager
    def keeping_logs_of(self, directory: str, name: str) -> Iterator[None]:
        """For any test that does not pass meanwhile."""
        __tracebackhide__ = True
        start_grading(self._state.config)
        self._shared[directory] = name
        self.provide_for_death()
        may_be_wanted = True
        try:
            yield
            may_be_wanted = self._not_passing is not None
        finally:
            if may_be_wanted:  # by the end of the test it will be gone
                self._read_logs({directory: name})
            del self._shared[directory]
            self.provide_for_death()

    def _read_logs(self, directories: dict[str, str]) -> None:
        if directories:
            from pytest_procsafe._scratch import log_files

            self._logs |= log_files.read(directories)

    def provide_for_death(self, test: str | None = None) -> None:
        """Whenever there is something new to keep."""
        if self._state.role in (Role.MAIN, Role.WORKER):
            from pytest_procsafe._scratch.salvage import Salvage

            self._salvage = self._salvage or Salvage(self._state, self._run.path)
            self._salvage.update(self._files.get(test or ""), self._shared)

    @cached_property
    def _run(self) -> RunDirectory:
        from pytest_procsafe._scratch.evidence import RunDirectory

        self._name = self._name or names.run_name()
        return RunDirectory(os.path.join(self._home, self._name))

    @cached_property
    def _supply(self) -> ScratchSupply:
        from pytest_procsafe._scratch.directory import ScratchSupply

        return ScratchSupply(self._state.pid)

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

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Opens the will's descriptors now, or the first test to need them would seem to leak."""
        if session.config.option.collectonly or sys.platform == "win32":
            return
        used = {name for item in session.items for name in getattr(item, "fixturenames", ())}
        if "procs" in used or "pytest_procsafe._procs.procs" in sys.modules:
            from pytest_procsafe._procs.reporting import ChildrenPlugin

            ChildrenPlugin.of_this_session()
        elif used & {"scratch", "artifacts"} or "pytest_procsafe._scratch.scratch" in sys.modules:
            self.provide_for_death()

    def pytest_procsafe_report_ready(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._note_failure(report)
        if report.when == "teardown":
            self._end(report.nodeid, passed=self._not_passing != report.nodeid)
            self._not_passing = None
            self._logs.clear()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        """Says what the executor of the dead worker's will has kept."""
        from pytest_procsafe._core.redact import escape
        from pytest_procsafe._scratch.salvage import wait_for_executor
        from pytest_procsafe._session.report_data import add_remark

        if hasattr(vars(report).get("node"), "workeroutput"):  # it was interrupted, and lives
            return
        wait_for_executor(self._state, report.nodeid)
        if place := self._run.latest_directory(report.nodeid):
            add_remark(report, escape(f"Evidence is kept in {place}"))
            self._state.add(_KeptEvidence(True, []))

    def _end(self, test: str, passed: bool) -> None:
        if files := self._files.pop(test, None):
            if not passed:
                self._read_logs(self._shared)
            notes = files.end(passed, [] if passed else self._children(), self._logs)
            if notes or files.directory:
                self._state.add(_KeptEvidence(bool(files.directory and not passed), notes))

    def _note_failure(self, report: pytest.TestReport) -> None:
        from pytest_procsafe._session.report_data import add_remark

        self._not_passing = report.nodeid
        self._read_logs(self._shared)
        has_output = bool(self._children() or self._logs)
        has_any = has_output or report.nodeid in self._files
        if has_any and (line := self.files_of(report.nodeid).promise(has_output)):
            add_remark(report, line)

    def _children(self) -> list[Log]:
        children: Any = self._state.config.pluginmanager.get_plugin(CHILDREN_PLUGIN)
        return children.logs() if children else []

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
        if self._salvage:
            self._salvage.call_off()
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
        if self._salvage:  # there may have been no session
            self._salvage.call_off()
        if "_run" in vars(self):
            self._run.close()
        if "_supply" in vars(self):
            self._supply.close()


@pytest.fixture
def scratch(request: pytest.FixtureRequest) -> Path:
    """An empty private directory, with a path short enough for a Unix socket.

    It is removed after the test. If the test did not pass, its files are kept as evidence.
    """
    __tracebackhide__ = True
    return _directory(request, lambda files: files.scratch())


@pytest.fixture
def artifacts(request: pytest.FixtureRequest) -> Path:
    """An empty private directory whose files outlast the run, under `procsafe_artifacts`."""
    __tracebackhide__ = True
    return _directory(request, lambda files: files.artifacts())


def _directory(request: pytest.FixtureRequest, make: Callable[[FilesOfTest], str]) -> Path:
    __tracebackhide__ = True
    if request.config.stash[RUN].role is Role.TRIAL:
        return _throwaway(request)
    evidence, test = request.config.stash[EVIDENCE], request.node.nodeid
    path = make(evidence.files_of(test))
    evidence.provide_for_death(test)
    return Path(path)


def _throwaway(request: pytest.FixtureRequest) -> Path:
    """For a control's trial, which fails on purpose and leaves no evidence."""
    from pytest_procsafe._scratch.directory import ScratchDirectory

    directory = ScratchDirectory(request.node.nodeid)
    request.addfinalizer(directory.remove)
    return Path(directory.path)
