"""Makes each control an item of its own, which runs its trials and reports their verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pytest

from pytest_procsafe._controls.catalog import Catalog
from pytest_procsafe._controls.control import BadControl, Control, label
from pytest_procsafe._controls.gate.table import without_case
from pytest_procsafe._controls.judging import Judgement, judge
from pytest_procsafe._controls.source.assertions import Key
from pytest_procsafe._controls.source.naming import named_by
from pytest_procsafe._controls.source.sources import MARKER
from pytest_procsafe._controls.trial.trial import Trial
from pytest_procsafe._core.printable import printable
from pytest_procsafe._core.unpatched import time
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session import private
from pytest_procsafe._session.plugin import start_grading
from pytest_procsafe._session.report_data import set_could_not_grade, set_failed
from pytest_procsafe._session.run_state import RUN

if TYPE_CHECKING:
    from pytest_procsafe._controls.trial.fork_server import Nursery


@dataclass(eq=False)
class Declared:
    """One marker on one test, with that test's cases by their numbers."""

    mark: pytest.Mark
    holder: object
    cases: list[int] = field(default_factory=list)
    control: Control | None = None
    fault: str = ""


class ControlResult(NamedTuple):
    control: str
    verdict: Verdict | None
    reason: str
    fails: Key
    shown: list[Key]


class ControlItem(pytest.Item):
    declared: Declared
    test: pytest.Item

    def runtest(self) -> None:
        raise NotImplementedError("a control is run by ControlRun.pytest_runtest_protocol")

    def reportinfo(self) -> tuple[Any, int | None, str]:
        return *self.test.reportinfo()[:2], self.name


class ControlRun:
    def __init__(self, session: pytest.Session, items: Sequence[pytest.Item]) -> None:
        self.session = session
        self.tests = list(items)
        self.catalog = Catalog(session.config, items)
        self.timeout = session.config.stash[RUN].settings.control_timeout
        self._declared = self._read_markers()
        self.controls = [each for each in self._declared if each.control]
        # Called when the last test has run, while trials are still possible.
        self.afterwards: Callable[[Nursery], None] | None = None
        self._needs_trials = False
        self._nursery: Nursery | None = None

    def _read_markers(self) -> list[Declared]:
        found: dict[object, Declared] = {}
        for number, item in enumerate(self.tests):
            if MARKER in item.keywords:
                # The classes that inherit a test are its cases, as its parameters are.
                name = getattr(item, "originalname", item.name)
                test = self.catalog.function_of(item) or (item.parent, name)
                # Decorators apply from the bottom up.
                for node, mark in reversed([*item.iter_markers_with_node(MARKER)]):
                    holder = None if node is item else node
                    declared = found.setdefault((test, id(mark)), Declared(mark, holder))
                    declared.cases.append(number)
        for each in found.values():
            candidates = self.catalog.candidates(self.tests[each.cases[0]])
            try:
                each.control = Control.declared(each.mark.args, each.mark.kwargs, candidates)
            except BadControl as error:
                each.fault = str(error)
        return [each for each in found.values() if each.control or not self._is_a_siblings(each)]

    def _is_a_siblings(self, declared: Declared) -> bool:
        """A marker on a class or a module applies to those of its tests that it fits."""
        function = self.catalog.function_of(self.tests[declared.cases[0]])
        if declared.holder is None or function is None or "names no assert" not in declared.fault:
            return False
        return any(
            named_by(declared.mark.kwargs.get("fails"), other)
            for other in function.source.functions
            if other is not function
            and (other.classes == function.classes or isinstance(declared.holder, pytest.Module))
        )

    def make_items(self, wanted: Sequence[Declared]) -> list[pytest.Item]:
        """For these controls, and in any run for the markers that are wrong."""
        self._needs_trials = bool(wanted)
        if wanted or any(each.fault for each in self._declared):
            start_grading(self.session.config)
        chosen = set(wanted)
        taken: Counter[str] = Counter()
        items: list[pytest.Item] = []
        for declared in self._declared:
            test = self.tests[declared.cases[0]]
            sabotage = label(declared.mark.args[0]) if declared.mark.args else "none"
            # Before 3.9, xdist knows a test's group only by an `@group` at the end of its id.
            group = test.nodeid.partition(f"::{test.name}@")[2]
            suffix = f"@{group}" if group else ""
            nodeid = f"{without_case(test.nodeid.removesuffix(suffix))}[control:{sabotage}"
            taken[nodeid] += 1
            nodeid += f"-{taken[nodeid]}]" if taken[nodeid] > 1 else "]"
            if declared.fault or declared in chosen:
                items.append(self._item(declared, test, nodeid + suffix))
        return items

    def _item(self, declared: Declared, test: pytest.Item, nodeid: str) -> ControlItem:
        name = nodeid.partition("::")[2].replace("::", ".")
        item = ControlItem.from_parent(self.session, name=name, nodeid=nodeid, path=test.path)
        item.declared, item.test = declared, test
        item.own_markers += test.iter_markers("xdist_group")
        if self.session.config.pluginmanager.hasplugin("timeout"):
            item.add_marker(pytest.mark.timeout(0))  # it is for the trials, which have their own
        return item

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        option = self.session.config.option
        if option.collectonly or not (self._needs_trials or self.afterwards):
            return (yield)
        from pytest_procsafe._controls.trial.fork_server import Nursery
        from pytest_procsafe._controls.trial.plugin import Trials

        trials = Trials(self)
        self._nursery = Nursery(trials.perform, trials.prepare)
        try:
            outcome = yield
            if self.afterwards and not (self.session.shouldfail or self.session.shouldstop):
                self.afterwards(self._nursery)
            return outcome
        finally:
            self._nursery.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        """A session's fixtures end before a control, whose trials set up their own."""
        if isinstance(nextitem, ControlItem) and nextitem.declared.control:
            private.tear_everything_down(self.session)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Without the usual phases: a suite's own hooks may take every item for a function."""
        if not isinstance(item, ControlItem):
            return None
        hook = item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        hook.pytest_runtest_logreport(report=_report(item, "setup"))
        hook.pytest_runtest_logreport(report=self._run(item))
        hook.pytest_runtest_logreport(report=_report(item, "teardown"))
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _run(self, item: ControlItem) -> pytest.TestReport:
        report = _report(item, "call")
        declared, control = item.declared, item.declared.control
        if control is None:
            headline, _, details = declared.fault.partition("\n")
            set_could_not_grade(report, f"a wrong {MARKER} marker: {headline}", details)
            return report
        assert self._nursery
        after = control.after.key if control.after else None
        number = self.controls.index(declared)
        cases = [Trial(case, self.timeout, number, control.when, after) for case in declared.cases]
        began = time.monotonic()
        judgement = judge(control, cases, self._nursery)
        report.duration = time.monotonic() - began
        report.stop = report.start + report.duration
        self._write(report, item, control, judgement)
        return report

    def _write(
        self, report: pytest.TestReport, item: ControlItem, control: Control, judgement: Judgement
    ) -> None:
        sabotage = label(control.sabotage) if callable(control.sabotage) else repr(control.sabotage)
        place = self.catalog.project.place(control.fails.key)
        headline, _, advice = judgement.reason.partition("\n")
        details = (
            f"\n  assertion  {place}: {control.fails.source}\n  sabotage   {sabotage}\n\n{advice}"
        )
        if judgement.verdict is Verdict.FAIL:
            advice = "Make the assertion see this, or choose a sabotage that it is meant to see."
            set_failed(report, printable(f"{headline}\n{details}{advice}"))
        elif judgement.verdict is Verdict.COULD_NOT_GRADE:
            set_could_not_grade(report, headline, details)
        elif judgement.verdict is None:
            report.outcome = "skipped"
            line = (item.location[1] or 0) + 1
            report.longrepr = str(item.path), line, printable(f"Skipped: {headline}")
        portable = self.catalog.project.portable
        shown = [portable(key) for key in judgement.shown]
        fails, reason = portable(control.fails.key), printable(headline)
        result = ControlResult(item.nodeid, judgement.verdict, reason, fails, shown)
        self.session.config.stash[RUN].add(result)


def _report(item: pytest.Item, when: Literal["setup", "call", "teardown"]) -> pytest.TestReport:
    now = time.time()
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(
        item.nodeid, item.location, keywords, "passed", None, when, start=now, stop=now
    )
