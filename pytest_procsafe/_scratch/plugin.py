"""Keeps the files of tests that did not pass, and says where."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import require_posix
from pytest_procsafe._session import settings
from pytest_procsafe._session.results import results

if TYPE_CHECKING:
    from pytest_procsafe._files.owned import Owned
    from pytest_procsafe._scratch.attempt import Attempt, Transcripts
    from pytest_procsafe._scratch.evidence import Run

EVIDENCE: pytest.StashKey[Evidence] = pytest.StashKey()
_SETTING = "procsafe_artifacts"
# If nothing has imported it, no child was started.
_OUTPUT = "pytest_procsafe._procs.output"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        _SETTING,
        "where evidence is kept, relative to the rootdir (default: .procsafe/artifacts)",
        default=".procsafe/artifacts",
    )


def pytest_configure(config: pytest.Config) -> None:
    named = settings.read(config, _SETTING)
    if not isinstance(named, str) or not named or "\0" in named:
        settings.refuse(_SETTING, "the path of a directory", named)
    home = os.path.realpath(os.path.join(config.rootpath, os.path.expanduser(named)))
    evidence = config.stash[EVIDENCE] = Evidence(config, home)
    config.pluginmanager.register(evidence, "procsafe-evidence")


class Evidence:
    """Under xdist the workers keep the files, and the controller finishes the run and prunes."""

    def __init__(self, config: pytest.Config, home: str) -> None:
        workerinput = getattr(config, "workerinput", None)
        self._results = results(config)
        self.home = home
        self._name: str | None = (workerinput or {}).get("procsafe_run")
        self._is_worker = workerinput is not None
        self._pid = os.getpid()
        self._spares: list[Owned] = []
        self._run: Run | None = None
        self._attempts: dict[str, Attempt] = {}
        self._paths_at_worker: dict[object, list[str | None] | None] = {}
        self._not_passing: str | None = None
        self._any_failure_kept = False
        self._notes: list[str] = []

    def attempt_at(self, test: str) -> Attempt:
        __tracebackhide__ = True
        if test not in self._attempts:
            require_posix("a scratch or artifacts directory")
            from pytest_procsafe._scratch.attempt import Attempt

            # A process forked to run one test never gets to the session's end.
            spares = self._spares if self._pid == os.getpid() else None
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
            self._end_attempt(report)
        elif self._is_worker and (attempt := self._attempts.get(report.nodeid)):
            vars(report)["procsafe_paths"] = attempt.paths()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        """The controller does for the test what its dead worker would have done."""
        if paths := self._paths_at_worker.pop(vars(report)["node"], None):
            self.attempt_at(report.nodeid).take_over(paths)
            self._note_failure(report)
            self._end_attempt(report)

    def _end_attempt(self, report: pytest.TestReport) -> None:
        passed, self._not_passing = self._not_passing != report.nodeid, None
        if attempt := self._attempts.pop(report.nodeid, None):
            notes = attempt.end(passed, [] if passed else _transcripts())
            if notes or attempt.directory:
                kept = bool(attempt.directory and not passed)
                vars(report)["procsafe_evidence"] = {"failure_kept": kept, "notes": notes}

    def _note_failure(self, report: pytest.TestReport) -> None:
        if self._results.silent:
            return
        self._not_passing = report.nodeid
        output = sys.modules.get(_OUTPUT)
        has_output = bool(output and (output.running or output.finished))
        if has_output or report.nodeid in self._attempts:
            _say(report, self.attempt_at(report.nodeid).promise(has_output))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A subtest's report comes only this way, and its test's own may well pass.
        if report.failed and hasattr(report, "context"):
            self._note_failure(report)
        if worker := vars(report).get("node"):
            self._paths_at_worker[worker] = vars(report).get("procsafe_paths")
        if (said := vars(report).get("procsafe_evidence")) and not self._is_worker:
            self._any_failure_kept |= said["failure_kept"]
            self._notes += said["notes"]
            # A worker's lock ends with the worker, and another run may be about to prune.
            with suppress(OSError):
                if self._run_exists():
                    self._this_run().open()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if self._results.silent or self._pid != os.getpid():
            return
        # These were interrupted. Their fixtures have just been torn down, without a report.
        while self._attempts:
            attempt = self._attempts.popitem()[1]
            self._notes += attempt.end(False, _transcripts())
            self._any_failure_kept |= attempt.directory is not None
        for spare in self._spares:
            with suppress(OSError):
                spare.remove()
        if not self._is_worker and os.access(self.home, os.W_OK):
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
        lines = self._notes
        # An interrupted worker sends no report that could tell of what it kept.
        interrupted = exitstatus == pytest.ExitCode.INTERRUPTED and self._name is not None
        if (self._any_failure_kept or interrupted) and self._run_exists():
            lines = [_escape(f"this run's evidence is in {self._run_path()}"), *lines]
        for line in lines:
            terminalreporter.write_line(f"procsafe: {line}")

    def pytest_unconfigure(self) -> None:
        if self._run:
            self._run.close()


def _transcripts() -> Transcripts:
    output = sys.modules.get(_OUTPUT)
    return output.transcripts() if output else []


def _escape(text: str) -> str:
    from pytest_procsafe._core.redact import escape

    return escape(text)


def _say(report: pytest.TestReport, line: str | None) -> None:
    """In the message itself where possible: --show-capture hides a report's sections."""
    if line is None:
        return
    vars(report)["procsafe_evidence_line"] = line  # a leak's message is printed from its parts
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section("procsafe", line)
    else:
        report.longrepr = f"{report.longrepr}\n\n{line}"
