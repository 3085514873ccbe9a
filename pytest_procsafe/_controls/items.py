"""Makes each control an item of its own, which runs its trials and reports their verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pytest

from pytest_procsafe._controls import CASE_PREFIX, MARKER
from pytest_procsafe._controls.control import Control, WrongMarker, label, read_markers
from pytest_procsafe._controls.judging import Judgement, is_ever_reached, judge
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.source.catalog import Catalog
from pytest_procsafe._controls.trial.trial import TrialRequest
from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.unpatched import time
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session import private
from pytest_procsafe._session.plugin import start_grading
from pytest_procsafe._session.report_data import set_could_not_grade, set_failed
from pytest_procsafe._session.run_state import RUN

if TYPE_CHECKING:
    from pytest_procsafe._controls.trial.fork_server import ForkServer


class ControlResult(NamedTuple):
    """What a control tells the gate."""

    id: str
    fails: AssertionKey
    shown: frozenset[AssertionKey]
    verdict: Verdict | None
    reason: str
    is_outside: bool


class ControlItem(pytest.Item):
    """Stands for a marker among the session's items. `test` is the first of its cases."""

    marker: Control | WrongMarker
    test: pytest.Item

    def runtest(self) -> None:
        raise NotImplementedError("a control is run by ControlsPlugin.pytest_runtest_protocol")

    def reportinfo(self) -> tuple[Any, int | None, str]:
        return *self.test.reportinfo()[:2], self.name


class ControlsPlugin:
    """Makes and runs the items, in a run that has markers or asks for controls."""

    _server: ForkServer

    def __init__(self, session: pytest.Session, items: Sequence[pytest.Item]) -> None:
        self._session = session
        self._run = session.config.stash[RUN]
        self.catalog = Catalog(session.config, items)
        self._markers = read_markers(self.catalog)
        self.controls = [each for each in self._markers if isinstance(each, Control)]
        session.config.pluginmanager.register(self, "procsafe-controls")

    def make_items(self, wanted: Collection[Control] = ()) -> Iterator[ControlItem]:
        """For these controls, and in any run for the markers that are wrong."""
        taken: Counter[str] = Counter()
        for marker in self._markers:
            test = self.catalog.tests[marker.cases[0]]
            parsed = parse_id(test.nodeid)
            start = f"{parsed.function}{CASE_PREFIX}{label(marker.sabotage)}"
            taken[start] += 1
            number = f"-{taken[start]}" if taken[start] > 1 else ""
            if isinstance(marker, WrongMarker) or marker in wanted:
                # Before 3.9, xdist knows a test's group only by an `@group` at the end of its id.
                yield self._item(marker, test, f"{start}{number}]{parsed.group}")

    def _item(self, marker: Control | WrongMarker, test: pytest.Item, nodeid: str) -> ControlItem:
        start_grading(self._session.config)
        _, name, case, group = parse_id(nodeid)
        name = name.replace("::", ".") + case + group
        item = ControlItem.from_parent(self._session, name=name, nodeid=nodeid, path=test.path)
        item.marker, item.test = marker, test
        item.own_markers += test.iter_markers("xdist_group")
        if self._session.config.pluginmanager.hasplugin("timeout"):
            item.add_marker(pytest.mark.timeout(0))  # it is for the trials, which have their own
        return item

    @contextmanager
    def serving_trials(self) -> Iterator[ForkServer]:
        """Enter it before the first test, for trials begin as the session is now."""
        # A run that only checks the markers does without these.
        from pytest_procsafe._controls.trial.fork_server import ForkServer
        from pytest_procsafe._controls.trial.plugin import TrialPlugin

        plugin = TrialPlugin(self._run, self.catalog, [each.sabotage for each in self.controls])
        with closing(ForkServer(plugin)) as self._server:
            yield self._server

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        """A session's fixtures end before a control, whose trials set up their own."""
        if isinstance(nextitem, ControlItem) and isinstance(nextitem.marker, Control):
            private.tear_everything_down(self._session)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Without the usual phases: a suite's own hooks may take every item for a function."""
        if not isinstance(item, ControlItem):
            return None
        hook = item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        hook.pytest_runtest_logreport(report=_report(item, "setup"))
        hook.pytest_runtest_logreport(report=self._call(item))
        hook.pytest_runtest_logreport(report=_report(item, "teardown"))
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _call(self, item: ControlItem) -> pytest.TestReport:
        report, control = _report(item, "call"), item.marker
        if isinstance(control, WrongMarker):
            headline, _, details = str(control.problem).partition("\n")
            set_could_not_grade(report, f"a wrong {MARKER} marker: {headline}", details)
            return report
        after = control.after.key if control.after else None
        timeout, number = self._run.settings.control_timeout, self.controls.index(control)
        cases = [TrialRequest(case, timeout, number, control.when, after) for case in control.cases]
        began = time.monotonic()
        judgement = judge(control, cases, self._server.run)
        is_red = judgement.verdict not in (None, Verdict.PASS)
        may_be_another_jobs = is_red and self._run.settings.partial
        if may_be_another_jobs and not is_ever_reached(control, cases, self._server.run):
            judgement = Judgement("this job never reaches the assertion", None)
        report.duration = time.monotonic() - began
        report.stop = report.start + report.duration
        self._write(report, item, control, judgement)
        return report

    def _write(
        self, report: pytest.TestReport, item: ControlItem, control: Control, judgement: Judgement
    ) -> None:
        sabotage = label(control.sabotage) if callable(control.sabotage) else repr(control.sabotage)
        fails = self.catalog.project.relative(control.fails.key)
        headline, _, advice = judgement.reason.partition("\n")
        details = (
            f"\n  assertion  {fails}: {control.fails.source}\n  sabotage   {sabotage}\n\n{advice}"
        )
        if judgement.verdict is Verdict.FAIL:
            set_failed(report, printable(f"{headline}\n{details}"))
        elif judgement.verdict is Verdict.COULD_NOT_GRADE:
            set_could_not_grade(report, headline, details)
        elif judgement.verdict is None:
            report.outcome = "skipped"
            line = (item.location[1] or 0) + 1
            report.longrepr = str(item.path), line, printable(f"Skipped: {headline}")
        shown = frozenset(map(self.catalog.project.relative, judgement.shown))
        verdict, reason = judgement.verdict, printable(headline)
        self._run.add(
            ControlResult(item.nodeid, fails, shown, verdict, reason, judgement.is_outside)
        )


def _report(item: pytest.Item, when: Literal["setup", "call", "teardown"]) -> pytest.TestReport:
    now = time.time()
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(
        item.nodeid, item.location, keywords, "passed", None, when, start=now, stop=now
    )
