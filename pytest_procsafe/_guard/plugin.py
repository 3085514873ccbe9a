"""Gives each test and fixture its processes, and judges what outlasts them."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Generator
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec

import pytest

from pytest_procsafe._core import verdict
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._guard.notes import LeakNotes
from pytest_procsafe._guard.settings import GuardSettings
from pytest_procsafe._keeper.channel import Board
from pytest_procsafe._session.grading import recorder
from pytest_procsafe._session.results import results
from pytest_procsafe._system import table
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import pools, spawns
from pytest_procsafe._tracking.owners import SCOPES, Owner
from pytest_procsafe._tracking.tracker import Tracker

if TYPE_CHECKING:
    from pytest_procsafe._guard.judge import LeakJudge

__tracebackhide__ = True  # our wrappers lie in the way of every error in a fixture

P = ParamSpec("P")

_NODES: dict[str, type[pytest.Collector]] = {
    "class": pytest.Class,
    "module": pytest.Module,
    "package": pytest.Package,
}


def _faults_cannot_pass(step: Callable[P, None]) -> Callable[P, None]:
    """A fault of ours must neither break the user's test nor leave it looking checked."""

    @wraps(step)
    def guarded_step(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            step(*args, **kwargs)
        except Exception as error:
            cause = "".join(traceback.format_exception_only(error)).strip()
            fault = verdict.CouldNotGrade(f"procsafe's guard failed: {cause}")
            verdict.listeners[-1](fault.with_traceback(error.__traceback__))

    return guarded_step


class Guard:
    def __init__(
        self,
        config: pytest.Config,
        settings: GuardSettings,
        tracker: Tracker,
        board: Board | None,
    ) -> None:
        self.tracker = tracker
        self._config = config
        self._settings = settings
        self._board = board
        self._notes = LeakNotes(config, settings)
        self.run = Owner("run")
        self._item: pytest.Item | None = None
        self._ending_with_test: list[Owner] = []  # the test, and its function-scoped fixtures
        self._ended: list[Owner] = []  # and not yet judged
        self._executors: dict[Owner, object] = {}  # the wide fixtures that are one
        self._by_node: dict[object, Owner] = {}
        self.began = tracker.latest_mark
        self._before = tracker.switch(self.run), tracker.may_outlive
        tracker.may_outlive = self._may_outlive
        self.tracker.scope_owners.append(self._owner_for_scope)
        recorder(config).amendments.append(self._notes.attach)
        config.pluginmanager.register(self._notes, "procsafe-leak-notes")
        results(config).last_steps.append(self._end_session)
        spawns.watch_spawns()

    def close(self) -> None:
        self.tracker.scope_owners.remove(self._owner_for_scope)
        self.run.ended = True
        self.tracker.switch(self._before[0])
        self.tracker.may_outlive = self._before[1]

    def _is_passive(self) -> bool:
        """In a fork that runs tests, the tracker are the parent's."""
        return os.getpid() != self.tracker.pid

    # Owners begin and end

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if not self._is_passive():
            self._begin_test(item)
        return (yield)

    @_faults_cannot_pass
    def _begin_test(self, item: pytest.Item) -> None:
        self._item = item
        if self._board:
            self._board.set_running(item.nodeid)
        test = Owner("function", item.nodeid, file=str(item.path))
        self._ending_with_test.append(test)
        self.tracker.switch(test)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if self._is_passive():
            return (yield)
        file = getattr(getattr(fixturedef.func, "__code__", None), "co_filename", "")
        outer: list[Owner] = []
        if self._item is not None and request.node is self._item:
            owner = Owner("function", self._item.nodeid, fixturedef.argname, file)
            self._ending_with_test.append(owner)
        else:
            owner = Owner(request.scope, None, fixturedef.argname, file)
            # Finalizers run in reverse, so these two enclose the fixture's own teardown.
            request.addfinalizer(partial(self._end_fixture, owner, outer))
        threads = () if owner.test else threading.enumerate()
        self._enter(owner, outer)
        value = None
        try:
            value = yield
            return value
        finally:
            self._leave(outer)
            if owner.test is None:
                for thread in set(threading.enumerate()).difference(threads):
                    self.tracker.thread_owners.setdefault(thread, owner)
                if pools.is_executor(value):
                    self._executors[owner] = value
                request.addfinalizer(partial(self._tear_down_fixture, owner, outer))

    @_faults_cannot_pass
    def _enter(self, owner: Owner, outer: list[Owner]) -> None:
        outer.append(self.tracker.switch(owner))

    @_faults_cannot_pass
    def _leave(self, outer: list[Owner]) -> None:
        if outer:
            self.tracker.switch(outer.pop())

    def _tear_down_fixture(self, owner: Owner, outer: list[Owner]) -> None:
        if not self._is_passive():
            # Narrower owners first, or a leak would hide whenever its test happened to run last.
            self._judge_ended(narrower_than=owner.width)
            self._enter(owner, outer)

    def _end_fixture(self, owner: Owner, outer: list[Owner]) -> None:
        if not self._is_passive():
            self._leave(outer)
            self._ended.append(owner)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        if self._is_passive():
            return (yield)
        self._ended += self._ending_with_test
        self._ending_with_test = []
        try:
            yield
        except (KeyboardInterrupt, pytest.exit.Exception):
            self._notes.interrupted = True
            raise
        finally:
            self._judge_ended()
            self._item = None
            if self._board:
                self._board.set_running("")

    def _owner_for_scope(self, scope: str) -> Owner:
        """The run stands for the session, so that an atexit handler may still stop the process."""
        node = None
        if self._item and scope in _NODES:
            wider = list(_NODES)[list(_NODES).index(scope) :]
            node = next(filter(None, (self._item.getparent(_NODES[each]) for each in wider)), None)
        if node is None:
            return self.run
        if node not in self._by_node:
            self._by_node[node] = Owner(scope, node.nodeid)
            node.addfinalizer(lambda: self._ended.append(self._by_node.pop(node)))
        return self._by_node[node]

    def pytest_keyboard_interrupt(self) -> None:
        self._notes.interrupted = True

    def _end_session(self) -> None:
        if not self._is_passive():
            self._ended += self._ending_with_test
            if hasattr(self._config, "workerinput") and not self._board:
                self._ended.append(self.run)  # nobody listens to a worker after this
            self._judge_ended()
            self._stop_leaks()
            self._notes.flush(self._board)

    # Judging

    @cached_property
    def judge(self) -> LeakJudge:
        from pytest_procsafe._guard.judge import LeakJudge

        return LeakJudge(self._config, self._settings, self.tracker, self._board, self._notes)

    @_faults_cannot_pass
    def _judge_ended(self, narrower_than: int = len(SCOPES)) -> None:
        owners = [owner for owner in self._ended if owner.width < narrower_than]
        if not owners:
            return
        self._ended = [owner for owner in self._ended if owner.width >= narrower_than]
        if self.tracker.current in owners:
            self.tracker.switch(self._before[0] if self.run in owners else self.run)
        leaks = {}
        if self.tracker.may_hold(owners):
            self.judge.give_workers_to(self._executors, owners)
            leaks = self.judge.judge(owners, self._item)
        for owner in owners:
            owner.ended = True
            self._executors.pop(owner, None)
            if owner not in leaks:
                self._notes.excuse(owner, self._item, leaked=False)
                self.tracker.forget(owner)
        self._notes.leaks += leaks.values()
        if leaks and self._settings.stop_at_once:
            self._stop_leaks()

    @_faults_cannot_pass
    def _stop_leaks(self) -> None:
        if "judge" in vars(self):
            self.judge.stop_leaks()

    def _may_outlive(self, process: Process) -> bool:
        hook = self._config.hook.pytest_procsafe_may_outlive
        spared = table.matches(process.pid, self._settings.may_outlive) or bool(
            hook.get_hookimpls() and hook(pid=process.pid, argv=table.argv(process.pid))
        )
        if spared and self._board:
            self._board.post("spared", process.identity)
        return spared
