"""Tells of the run's leaks: in the terminal, and to `--lf`."""

import copy

import pytest

from pytest_procsafe._core.redact import escape
from pytest_procsafe._guard import known_leaks
from pytest_procsafe._report import leak_text
from pytest_procsafe._report.leak import Leak, LeakStatus
from pytest_procsafe._session import private
from pytest_procsafe._session.report_data import data_of
from pytest_procsafe._session.run_state import Report, RunState

_ZOMBIES_SHOWN = 10


class LeakSummary:
    """Registered when the session is over, if there is anything to tell."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._leaks = run.report.leaks
        private.add_to_last_failed(run.config, [t for leak in self._leaks for t in leak.rerun])

    def pytest_procsafe_summary(self, terminal: pytest.TerminalReporter) -> None:
        unexpected = [leak for leak in self._leaks if leak.status is not LeakStatus.KNOWN]
        if unexpected:
            self._write_leaks(terminal, unexpected)
        report = self._run.report
        setting = leak_text.setting_to_paste(self._leaks, report.known_leaks, report.config_file)
        if paragraphs := [text for text in (*self._lists(), setting) if text]:
            terminal.write_sep("=", "procsafe", yellow=True)
            terminal.write_line("\n\n".join(paragraphs) + "\n")

    def _write_leaks(self, terminal: pytest.TerminalReporter, leaks: list[Leak]) -> None:
        first_failures: dict[str, Report] = {}
        for report in (each for each in self._run.logged if each.failed):
            first_failures.setdefault(report.nodeid, report)
        terminal.write_sep("=", "LEAKS")
        for leak in leaks:
            colour = {"red" if leak.status is LeakStatus.FAIL else "yellow": True}
            terminal.write_sep("_", leak_text.title(leak), bold=True, **colour)
            for line in leak_text.render(leak, private.terminal_width(terminal)).split("\n"):
                terminal.write_line(line)
            # What pytest would have shown with it, had we not taken it from its failures.
            failure = first_failures.get(leak.failed_test or "")
            if failure and data_of(failure).is_leak:
                del first_failures[failure.nodeid]
                private.write_failure(terminal, _without_message(failure))

    def _lists(self) -> list[str]:
        known = [leak for leak in self._leaks if leak.status is LeakStatus.KNOWN]
        shared = self._run.report.shared if self._run.config.option.verbose > 0 else []
        found = self._run.report.zombies
        zombies = [
            f"{each.pid}  {each.command}  from {escape(each.test or each.fixture or 'the run')}"
            for each in found[:_ZOMBIES_SHOWN]
        ]
        if len(found) > _ZOMBIES_SHOWN:
            zombies.append(f"and {len(found) - _ZOMBIES_SHOWN:,} more")
        lists = {
            "Known leaks:": [*map(leak_text.in_brief, known)],
            "Shared, and left for the suite to stop:": [*map(leak_text.in_brief, shared)],
            "Listed as known, but no longer leaking:": [*map(escape, known_leaks.stale(self._run))],
            "Zombies (exited, but never waited for):": zombies,
        }
        return ["\n  ".join([title, *lines]) for title, lines in lists.items() if lines]


def _without_message(report: Report) -> Report:
    rest = copy.copy(report)
    remark = data_of(report).remark
    rest.longrepr = f"\n{remark}" if remark else None
    return rest
