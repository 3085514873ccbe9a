"""Hears of each could-not-grade as it is raised, and puts it on the right report."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Generator, Sequence

import pytest

from pytest_procsafe import verdict
from pytest_procsafe.plugin import private
from pytest_procsafe.plugin.results import printable, results, set_could_not_grade
from pytest_procsafe.verdict import CouldNotGrade, Verdict

_KEY = pytest.StashKey["Recorder"]()
_NOT_THE_USERS = ("pytest_procsafe", "_pytest", "pluggy", "contextlib")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    recorder(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(recorder(config), "procsafe-verdicts")


def recorder(config: pytest.Config) -> Recorder:
    if _KEY not in config.stash:
        made = config.stash[_KEY] = Recorder(config)
        verdict.listeners.append(made.record)
        config.add_cleanup(lambda: verdict.listeners.remove(made.record))
    return config.stash[_KEY]


def _reasons_in(error: BaseException | None) -> list[str]:
    """Empty unless could-not-grade is all that `error` amounts to."""
    if isinstance(error, CouldNotGrade):
        return [error.reason]
    reasons = [_reasons_in(each) for each in _wrapped_in(error)]
    return [reason for each in reasons for reason in each] if all(reasons) else []


def _wrapped_in(error: BaseException | None) -> Sequence[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions
    doctest = sys.modules.get("doctest")
    if doctest and isinstance(error, doctest.UnexpectedException):
        return [error.exc_info[1]]
    return private.doctest_failures(error)


def _where(error: CouldNotGrade) -> str:
    """The user's innermost line."""
    where = ""
    step = error.__traceback__
    while step:
        package = step.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _NOT_THE_USERS and not step.tb_frame.f_locals.get("__tracebackhide__"):
            where = f"{step.tb_frame.f_code.co_filename}:{step.tb_lineno}"
        step = step.tb_next
    return where


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results = results(config)
        self._heard: list[CouldNotGrade] = []
        # Called with each report, once could-not-grade has had its say.
        self.amendments: list[Callable[[pytest.Item, pytest.TestReport], None]] = []
        self._in_call = False
        self._quiets_threads = False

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
        places = dict.fromkeys(_where(error).removeprefix(root) for error in heard)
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
            self._grade(report, call.excinfo.value if call.excinfo else None)
        for amend in self.amendments:
            amend(item, report)
        if not self._results.silent and not self._in_call:
            self._config.hook.pytest_procsafe_report_ready(item=item, report=report)
        return report

    def _grade(self, report: pytest.TestReport, error: BaseException | None) -> None:
        raised = _reasons_in(error)
        if self._in_call:  # a subtest: what was heard stays, for the test itself
            if raised:
                set_could_not_grade(report, "\n".join(raised))
        elif report.failed and error is not None and not raised:
            if self._heard:
                report.sections.append(("Also could-not-grade", printable(self._take([])[0])))
            if report.when == "setup" and self._results.guarded:
                summary = f"{type(error).__name__}: {getattr(error, 'argname', None) or error}"
                vars(report)["procsafe_reason"] = printable(f"set-up failed: {summary}")
        elif raised or self._heard:
            set_could_not_grade(report, *self._take(raised))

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

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._blame_the_run()
