"""Enters pytest's reports and its exit status in the run's result."""

import pytest

from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report.run_report import THE_RUN, GradedTest
from pytest_procsafe._session import private
from pytest_procsafe._session.report_data import data_of, reason_of, verdict_of
from pytest_procsafe._session.run_state import Report, RunState

_EXIT = pytest.ExitCode
_ONLY_LIST = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")


class Results:
    """Keeps `run.report` up to date with pytest, and pytest's exit status with `run.report`."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._entered = 0  # of `run.logged`
        self._failed = 0  # as pytest counts them
        self._any_passed = False
        self._subtests: dict[str, list[Report]] = {}  # until their test's own report has come
        self._status: int | None = None  # as we last left it

    def catch_up(self) -> None:
        logged, lists_passes = self._run.logged, self._run.files.any
        for report in logged[self._entered :]:
            if report.outcome == "passed":
                self._any_passed |= report.when == "call"
                if report.when != "call" or not (lists_passes or self._subtests):
                    continue
            is_forgiven = report.when == "collect" and data_of(report).verdict is not None
            self._failed += report.failed and not is_forgiven
            if private.is_subtest(report):
                self._subtests.setdefault(report.nodeid, []).append(report)
                continue
            subtests = self._subtests.pop(report.nodeid, [])
            if verdict_of(report) is not None or report.skipped:  # else it will be run again
                for each in (*subtests, report):
                    verdict = verdict_of(each)
                    reason = None if verdict is Verdict.PASS else reason_of(each)
                    self._run.add(GradedTest(each.nodeid, verdict, reason))
        self._entered = len(logged)

    def settle(self, session: pytest.Session) -> None:
        """Also a second time, for a plugin may change the status after the summary."""
        report = self._run.report
        self.catch_up()
        if self._status is None:
            status = self._unexplained(session)
            report.end_with(status, self._reason_for(status))
            if report.exit_code() == _EXIT.OK:
                self._check_something_was_measured()
        elif session.exitstatus != self._status:
            report.end_with(int(session.exitstatus))
        session.exitstatus = self._status = report.exit_code()

    def _unexplained(self, session: pytest.Session) -> int:
        """The exit status, unless it only follows from verdicts that the result has too."""
        status, ours = int(session.exitstatus), self._run.report.exit_code()
        if status == _EXIT.INTERRUPTED and ours and private.stopped_for_failures(session):
            return 0
        if status == _EXIT.TESTS_FAILED:
            by_reports = session.testsfailed or session.shouldfail
            return 0 if by_reports and session.testsfailed <= self._failed else status
        is_ours = status == ours and self._run.interruption is None
        return 0 if is_ours or (status == _EXIT.NO_TESTS_COLLECTED and ours) else status

    def _reason_for(self, status: int) -> str:
        if isinstance(ending := self._run.interruption, pytest.exit.Exception):
            return printable(f"pytest.exit(): {ending.msg}")
        if ending is not None:
            return "it was interrupted"
        return "no test was collected" if status == _EXIT.NO_TESTS_COLLECTED else ""

    def _check_something_was_measured(self) -> None:
        run = self._run
        verdicts = {each.verdict for each in run.report.tests.values()}
        if run.interruption is not None and run.was_asked_for:
            run.add_finding(THE_RUN, Verdict.COULD_NOT_GRADE, "pytest.exit() ended it early")
        elif not (verdicts or self._any_passed) or any(
            map(vars(run.config.option).get, _ONLY_LIST)
        ):
            run.report.only_listed = True
        elif verdicts == {None} and not self._any_passed and run.is_guarded:
            run.add_finding(THE_RUN, Verdict.COULD_NOT_GRADE, "every test was skipped")

    def any_is_ours(self) -> bool:
        return any(data_of(each).verdict is not None for each in self._run.logged)

    def regrade_junit(self, ids: list[str]) -> None:
        from pytest_procsafe._report import junit, leak_text, outputs

        run = self._run
        assert run.files.junit
        missing = dict.fromkeys(tests_to_present(run), "")
        told = {each.nodeid for each in run.logged if data_of(each).is_leak}
        for leak in run.report.leaks:
            if leak.failed_test and leak.failed_test not in told:
                missing[leak.failed_test] += leak_text.render(leak)
        with outputs.failure_noted_in(run.report, run.files.junit):
            junit.regrade(run.files.junit, run.report, ids, missing)

    def publish(self, session: pytest.Session | None) -> None:
        """With no session, a conftest.py has given up before there was one."""
        run = self._run
        if session:
            self.settle(session)
        if run.files.any or run.untold:
            from pytest_procsafe._report import outputs

            outputs.publish(run.report, run.files, run.untold)
            if session:
                self.settle(session)  # a file that could not be written is a finding


def tests_to_present(run: RunState) -> dict[str, Verdict]:
    """Those that did not pass, and whose verdict must replace pytest's word for the phase."""
    graded = {each.nodeid for each in run.logged if data_of(each).verdict is not None}
    return {
        test: verdict
        for test, verdict, _ in run.report.tests.values()
        if verdict is Verdict.FAIL or verdict is Verdict.COULD_NOT_GRADE
        if run.was_asked_for or test in graded
    }
