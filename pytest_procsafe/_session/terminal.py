"""Shows could-not-grade, and the findings that belong to no test, in the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator

import pytest

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report.run_report import Finding
from pytest_procsafe._session import private
from pytest_procsafe._session.results import Report, reason_of, results, verdict_of

CATEGORY = Verdict.COULD_NOT_GRADE.value
_WORD = "COULD-NOT-GRADE"
_HELD = pytest.StashKey[tuple[list[Report], list[Report]]]()

Status = tuple[str, str, tuple[str, dict[str, bool]]]


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: Report) -> Status | None:
    if report.outcome == "failed":
        if hasattr(report, "procsafe_reason"):
            return CATEGORY, "?", (_WORD, {"yellow": True})
        if hasattr(report, "procsafe_leaked"):
            return "failed", "L", ("LEAK", {"red": True})
    return None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> Generator[None]:
    """Around pytest's own sections, which must not print what we print, but must count it."""
    terminal = terminalreporter
    findings = [_as_report(finding) for finding in results(config).findings]
    ungraded = [*terminal.stats.pop(CATEGORY, []), *_take(terminal, "error", "procsafe_reason")]
    ungraded += [report for report in findings if verdict_of(report) is not Verdict.FAIL]
    config.stash[_HELD] = ungraded, _take(terminal, "failed", "procsafe_leaked")
    try:
        return (yield)
    finally:
        # pytest would list these as paths.
        failed = [report for report in findings if verdict_of(report) is Verdict.FAIL]
        _list_in_short_summary(terminal, failed + ungraded)
        if failed:
            terminal.stats.setdefault("failed", []).extend(failed)
            private.recolour(terminal)


def _take(terminal: pytest.TerminalReporter, category: str, attribute: str) -> list[Report]:
    reports = terminal.stats.get(category, [])
    taken = [report for report in reports if hasattr(report, attribute)]
    if taken:
        _keep(terminal, category, [each for each in reports if not hasattr(each, attribute)])
    return taken


def _keep(terminal: pytest.TerminalReporter, category: str, reports: list[Report]) -> None:
    if reports:
        terminal.stats[category] = reports
    else:
        terminal.stats.pop(category, None)  # pytest chooses its colours by the keys


@pytest.hookimpl(specname="pytest_terminal_summary", trylast=True)
def pytest_terminal_summary_between(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    ungraded, leaked = config.stash[_HELD]
    tally = results(config)
    for finding in tally.findings:
        if finding.verdict is Verdict.FAIL and finding not in tally.shown:
            terminalreporter.write_sep("_", finding.title, red=True, bold=True)
            terminalreporter.write_line(finding.text)
    if ungraded and config.option.tbstyle != "no":
        _explain_ungraded(terminalreporter, ungraded)
    if ungraded or leaked:
        _recount(terminalreporter, ungraded, leaked)


def _as_report(finding: Finding) -> pytest.TestReport:
    location = finding.title, None, finding.title
    report = pytest.TestReport(finding.title, location, {}, "failed", finding.text, "call")
    if finding.verdict is Verdict.COULD_NOT_GRADE:
        vars(report)["procsafe_reason"] = finding.text
    return report


def _recount(
    terminal: pytest.TerminalReporter, ungraded: list[Report], failed: list[Report]
) -> None:
    """A test whose teardown did not pass is no longer counted as passed."""
    spoiled = {report.nodeid for report in ungraded + failed if report.when == "teardown"}
    for category in ("passed", "xfailed", "xpassed"):
        reports = terminal.stats.get(category, [])
        _keep(terminal, category, [report for report in reports if report.nodeid not in spoiled])
    already = terminal.stats.get("failed", [])
    counted = {report.nodeid for report in already if verdict_of(report) is Verdict.FAIL}
    _keep(terminal, "failed", already + [each for each in failed if each.nodeid not in counted])
    _keep(terminal, CATEGORY, ungraded)
    private.recolour(terminal)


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


def _list_in_short_summary(terminal: pytest.TerminalReporter, reports: list[Report]) -> None:
    """As lines of pytest's short summary, which has just been printed."""
    if not reports or not terminal.reportchars:
        return
    if not any(terminal.stats.get(category) for category in ("failed", "error")):
        terminal.write_sep("=", "short test summary info", cyan=True, bold=True)
    for report in reports:
        failed = verdict_of(report) is Verdict.FAIL
        terminal.write("FAILED" if failed else _WORD, red=failed, yellow=not failed)
        first_line = reason_of(report).partition("\n")[0]
        terminal.line(f" {report.nodeid} - {first_line}")
