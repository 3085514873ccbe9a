"""Puts each could-not-grade on the right report. It is registered only once there is need."""

import threading
from collections.abc import Generator
from contextlib import nullcontext

import pytest

from pytest_procsafe._core import descriptors
from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.verdict import CouldNotGrade, Verdict
from pytest_procsafe._report.run_report import THE_RUN
from pytest_procsafe._session import errors, private
from pytest_procsafe._session.report_data import (
    ReportData,
    data_of,
    reason_of,
    set_could_not_grade,
    set_data,
)
from pytest_procsafe._session.run_state import Report, Role, RunState

UNGRADED = Verdict.COULD_NOT_GRADE.value  # a category in the terminal, beside pytest's

Status = tuple[str, str, tuple[str, dict[str, bool]]]


class Grader:
    """Grades each phase by what it raised, and by what was heard meanwhile, even if caught."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._quiets_threads = False

    def quiet_threads(self) -> None:
        """pytest would warn that the thread crashed, and a warning may be made a failure."""
        if self._quiets_threads:
            return
        self._quiets_threads = True
        report_crash = threading.excepthook

        def excepthook(crash: threading.ExceptHookArgs) -> None:
            if not isinstance(crash.exc_value, CouldNotGrade):
                report_crash(crash)

        threading.excepthook = excepthook

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        run = self._run
        with descriptors.room() if run.heard or call.excinfo else nullcontext():
            if run.heard or call.excinfo:
                self._grade(item, report, call.excinfo.value if call.excinfo else None)
            if run.role is not Role.TRIAL:
                run.config.hook.pytest_procsafe_report_ready(item=item, report=report)
            self._redact_reason(report)
        return report

    def _redact_reason(self, report: Report) -> None:
        if report.outcome != "passed" and self._run.was_asked_for:
            set_data(report, data_of(report)._replace(reason=reason_of(report)))

    def _grade(
        self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None
    ) -> None:
        raised = errors.reasons_in(error)
        if private.is_within_the_call_of(item):  # a subtest: what was heard stays, for its test
            if raised:
                set_could_not_grade(report, "\n".join(raised))
            return
        was_heard = any(each is error for each in self._run.heard)
        may_hold_ours = isinstance(error, BaseExceptionGroup) and self._run.heard
        reasons, places = self._take(raised)
        if error is not None and not raised and self._is_set_up_error(item, report, error):
            summary = f"set-up failed: {type(error).__name__}: {getattr(error, 'argname', error)}"
            if not report.failed:  # xfail speaks of the test, and the test never ran
                set_could_not_grade(report, summary)
            reason = printable(f"{summary}\n{reasons}".strip())
            set_data(report, ReportData(Verdict.COULD_NOT_GRADE, reason))
        elif error is not None and not raised and report.failed:
            if was_heard and not errors.users_line(error):  # pytest would offer the hidden frames
                report.longrepr = printable(str(error))
                set_data(report, ReportData(Verdict.FAIL, report.longrepr))
            elif was_heard or may_hold_ours or self._run.was_asked_for:
                set_data(report, ReportData(Verdict.FAIL))
            if reasons:
                report.sections.append(("Also could-not-grade", printable(reasons)))
        elif reasons:
            set_could_not_grade(report, reasons, places)

    def _take(self, raised: list[str]) -> tuple[str, str]:
        """All reasons so far as one text, and where they came from."""
        heard, self._run.heard = self._run.heard, []
        ungraded = [error for error in heard if isinstance(error, CouldNotGrade)]
        reasons = dict.fromkeys([*(error.reason for error in ungraded), *raised])
        root = f"{self._run.config.rootpath}/"
        places = dict.fromkeys(errors.users_line(error).removeprefix(root) for error in ungraded)
        details = "".join(f"\n  at {place}" for place in places if place)
        return "\n".join(reason or "no reason given" for reason in reasons), details

    def _is_set_up_error(
        self, item: pytest.Item, report: pytest.TestReport, error: BaseException
    ) -> bool:
        if report.when != "setup" or not self._run.is_guarded:
            return False
        if isinstance(error, (pytest.skip.Exception, pytest.xfail.Exception)):
            return False
        if report.failed:  # a parametrized fixture is torn down in the next test's set-up
            return not private.raised_in_a_teardown(error)
        declared = any("raises" in mark.kwargs for mark in item.iter_markers("xfail"))
        return hasattr(report, "wasxfail") and not declared

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Report) -> Status | None:
        if report.outcome != "failed":
            return None
        data = data_of(report)
        if data.verdict is Verdict.COULD_NOT_GRADE:
            return UNGRADED, "?", (UNGRADED.upper(), {"yellow": True})
        if data.is_leak:
            return "failed", "L", ("LEAK", {"red": True})
        if data.verdict is Verdict.FAIL and report.when != "call":
            return "error", "F", ("FAILED", {"red": True})  # so that its section names the phase
        return None

    def grade_collection(self, report: pytest.CollectReport) -> None:
        reasons, places = self._take([])
        if reasons:
            # With its name, for xdist drops a report whose text it has seen.
            set_could_not_grade(report, reasons, f"{places}\n  in {report.nodeid}")
            report.result = []
        self._redact_reason(report)

    @pytest.hookimpl(trylast=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and data_of(report).verdict is not None:
            private.session_of(self._run.config).testsfailed -= 1  # or no other module would run

    def blame_the_run(self) -> None:
        """For what was heard outside any test or module."""
        reasons, places = self._take([])
        if reasons:
            self._run.add_finding(THE_RUN, Verdict.COULD_NOT_GRADE, reasons + places)

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """One raised in a hook is no fault of pytest's."""
        if reasons := errors.reasons_in(excinfo.value):
            self.blame_the_run()
            pytest.exit(f"could-not-grade: {printable(reasons[0])}", self._run.report.exit_code())
