"""Tallies the run's verdicts, and turns them into its exit code and its reports."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any

import pytest

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report import run_report as report_file
from pytest_procsafe._report.run_report import Finding
from pytest_procsafe._session import errors, hookspecs, settings

Report = pytest.TestReport | pytest.CollectReport

_KEY = pytest.StashKey["Results"]()
_UNFINISHED = Finding("the run", Verdict.COULD_NOT_GRADE, "the run did not finish")
_EXIT = pytest.ExitCode


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("procsafe").addoption(
        "--procsafe-report", metavar="FILE", help="Write the verdicts and leaks to FILE, as JSON."
    )
    parser.addini(
        "procsafe_could_not_grade_exit",
        "The exit code when something could not be graded and nothing failed (default: 2).",
        type="int",
        default=2,
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    results(early_config)  # before a conftest.py can crash and leave an earlier run's report


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(results(config), "procsafe-results")


def results(config: pytest.Config) -> Results:
    if _KEY not in config.stash:
        config.stash[_KEY] = Results(config)
    return config.stash[_KEY]


def verdict_of(report: Report) -> Verdict | None:
    """Of one phase. None for a skip, and for an attempt that another plugin will repeat."""
    if report.failed:
        return Verdict.COULD_NOT_GRADE if hasattr(report, "procsafe_reason") else Verdict.FAIL
    if report.passed:
        return Verdict.PASS
    # An xfail that ran did as it was declared to.
    ran = report.skipped and not getattr(report, "wasxfail", "[NOTRUN]").startswith("[NOTRUN]")
    return Verdict.PASS if ran else None


def set_could_not_grade(report: Report, reason: str, details: str = "") -> None:
    set_failed(report, f"could-not-grade: {printable(reason)}\n{printable(details)}".rstrip())
    vars(report)["procsafe_reason"] = printable(reason)


def set_failed(report: Report, text: str) -> None:
    report.outcome = "failed"
    vars(report).pop("procsafe_summary", None)
    report.longrepr = text
    vars(report).pop("wasxfail", None)  # with it, pytest would not count the failure


def printable(text: str) -> str:
    """Also safe for xdist, which a lone surrogate crashes."""
    from pytest_procsafe._core import redact

    return redact.escape(redact.redact(text, redact.secrets_of()), keep="\n")


def reason_of(report: Report) -> str:
    if summary := getattr(report, "procsafe_summary", None):
        return str(summary)
    crash = getattr(report.longrepr, "reprcrash", None)
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    text = getattr(report, "procsafe_reason", None) or getattr(crash, "message", None)
    return text or str(report.longrepr).strip().partition("\n")[0]


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session_pid = 0
        self.guarded = False
        self.silent = False  # in a control's trial, where nothing is to be kept
        self.exited_could_not_grade = False
        self.findings: list[Finding] = []
        self.shown: set[Finding] = set()
        self.sections: dict[str, Any] = {}
        # Taken last first, when the session has finished in any way, and before it is graded.
        self.last_steps: list[Callable[[], None]] = []
        self._interrupted = False
        self._amends_junit = False
        self._counts: Counter[Verdict | None] = Counter()
        self._not_really_failed = 0  # of those that pytest counts as failed
        self._rows: dict[str, tuple[Verdict | None, str | None]] = {}
        self._session: pytest.Session | None = None
        self.report_path: str | None = None
        self._start_report(vars(config.known_args_namespace).get("procsafe_report"))
        self.exit_code: int = settings.read(config, "procsafe_could_not_grade_exit")
        if not 2 <= self.exit_code <= 255:
            settings.refuse("procsafe_could_not_grade_exit", "from 2 to 255", self.exit_code)

    def _start_report(self, name: str | None) -> None:
        if name and not self.report_path:
            self.report_path = str(self._config.invocation_params.dir / os.path.expanduser(name))
            try:
                sections = {"findings": [_UNFINISHED.row()]}
                report_file.write(self.report_path, Verdict.COULD_NOT_GRADE, sections)
            except OSError as error:
                raise pytest.UsageError(f"--procsafe-report: {error}") from None

    @property
    def junit_path(self) -> str | None:
        name = self._config.getoption("xmlpath", None)
        if not name or hasattr(self._config, "workerinput"):
            return None
        return str(
            self._config.invocation_params.dir / os.path.expanduser(os.path.expandvars(name))
        )

    def add_finding(self, title: str, verdict: Verdict, text: str, shown: bool = False) -> None:
        """`shown`: the caller prints it in the terminal itself."""
        finding = Finding(printable(title), verdict, printable(text))
        if finding not in self.findings:  # each xdist worker may find the same
            self.findings.append(finding)
        if shown:
            self.shown.add(finding)

    def grade(self, test: str, verdict: Verdict | None, reason: str | None) -> None:
        """Enter a verdict in the test's row, which never improves."""
        if self.report_path:
            before = self._rows.get(test, (None, None))[0]
            if before is None or (verdict is not None and Verdict.worst(before, verdict) != before):
                self._rows[test] = verdict, reason

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session, self._session_pid = session, os.getpid()
        self._start_report(self._config.getoption("procsafe_report"))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: Report) -> None:
        if report.outcome == "passed" and report.when != "call":
            return
        verdict = verdict_of(report)
        if verdict is not None or report.skipped:
            self._counts[verdict] += 1
            self.grade(
                report.nodeid, verdict, None if verdict is Verdict.PASS else reason_of(report)
            )
        if verdict is Verdict.COULD_NOT_GRADE:
            self._not_really_failed += 1
        if report.failed and (verdict is Verdict.COULD_NOT_GRADE or report.when == "teardown"):
            self._amends_junit = True

    @pytest.hookimpl(trylast=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.failed:
            self.pytest_runtest_logreport(report)
            return
        self.grade(report.nodeid, Verdict.COULD_NOT_GRADE, reason_of(report))
        if hasattr(report, "procsafe_reason") and self._session:
            self._counts[Verdict.COULD_NOT_GRADE] += 1
            self._session.testsfailed -= 1  # or pytest would not run the other modules
        elif self.guarded:
            self._counts[Verdict.COULD_NOT_GRADE] += 1
            self._not_really_failed += 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for title, verdict, text in getattr(node, "workeroutput", {}).pop("procsafe_findings", []):
            self.add_finding(title, Verdict(verdict), text)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """After every plain implementation, and before the terminal's summary."""
        try:
            yield
        except BaseException as error:  # from the teardown of a session that stopped early
            if not errors.reasons_in(error):
                self.add_finding("the run", Verdict.FAIL, f"its last teardown raised {error!r}")
                raise
        finally:
            for step in reversed(self.last_steps):
                step()
        if hasattr(self._config, "workerinput"):
            rows = [tuple(finding.row().values()) for finding in self.findings]
            vars(self._config)["workeroutput"]["procsafe_findings"] = rows
            return
        if self.guarded and session.exitstatus == _EXIT.OK and (why := self._unmeasured(session)):
            self.add_finding("the run", Verdict.COULD_NOT_GRADE, why)
        self._settle_exit_code(session)
        if self.junit_path and (self.findings or self._amends_junit):
            from pytest_procsafe._report import junit

            self._write(self.junit_path, lambda path: junit.amend(path, self.findings))

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True

    def _unmeasured(self, session: pytest.Session) -> str | None:
        """Why a run that would exit 0 is no pass."""
        only_lists = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
        if not session.testscollected or any(map(self._config.getoption, only_lists)):
            return None
        if self._interrupted:
            return "pytest.exit() ended it early"
        return "every test was skipped" if set(self._counts) == {None} else None

    def _verdict(self) -> Verdict:
        verdicts = [*self._counts, *(finding.verdict for finding in self.findings)]
        return Verdict.worst(Verdict.PASS, *(each for each in verdicts if each is not None))

    def _settle_exit_code(self, session: pytest.Session) -> None:
        status, verdict = session.exitstatus, self._verdict()
        distributor = self._config.pluginmanager.get_plugin("dsession")
        if (
            status == _EXIT.INTERRUPTED
            and str(getattr(distributor, "shouldstop", "")).startswith("stopping after")
            and (self.guarded or Verdict.COULD_NOT_GRADE in self._counts)
        ):
            status = _EXIT.TESTS_FAILED  # xdist calls --maxfail an interruption
        # Another plugin, such as a coverage threshold, may have failed the run with no report.
        others_failed = status == _EXIT.TESTS_FAILED and (
            session.testsfailed > self._not_really_failed
            or not (session.testsfailed or session.shouldfail)
        )
        if verdict is Verdict.PASS or status not in (0, 1, _EXIT.NO_TESTS_COLLECTED):
            return
        if verdict is Verdict.FAIL or others_failed:
            session.exitstatus = _EXIT.TESTS_FAILED
        else:
            session.exitstatus = self.exit_code
            self.exited_could_not_grade = True

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        """Only now is the exit code final."""
        if self._session is None or os.getpid() != self._session_pid:
            return
        verdict, status = self._verdict(), self._session.exitstatus
        if status in (_EXIT.TESTS_FAILED, 6):  # 6: too many warnings
            verdict = Verdict.FAIL
        elif status != _EXIT.OK or not self._counts:
            verdict = Verdict.worst(verdict, Verdict.COULD_NOT_GRADE)
        self.write_report(verdict)

    def write_report(self, verdict: Verdict) -> None:
        if self.report_path and not hasattr(self._config, "workerinput"):
            self._write(
                self.report_path, lambda path: report_file.write(path, verdict, self._content())
            )

    def _content(self) -> dict[str, Any]:
        tests = [
            {"id": test, "verdict": None if verdict is None else verdict.value, "reason": reason}
            for test, (verdict, text) in sorted(self._rows.items())
            for reason in [text and printable(text)]
        ]
        return {**self.sections, "tests": tests, "findings": [each.row() for each in self.findings]}

    def _write(self, path: str, write: Callable[[str], None]) -> None:
        try:
            write(path)
        except Exception as error:
            print(f"procsafe: could-not-grade: cannot write {path}: {error}", file=sys.stderr)
            if self._session and self._session.exitstatus == _EXIT.OK:
                self._session.exitstatus = self.exit_code
