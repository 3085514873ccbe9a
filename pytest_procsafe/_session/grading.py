"""Hears of each could-not-grade as it is raised, and puts it on the right report."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Generator

import pytest

from pytest_procsafe._core import verdict
from pytest_procsafe._core.verdict import CouldNotGrade, Verdict
from pytest_procsafe._session import errors, private
from pytest_procsafe._session.results import printable, reason_of, results, set_could_not_grade

_KEY = pytest.StashKey["Recorder"]()


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    listening = recorder(early_config)
    try:
        yield
    except Exception as error:
        if not errors.reasons_in(error.__cause__):
            raise
        listening.conftest_gave_up = True


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    listening = recorder(config)
    return listening.give_up_before_the_session() if listening.conftest_gave_up else None


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(recorder(config), "procsafe-verdicts")


def recorder(config: pytest.Config) -> Recorder:
    if _KEY not in config.stash:
        made = config.stash[_KEY] = Recorder(config)
        verdict.listeners.append(made.record)
        config.add_cleanup(lambda: verdict.listeners.remove(made.record))
    return config.stash[_KEY]


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results = results(config)
        self._heard: list[CouldNotGrade] = []
        # Called with each report, once could-not-grade has had its say.
        self.amendments: list[Callable[[pytest.Item, pytest.TestReport], None]] = []
        self.conftest_gave_up = False
        self._in_call = False
        self._quiets_threads = False
        self._results.last_steps.append(self._blame_the_run)

    def record(self, error: CouldNotGrade) -> None:
        self._heard.append(error)
        if threading.current_thread() is not threading.main_thread() and not self._quiets_threads:
            self._quiet_threads()

    def _quiet_threads(self) -> None:
        """pytest would warn that the thread crashed, and a warning may be made a failure."""
        self._quiets_threads = True
        report_crash = threading.excepthook

        def excepthook(crash: threading.ExceptHookArgs) -> None:
            if not isinstance(crash.exc_value, CouldNotGrade):
                report_crash(crash)

        threading.excepthook = excepthook

    def _take(self, raised: list[str]) -> tuple[str, str]:
        """All reasons so far as one text, and where they came from."""
        heard, self._heard = self._heard, []
        reasons = dict.fromkeys([*(error.reason for error in heard), *raised])
        root = f"{self._config.rootpath}/"
        places = dict.fromkeys(errors.users_line(error).removeprefix(root) for error in heard)
        details = "".join(f"\n  at {place}" for place in places if place)
        return "\n".join(reason or "no reason given" for reason in reasons), details

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        __tracebackhide__ = True
        self._in_call = True
        try:
            return (yield)
        finally:
            self._in_call = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._heard or call.excinfo:
            self._grade(item, report, call.excinfo.value if call.excinfo else None)
        for amend in self.amendments:
            amend(item, report)
        if report.outcome != "passed" and self._results.report_path:
            # Here, for xdist's controller does not know this process's secrets.
            vars(report)["procsafe_summary"] = printable(reason_of(report))
        if not self._results.silent and not self._in_call:
            self._config.hook.pytest_procsafe_report_ready(item=item, report=report)
        return report

    def _grade(
        self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None
    ) -> None:
        raised = errors.reasons_in(error)
        if self._in_call:  # a subtest: what was heard stays, for the test itself
            if raised:
                set_could_not_grade(report, "\n".join(raised))
        elif error is not None and not raised and self._is_set_up_error(item, report, error):
            summary = f"set-up failed: {type(error).__name__}: {getattr(error, 'argname', error)}"
            if not report.failed:  # xfail speaks of the test, and the test never ran
                set_could_not_grade(report, summary)
            vars(report)["procsafe_reason"] = printable(f"{summary}\n{self._take([])[0]}".strip())
        elif report.failed and error is not None and not raised:
            if self._heard:
                report.sections.append(("Also could-not-grade", printable(self._take([])[0])))
        elif raised or self._heard:
            set_could_not_grade(report, *self._take(raised))

    def _is_set_up_error(
        self, item: pytest.Item, report: pytest.TestReport, error: BaseException
    ) -> bool:
        if report.when != "setup" or not self._results.guarded:
            return False
        if isinstance(error, (pytest.skip.Exception, pytest.xfail.Exception)):
            return False
        if report.failed:  # a parametrized fixture is torn down in the next test's set-up
            return not private.raised_in_a_teardown(error)
        declared = any("raises" in mark.kwargs for mark in item.iter_markers("xfail"))
        return hasattr(report, "wasxfail") and not declared

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self._blame_the_run()
        report = yield
        if self._heard:
            set_could_not_grade(report, *self._take([]))
            report.result = []
        return report

    def _blame_the_run(self) -> None:
        if self._heard:
            self._results.add_finding("the run", Verdict.COULD_NOT_GRADE, "".join(self._take([])))

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """One raised in a hook is no fault of pytest's."""
        if reasons := errors.reasons_in(excinfo.value):
            self._blame_the_run()
            pytest.exit(f"could-not-grade: {printable(reasons[0])}", self._results.exit_code)

    def give_up_before_the_session(self) -> int:
        """For a conftest.py that says at module level that nothing can be graded."""
        self._blame_the_run()
        for finding in self._results.findings:
            print(f"procsafe: could-not-grade: {finding.text}", file=sys.stderr)
        self._results.write_report(Verdict.COULD_NOT_GRADE)
        return self._results.exit_code
