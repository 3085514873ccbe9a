"""Writes down what the guard finds, as plain data that travels with the tests' reports."""

from __future__ import annotations

import re
from typing import Any, Literal

import pytest

from pytest_procsafe.plugin.guard_settings import GuardSettings
from pytest_procsafe.plugin.results import set_failed
from pytest_procsafe.processes import describe, message
from pytest_procsafe.processes.describe import Leak
from pytest_procsafe.processes.identity import Process
from pytest_procsafe.processes.owners import Member, Owner

_EARLIER_ATTEMPTS = pytest.StashKey[list[Leak]]()
_XDIST_GROUP = re.compile(r"@[^\]/:]*$")


def plain_id(test: str) -> str:
    """Without the suffix that `--dist loadgroup` adds."""
    return _XDIST_GROUP.sub("", test)


class LeakNotes:
    def __init__(self, config: pytest.Config, settings: GuardSettings) -> None:
        self._config = config
        self._settings = settings
        self.interrupted = False
        self._passed = False
        self.leaks: list[Leak] = []
        self._zombies: list[dict[str, Any]] = []
        self._excuses: list[tuple[str, bool]] = []  # each with whether it was needed

    def _excuses_of(self, owner: Owner, item: pytest.Item | None) -> list[str]:
        excuses: list[str] = []
        if known := self._settings.known_leaks:
            test = plain_id(owner.test or "")
            excuses += known.intersection([owner.fixture or "", test, test.partition("[")[0]])
        if item and owner.test == item.nodeid and item.get_closest_marker("leaves_processes"):
            excuses.append(f"the leaves_processes marker on {item.nodeid.partition('[')[0]}")
        return excuses

    def leak(self, owner: Owner, members: list[Member], item: pytest.Item | None) -> Leak:
        excuses = self._excuses_of(owner, item)
        self._excuses += [(excuse, True) for excuse in excuses]
        status: Literal["fail", "warn", "known", "cut short"]
        if self.interrupted:
            status = "cut short"
        else:
            status = "known" if excuses else "warn" if self._settings.warn else "fail"
        return Leak(
            scope=owner.scope,
            test=owner.test,
            fixture=owner.fixture,
            processes=describe.members(members, str(self._config.rootpath)),
            status=status,
            grace=self._settings.grace,
            stopped=self._settings.stop_at_once,
        )

    def clean(self, owner: Owner, item: pytest.Item | None) -> None:
        # A test that was skipped, or failed, may not have got as far as its leak.
        if self._passed and not self.interrupted:
            self._excuses += [(excuse, False) for excuse in self._excuses_of(owner, item)]

    def zombie(self, process: Process, owner: Owner) -> None:
        command = describe.command_of(process)
        self._zombies.append(
            {"pid": process.pid, "command": command, "test": owner.test, "fixture": owner.fixture}
        )

    def _take(self) -> dict[str, Any]:
        notes = {"leaks": self.leaks, "zombies": self._zombies, "excuses": self._excuses}
        self.leaks, self._zombies, self._excuses = [], [], []
        return notes

    def attach(self, item: pytest.Item, report: pytest.TestReport) -> None:
        if report.when != "teardown":
            self._passed = report.outcome == "passed"
            return
        # A plugin that reruns the test drops the earlier reports, but a leak stays a leak.
        self.leaks[:0] = item.stash.get(_EARLIER_ATTEMPTS, [])
        if not (self.leaks or self._zombies or self._excuses):
            return
        item.stash[_EARLIER_ATTEMPTS] = self.leaks
        own = [
            each for each in self.leaks if each["test"] == item.nodeid and each["status"] == "fail"
        ]
        if own and not report.failed:
            set_failed(report, "\n\n".join(map(message.render, own)))
            vars(report)["procsafe_leaked"] = True
        vars(report)["procsafe_notes"] = self._take()

    def flush(self) -> None:
        """For what was found after the last report."""
        if hasattr(self._config, "workerinput"):
            vars(self._config)["workeroutput"]["procsafe_notes"] = self._take()
        elif summary := self._config.pluginmanager.get_plugin("procsafe-leak-summary"):
            summary.enter(self._take())
