"""Gives each test and fixture its processes, and judges what outlasts them."""

from __future__ import annotations

import traceback
from collections import defaultdict
from collections.abc import Callable, Generator
from functools import partial, wraps
from typing import Any, ParamSpec

import pytest

from pytest_procsafe import verdict
from pytest_procsafe.plugin.guard_settings import GuardSettings
from pytest_procsafe.plugin.leak_notes import LeakNotes
from pytest_procsafe.plugin.results import results
from pytest_procsafe.plugin.verdicts import recorder
from pytest_procsafe.processes import describe, handover, message, pools, sites, stopping, survivors
from pytest_procsafe.processes.board import Board
from pytest_procsafe.processes.describe import Leak
from pytest_procsafe.processes.identity import Process
from pytest_procsafe.processes.ledger import Ledger
from pytest_procsafe.processes.owners import SCOPES, Claim, Member, Owner
from pytest_procsafe.processes.table import argv
from pytest_procsafe.unpatched import os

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
        self, config: pytest.Config, settings: GuardSettings, books: Ledger, board: Board | None
    ) -> None:
        self.books = books
        self._config = config
        self._settings = settings
        self._board = board
        self._notes = LeakNotes(config, settings)
        self._run = Owner("run")
        self._item: pytest.Item | None = None
        self._ending_with_test: list[Owner] = []  # the test, and its function-scoped fixtures
        self._ended: list[Owner] = []  # and not yet judged
        self._blamed: set[Owner] = set()
        self._by_node: dict[object, Owner] = {}
        self._before = books.switch(self._run), books.may_outlive
        books.may_outlive = self._may_outlive
        handover.scope_owners.append(self._owner_for_scope)
        recorder(config).amendments.append(self._notes.attach)
        sites.watch_spawns()

    def close(self) -> None:
        handover.scope_owners.remove(self._owner_for_scope)
        self._run.ended = True
        self.books.switch(self._before[0])
        self.books.may_outlive = self._before[1]

    def _is_passive(self) -> bool:
        """In a fork that runs tests, the books are the parent's."""
        return os.getpid() != self.books.pid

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
        self.books.switch(test)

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
        self._enter(owner, outer)
        try:
            return (yield)
        finally:
            self._leave(outer)
            if owner.test is None:
                request.addfinalizer(partial(self._tear_down_fixture, owner, outer))

    @_faults_cannot_pass
    def _enter(self, owner: Owner, outer: list[Owner]) -> None:
        outer.append(self.books.switch(owner))

    @_faults_cannot_pass
    def _leave(self, outer: list[Owner]) -> None:
        if outer:
            self.books.switch(outer.pop())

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
            return self._run
        if node not in self._by_node:
            self._by_node[node] = Owner(scope, node.nodeid)
            node.addfinalizer(lambda: self._ended.append(self._by_node.pop(node)))
        return self._by_node[node]

    def pytest_keyboard_interrupt(self) -> None:
        self._notes.interrupted = True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if not self._is_passive():
            self._ended += self._ending_with_test
            self._judge_ended()
            self._stop_blamed()
            self._notes.flush()

    # Judging and stopping

    @_faults_cannot_pass
    def _judge_ended(self, narrower_than: int = len(SCOPES)) -> None:
        owners = [owner for owner in self._ended if owner.width < narrower_than]
        if not owners:
            return
        self._ended = [owner for owner in self._ended if owner.width >= narrower_than]
        leaks = self._judge(owners) if self.books.may_hold(owners) else []
        if self.books.current in owners:
            self.books.switch(self._run)
        for owner in owners:
            owner.ended = True
            if owner not in self._blamed:
                self._notes.clean(owner, self._item)
                self.books.forget(owner)
        self._notes.leaks += leaks
        if leaks and self._settings.stop_at_once:
            self._stop_blamed()

    def _judge(self, owners: list[Owner]) -> list[Leak]:
        grace = 0 if self._notes.interrupted else self._settings.grace
        by_owner: dict[Owner, list[Member]] = defaultdict(list)
        for member in survivors.after_grace(self.books, lambda claim: claim.owner in owners, grace):
            if member.process.alive:
                by_owner[member.claim.owner].append(member)
            elif member.is_root:
                self._notes.zombie(member.process, member.claim.owner)
        self._blamed.update(by_owner)
        return [self._notes.leak(owner, members, self._item) for owner, members in by_owner.items()]

    def is_the_runs(self, claim: Claim) -> bool:
        return claim.owner is self._run

    def judge_the_run(self) -> list[Leak]:
        """Where no keeper of ours will do it later."""
        leaks = self._judge([self._run])
        for leak in leaks:
            leak["stopped"] = True
        self._stop_blamed()
        return leaks

    @_faults_cannot_pass
    def _stop_blamed(self) -> None:
        def find() -> list[Process]:
            return survivors.alive(survivors.now(self.books, lambda c: c.owner in self._blamed))

        if not self._blamed:
            return
        pools.shut_down_pools_of(find())
        if stuck := stopping.stop(find):
            text = message.unstoppable(describe.processes(stuck, {}))
            results(self._config).add_finding("stopping", verdict.Verdict.COULD_NOT_GRADE, text)
            if self._board:
                self._board.post("blamed", [process.identity for process in stuck])
        self._blamed.clear()

    def _may_outlive(self, process: Process) -> bool:
        hook = self._config.hook.pytest_procsafe_may_outlive
        spared = survivors.matches(process, self._settings.may_outlive) or bool(
            hook.get_hookimpls() and hook(pid=process.pid, argv=argv(process.pid))
        )
        if spared and self._board:
            self._board.post("spared", process.identity)
        return spared
