"""Judges and stops what outlasts its owner. A run that starts nothing never imports this."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal

import pytest

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._guard.notes import LeakNotes
from pytest_procsafe._guard.settings import GuardSettings
from pytest_procsafe._keeper.channel import Board
from pytest_procsafe._report import leak_text
from pytest_procsafe._session.results import results
from pytest_procsafe._system import signals
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import describe, pools, survivors
from pytest_procsafe._tracking.describe import Described, Leak
from pytest_procsafe._tracking.owners import Member, Owner
from pytest_procsafe._tracking.tracker import Tracker


class LeakJudge:
    def __init__(
        self,
        config: pytest.Config,
        settings: GuardSettings,
        tracker: Tracker,
        board: Board | None,
        notes: LeakNotes,
    ) -> None:
        self._config = config
        self._settings = settings
        self._tracker = tracker
        self._board = board
        self._notes = notes
        self._unstopped: set[Owner] = set()

    def judge(self, owners: list[Owner], item: pytest.Item | None) -> dict[Owner, Leak]:
        grace = 0 if self._notes.interrupted else self._settings.grace
        by_owner: dict[Owner, list[Member]] = defaultdict(list)
        for member in survivors.after_grace(
            self._tracker, lambda claim: claim.owner in owners, grace
        ):
            owner, process = member.claim.owner, member.process
            if process.alive:
                by_owner[owner].append(member)
            elif member.is_root:
                row = {"pid": process.pid, "command": describe.command_of(process)}
                self._notes.zombies.append(row | {"test": owner.test, "fixture": owner.fixture})
        self._unstopped.update(by_owner)
        return {owner: self._leak(owner, members, item) for owner, members in by_owner.items()}

    def give_workers_to(self, executors: dict[Owner, object], owners: list[Owner]) -> None:
        """A fixture's executor starts its workers in whichever test first uses it."""
        for fixture, executor in executors.items():
            workers = pools.workers_of(executor)
            for process, claim, _ in self._tracker.members(lambda claim: claim.owner in owners):
                if process.pid in workers and claim.owner is not fixture:
                    self._tracker.transfer(process, fixture)

    def _leak(self, owner: Owner, members: list[Member], item: pytest.Item | None) -> Leak:
        status: Literal["fail", "warn", "known", "cut short"]
        if self._notes.interrupted:
            status = "cut short"
        elif self._notes.excuse(owner, item, leaked=True):
            status = "known"
        else:
            status = "warn" if self._settings.warn else "fail"
        return Leak(
            scope=owner.scope,
            test=owner.test,
            fixture=owner.fixture,
            processes=describe.members(members, str(self._config.rootpath)),
            status=status,
            grace=self._settings.grace,
            stopped=self._settings.stop_at_once or owner.scope == "run",
        )

    def describe_live(self, owner: Owner) -> list[Described]:
        members = survivors.now(self._tracker, lambda claim: claim.owner is owner)
        return describe.members(members, str(self._config.rootpath))

    def _leaked(self) -> list[Process]:
        members = survivors.now(self._tracker, lambda claim: claim.owner in self._unstopped)
        return survivors.alive(members)

    def stop_leaks(self) -> None:
        if not self._unstopped:
            return
        pools.shut_down_pools_of(self._leaked())
        if stuck := signals.stop(self._leaked):
            text = leak_text.unstoppable(describe.processes(stuck, {}))
            results(self._config).add_finding("stopping", Verdict.COULD_NOT_GRADE, text)
            if self._board:
                self._board.post("blamed", [process.identity for process in stuck])
        self._unstopped.clear()
