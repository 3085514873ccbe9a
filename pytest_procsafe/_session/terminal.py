"""Shows the run's result in the terminal: our letters, our sections, and the counts."""

from collections import Counter
from collections.abc import Callable, Generator

import pytest

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session import private
from pytest_procsafe._session.grading import UNGRADED
from pytest_procsafe._session.report_data import data_of, reason_of, verdict_of
from pytest_procsafe._session.results import tests_to_present
from pytest_procsafe._session.run_state import Report, RunState

_OUTCOMES = ("passed", "xfailed", "xpassed", "skipped", "failed", "error", UNGRADED)


def show(run: RunState) -> None:
    """To be called just before pytest's summary."""
    terminal = run.config.pluginmanager.get_plugin("terminalreporter")
    if terminal and terminal.no_summary:
        Terminal(run).stand_in_for_the_summary(terminal)
    elif terminal:
        run.config.pluginmanager.register(Terminal(run), "procsafe-terminal")


class Terminal:
    """pytest counts phases. We count each test that did not pass once, under its verdict."""

    def __init__(self, run: RunState) -> None:
        self._run = run

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_around(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None]:
        """Around pytest's own sections, which must not print what we print."""
        terminal = terminalreporter
        _drop(terminal, lambda each: data_of(each).is_leak or _is_ungraded_by_us(each))
        try:
            return (yield)
        finally:
            self._end_short_summary(terminal)
            self._count_findings(terminal)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        self._explain(terminalreporter)
        self._count_tests(terminalreporter)

    def stand_in_for_the_summary(self, terminal: pytest.TerminalReporter) -> None:
        """Under --no-summary, which is about pytest's own sections."""
        terminal.line("")
        self._explain(terminal)
        self._count_tests(terminal)
        self._count_findings(terminal)

    def _explain(self, terminal: pytest.TerminalReporter) -> None:
        run = self._run
        ungraded = [each for each in run.logged if _is_ungraded_by_us(each)]
        for title, verdict, text, shown in run.report.findings:
            if verdict is Verdict.COULD_NOT_GRADE:
                ungraded.append(_stand_in(title, text))
            elif not shown:
                terminal.write_sep("_", title, red=True, bold=True)
                terminal.write_line(text)
        if ungraded and run.config.option.tbstyle != "no":
            _explain_ungraded(terminal, ungraded)
        run.config.hook.pytest_procsafe_summary(terminal=terminal)
        run.untold.clear()

    def _count_tests(self, terminal: pytest.TerminalReporter) -> None:
        verdicts = tests_to_present(self._run)
        telling: dict[str, Report] = {}
        for report in self._run.logged:
            is_its_own = report.failed and not private.is_subtest(report)
            if is_its_own and verdict_of(report) is verdicts.get(report.nodeid):
                telling.setdefault(report.nodeid, report)
        _drop(terminal, lambda each: each.nodeid in verdicts and not private.is_subtest(each))
        for test, verdict in verdicts.items():
            report = telling.get(test) or _stand_in(test, self._run.report.tests[test].reason)
            _count(terminal, verdict, report)

    def _count_findings(self, terminal: pytest.TerminalReporter) -> None:
        """After pytest's short summary, which lists subtests, and would take titles for paths."""
        _drop(terminal, lambda each: each.failed and private.is_subtest(each))
        for finding in self._run.report.findings:
            _count(terminal, finding.verdict, _stand_in(finding.title, finding.text))
        private.recolour(terminal)

    def _end_short_summary(self, terminal: pytest.TerminalReporter) -> None:
        lines = [
            (Verdict.COULD_NOT_GRADE, report.nodeid, reason_of(report))
            for report in terminal.stats.get(UNGRADED, [])
        ]
        lines += [(each.verdict, each.title, each.text) for each in self._run.report.findings]
        if not lines or not terminal.reportchars:
            return
        if not any(terminal.stats.get(category) for category in ("failed", "error")):
            terminal.write_sep("=", "short test summary info", cyan=True, bold=True)
        for verdict, title, reason in sorted(lines, key=lambda line: line[0] is not Verdict.FAIL):
            failed = verdict is Verdict.FAIL
            terminal.write("FAILED" if failed else UNGRADED.upper(), red=failed, yellow=not failed)
            first_line = reason.partition("\n")[0]
            terminal.line(f" {title} - {first_line}")


def _is_ungraded_by_us(report: Report) -> bool:
    return report.failed and data_of(report).verdict is Verdict.COULD_NOT_GRADE


def _stand_in(title: str, text: str | None) -> pytest.TestReport:
    return pytest.TestReport(title, (title, None, title), {}, "failed", text, "call")


def _count(terminal: pytest.TerminalReporter, verdict: Verdict, report: Report) -> None:
    terminal.stats.setdefault("failed" if verdict is Verdict.FAIL else UNGRADED, []).append(report)


def _drop(terminal: pytest.TerminalReporter, unwanted: Callable[[Report], bool]) -> None:
    for category in _OUTCOMES:
        if kept := [each for each in terminal.stats.get(category, []) if not unwanted(each)]:
            terminal.stats[category] = kept
        else:
            terminal.stats.pop(category, None)  # pytest chooses its colours by the keys


def _explain_ungraded(terminal: pytest.TerminalReporter, reports: list[Report]) -> None:
    """Once for each cause, since one dead server may take hundreds of tests with it."""
    terminal.write_sep("=", "COULD NOT GRADE", yellow=True, bold=True)
    times = Counter(reason_of(report) for report in reports)
    for report in reports:
        if not (sharing := times.pop(reason_of(report), 0)):
            continue
        title = report.head_line or report.nodeid
        others = f" and {sharing - 1} more" if sharing > 1 else ""
        terminal.write_sep("_", title + others, yellow=True, bold=True)
        private.write_failure(terminal, report)
