"""What the gate makes of each new assertion, and the table in which it says so."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_procsafe._controls.source.assertions import Key
from pytest_procsafe._controls.source.naming import Name, spell
from pytest_procsafe._core.verdict import Verdict

_SELECT = "Run the gate on the whole suite, or limit it with procsafe_gate_paths."


class Entry(NamedTuple):
    """What collection tells of an assertion. Plain data, since xdist's workers send it."""

    key: Key
    at: str
    source: str
    waiver: str | None
    # The selected tests that may reach it, and how the first of them would name it.
    tests: list[str]
    name: Name | None
    # If there is no such test: "skipped", "unselected" or "unused".
    absence: str
    has_control: bool


class Attempt(NamedTuple):
    """A control that was run for an assertion."""

    control: str
    verdict: Verdict | None
    reason: str


class Lead(NamedTuple):
    """What the search found for an assertion, or learned in its place."""

    marker: str | None
    put_on: str | None
    lesson: str
    trials: int


@dataclass
class Evidence:
    shown_by: dict[Key, str] = field(default_factory=dict)
    attempts: dict[Key, list[Attempt]] = field(default_factory=dict)
    # Whether each test that ran counts: one that is skipped or expected to fail does not.
    counts: dict[str, bool] = field(default_factory=dict)
    leads: dict[Key, Lead] = field(default_factory=dict)


class Row(NamedTuple):
    entry: Entry
    status: str
    verdict: Verdict | None
    note: str
    lead: Lead | None = None

    @property
    def suggestion(self) -> str | None:
        return self.lead.marker if self.lead else None

    def as_json(self, printable: Callable[[str], str]) -> dict[str, object]:
        return {
            "at": self.entry.at,
            "source": printable(self.entry.source),
            "status": self.status,
            "suggestion": self.suggestion,
            "put_on": self.lead.put_on if self.lead else None,
            "note": printable(self.note),
        }


def marker(sabotage: str, fails: Name, after: Name | None = None, when: str = "call") -> str:
    arguments = [sabotage, f"fails={spell(fails)}"]
    arguments += [f"after={spell(after)}"] if after else []
    arguments += [f"when={spell(when)}"] if when != "call" else []
    return f"@pytest.mark.positive_control({', '.join(arguments)})"


def decide(entry: Entry, evidence: Evidence) -> Row:
    if control := evidence.shown_by.get(entry.key):
        return Row(entry, "shown", Verdict.PASS, f"by {control}")
    if entry.waiver:
        return Row(entry, "waived", None, entry.waiver)
    row = _unshown(entry, evidence)
    if row.status != "not-shown":
        return row
    lead = evidence.leads.get(entry.key)
    if lead and lead.marker:
        note = f"{row.note}\nThis one works. Put it on the test at {lead.put_on}:\n{lead.marker}"
        return row._replace(note=note, lead=lead)
    note = f"{row.note}\nSearched: {lead.lesson}" if lead else row.note
    if entry.name and entry.key not in evidence.attempts:
        start = marker('sabotage.returns("module.function", None)', entry.name)
        note += f"\nTo start from, on {without_case(entry.tests[0])}:\n{start}"
    return row._replace(note=note)


def without_case(test: str) -> str:
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


def _unshown(entry: Entry, evidence: Evidence) -> Row:
    attempts = [each for each in evidence.attempts.get(entry.key, []) if each.verdict is not None]
    if attempts:
        verdict = Verdict.worst(*(each.verdict for each in attempts if each.verdict is not None))
        lines = (f"{each.control}: {each.reason.splitlines()[0]}" for each in attempts)
        return Row(entry, "not-shown", verdict, "\n".join(sorted(lines)))
    counts = [evidence.counts.get(test) for test in entry.tests]
    if entry.absence == "skipped" or set(counts) == {False}:
        return Row(entry, "not-run", None, "Its test is skipped, or expected to fail.")
    if entry.absence == "unused":
        return Row(entry, "not-shown", Verdict.FAIL, "No collected test reaches it.")
    if entry.absence:
        return Row(
            entry, "not-run", Verdict.COULD_NOT_GRADE, f"Its test was not selected. {_SELECT}"
        )
    if True not in counts:
        return Row(entry, "not-run", Verdict.COULD_NOT_GRADE, "The run did not get to its test.")
    if entry.key in evidence.attempts:
        note = "Its control was skipped, or expected to fail. Put one on a test or case that runs."
        return Row(entry, "not-run", Verdict.COULD_NOT_GRADE, note)
    if entry.has_control:
        return Row(entry, "not-run", Verdict.COULD_NOT_GRADE, f"Its control was not run. {_SELECT}")
    return Row(entry, "not-shown", Verdict.FAIL, "It has no control.")


def total(rows: Sequence[Row], adjective: str) -> str:
    return f"{len(rows) or 'no'} {adjective}assertion{'' if len(rows) == 1 else 's'}"


def summary(rows: Sequence[Row], adjective: str) -> str:
    counts = Counter(row.status.replace("-", " ") for row in rows)
    parts = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    return total(rows, adjective) + (f": {parts}" if rows else "")


def table(rows: Iterable[Row]) -> Iterator[tuple[str, Mapping[str, bool]]]:
    """Lines with their colours. What needs doing comes last, where it stays on the screen."""
    order = [Verdict.PASS, None, Verdict.COULD_NOT_GRADE, Verdict.FAIL]
    colours = ["green", "cyan", "yellow", "red"]
    for row in sorted(rows, key=lambda row: order.index(row.verdict)):
        colour = colours[order.index(row.verdict)]
        yield f"{row.status:<9}  {row.entry.at}  {row.entry.source}", {colour: True}
        for line in row.note.splitlines():
            yield f"{'':11}{line}", {}
