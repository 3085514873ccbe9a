"""Writes a run's result to its files, and tells on stderr what pytest's summary could not."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report import json_report, junit, leak_text
from pytest_procsafe._report.leak import Leak
from pytest_procsafe._report.run_report import THE_RUN, Entry, Finding, ReportFiles, RunReport


def publish(report: RunReport, files: ReportFiles, untold: list[Entry]) -> None:
    _announce(untold, report.verdict)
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


def _announce(untold: list[Entry], verdict: Verdict) -> None:
    width = shutil.get_terminal_size().columns
    paragraphs = [
        f"procsafe: {each.verdict}: {each.text}" for each in untold if isinstance(each, Finding)
    ]
    paragraphs += [
        f" {leak_text.title(leak)} ".center(width, "_") + "\n" + leak_text.render(leak, width)
        for leak in untold
        if isinstance(leak, Leak)
    ]
    if paragraphs:
        _say("\n".join(["", *paragraphs, f"\nprocsafe: the verdict is {verdict}"]))


def _say(text: str) -> None:
    with suppress(OSError), open(2, "w", encoding="utf-8", closefd=False) as stderr:
        stderr.write(f"{text}\n")
