"""`--procsafe-gate` and `--procsafe-controls`: gathers what the controls showed, and concludes."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from pytest_procsafe._controls.gate import table
from pytest_procsafe._controls.gate.plan import Plan, Selection, gate_paths
from pytest_procsafe._controls.gate.table import Attempt, Entry, Evidence, Lead, Row
from pytest_procsafe._controls.source.project import resolved
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.results import printable, results, verdict_of

if TYPE_CHECKING:
    from pytest_procsafe._controls.items import ControlRun, Declared
    from pytest_procsafe._controls.trial.trial import Runner

_TITLE = "the gate"
_WAYS_OUT = (
    "A marker needs `import pytest` and `from pytest_procsafe import sabotage`. "
    "`# no-control: REASON` on an assertion waives it."
)
_SEARCH = "\n--procsafe-suggest searches for markers that work."


class Gate:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._ref: str | None = config.option.procsafe_gate
        self._paths = gate_paths(config)
        self._selection = Selection()
        self._places: dict[pytest.Item, int] = {}
        self._entries: list[Entry] | None = None
        self._problems: list[str] = []
        self._evidence = Evidence()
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
        self._entries, self._problems = plan.entries, plan.problems
        if self._config.option.procsafe_suggest and plan.entries:
            run.afterwards = partial(self._suggest, run, plan)
        return run.controls if self._config.option.procsafe_controls else plan.controls

    def _suggest(self, run: ControlRun, plan: Plan, runner: Runner) -> None:
        """Under xdist, each worker takes the assertions whose control or first test it ran."""
        from pytest_procsafe._controls.search import plugin as suggest

        evidence = self._evidence
        unshown = {
            assertion: plan.reached_by[assertion]
            for assertion, entry in zip(plan.assertions, plan.entries, strict=True)
            if entry.tests and not (entry.waiver or entry.key in evidence.shown_by)
            if entry.key in evidence.attempts
            or (not entry.has_control and entry.tests[0] in evidence.counts)
        }
        if unshown:
            evidence.leads = suggest.search(run, unshown, runner)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        evidence = self._evidence
        if control := getattr(report, "procsafe_control", None):
            attempt = Attempt(report.nodeid, verdict_of(report), control["reason"])
            evidence.attempts.setdefault(tuple(control["fails"]), []).append(attempt)
            for key in map(tuple, control["shown"]):
                evidence.shown_by[key] = min(report.nodeid, evidence.shown_by.get(key, "\uffff"))
        elif report.when == "call" or (report.when == "setup" and not report.passed):
            evidence.counts[report.nodeid] = not (report.skipped or hasattr(report, "wasxfail"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get("procsafe_gate"):
            entries, self._problems, leads = sent
            self._entries = [Entry(*entry) for entry in entries]
            for key, lead in leads:
                self._evidence.leads.setdefault(key, Lead(*lead))

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        config = self._config
        if hasattr(config, "workeroutput"):
            if self._entries is not None:
                leads = [(key, tuple(lead)) for key, lead in self._evidence.leads.items()]
                entries = [tuple(entry) for entry in self._entries]
                config.workeroutput["procsafe_gate"] = entries, self._problems, leads
            return
        if config.option.collectonly or (self._entries is None and exitstatus):
            return
        if self._entries is None:
            self._problems = ["no xdist worker lived to say what is new"]
        self._rows = [table.decide(entry, self._evidence) for entry in self._entries or []]
        results(config).sections["assertions"] = [row.as_json(printable) for row in self._rows]
        if self._ref is not None:
            self._add_findings(self._rows)

    def _add_findings(self, rows: list[Row]) -> None:
        tally = results(self._config)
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

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        yield
        rows = self._rows
        if self._ref is None or rows is None or (self._problems and not rows):
            return
        title = f"procsafe gate: {table.summary(rows, self._adjective)}"
        terminalreporter.write_sep("=", title)
        markers = {row.suggestion for row in rows}  # to be pasted, so shown as they were tried
        for line, colour in table.table(rows):
            terminalreporter.write_line(
                line if line.strip() in markers else printable(line), **colour
            )
        if any(row.verdict is Verdict.FAIL for row in rows):
            search = "" if self._config.option.procsafe_suggest else _SEARCH
            terminalreporter.write_line(f"\n{_WAYS_OUT}{search}")
