"""Gathers the guard's notes from every worker, for the terminal and the report."""

from __future__ import annotations

import json
from typing import Any

import pytest

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._guard.notes import plain_id
from pytest_procsafe._report import leak_text
from pytest_procsafe._session import private
from pytest_procsafe._session.results import results
from pytest_procsafe._tracking import describe
from pytest_procsafe._tracking.describe import Leak

_ZOMBIES_SHOWN = 10


class LeakSummary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results = results(config)
        self._leaks: list[Leak] = []
        self._seen: set[tuple[int, int]] = set()
        self._zombies: list[dict[str, Any]] = []
        self._rows: list[dict[str, Any]] = []
        self._evidence_lines: dict[str | None, str] = {}
        self._excuse_needed: dict[str, bool] = {}
        self._results.sections |= {"leaks": self._rows, "zombies": self._zombies}

    def enter(self, notes: dict[str, Any], report: pytest.TestReport | None) -> None:
        """`report` is the one that carried the notes, if any did."""
        failed_test = None
        if report and report.failed and hasattr(report, "procsafe_leaked"):
            failed_test = report.nodeid
        if report and (line := getattr(report, "procsafe_evidence_line", None)):
            self._evidence_lines[report.nodeid] = line
        self._zombies += notes["zombies"]
        for excuse, needed in notes["excuses"]:
            self._excuse_needed[excuse] = needed or self._excuse_needed.get(excuse, False)
        for leak in notes["leaks"]:
            first = leak["processes"][0]
            if (first["pid"], first["start"]) in self._seen:  # told again by a rerun
                continue
            self._seen.add((first["pid"], first["start"]))
            self._leaks.append(leak)
            self._rows += describe.report_rows(leak)
            if leak["status"] != "fail":
                continue
            if leak["scope"] == "function":
                self._results.grade(leak["test"], Verdict.FAIL, leak_text.headline(leak))
            if failed_test is None or leak["test"] != failed_test:
                title, text = leak_text.title(leak), leak_text.render(leak)
                self._results.add_finding(title, Verdict.FAIL, text, shown=True)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminal = terminalreporter
        unexpected = [leak for leak in self._leaks if leak["status"] != "known"]
        if unexpected:
            terminal.write_sep("=", "LEAKS")
        for leak in unexpected:
            colour = {"red" if leak["status"] == "fail" else "yellow": True}
            terminal.write_sep("_", leak_text.title(leak), bold=True, **colour)
            for line in leak_text.render(leak, private.terminal_width(terminal)).split("\n"):
                terminal.write_line(line)
            if evidence := self._evidence_lines.get(leak["test"]):
                terminal.write_line(f"\n{evidence}")
        if paragraphs := [text for text in (*self._remarks(), self._setting_to_paste()) if text]:
            terminal.write_sep("=", "procsafe", yellow=True)
            terminal.write_line("\n\n".join(paragraphs) + "\n")

    def _remarks(self) -> list[str]:
        known = [
            f"{leak_text.owner(leak)}: {leak_text.count(leak['processes'])}, "
            f"{leak['processes'][0]['command'][:60]}"
            for leak in self._leaks
            if leak["status"] == "known"
        ]
        stale = [escape(excuse) for excuse, needed in self._excuse_needed.items() if not needed]
        zombies = [
            f"{each['pid']}  {each['command']}  from "
            + escape(each["test"] or each["fixture"] or "the run")
            for each in self._zombies[:_ZOMBIES_SHOWN]
        ]
        if len(self._zombies) > _ZOMBIES_SHOWN:
            zombies.append(f"and {len(self._zombies) - _ZOMBIES_SHOWN:,} more")
        lists = {
            "Known leaks:": known,
            "Listed as known, but no longer leaking:": stale,
            "Zombies (exited, but never waited for):": zombies,
        }
        return ["\n  ".join([title, *lines]) for title, lines in lists.items() if lines]

    def _setting_to_paste(self) -> str:
        names = {
            leak["fixture"] or plain_id(leak["test"] or "")
            for leak in self._leaks
            if leak["status"] == "warn"
        } - {""}
        if not names:
            return ""
        entries = sorted(names.union(self._config.getini("procsafe_known_leaks")))
        file = self._config.inipath
        if file and file.suffix == ".toml":
            quoted = "".join(f"    {json.dumps(each, ensure_ascii=False)},\n" for each in entries)
            setting = f"procsafe_known_leaks = [\n{quoted}]"
        else:
            setting = "\n    ".join(["procsafe_known_leaks =", *entries])
        where = file.name if file else "pytest.ini, under [pytest]"
        return escape(f"To fail only on new leaks, put this in {where}:\n\n{setting}", keep="\n")
