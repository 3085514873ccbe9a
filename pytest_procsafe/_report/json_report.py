"""The JSON report. Its file is replaced whole, so a reader never sees half of one."""

from __future__ import annotations

import json
import os

from pytest_procsafe._report.leak import Leak
from pytest_procsafe._report.run_report import RunReport

FORMAT = 1


def write(path: str, report: RunReport) -> None:
    path = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"{path} is not a regular file")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.getpid()}.draft"
    with open(draft, "w", encoding="ascii") as file:
        file.write(json.dumps(_content(report), indent=1) + "\n")
    os.replace(draft, path)


def _content(report: RunReport) -> dict[str, object]:
    return {
        "format": FORMAT,
        "verdict": report.verdict.value,
        "backend": report.backend,
        "tests": [
            {"id": test, "verdict": None if verdict is None else verdict.value, "reason": reason}
            for _, (test, verdict, reason) in sorted(report.tests.items())
        ],
        "leaks": _rows(report.leaks),
        "zombies": [zombie._asdict() for zombie in report.zombies],
        "assertions": report.assertions,
        "findings": [
            {"title": finding.title, "verdict": finding.verdict.value, "reason": finding.text}
            for finding in report.findings
        ],
    }


def _rows(leaks: list[Leak]) -> list[dict[str, object]]:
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
