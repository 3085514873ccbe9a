"""Judges and stops what outlasts its owner. A run that starts nothing never imports this."""

from collections import defaultdict

import pytest

from pytest_procsafe._core.redact import command_line
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._guard import known_leaks
from pytest_procsafe._keeper.messages import Known
from pytest_procsafe._report import leak_text
from pytest_procsafe._report.leak import (
    SHARED_SECONDS,
    Cause,
    Description,
    Leak,
    LeakStatus,
    Shared,
    Zombie,
)
from pytest_procsafe._report.postponed import EndOfTest, Postponed
from pytest_procsafe._session import private
from pytest_procsafe._session.plugin import start_grading
from pytest_procsafe._session.report_data import add_remark, set_failed
from pytest_procsafe._session.run_state import Role, RunState
from pytest_procsafe._system import multiprocessing, signals, table
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import describe, holders, survivors
from pytest_procsafe._tracking.owners import Member, Owner
from pytest_procsafe._tracking.tracker import Tracker


class Judge:
    """Decides about an ended owner's survivors: each is forgotten, and so a leak, or shared."""

    def __init__(self, run: RunState, tracker: Tracker) -> None:
        self.postponed = Postponed()
        self.shared = Owner(Scope.RUN)  # of the shared trees
        self.sharers: list[Owner] = []  # that had one, and whose marks its orphans may bear
        self._run = run
        self._tracker = tracker
        self._unstopped: dict[Owner, Leak] = {}
        self._failing: list[Leak] = []  # of the test that is being torn down
        # Nobody is left to judge the shared processes of a worker on another host.
        is_remote = run.role is Role.WORKER and not (run.keeper or tracker.issued.has_tracker_above)
        self._is_strict = run.settings.strict or is_remote
        run.config.pluginmanager.register(self, "procsafe-judge")

    def judge(self, owners: list[Owner], item: pytest.Item | None) -> list[Owner]:
        """Returns those that still have processes."""
        run, tracker = self._run, self._tracker
        grace = 0 if run.interruption else run.settings.grace
        members = survivors.after_a_moment(tracker, owners, grace)
        examined = {each.process.pid for each in members}
        if survivors.alive(members):
            self._set_shared_apart(members, item)
            members = survivors.after_grace(tracker, owners, grace)
        has_grown = any(each.is_root and each.process.pid not in examined for each in members)
        if has_grown and self._set_shared_apart(members, item):
            members = survivors.now(tracker, owners)
        for process, claim, is_root in members:
            if is_root and not process.alive:
                command, owner = command_line([process.name]), claim.owner  # all that is left
                run.add(Zombie(process.pid, command, owner.test, owner.fixture))
        for owner, its in _alive_by_owner(members).items():
            leak = self._unstopped[owner] = self._leak(owner, its, item)
            run.add(leak)
            if leak.failed_test:
                self._failing.append(leak)
                start_grading(run.config)
        if run.settings.stop_at_once:
            self.stop_leaks()
        return [owner for owner in owners if owner in self._unstopped or owner in self.sharers]

    def _held(self, members: list[Member]) -> list[Member]:
        """The trees whose handles are held, with the orphans that have come from them."""
        pids = holders.held(holders.handles_of(members), [self._run.config], passing=pytest.Item)
        pids |= holders.given_to_exit_handlers(members)

        def origin(member: Member) -> int:
            return id(member.claim.spawn or member.claim)

        origins = {origin(each) for each in members if each.process.pid in pids}
        return [each for each in members if origin(each) in origins]

    def _set_shared_apart(self, members: list[Member], item: pytest.Item | None) -> bool:
        if self._is_strict or self._run.interruption:
            return False
        shared = _alive_by_owner(self._held(members))
        for owner, its in shared.items():
            self._run.add(Shared(self.postpone(owner, its, item)))
            self.sharers.append(owner)
        return bool(shared)

    def postpone(self, owner: Owner, members: list[Member], item: pytest.Item | None) -> Leak:
        """They have until the end of the run. Gives the leak that they will then be."""
        leak = self._leak(owner, members, item)
        leak = leak._replace(grace=SHARED_SECONDS, stopped=True, cause=Cause.SHARED)
        self.postponed.shared.append(leak)
        for root in (each for each in members if each.is_root):
            self._tracker.transfer(root.process, self.shared, root.claim.spawn)
        return leak

    def describe(self, members: list[Member]) -> list[Description]:
        return describe.members(members, str(self._run.config.rootpath))

    def _leak(self, owner: Owner, members: list[Member], item: pytest.Item | None) -> Leak:
        settings = self._run.settings
        excuses = known_leaks.excuses_for(owner, item, settings.known_leaks)
        status = self._status(excuses)
        return Leak(
            scope=owner.scope,
            test=owner.test,
            fixture=owner.fixture,
            processes=self.describe(members),
            status=status,
            grace=settings.grace,
            stopped=settings.stop_at_once or owner.scope is Scope.RUN,
            excuses=excuses,
            rerun=self._tests_of(owner) if status is LeakStatus.FAIL else (),
        )

    def _status(self, excuses: tuple[str, ...]) -> LeakStatus:
        if self._run.interruption:
            return LeakStatus.CUT_SHORT
        if excuses:
            return LeakStatus.KNOWN
        return LeakStatus.WARN if self._run.settings.warn else LeakStatus.FAIL

    def _tests_of(self, owner: Owner) -> tuple[str, ...]:
        if owner.scope is Scope.FUNCTION:
            return (owner.node,)
        items = getattr(private.session_of(self._run.config), "items", [])
        below = [each for each in items if owner.node in {n.nodeid for n in each.listchain()}]
        # A fixture that `getfixturevalue` asks for is on no test's list.
        users = [each for each in below if owner.fixture in getattr(each, "fixturenames", ())]
        return tuple(each.nodeid for each in users or below)

    def note_end_of(self, test: Owner, item: pytest.Item) -> None:
        """For a daemon that may escape, during any test, from a tree that we let live."""
        if self._unstopped or self.postponed.shared:
            status = self._status(
                known_leaks.excuses_for(test, item, self._run.settings.known_leaks)
            )
            moment = table.tick(), table.last_pid() or float("inf")
            self.postponed.test_ends.append(EndOfTest(moment, test.node, status))

    def judge_postponed(
        self, owners: list[Owner], seconds: float, cause: Cause | None = None
    ) -> None:
        members = survivors.after_grace(self._tracker, owners, seconds)
        of_the_run = self._leak(Owner(Scope.RUN), [], None)
        for leak in self.postponed.sort_out(self.describe(members), of_the_run):
            is_shared = leak.cause is Cause.SHARED
            self._run.add(leak._replace(cause=cause or leak.cause) if is_shared else leak)
        for owner, its in _alive_by_owner(members).items():
            self._unstopped[owner] = of_the_run._replace(processes=self.describe(its))

    # The reports of tests

    @pytest.hookimpl(tryfirst=True)
    def pytest_procsafe_report_ready(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            leaks, self._failing = self._failing, []
            if leaks and not report.failed:
                set_failed(report, "\n\n".join(map(leak_text.render, leaks)), is_leak=True)

    def name_suspects(self, report: pytest.TestReport, test: Owner) -> None:
        """A forgotten process may be why the test has failed, as by holding a port or a lock."""
        own = survivors.now(self._tracker, [test])
        held = self._held(own)
        groups = [("this test", self.describe([each for each in own if each not in held]))]
        for owner, its in _alive_by_owner(survivors.now(self._tracker, self._unstopped)).items():
            groups.append((leak_text.owner(self._unstopped[owner]), self.describe(its)))
        if text := leak_text.suspects(groups):
            add_remark(report, text)

    # Stopping

    def name_newcomers(self) -> None:
        """Those born in leaked trees since the leaks were reported: none is stopped unnamed."""
        for owner, members in _alive_by_owner(
            survivors.now(self._tracker, self._unstopped)
        ).items():
            leak = self._unstopped[owner]
            named = {(each.pid, each.start) for each in leak.processes}
            new = self.describe([each for each in members if each.process.identity not in named])
            self._unstopped[owner] = leak._replace(processes=[*leak.processes, *new])
            # What excuses a tree does not excuse the daemons that other tests have it start.
            may_have_escaped = self.postponed if leak.status is LeakStatus.KNOWN else Postponed()
            for each in may_have_escaped.sort_out(new, leak, only_orphans=True):
                self._run.add(each)

    def _leaked(self) -> list[Process]:
        return survivors.alive(survivors.now(self._tracker, self._unstopped))

    def stop_leaks(self) -> None:
        if not self._unstopped:
            return
        self.name_newcomers()
        multiprocessing.take_from_pools(self._leaked())
        if stuck := describe.processes(signals.stop(self._leaked), {}):
            text = leak_text.unstoppable(stuck)
            self._run.add_finding("stopping", Verdict.COULD_NOT_GRADE, text)
            if self._run.keeper:
                self._run.keeper.send(Known(stuck, is_reported=True))
        self._unstopped.clear()


def _alive_by_owner(members: list[Member]) -> dict[Owner, list[Member]]:
    found = defaultdict(list)
    for member in members:
        if member.process.alive:
            found[member.claim.owner].append(member)
    return found
