"""`--procsafe-gate` and `--procsafe-controls`: gathers what the controls showed, and concludes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pytest

from pytest_procsafe._controls.gate import table
from pytest_procsafe._controls.gate.plan import Plan, Selection, gate_paths
from pytest_procsafe._controls.gate.table import Attempt, Entry, Evidence, Lead, Row
from pytest_procsafe._controls.items import ControlResult, ControlRun, Declared
from pytest_procsafe._controls.source.assertions import Key
from pytest_procsafe._controls.source.project import resolved
from pytest_procsafe._core.printable import printable
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.run_state import Role, RunState

if TYPE_CHECKING:
    from pytest_procsafe._controls.trial.trial import Runner

_TITLE = "the gate"
_WAYS_OUT = (
    "A marker needs `import pytest` and `from pytest_procsafe import sabotage`. "
    "`# no-control: REASON` on an assertion waives it."
)
_SEARCH = "\n--procsafe-suggest searches for markers that work."


class _Asked(NamedTuple):
    entries: list[Entry]
    problems: list[str]


class _Searched(NamedTuple):
    leads: dict[Key, Lead]


class Gate:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._config = config = run.config
        self._ref = run.settings.gate
        self._paths = gate_paths(config)
        self._selection = Selection()
        self._places: dict[pytest.Item, int] = {}
        self._problems: list[str] = []
        self._rows: list[Row] | None = None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._places[item] = len(self._places)

    def in_order(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """As no plugin has shuffled them, so that the same case is always tried first."""
        return sorted(items, key=lambda item: self._places.get(item, len(self._places)))

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._selection.narrowed.update(resolved(str(item.path)) for item in items)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        file, _, within = report.nodeid.partition("::")
        path = resolved(str(self._config.rootpath / file))
        if report.failed:
            self._selection.broken.add(path)
        elif not within:
            (self._selection.skipped if report.skipped else self._selection.whole).add(path)

    def choose(self, run: ControlRun) -> list[Declared]:
        here = self._config.invocation_params.dir
        files = (argument.partition("::")[0] for argument in self._config.args if "::" in argument)
        self._selection.narrowed.update((here / file).resolve() for file in files)
        plan = Plan(run, self._selection, self._ref, self._paths)
        self._run.add(_Asked(plan.entries, plan.problems))
        if self._run.settings.suggest and plan.entries:
            run.afterwards = partial(self._suggest, run, plan)
        return run.controls if self._run.settings.controls else plan.controls

    def _suggest(self, run: ControlRun, plan: Plan, runner: Runner) -> None:
        """Under xdist, each worker takes the assertions whose control or first test it ran."""
        from pytest_procsafe._controls.search import plugin as suggest

        evidence = self._gather()
        unshown = {
            assertion: plan.reached_by[assertion]
            for assertion, entry in zip(plan.assertions, plan.entries, strict=True)
            if entry.tests and not (entry.waiver or entry.key in evidence.shown_by)
            if entry.key in evidence.attempts
            or (not entry.has_control and entry.tests[0] in evidence.counts)
        }
        if unshown:
            self._run.add(_Searched(suggest.search(run, unshown, runner)))

    def _gather(self) -> Evidence:
        evidence = Evidence()
        for control, verdict, reason, fails, shown in self._run.notes(ControlResult):
            evidence.attempts.setdefault(fails, []).append(Attempt(control, verdict, reason))
            for key in shown:
                evidence.shown_by[key] = min(control, evidence.shown_by.get(key, control))
        for report in self._run.logged:
            if report.when == "call" or (report.when == "setup" and not report.passed):
                evidence.counts[report.nodeid] = not (report.skipped or hasattr(report, "wasxfail"))
        for searched in self._run.notes(_Searched):
            evidence.leads = searched.leads | evidence.leads
        return evidence

    def pytest_procsafe_session_over(self, session: pytest.Session) -> None:
        asked = self._run.notes(_Asked)  # each xdist worker says the same
        ended_early = not asked and (session.exitstatus or self._run.interruption)
        if self._run.role is not Role.MAIN or self._config.option.collectonly or ended_early:
            return
        entries, self._problems = asked[0] if asked else ([], ["no test process said what is new"])
        evidence = self._gather()
        self._rows = [table.decide(entry, evidence) for entry in entries]
        self._run.report.assertions = [row.as_json(printable) for row in self._rows]
        if self._ref is not None:
            self._add_findings(self._rows)

    def _add_findings(self, rows: list[Row]) -> None:
        tally = self._run
        for problem in self._problems:
            tally.add_finding(_TITLE, Verdict.COULD_NOT_GRADE, problem)
        for verdict, state in [
            (Verdict.FAIL, "not shown failing"),
            (Verdict.COULD_NOT_GRADE, "could not be graded"),
        ]:
            if found := [row for row in rows if row.verdict is verdict]:
                headline = f"{len(found)} of {table.total(rows, self._adjective)} {state}"
                # The terminal prints a could-not-grade's text too, just before the whole table.
                is_brief = verdict is Verdict.COULD_NOT_GRADE
                lines = [line for line, colour in table.table(found) if colour or not is_brief]
                tally.add_finding(_TITLE, verdict, "\n".join([headline, *lines]), shown=True)

    @property
    def _adjective(self) -> str:
        return "" if self._ref == "all" else "new "

    @pytest.hookimpl(trylast=True)
    def pytest_procsafe_summary(self, terminal: pytest.TerminalReporter) -> None:
        rows = self._rows
        if self._ref is None or rows is None or (self._problems and not rows):
            return
        title = f"procsafe gate: {table.summary(rows, self._adjective)}"
        terminal.write_sep("=", title)
        markers = {row.suggestion for row in rows}  # to be pasted, so shown as they were tried
        for line, colour in table.table(rows):
            terminal.write_line(line if line.strip() in markers else printable(line), **colour)
        if any(row.verdict is Verdict.FAIL for row in rows):
            search = "" if self._run.settings.suggest else _SEARCH
            terminal.write_line(f"\n{_WAYS_OUT}{search}")
