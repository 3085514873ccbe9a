"""The gate's answer: a row for each assertion. One run gives it, and so does `procsafe merge`."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_procsafe._controls.proof import Flaw, Proof
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.verdict import Verdict

# What needs doing comes last, where it stays on the screen.
_COLOURS = {
    Verdict.PASS: "green",
    None: "cyan",
    Verdict.COULD_NOT_GRADE: "yellow",
    Verdict.FAIL: "red",
}
_INDENT = " " * 11
_ONLY_LISTED = "This fails nothing, since procsafe_gate_requires = test."


class GateStatus(enum.StrEnum):
    """The best first."""

    SHOWN = "shown"
    WAIVED = "waived"
    NOT_SHOWN = "not-shown"
    NOT_RUN = "not-run"


class GateRow(NamedTuple):
    """The gate's decision on one assertion."""

    key: AssertionKey
    source: str
    tests: list[str]  # the new and changed ones that may reach it
    status: GateStatus
    verdict: Verdict | None
    note: str = ""
    proof: Proof | None = None
    by: str | None = None
    flaw: Flaw | None = None
    suggestion: str | None = None
    put_on: str | None = None

    def as_json(self) -> dict[str, object]:
        return {
            "at": printable(str(self.key)),
            "column": self.key.column,
            "source": printable(self.source),
            "tests": [*map(printable, self.tests)],
            "status": self.status,
            "verdict": None if self.verdict is None else self.verdict.value,
            "proof": self.proof,
            "by": self.by and printable(self.by),
            "flaw": self.flaw,
            "suggestion": self.suggestion,
            "put_on": self.put_on,
            "note": printable(self.note),
        }

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> GateRow:
        file, _, line = row["at"].rpartition(":")
        return cls(
            AssertionKey(file, int(line), int(row["column"])),
            str(row["source"]),
            [*map(str, row["tests"])],
            GateStatus(row["status"]),
            row["verdict"] and Verdict(row["verdict"]),
            str(row["note"]),
            row["proof"] and Proof(row["proof"]),
            row["by"],
            row["flaw"] and Flaw(row["flaw"]),
        )


class GateAnswer(NamedTuple):
    """The rows, and what else the gate has to say. Tests go by their ids without a case."""

    rows: list[GateRow]
    is_about_all: bool
    requires_each: bool  # assertion, rather than one in each test
    # What was gated, for `procsafe merge` to compare. None outside a repository.
    commit: str | None
    proved_tests: list[str]
    without_assertion: list[str]
    pass_without_change: list[str]

    def as_json(self, is_partial: bool) -> dict[str, object]:
        """The keys that it adds to the report."""
        gate = {
            "commit": self.commit,
            "all": self.is_about_all,
            "partial": is_partial,
            "requires": "assertion" if self.requires_each else "test",
            "proved_tests": [*map(printable, self.proved_tests)],
            "without_assertion": [*map(printable, self.without_assertion)],
            "pass_without_change": [*map(printable, self.pass_without_change)],
        }
        return {"assertions": [row.as_json() for row in self.rows], "gate": gate}

    @classmethod
    def from_json(cls, report: dict[str, Any]) -> GateAnswer:
        gate = report["gate"]
        lists = ("proved_tests", "without_assertion", "pass_without_change")
        return cls(
            [*map(GateRow.from_json, report["assertions"])],
            bool(gate["all"]),
            gate["requires"] != "test",
            gate["commit"] and str(gate["commit"]),
            *([*map(str, gate[name])] for name in lists),
        )

    def by_the_policy(self) -> GateAnswer:
        """With one proof asked of each test, the other assertions are only listed."""
        if self.requires_each:
            return self
        proved = set(self.proved_tests)

        def decide(row: GateRow) -> GateRow:
            if row.status is not GateStatus.NOT_SHOWN or row.flaw:
                return row
            if unproved := [test for test in row.tests if test not in proved]:
                return row._replace(note=f"{row.note}\nNothing is shown in {unproved[0]}.")
            finding = row.note.partition("\n")[0]  # without the advice
            return row._replace(verdict=None, note=f"{finding}\n{_ONLY_LISTED}")

        return self._replace(rows=[*map(decide, self.rows)])

    @property
    def total(self) -> str:
        count, new = len(self.rows), "" if self.is_about_all else "new "
        return f"{count or 'no'} {new}assertion{'' if count == 1 else 's'}"

    @property
    def headline(self) -> str:
        counts = Counter(row.status.replace("-", " ") for row in self.rows)
        tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        return f"procsafe gate: {self.total}{': ' if tally else ''}{tally}"

    def lines(self) -> Iterator[tuple[str, str | None]]:
        """Each line of the table, with its colour."""
        remarks = [f"{test} has no assertion" for test in self.without_assertion] + [
            f"{test} passes with the whole change undone, so it does not test the change"
            for test in self.pass_without_change
        ]
        for verdict, colour in _COLOURS.items():
            yield from lines_of([row for row in self.rows if row.verdict is verdict])
            if verdict is None:
                yield from ((printable(f"{'note':<11}{each}"), colour) for each in remarks)


def lines_of(rows: Sequence[GateRow]) -> Iterator[tuple[str, str | None]]:
    for row in rows:
        yield printable(f"{row.status:<11}{row.key}  {row.source}"), _COLOURS[row.verdict]
        for line in row.note.splitlines():
            # A marker is to be pasted, so it is shown as it was tried.
            yield _INDENT + (line if line == row.suggestion else printable(line)), None
