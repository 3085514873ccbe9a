"""Writes a run's result to its files, and tells on stderr what pytest's summary could not."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report import leak_text
from pytest_procsafe._report.leak import SHOWN, Leak, LeakStatus
from pytest_procsafe._report.run_report import (
    THE_RUN,
    Entry,
    Finding,
    GradedTest,
    ReportFiles,
    RunReport,
)

JSON_FORMAT = 1


def publish(report: RunReport, files: ReportFiles | None, untold: list[Entry]) -> None:
    _announce(untold, report)
    if files is None:
        return
    if files.junit and (report.findings or not files.has_junit):
        from pytest_procsafe._report import junit

        with failure_noted_in(report, files.junit):
            (junit.add_findings if files.has_junit else junit.write)(files.junit, report)
    if files.json:
        with failure_noted_in(report, files.json):
            write_json(files.json, report)


@contextmanager
def failure_noted_in(report: RunReport, path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError) as error:
        finding = Finding(THE_RUN, Verdict.COULD_NOT_GRADE, escape(f"cannot write {path}: {error}"))
        report.add(finding)
        say(f"procsafe: {finding.verdict}: {finding.text}")


def _announce(untold: list[Entry], report: RunReport) -> None:
    width = shutil.get_terminal_size().columns
    paragraphs = [
        f"procsafe: {each.verdict}: {each.text}" for each in untold if isinstance(each, Finding)
    ]
    paragraphs += [
        f" {leak_text.title(leak)} ".center(width, "_") + "\n" + leak_text.render(leak, width)
        for leak in untold
        if isinstance(leak, Leak)
    ]
    if any(isinstance(each, Leak) and each.status is LeakStatus.WARN for each in untold):
        # Again, since the list in pytest's summary lacks these.
        setting = leak_text.setting_to_paste(report.leaks, report.known_leaks, report.config_file)
        paragraphs += [f"\n{setting}"] if setting else []
    failed = {
        each.test: 0
        for each in untold
        if isinstance(each, GradedTest) and each.verdict is Verdict.FAIL
    }
    if paragraphs and failed:  # pytest has not come to its summary
        more = [f"and {len(failed) - SHOWN:,} more"] if len(failed) > SHOWN else []
        paragraphs.append(
            "\n  ".join(["\nThese tests had failed:", *map(escape, [*failed][:SHOWN]), *more])
        )
    if paragraphs:
        say("\n".join(["", *paragraphs, f"\nprocsafe: the verdict is {report.verdict}"]))


def say(text: str) -> None:
    with suppress(OSError), open(2, "w", encoding="utf-8", closefd=False) as stderr:
        stderr.write(f"{text}\n")


def void_earlier_report(path: str) -> None:
    """So that a run which dies leaves no result of the one before."""
    if os.path.isfile(path) and os.path.getsize(path) and not _is_a_report(path):
        raise OSError(f"{path} exists, and is no report: name another file, or remove it")
    unfinished = Finding(THE_RUN, Verdict.COULD_NOT_GRADE, "the run did not finish")
    write_json(path, RunReport.of([unfinished]))


def _is_a_report(path: str) -> bool:
    with suppress(ValueError), open(path, "rb") as file:
        content = json.load(file)
        return isinstance(content, dict) and content.get("verdict") in [*map(str, Verdict)]
    return False


def write_json(path: str, report: RunReport) -> None:
    """The file is replaced whole, so a reader never sees half of one."""
    path = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"{path} is not a regular file")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.getpid()}.draft"
    with open(draft, "w", encoding="ascii") as file:
        file.write(json.dumps(_json_content(report), indent=1) + "\n")
    os.replace(draft, path)


def _json_content(report: RunReport) -> dict[str, object]:
    leaked = {process.pid for leak in report.leaks for process in leak.processes}
    return {
        "format": JSON_FORMAT,
        "verdict": report.verdict.value,
        "backend": report.backend,
        "tests": [
            {"id": test, "verdict": None if verdict is None else verdict.value, "reason": reason}
            for _, (test, verdict, reason) in sorted(report.tests.items())
        ],
        "leaks": _json_rows(report.leaks),
        "shared": [
            row | {"status": "shared"}
            for row in _json_rows(report.shared)
            if row["pid"] not in leaked
        ],
        "zombies": [zombie._asdict() for zombie in report.zombies],
        "assertions": [],
        "findings": [
            {"title": finding.title, "verdict": finding.verdict.value, "reason": finding.text}
            for finding in report.findings
        ],
        **report.sections,
    }


def _json_rows(leaks: list[Leak]) -> list[dict[str, object]]:
    return [
        {
            "pid": process.pid,
            "command": process.command,
            "test": leak.test,
            "fixture": leak.fixture,
            "orphan": process.orphan,
            "started_at": process.started_at,
            "status": leak.status,
        }
        for leak in leaks
        for process in leak.processes
    ]
