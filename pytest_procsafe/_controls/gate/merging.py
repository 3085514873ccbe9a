"""One answer from the reports of a matrix's jobs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from pytest_procsafe._controls.gate.rows import GateAnswer, GateRow, GateStatus
from pytest_procsafe._controls.proof import Flaw, Proof
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._core.verdict import CouldNotGrade, Verdict


def read_report(path: str) -> tuple[Verdict, GateAnswer]:
    """The job's own verdict, and what its gate found."""
    try:
        report = json.loads(Path(path).read_bytes())
        verdict = Verdict(report["verdict"])
        if "gate" not in report:
            raise CouldNotGrade(f"{path} is of a run that had no gate, or did not finish")
        if not report["gate"]["partial"]:
            raise CouldNotGrade(f"{path} is of a run without --procsafe-partial")
        return verdict, GateAnswer.from_json(report)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise CouldNotGrade(f"{path} is not a report of --procsafe-report: {error!r}") from None


def merge(answers: Mapping[str, GateAnswer]) -> GateAnswer:
    """Each assertion gets its best row. `answers` go by the names of their files."""
    (name, first), *others = answers.items()
    for other_name, other in others:
        if (other.commit, other.is_about_all) != (first.commit, first.is_about_all):
            raise CouldNotGrade(
                "the reports are of different commits, or of different changes to one:\n"
                f"  {name}: {first.commit}\n  {other_name}: {other.commit}"
            )
    best: dict[AssertionKey, GateRow] = {}
    tests: dict[AssertionKey, set[str]] = {}
    for answer in answers.values():
        for row in answer.rows:
            best[row.key] = min(best.get(row.key, row), row, key=_rank)
            tests.setdefault(row.key, set()).update(row.tests)
    jobs = answers.values()
    return first._replace(
        rows=[_overall(best[key])._replace(tests=sorted(tests[key])) for key in sorted(best)],
        requires_each=any(job.requires_each for job in jobs),
        proved_tests=sorted({test for job in jobs for test in job.proved_tests}),
        without_assertion=sorted({test for job in jobs for test in job.without_assertion}),
        # A fix may matter on only one Python.
        pass_without_change=sorted(set.intersection(*({*j.pass_without_change} for j in jobs))),
    )


def _rank(row: GateRow) -> tuple[int, ...]:
    flaws = [Flaw.SWALLOWED, None, Flaw.NEVER_EXECUTED]
    proofs = [*Proof, None]
    status = [*GateStatus].index(row.status)
    return status, proofs.index(row.proof), flaws.index(row.flaw), row.verdict is not None


def _overall(row: GateRow) -> GateRow:
    if row.status is not GateStatus.NOT_RUN or row.verdict is None:
        return row
    note = f"No job ran it. Is a job's report missing?\n{row.note}"
    return row._replace(verdict=Verdict.FAIL, note=note)
