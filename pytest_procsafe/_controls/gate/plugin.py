"""`--procsafe-gate` and `--procsafe-controls`: chooses the controls to run, and concludes."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_procsafe._controls.gate import table
from pytest_procsafe._controls.gate.plan import CollectedFiles, GatePlan, GateQuestion, gate_paths
from pytest_procsafe._controls.gate.table import GateEvidence, GateRow
from pytest_procsafe._controls.items import ControlsPlugin
from pytest_procsafe._controls.search.runner import SearchResult, find_controls
from pytest_procsafe._controls.source.project import resolved
from pytest_procsafe._controls.trial.fork_server import ForkServer
from pytest_procsafe._core.printable import printable
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.run_state import Role, RunState

_TITLE = "the gate"
_WAYS_OUT = (
    "A marker needs `import pytest` and `from pytest_procsafe import sabotage`. "
    "`# no-control: REASON` on an assertion waives it."
)
_SEARCH = "\n--procsafe-suggest searches for markers that work."


class GatePlugin:
    """Plans, and searches, wherever tests are collected. Concludes in the main process."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._config = run.config
        self._paths = gate_paths(run)
        self._files = CollectedFiles()
        self._places: dict[pytest.Item, int] = {}
        self._plan: GatePlan | None = None
        self._rows: list[GateRow] | None = None
        self._without_assertion: list[str] = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._places[item] = len(self._places)

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._files.narrowed.update(resolved(str(item.path)) for item in items)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        collector = parse_id(report.nodeid)
        path = resolved(str(self._config.rootpath / collector.file))
        if report.failed:
            self._files.broken.add(path)
        elif not collector.name:
            (self._files.skipped if report.skipped else self._files.whole).add(path)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        """Last of all, so that controls follow the selected tests, and come after them."""
        yield
        here, arguments = self._config.invocation_params.dir, map(parse_id, self._config.args)
        self._files.narrowed.update((here / each.file).resolve() for each in arguments if each.name)
        # As no plugin has shuffled them, so that the same case is always tried first.
        in_order = sorted(items, key=lambda item: self._places.get(item, len(self._places)))
        self._controls = ControlsPlugin(session, in_order)
        self._plan = GatePlan(session, self._controls, self._files, self._paths)
        self._run.add(self._plan.question)
        items += self._controls.make_items(self._plan.controls)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        plan = self._plan
        searches = plan and plan.asked and self._run.settings.suggest
        if plan is None or not (plan.controls or searches) or self._config.option.collectonly:
            return (yield)
        with self._controls.serving_trials() as server:
            outcome = yield
            if searches and not (session.shouldfail or session.shouldstop):
                self._search(plan, server)
            return outcome

    def _search(self, plan: GatePlan, server: ForkServer) -> None:
        evidence = GateEvidence(self._run)
        unshown = {
            assertion: plan.reached_by[assertion]
            for assertion, gated in plan.asked.items()
            if evidence.calls_for_a_search(gated)
        }
        if unshown:
            find_controls(self._run, self._controls.catalog, unshown, server)

    def pytest_procsafe_session_over(self, session: pytest.Session) -> None:
        run = self._run
        asked = run.notes(GateQuestion)  # each xdist worker says the same
        ended_early = not asked and (session.exitstatus or run.interruption)
        if run.role is not Role.MAIN or self._config.option.collectonly or ended_early:
            return
        unanswered = GateQuestion([], ["no test process said what is new"], [])
        assertions, problems, self._without_assertion = asked[0] if asked else unanswered
        evidence = GateEvidence(run)
        searches = {result.key: result for result in reversed(run.notes(SearchResult))}
        rows = [evidence.decide(each, searches.get(each.key)) for each in assertions]
        run.report.sections["assertions"] = [row.as_json() for row in rows]
        if run.settings.gate is None:
            return
        run.report.sections["tests_without_assertion"] = self._without_assertion
        for problem in problems:
            run.add_finding(_TITLE, Verdict.COULD_NOT_GRADE, problem)
        if rows or not problems:
            self._rows = rows
            self._add_finding(rows, Verdict.FAIL, "not shown failing")
            self._add_finding(rows, Verdict.COULD_NOT_GRADE, "could not be graded")

    def _add_finding(self, rows: list[GateRow], verdict: Verdict, state: str) -> None:
        if found := [row for row in rows if row.verdict is verdict]:
            # The terminal prints a could-not-grade's text too, just before the whole table.
            is_brief = verdict is Verdict.COULD_NOT_GRADE
            lines = [line for line, colour in table.lines(found) if colour or not is_brief]
            text = "\n".join([f"{len(found)} of {self._total(rows)} {state}", *lines])
            self._run.add_finding(_TITLE, verdict, text, shown=True)

    def _total(self, rows: list[GateRow]) -> str:
        new = "" if self._run.settings.gate == "all" else "new "
        return f"{len(rows) or 'no'} {new}assertion{'' if len(rows) == 1 else 's'}"

    @pytest.hookimpl(trylast=True)
    def pytest_procsafe_summary(self, terminal: pytest.TerminalReporter) -> None:
        if (rows := self._rows) is None:
            return
        tally = f": {table.tally(rows)}" if rows else ""
        terminal.write_sep("=", f"procsafe gate: {self._total(rows)}{tally}")
        for test in self._without_assertion:
            terminal.write_line(printable(f"{'no check':<9}  {test} has no assertion"), cyan=True)
        markers = {row.suggestion for row in rows}  # to be pasted, so shown as they were tried
        for line, colour in table.lines(rows):
            terminal.write_line(line if line.strip() in markers else printable(line), **colour)
        if any(row.verdict is Verdict.FAIL for row in rows):
            terminal.write_line(f"\n{_WAYS_OUT}{'' if self._run.settings.suggest else _SEARCH}")
