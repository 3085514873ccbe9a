"""Writes a run's result to its files, and tells on stderr what pytest's summary could not."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report import json_report, junit, leak_text
from pytest_procsafe._report.run_report import THE_RUN, Finding, ReportFiles, RunReport


def write(report: RunReport, files: ReportFiles) -> None:
    if files.junit and (report.findings or not files.pytest_wrote_junit):
        with failure_noted_in(report, files.junit):
            (junit.add_findings if files.pytest_wrote_junit else junit.write)(files.junit, report)
    if files.json:
        with failure_noted_in(report, files.json):
            json_report.write(files.json, report)


@contextmanager
def failure_noted_in(report: RunReport, path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError) as error:
        finding = Finding(THE_RUN, Verdict.COULD_NOT_GRADE, f"cannot write {path}: {error}")
        report.add(finding)
        _say(f"procsafe: {finding.verdict}: {finding.text}")


def announce(late: RunReport) -> None:
    width = shutil.get_terminal_size().columns
    paragraphs = [
        f"procsafe: {each.verdict}: {each.text}" for each in late.findings if not each.shown
    ]
    paragraphs += [
        f" {leak_text.title(leak)} ".center(width, "_") + "\n" + leak_text.render(leak, width)
        for leak in late.leaks
    ]
    if paragraphs:
        _say("\n" + "\n".join(paragraphs))


def _say(text: str) -> None:
    with suppress(OSError), open(2, "w", encoding="utf-8", closefd=False) as stderr:
        stderr.write(f"{text}\n")
