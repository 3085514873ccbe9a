"""Writes down what the guard finds, as plain data that travels with the tests' reports."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import pytest

from pytest_procsafe._guard.settings import GuardSettings
from pytest_procsafe._keeper.channel import Board
from pytest_procsafe._session.results import set_failed
from pytest_procsafe._tracking.owners import Owner

if TYPE_CHECKING:
    from pytest_procsafe._guard.summary import LeakSummary
    from pytest_procsafe._tracking.describe import Leak

_EARLIER_ATTEMPTS: pytest.StashKey[list[Leak]] = pytest.StashKey()


def plain_id(test: str) -> str:
    """Without the suffix that `--dist loadgroup` adds."""
    return re.sub(r"@[^\]/:]*$", "", test)


class LeakNotes:
    def __init__(self, config: pytest.Config, settings: GuardSettings) -> None:
        self._config = config
        self._settings = settings
        self.interrupted = False
        self._passed = False
        self._summary: LeakSummary | None = None
        self.leaks: list[Leak] = []
        self.zombies: list[dict[str, Any]] = []
        self._excuses: list[tuple[str, bool]] = []  # each with whether it was needed

    def excuse(self, owner: Owner, item: pytest.Item | None, leaked: bool) -> bool:
        """Whether the owner is known to leak. Notes whether that is still so."""
        excuses: list[str] = []
        if known := self._settings.known_leaks:
            test = plain_id(owner.test or "")
            excuses += known.intersection([owner.fixture or "", test, test.partition("[")[0]])
        if item and owner.test and item.get_closest_marker("leaves_processes"):
            excuses.append(f"the leaves_processes marker on {item.nodeid.partition('[')[0]}")
        # A test that was skipped, or failed, may not have got as far as its leak.
        if excuses and (leaked or (self._passed and not self.interrupted)):
            self._excuses += [(excuse, leaked) for excuse in excuses]
        return bool(excuses)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """An entry for a test that is gone from a file that was collected whole is stale too."""
        listed = {entry for entry in self._settings.known_leaks if "::" in entry}
        if not listed or "::" in "".join(self._config.args) or self._config.getoption("lf", False):
            return
        ids = [plain_id(item.nodeid) for item in items]
        files = {test.partition("::")[0] for test in ids}
        for entry in listed.difference(ids, (test.partition("[")[0] for test in ids)):
            file = entry.partition("::")[0]
            if file in files or not (self._config.rootpath / file).exists():
                self._excuses.append((entry, False))

    def _take(self) -> dict[str, Any]:
        notes = {"leaks": self.leaks, "zombies": self.zombies, "excuses": self._excuses}
        self.leaks, self.zombies, self._excuses = [], [], []
        return notes

    def attach(self, item: pytest.Item, report: pytest.TestReport) -> None:
        if report.when != "teardown":
            self._passed = report.outcome == "passed"
            return
        # A plugin that reruns the test drops the earlier reports, but a leak stays a leak.
        self.leaks[:0] = item.stash.get(_EARLIER_ATTEMPTS, [])
        if not (self.leaks or self.zombies or self._excuses):
            return
        item.stash[_EARLIER_ATTEMPTS] = self.leaks
        own = [
            each for each in self.leaks if each["test"] == item.nodeid and each["status"] == "fail"
        ]
        if own and not report.failed:
            from pytest_procsafe._report import leak_text

            set_failed(report, "\n\n".join(map(leak_text.render, own)))
            vars(report)["procsafe_leaked"] = True
        vars(report)["procsafe_notes"] = self._take()

    def flush(self, board: Board | None) -> None:
        """For what was found after the last report."""
        if not hasattr(self._config, "workerinput"):
            self._summarise(self._take())
        elif self.interrupted and board:  # the controller has stopped listening, its keeper has not
            board.post("aftermath", [self._take()["leaks"], []])
        else:
            vars(self._config)["workeroutput"]["procsafe_notes"] = self._take()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "procsafe_notes") and not hasattr(self._config, "workerinput"):
            self._summarise(report.procsafe_notes, report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._summarise(getattr(node, "workeroutput", {}).pop("procsafe_notes", {}))

    def _summarise(self, notes: dict[str, Any], report: pytest.TestReport | None = None) -> None:
        if not any(notes.values()):
            return
        if self._summary is None:
            from pytest_procsafe._guard.summary import LeakSummary

            self._summary = LeakSummary(self._config)
            self._config.pluginmanager.register(self._summary, "procsafe-leak-summary")
        self._summary.enter(notes, report)
