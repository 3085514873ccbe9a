"""What the gate makes of each new assertion, and the table in which it says so."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_procsafe._controls.gate.plan import Absence, GatedAssertion
from pytest_procsafe._controls.items import ControlResult
from pytest_procsafe._controls.search.runner import SearchResult
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.source.naming import marker_text
from pytest_procsafe._core.printable import printable
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.run_state import RunState

_SELECT = "Run the gate on the whole suite, or limit it with procsafe_gate_paths."
# What needs doing comes last, where it stays on the screen.
_COLOURS = {
    Verdict.PASS: "green",
    None: "cyan",
    Verdict.COULD_NOT_GRADE: "yellow",
    Verdict.FAIL: "red",
}


class GateStatus(enum.StrEnum):
    SHOWN = "shown"
    WAIVED = "waived"
    NOT_SHOWN = "not-shown"
    NOT_RUN = "not-run"


class GateRow(NamedTuple):
    """The gate's decision on one assertion."""

    assertion: GatedAssertion
    status: GateStatus
    verdict: Verdict | None
    note: str
    suggestion: str | None = None
    put_on: str | None = None

    def as_json(self) -> dict[str, object]:
        return {
            "at": printable(str(self.assertion.key)),
            "source": printable(self.assertion.source),
            "status": self.status.value,
            "suggestion": self.suggestion,
            "put_on": self.put_on,
            "note": printable(self.note),
        }


class GateEvidence:
    """What the run's controls and tests have shown so far."""

    def __init__(self, run: RunState) -> None:
        # For each test that ran: False if it was skipped or expected to fail.
        self._counts = {
            report.nodeid: not (report.skipped or hasattr(report, "wasxfail"))
            for report in run.logged
            if report.when == "call" or (report.when == "setup" and not report.passed)
        }
        self._shown_by: dict[AssertionKey, str] = {}
        self._aimed_at: dict[AssertionKey, list[ControlResult]] = {}
        for control in sorted(run.notes(ControlResult), key=lambda control: control.id):
            self._aimed_at.setdefault(control.fails, []).append(control)
            for key in control.shown:
                self._shown_by.setdefault(key, control.id)

    def calls_for_a_search(self, assertion: GatedAssertion) -> bool:
        """Under xdist, each worker takes the assertions whose control or first test it ran."""
        if not assertion.tests or assertion.waiver or assertion.key in self._shown_by:
            return False
        return assertion.key in self._aimed_at or (
            not assertion.has_control and assertion.tests[0] in self._counts
        )

    def decide(self, assertion: GatedAssertion, search: SearchResult | None) -> GateRow:
        if control := self._shown_by.get(assertion.key):
            return GateRow(assertion, GateStatus.SHOWN, Verdict.PASS, f"by {control}")
        if assertion.waiver:
            return GateRow(assertion, GateStatus.WAIVED, None, assertion.waiver)
        status, verdict, note = self._why_not_shown(assertion)
        if status is GateStatus.NOT_RUN:
            return GateRow(assertion, status, verdict, note)
        if search and search.marker:
            note += f"\nThis one works. Put it on the test at {search.put_on}:\n{search.marker}"
            return GateRow(assertion, status, verdict, note, search.marker, search.put_on)
        if search:
            note += f"\nSearched: {search.lesson}"
        if assertion.name and assertion.key not in self._aimed_at:
            start = marker_text('sabotage.returns("module.function", None)', assertion.name)
            note += f"\nTo start from, on {parse_id(assertion.tests[0]).function}:\n{start}"
        return GateRow(assertion, status, verdict, note)

    def _why_not_shown(self, assertion: GatedAssertion) -> tuple[GateStatus, Verdict | None, str]:
        controls = self._aimed_at.get(assertion.key, [])
        if graded := {each: each.verdict for each in controls if each.verdict is not None}:
            note = "\n".join(f"{each.id}: {each.reason}" for each in graded)
            return GateStatus.NOT_SHOWN, Verdict.worst(*graded.values()), note
        counts = {self._counts.get(test) for test in assertion.tests}
        if assertion.absence is Absence.SKIPPED or counts == {False}:
            return GateStatus.NOT_RUN, None, "Its test is skipped, or expected to fail."
        if assertion.absence is Absence.UNUSED:
            return GateStatus.NOT_SHOWN, Verdict.FAIL, "No collected test reaches it."
        if assertion.absence is Absence.UNSELECTED:
            note = f"Its test was not selected. {_SELECT}"
        elif True not in counts:
            note = "The run did not get to its test."
        elif controls:
            note = (
                "Its control was skipped, or expected to fail. Put one on a test or case that runs."
            )
        elif assertion.has_control:
            note = f"Its control was not run. {_SELECT}"
        else:
            return GateStatus.NOT_SHOWN, Verdict.FAIL, "It has no control."
        return GateStatus.NOT_RUN, Verdict.COULD_NOT_GRADE, note


def tally(rows: Sequence[GateRow]) -> str:
    counts = Counter(row.status.replace("-", " ") for row in rows)
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))


def lines(rows: Sequence[GateRow]) -> Iterator[tuple[str, Mapping[str, bool]]]:
    """Each line of the table, with its colour."""
    for verdict, colour in _COLOURS.items():
        for row in rows:
            if row.verdict is verdict:
                yield (
                    f"{row.status:<9}  {row.assertion.key}  {row.assertion.source}",
                    {colour: True},
                )
                yield from ((f"{'':11}{line}", {}) for line in row.note.splitlines())
