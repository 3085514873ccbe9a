"""Starts the search for the assertions that are not shown, and words what it found."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

import pytest

from pytest_procsafe._controls.gate import table
from pytest_procsafe._controls.gate.table import Lead
from pytest_procsafe._controls.items import ControlRun
from pytest_procsafe._controls.search.search import Quest, Search, drive
from pytest_procsafe._controls.source.assertions import Assertion, Key
from pytest_procsafe._controls.trial.trial import Runner
from pytest_procsafe._core.printable import printable
from pytest_procsafe._core.unpatched import time
from pytest_procsafe._session.run_state import RUN


def search(
    run: ControlRun, reached_by: Mapping[Assertion, Sequence[int]], runner: Runner
) -> dict[Key, Lead]:
    config = run.session.config
    quests = [Quest(assertion) for assertion in reached_by]
    by_tests = defaultdict(list)
    for quest in quests:
        by_tests[tuple(reached_by[quest.assertion])].append(quest)
    targets = config.stash[RUN].settings.suggest_targets
    searcher = Search(run.catalog.sources, run.timeout, targets)
    jobs = [searcher.steps(group, cases) for cases, group in by_tests.items()]
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    progress = _Progress(config, quests)
    drive(jobs, runner, max(1, cores // workers), progress.update)
    progress.write("\n")
    return {
        run.catalog.project.portable(quest.assertion.key): _lead(run, quest) for quest in quests
    }


def _lead(run: ControlRun, quest: Quest) -> Lead:
    if quest.found is None:
        return Lead(None, None, printable(quest.lesson), quest.trials)
    case, guess = quest.found
    test = run.tests[case]
    candidates, function = run.catalog.candidates(test), run.catalog.function_of(test)
    after = next((each for each in candidates.all if each.key == guess.after), None)
    names = candidates.name_of(quest.assertion), candidates.name_of(after) if after else None
    place = table.without_case(test.nodeid)
    if function:
        place = f"{run.catalog.project.shown(function.source.path)}:{function.node.lineno}"
    return Lead(table.marker(guess.code, *names, guess.when), printable(place), "", quest.trials)


class _Progress:
    def __init__(self, config: pytest.Config, quests: Sequence[Quest]) -> None:
        self._quests = quests
        self._worker = getattr(config, "workerinput", {}).get("workerid")
        # A worker's standard error is the only way that it has to the terminal.
        self._stream = sys.stderr if self._worker else sys.stdout
        self._rewrites = self._stream.isatty() and not self._worker
        self._began = self._written = time.monotonic()
        self._stream.write("\n")
        self.write()

    def update(self) -> None:
        if time.monotonic() - self._written > (0.1 if self._rewrites else 10):
            self.write()

    def write(self, end: str = "") -> None:
        self._written = time.monotonic()
        found = sum(quest.found is not None for quest in self._quests)
        trials = sum(quest.trials for quest in self._quests)
        line = (
            f"procsafe{f' [{self._worker}]' if self._worker else ''}: searching: controls for "
            f"{found} of {len(self._quests)} assertions, {trials} trials, "
            f"{self._written - self._began:.1f} s"
        )
        self._stream.write(f"\r{line}{end}" if self._rewrites else f"{line}\n")
        self._stream.flush()
