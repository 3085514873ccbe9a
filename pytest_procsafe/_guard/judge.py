"""Judges and stops what outlasts its owner. A run that starts nothing never imports this."""

from collections import defaultdict

import pytest

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._guard import known_leaks
from pytest_procsafe._keeper.messages import Known
from pytest_procsafe._report import leak_text
from pytest_procsafe._report.leak import Leak, LeakStatus, Zombie
from pytest_procsafe._session import private
from pytest_procsafe._session.plugin import start_grading
from pytest_procsafe._session.report_data import set_failed
from pytest_procsafe._session.run_state import RunState
from pytest_procsafe._system import multiprocessing, signals
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import describe, survivors
from pytest_procsafe._tracking.owners import Member, Owner
from pytest_procsafe._tracking.tracker import Tracker


class Judge:
    """Turns an ended owner's survivors into a leak, fails its test, and stops them in due time."""

    def __init__(self, run: RunState, tracker: Tracker) -> None:
        self._run = run
        self._tracker = tracker
        self._root = str(run.config.rootpath)
        self._unstopped: set[Owner] = set()
        self._failing: list[Leak] = []  # of the test that is being torn down
        run.config.pluginmanager.register(self, "procsafe-judge")

    def judge(self, owners: list[Owner], item: pytest.Item | None) -> list[Owner]:
        """Returns those that leaked."""
        run = self._run
        grace = 0 if run.interruption else run.settings.grace
        by_owner: dict[Owner, list[Member]] = defaultdict(list)
        for member in survivors.after_grace(self._tracker, owners, grace):
            owner, process = member.claim.owner, member.process
            if process.alive:
                by_owner[owner].append(member)
            elif member.is_root:
                command = describe.command_of(process)
                run.add(Zombie(process.pid, command, owner.test, owner.fixture))
        self._unstopped.update(by_owner)
        for owner, members in by_owner.items():
            run.add(leak := self._leak(owner, members, item))
            if leak.failed_test:
                self._failing.append(leak)
                start_grading(run.config)
        if run.settings.stop_at_once:
            self.stop_leaks()
        return list(by_owner)

    def _leak(self, owner: Owner, members: list[Member], item: pytest.Item | None) -> Leak:
        settings = self._run.settings
        excuses = known_leaks.excuses_for(owner, item, settings.known_leaks)
        if self._run.interruption:
            status = LeakStatus.CUT_SHORT
        elif excuses:
            status = LeakStatus.KNOWN
        else:
            status = LeakStatus.WARN if settings.warn else LeakStatus.FAIL
        return Leak(
            scope=owner.scope,
            test=owner.test,
            fixture=owner.fixture,
            processes=describe.members(members, self._root),
            status=status,
            grace=settings.grace,
            stopped=settings.stop_at_once or owner.scope is Scope.RUN,
            excuses=excuses,
            rerun=self._tests_of(owner) if status is LeakStatus.FAIL else (),
        )

    def _tests_of(self, owner: Owner) -> tuple[str, ...]:
        if owner.scope is Scope.FUNCTION:
            return (owner.node,)
        items = getattr(private.session_of(self._run.config), "items", [])
        below = [each for each in items if owner.node in {n.nodeid for n in each.listchain()}]
        # A fixture that `getfixturevalue` asks for is on no test's list.
        users = [each for each in below if owner.fixture in getattr(each, "fixturenames", ())]
        return tuple(each.nodeid for each in users or below)

    @pytest.hookimpl(tryfirst=True)
    def pytest_procsafe_report_ready(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            leaks, self._failing = self._failing, []
            if leaks and not report.failed:
                set_failed(report, "\n\n".join(map(leak_text.render, leaks)), is_leak=True)

    def tell_keeper_of(self, owner: Owner) -> None:
        """Only we know their lines, and only we can call the redaction hooks."""
        members = survivors.now(self._tracker, [owner])
        assert self._run.keeper
        self._run.keeper.send(Known(describe.members(members, self._root), is_reported=False))

    def _leaked(self) -> list[Process]:
        members = survivors.now(self._tracker, self._unstopped)
        return survivors.alive(members)

    def stop_leaks(self) -> None:
        if not self._unstopped:
            return
        multiprocessing.take_from_pools(self._leaked())
        if stuck := describe.processes(signals.stop(self._leaked), {}):
            text = leak_text.unstoppable(stuck)
            self._run.add_finding("stopping", Verdict.COULD_NOT_GRADE, text)
            if self._run.keeper:
                self._run.keeper.send(Known(stuck, is_reported=True))
        self._unstopped.clear()
