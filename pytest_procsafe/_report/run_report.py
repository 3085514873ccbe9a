"""The JSON report's file. It is replaced whole, so a reader never sees half of one."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pytest_procsafe._core.verdict import Verdict

FORMAT = 1


class Finding(NamedTuple):
    """A fail or could-not-grade that is no test's own result."""

    title: str
    verdict: Verdict
    text: str

    def row(self) -> dict[str, str]:
        return {"title": self.title, "verdict": self.verdict.value, "reason": self.text}


def write(path: str, verdict: Verdict, sections: Mapping[str, Any]) -> None:
    report: dict[str, Any] = {"format": FORMAT, "verdict": None, "backend": None}
    report |= {name: [] for name in ("tests", "leaks", "zombies", "assertions", "findings")}
    report |= {**sections, "verdict": verdict.value}
    path = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"{path} is not a regular file")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = f"{path}.{os.getpid()}.draft"
    with open(draft, "w", encoding="ascii") as file:
        file.write(json.dumps(report, indent=1) + "\n")
    os.replace(draft, path)


def amend(path: str, findings: list[Finding], leaks: Iterable[Mapping[str, Any]]) -> None:
    with open(path, encoding="ascii") as file:
        report = json.load(file)
    report["leaks"] += leaks
    report["findings"] += [finding.row() for finding in findings]
    verdicts = [finding.verdict for finding in findings]
    write(path, Verdict.worst(Verdict(report["verdict"]), *verdicts), report)
