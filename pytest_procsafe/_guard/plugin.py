"""Gives each test and fixture its processes, and has them judged when it ends."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pytest

from pytest_procsafe._core import descriptors, verdict
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._guard.forks import Forks
from pytest_procsafe._guard.hangs import HangReporter
from pytest_procsafe._keeper.messages import KEEPER_KILLED, Helper, Secret, Spared
from pytest_procsafe._report.run_report import THE_RUN
from pytest_procsafe._session import private
from pytest_procsafe._session.plugin import start_grading
from pytest_procsafe._session.run_state import Role, RunState
from pytest_procsafe._system import multiprocessing, table
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import spawns, survivors
from pytest_procsafe._tracking.owners import Owner
from pytest_procsafe._tracking.tracker import Tracker

if TYPE_CHECKING:
    from pytest_procsafe._guard.judge import Judge

__tracebackhide__ = True  # our wrappers lie in the way of every error in a fixture

_NODES: dict[Scope, type[pytest.Collector]] = {
    Scope.CLASS: pytest.Class,
    Scope.MODULE: pytest.Module,
    Scope.PACKAGE: pytest.Package,
}


class _OurFaults:
    """A fault of ours must neither break the user's test nor leave it looking checked."""

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, where: Any) -> bool:
        if not isinstance(error, Exception):
            return False
        cause = "".join(traceback.format_exception_only(error)).strip()
        fault = verdict.CouldNotGrade(f"procsafe's guard failed: {cause}")
        verdict.sessions[-1].hear(fault.with_traceback(where))
        return True


_faults_cannot_pass = _OurFaults()


class Guard:
    """Tells the tracker whose turn it is. In a fork that runs tests, it does nothing."""

    def __init__(self, run: RunState, tracker: Tracker) -> None:
        self.tracker = tracker
        self.the_run = Owner(Scope.RUN)
        self._run = run
        self._item: pytest.Item | None = None
        self._test = self.the_run
        self._ending_with_test: list[Owner] = []  # the test, and its function-scoped fixtures
        self._ended: list[Owner] = []  # and not yet judged
        self._executors: dict[Owner, object] = {}  # the wide fixtures that are one
        self._by_node: dict[object, Owner] = {}
        self._told_secrets: set[str] = set()
        self.first_mark = tracker.issued.latest
        self._outer_owner, self._outer_guard = tracker.switch(self.the_run), tracker.guard
        tracker.guard = self
        spawns.watch_spawns()
        self._forks = Forks(run)
        run.config.pluginmanager.register(self._forks, "procsafe-forks")
        self._hangs = HangReporter(run, run.keeper) if run.keeper else None
        if self._hangs:
            run.config.pluginmanager.register(self._hangs, "procsafe-hangs")

    def close(self) -> None:
        self.the_run.ended = True
        self.tracker.switch(self._outer_owner)
        self.tracker.guard = self._outer_guard

    # Owners begin and end

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if os.getpid() == self.tracker.pid:
            with _faults_cannot_pass:
                self._item = self._forks.item = item
                test = self._test = Owner(Scope.FUNCTION, item.nodeid, file=str(item.path))
                if self._run.keeper:
                    self._run.keeper.set_running(test.node)
                self._ending_with_test.append(test)
                self.tracker.switch(test)
        try:
            yield
        except BaseException as error:
            self._forks.end_if_returned(error)
            start_grading(self._run.config)
            raise
        self._forks.end_if_returned(None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if os.getpid() != self.tracker.pid:
            return (yield)
        file = getattr(getattr(fixturedef.func, "__code__", None), "co_filename", "")
        is_wide = request.node is not self._item
        scope = Scope[request.scope.upper()] if is_wide else Scope.FUNCTION
        owner = Owner(scope, request.node.nodeid, private.name_of(fixturedef), file)
        outer: list[Owner] = []
        if is_wide:
            # Finalizers run in reverse, so these two enclose the fixture's own teardown.
            request.addfinalizer(partial(self._end_fixture, owner, outer))
        else:
            self._ending_with_test.append(owner)
        threads = threading.enumerate() if is_wide else ()
        self._enter(owner, outer)
        value = None
        try:
            value = yield
            return value
        finally:
            self._forks.end_if_returned(sys.exception())
            self._leave(outer)
            if is_wide:
                for thread in set(threading.enumerate()).difference(threads):
                    self.tracker.thread_owners.setdefault(thread, owner)
                if multiprocessing.is_executor(value):
                    self._executors[owner] = value
                request.addfinalizer(partial(self._tear_down_fixture, owner, outer))

    def _enter(self, owner: Owner, outer: list[Owner]) -> None:
        with _faults_cannot_pass:
            outer.append(self.tracker.switch(owner))

    def _leave(self, outer: list[Owner]) -> None:
        if outer:
            with _faults_cannot_pass:
                self.tracker.switch(outer.pop())

    def _tear_down_fixture(self, owner: Owner, outer: list[Owner]) -> None:
        if os.getpid() == self.tracker.pid:
            # Narrower owners first, or a leak would hide whenever its test happened to run last.
            narrower = [each for each in self._ended if each.scope < owner.scope]
            self._ended = [each for each in self._ended if each.scope >= owner.scope]
            self._judge(narrower)
            self._enter(owner, outer)

    def _end_fixture(self, owner: Owner, outer: list[Owner]) -> None:
        if os.getpid() == self.tracker.pid:
            self._leave(outer)
            self._ended.append(owner)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        if os.getpid() != self.tracker.pid:
            return (yield)
        self._ended += self._ending_with_test
        self._ending_with_test = []
        try:
            yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | pytest.exit.Exception):
                self._run.interruption = error
            self._end_test(error)
            start_grading(self._run.config)
            raise
        self._end_test(None)

    def _end_test(self, error: BaseException | None) -> None:
        self._forks.end_if_returned(error)
        ended, self._ended = self._ended, []
        self._judge(ended)
        item, self._item = self._item, None
        if item and self.has_judged:
            with _faults_cannot_pass:
                self.judge.note_end_of(self._test, item)
        if keeper := self._run.keeper:
            keeper.set_running("")
            if item and os.getppid() != keeper.keeper:  # and so was the front, or we would be
                self._run.keeper = None
                self._run.add_finding(THE_RUN, Verdict.COULD_NOT_GRADE, KEEPER_KILLED)
                item.session.shouldstop = KEEPER_KILLED
        try:
            self._forks.collect(error)  # only now, for a fork may have used the grace
        finally:
            self._forks.item = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._forks.end_if_returned(None)  # from a subtest
        if report.outcome == "failed" and os.getpid() == self.tracker.pid:
            with _faults_cannot_pass, descriptors.room():
                if self._hangs:
                    self._hangs.add_explanation(report)
                self.tracker.catch_up()
                if self._item and (self.has_judged or self.tracker.may_hold([self._test])):
                    self.judge.name_suspects(report, self._test)

    def pytest_procsafe_session_over(self) -> None:
        if os.getpid() != self.tracker.pid:
            return
        ended = [*self._ended, *self._ending_with_test]
        if self._run.role is Role.WORKER and not self._run.keeper:
            ended.append(self.the_run)  # nobody listens to a worker after this
        self._judge(ended)
        self._forks.item = None
        self._forks.collect(None)
        if self.has_judged:
            with _faults_cannot_pass:
                # Another worker may still be using what this one has leaked.
                is_early = self._run.role is Role.WORKER and not self._run.interruption
                if is_early:
                    self.judge.name_newcomers()
                else:
                    self.judge.stop_leaks()

    # Judging

    @property
    def has_judged(self) -> bool:
        return "judge" in vars(self)

    @cached_property
    def judge(self) -> Judge:
        from pytest_procsafe._guard.judge import Judge

        return Judge(self._run, self.tracker)

    def _judge(self, owners: list[Owner]) -> None:
        tracker = self.tracker
        with _faults_cannot_pass:
            if tracker.current in owners:
                tracker.switch(self._outer_owner if self.the_run in owners else self.the_run)
            else:
                tracker.catch_up()
            leaked = []
            if tracker.may_hold(owners):
                with descriptors.room():
                    self._give_workers_to_executors(owners)
                    leaked = self.judge.judge(owners, self._item)
            for owner in owners:
                owner.ended = True
                self._executors.pop(owner, None)
                if owner not in leaked:
                    tracker.forget(owner)

    def _give_workers_to_executors(self, owners: list[Owner]) -> None:
        """A fixture's executor starts its workers in whichever test first uses it."""
        for fixture, executor in self._executors.items():
            workers = multiprocessing.workers_of(executor)
            for process, claim, _ in self.tracker.members(owners):
                if process.pid in workers and claim.owner is not fixture:
                    self.tracker.transfer(process, fixture)

    # What the tracker asks of the guard in charge

    def owner_for(self, scope: Scope) -> Owner:
        """The run stands for the session, so that an atexit handler may still stop the process."""
        for wide_enough in (each for each in _NODES if each >= scope):
            if node := self._item and self._item.getparent(_NODES[wide_enough]):
                if node not in self._by_node:
                    # A file outside the rootdir has an empty id.
                    self._by_node[node] = Owner(scope, node.nodeid or node.name)
                    node.addfinalizer(partial(self._end_node, node))
                return self._by_node[node]
        return self.the_run

    def _end_node(self, node: object) -> None:
        self._ended.append(self._by_node.pop(node))

    def may_outlive(self, process: Process) -> bool:
        hook = self._run.config.hook.pytest_procsafe_may_outlive
        spared = survivors.is_spared(process, self._run.settings.may_outlive) or bool(
            hook.get_hookimpls() and hook(pid=process.pid, argv=table.argv(process.pid))
        )
        if spared and self._run.keeper:
            self._run.keeper.send(Spared(process.identity))
        return spared

    def found_secrets(self, secrets: frozenset[str]) -> None:
        """After a crash, it is the keeper that describes what was started with them."""
        if self._run.keeper and (new := secrets - self._told_secrets):
            self._told_secrets |= new
            with suppress(OSError):  # the test has closed every descriptor, and may
                self._run.keeper.send(*map(Secret, new))

    def found_helper(self, helper: Process) -> None:
        if self._run.keeper:
            self._run.keeper.send(Helper(helper))
        elif self._outer_guard:
            self._outer_guard.found_helper(helper)
