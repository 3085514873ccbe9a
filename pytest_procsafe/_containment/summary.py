"""Adds litter to a result that pytest or the keeper has already written."""

import json
import shutil
from contextlib import suppress

from pytest_procsafe._containment.litter import Litter
from pytest_procsafe._containment.terms import ContainerTerms
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._files import tree
from pytest_procsafe._report import junit
from pytest_procsafe._report.run_report import Finding, RunReport

_MOST_SHOWN = 20


def add_to_result(found: list[Litter], terms: ContainerTerms, returncode: int) -> int:
    """Returns the exit code."""
    text = _describe(found)
    report = RunReport.of([Finding("litter", Verdict.FAIL, text)] if terms.litter_fails else [])
    lines = ["", " procsafe: litter ".center(shutil.get_terminal_size().columns, "="), text]
    if terms.litter_fails:
        lines.append("\nprocsafe: the verdict is fail (procsafe_litter)")
    with suppress(OSError):
        os.write(2, "\n".join([*lines, ""]).encode(errors="backslashreplace"))
    # A report that cannot be read has not been written, and that has been said.
    with suppress(OSError, ValueError, SyntaxError):
        if terms.files.json:
            _add_to_json(terms.files.json, found, report)
    with suppress(OSError, ValueError, SyntaxError):
        if terms.files.junit and report.findings:
            junit.add_findings(terms.files.junit, report)
    is_outranked = returncode in (0, terms.could_not_grade_exit)
    return (report.exit_code() if is_outranked else 0) or returncode


def _describe(found: list[Litter]) -> str:
    things = "1 thing was" if len(found) == 1 else f"{len(found)} things were"
    total = tree.in_units(sum(each.bytes for each in found))
    lines = [f"{things} left in the temporary directories, {total} in all, and thrown away"]
    largest = {*sorted(found, key=lambda each: -each.bytes)[:_MOST_SHOWN]}
    for each in filter(largest.__contains__, found):
        maker = f"by {each.test}" if each.test else "outside any test"
        lines.append(f"  {tree.in_units(each.bytes):>8}  {each.path}  {maker}")
        lines += [f"{'':12}a copy is kept in {each.evidence}"] if each.evidence else []
    if len(found) > len(largest):
        lines.append(f"  and {len(found) - len(largest)} smaller ones, which the JSON report lists")
    return "\n".join(lines)


def _add_to_json(path: str, found: list[Litter], report: RunReport) -> None:
    path = os.path.realpath(path)
    with open(path, encoding="ascii") as file:
        content = json.load(file)
    content["litter"] = [
        {"path": each.path, "bytes": each.bytes, "test": each.test} for each in found
    ]
    content["verdict"] = Verdict.worst(Verdict(content["verdict"]), report.verdict).value
    content["findings"] += [
        {"title": each.title, "verdict": each.verdict.value, "reason": each.text}
        for each in report.findings
    ]
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    with open(draft, "w", encoding="ascii") as file:
        file.write(json.dumps(content, indent=1) + "\n")
    os.replace(draft, path)
