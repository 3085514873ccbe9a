"""`--procsafe-gate` and `--procsafe-controls`: chooses the controls to run, and concludes."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_procsafe._controls.gate.git import GitError
from pytest_procsafe._controls.gate.plan import CollectedFiles, GatePlan, GateQuestion, gate_paths
from pytest_procsafe._controls.gate.rows import GateAnswer, lines_of
from pytest_procsafe._controls.gate.table import GateEvidence
from pytest_procsafe._controls.items import ControlsPlugin
from pytest_procsafe._controls.search.runner import PassesWithoutChange, SearchTask, search
from pytest_procsafe._controls.source.project import resolved
from pytest_procsafe._controls.trial.fork_server import ForkServer
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.run_state import Role, RunState

_TITLE = "the gate"
_IMPORTS = "A marker needs `import pytest` and `from pytest_procsafe import sabotage`. "
_WAIVING = "`# no-control: REASON` on an assertion waives it."
_SEARCH = "--procsafe-prove looks for proofs by itself, and --procsafe-suggest for markers."
_PARTIAL = "This is one job of several: `procsafe merge` gives the gate's verdict."


class GatePlugin:
    """Plans, and searches, wherever tests are collected. Concludes in the main process."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._config = run.config
        self._paths = gate_paths(run)
        self._files = CollectedFiles()
        self._places: dict[pytest.Item, int] = {}
        self._plan: GatePlan | None = None
        self._answer: GateAnswer | None = None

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
        plan, settings = self._plan, self._run.settings
        # The gentler policy still wants to know what is never executed, or swallowed.
        is_gentle = settings.gate is not None and not settings.gate_requires_each
        searches = plan and plan.asked and (settings.suggest or settings.prove or is_gentle)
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
        catalog, proves = self._controls.catalog, self._run.settings.prove
        ids = {n: catalog.tests[n].nodeid for n in plan.new_tests if proves}
        new_tests = {n: evidence.seconds_alone(ids[n]) for n in ids if evidence.has_run(ids[n])}
        if unshown or new_tests:
            try:
                undoing = plan.undoing()
            except GitError as error:
                return self._run.add_finding(_TITLE, Verdict.COULD_NOT_GRADE, str(error))
            task = SearchTask(unshown, new_tests, undoing, plan.is_kept_from_git)
            search(self._run, catalog, task, server)

    def pytest_procsafe_session_over(self, session: pytest.Session) -> None:
        run, settings = self._run, self._run.settings
        asked = run.notes(GateQuestion)  # each xdist worker says the same
        ended_early = not asked and (session.exitstatus or run.interruption)
        if run.role is not Role.MAIN or self._config.option.collectonly or ended_early:
            return
        unanswered = GateQuestion([], ["no test process said what is new"], [], None)
        question = asked[0] if asked else unanswered
        evidence = GateEvidence(run)
        answer = GateAnswer(
            [*map(evidence.decide, question.assertions)],
            settings.gate == "all",
            settings.gate_requires_each,
            question.commit,
            sorted(evidence.proved_tests),
            question.without_assertion,
            sorted(each.test for each in run.notes(PassesWithoutChange)),
        )
        if settings.gate is None:
            run.report.sections["assertions"] = [row.as_json() for row in answer.rows]
            return
        answer = answer if settings.partial else answer.by_the_policy()
        run.report.sections.update(answer.as_json(settings.partial))
        for problem in question.problems:
            run.add_finding(_TITLE, Verdict.COULD_NOT_GRADE, problem)
        if answer.rows or not question.problems:
            self._answer = answer
        if not settings.partial:
            self._add_finding(answer, Verdict.FAIL, "not shown failing")
            self._add_finding(answer, Verdict.COULD_NOT_GRADE, "could not be graded")

    def _add_finding(self, answer: GateAnswer, verdict: Verdict, state: str) -> None:
        if found := [row for row in answer.rows if row.verdict is verdict]:
            # The terminal prints a could-not-grade's text too, just before the whole table.
            is_brief = verdict is Verdict.COULD_NOT_GRADE
            lines = [line for line, colour in lines_of(found) if colour or not is_brief]
            text = "\n".join([f"{len(found)} of {answer.total} {state}", *lines])
            self._run.add_finding(_TITLE, verdict, text, shown=True)

    @pytest.hookimpl(trylast=True)
    def pytest_procsafe_summary(self, terminal: pytest.TerminalReporter) -> None:
        if (answer := self._answer) is None:
            return
        settings = self._run.settings
        terminal.write_sep("=", answer.headline)
        for line, colour in answer.lines():
            terminal.write_line(line, **({colour: True} if colour else {}))
        if settings.partial:
            terminal.write_line(f"\n{_PARTIAL}")
        elif failed := [row for row in answer.rows if row.verdict is Verdict.FAIL]:
            imports = "" if all(row.flaw for row in failed) else _IMPORTS
            terminal.write_line(f"\n{imports}{_WAIVING}")
            if not (settings.suggest or settings.prove):
                terminal.write_line(_SEARCH)
