"""What the gate makes of each new assertion."""

from __future__ import annotations

from pytest_procsafe._controls.gate.plan import Absence, GatedAssertion
from pytest_procsafe._controls.gate.rows import GateRow, GateStatus
from pytest_procsafe._controls.items import ControlResult
from pytest_procsafe._controls.proof import Flaw, Proof
from pytest_procsafe._controls.search.runner import SearchResult
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.source.naming import Name, marker_text
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.run_state import RunState

_SELECT = "Run the gate on the whole suite, or limit it with procsafe_gate_paths."
_MAY_BE_BLIND = "Check that it can fail at all. If it is sound, write a control for it."
_PROVABLE = "--procsafe-prove would accept this proof"
_REMEDIES = {
    Flaw.NEVER_EXECUTED: "Make the test reach it, or delete it.",
    Flaw.SWALLOWED: "Let its failure reach pytest: look for an `except`, a thread or a task.",
}


def _marker_to_fill_in(fails: Name, starts_programs: bool) -> str:
    if starts_programs:
        return marker_text('sabotage.edit("FILE", "OLD", "NEW")', fails, when="setup")
    return marker_text('sabotage.returns("MODULE.FUNCTION", None)', fails)


class GateEvidence:
    """What the run's tests, controls and searches have shown so far."""

    def __init__(self, run: RunState) -> None:
        self._settings = run.settings
        # In one job of several, it is usual that another runs the test.
        self._how_to_select = "" if run.settings.partial else f" {_SELECT}"
        # For each test that ran: False if it was skipped or expected to fail.
        self._counts = {
            report.nodeid: not (report.skipped or hasattr(report, "wasxfail"))
            for report in run.logged
            if report.when == "call" or (report.when == "setup" and not report.passed)
        }
        self._call_seconds = {
            each.nodeid: each.duration for each in run.logged if each.when == "call"
        }
        self._fixture_seconds = sum(
            max((each.duration for each in run.logged if each.when == when), default=0.0)
            for when in ("setup", "teardown")
        )
        self._xfailed = {report.nodeid for report in run.logged if hasattr(report, "wasxfail")}
        self.proved_tests: set[str] = set()
        self._shown_by: dict[AssertionKey, str] = {}
        self._outside = {each.id for each in run.notes(ControlResult) if each.is_outside}
        self._aimed_at: dict[AssertionKey, list[ControlResult]] = {}
        for control in sorted(run.notes(ControlResult), key=lambda control: control.id):
            self._aimed_at.setdefault(control.fails, []).append(control)
            for key in control.shown:
                self._shown_by.setdefault(key, control.id)
                self.proved_tests.add(parse_id(control.id).function)
        self._searches = {result.key: result for result in reversed(run.notes(SearchResult))}
        if run.settings.prove:
            self.proved_tests.update(each.test for each in self._searches.values() if each.proof)

    def has_run(self, test: str) -> bool:
        """In this process, which under xdist is then the one to look further into it."""
        return test in self._counts

    def seconds_alone(self, test: str) -> float:
        """A guess at how long it takes with the shared fixtures that other tests have paid for."""
        return self._call_seconds.get(test, 0.0) + self._fixture_seconds

    def calls_for_a_search(self, assertion: GatedAssertion) -> bool:
        """Under xdist, each worker takes the assertions whose control or first test it ran."""
        if not assertion.tests or assertion.waiver or assertion.key in self._shown_by:
            return False
        return assertion.key in self._aimed_at or (
            not assertion.has_control and self.has_run(assertion.tests[0])
        )

    def decide(self, assertion: GatedAssertion) -> GateRow:
        row = GateRow(
            assertion.key, assertion.source, assertion.changed_tests, GateStatus.SHOWN, Verdict.PASS
        )
        search = self._searches.get(assertion.key)
        if control := self._shown_by.get(assertion.key):
            outside = ", which breaks something outside the project" * (control in self._outside)
            return row._replace(note=f"by {control}{outside}", proof=Proof.CONTROL, by=control)
        if assertion.waiver:
            return row._replace(status=GateStatus.WAIVED, verdict=None, note=assertion.waiver)
        if search and search.proof and self._settings.prove:
            note = f"{search.proof}: {search.by}"
            return row._replace(note=note, proof=search.proof, by=search.by)
        status, verdict, note = self._why_not_shown(assertion)
        flaw = Flaw.NEVER_EXECUTED if assertion.absence is Absence.UNUSED else None
        row = row._replace(status=status, verdict=verdict, note=note, flaw=flaw)
        return row if status is GateStatus.NOT_RUN else self._advised(row, assertion, search)

    def _advised(
        self, row: GateRow, assertion: GatedAssertion, search: SearchResult | None
    ) -> GateRow:
        has_no_control = assertion.key not in self._aimed_at
        notes = [] if search and has_no_control and self._settings.prove else [row.note]
        if search and search.proof and self._settings.suggest:
            notes += [f"This one works. Put it on the test at {search.put_on}:\n{search.marker}"]
            row = row._replace(suggestion=search.marker, put_on=search.put_on)
        elif search and search.proof:
            notes.append(f"{_PROVABLE}: {search.proof}: {search.by}")
        elif search and search.flaw:
            notes += [f"Searched: {search.lesson}", _REMEDIES[search.flaw]]
            row = row._replace(flaw=search.flaw)
        else:
            if search and search.lesson:
                notes.append(f"Searched: {search.lesson}")
                if search.is_hindered and has_no_control and self._settings.prove:
                    row = row._replace(verdict=Verdict.COULD_NOT_GRADE)
                elif search.stayed_green and not search.is_hindered:
                    notes.append(_MAY_BE_BLIND)
            if assertion.name and has_no_control:
                start = _marker_to_fill_in(assertion.name, bool(search and search.starts_programs))
                test = parse_id(assertion.tests[0]).function
                notes.append(f"Fill in the capitals, and put this on {test}:\n{start}")
        return row._replace(note="\n".join(notes))

    def _why_not_shown(self, assertion: GatedAssertion) -> tuple[GateStatus, Verdict | None, str]:
        controls = self._aimed_at.get(assertion.key, [])
        if graded := {each: each.verdict for each in controls if each.verdict is not None}:
            note = "\n".join(f"{each.id}: {each.reason}" for each in graded)
            return GateStatus.NOT_SHOWN, Verdict.worst(*graded.values()), note
        counts = {self._counts.get(test) for test in assertion.tests}
        if assertion.absence is Absence.SKIPPED or counts == {False}:
            is_so_in_every_job = not (
                self._xfailed.isdisjoint(assertion.tests) or assertion.has_xfail_condition
            )
            # A skip is all that is left of a job whose report is missing.
            is_excused = is_so_in_every_job or not self._settings.partial
            verdict = None if is_excused else Verdict.COULD_NOT_GRADE
            return GateStatus.NOT_RUN, verdict, "Its test is skipped, or expected to fail."
        if assertion.absence is Absence.UNUSED:
            return GateStatus.NOT_SHOWN, Verdict.FAIL, "No collected test reaches it."
        if assertion.absence is Absence.UNSELECTED:
            note = f"Its test was not selected.{self._how_to_select}"
        elif True not in counts:
            note = "The run did not get to its test."
        elif controls:
            note = (
                "Its control was skipped, or expected to fail. Put one on a test or case that runs."
            )
        elif assertion.has_control:
            note = f"Its control was not run.{self._how_to_select}"
        else:
            return GateStatus.NOT_SHOWN, Verdict.FAIL, "It has no control."
        return GateStatus.NOT_RUN, Verdict.COULD_NOT_GRADE, note
