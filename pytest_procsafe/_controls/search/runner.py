"""Runs the searches side by side, and words what each of them found."""

from __future__ import annotations

import os
import sys
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._controls.search.search import AssertionSearch, Searcher, Steps
from pytest_procsafe._controls.source.assertions import Assertion, AssertionKey
from pytest_procsafe._controls.source.catalog import Catalog
from pytest_procsafe._controls.source.naming import marker_text
from pytest_procsafe._controls.trial.fork_server import ForkServer
from pytest_procsafe._controls.trial.trial import Confinement, TrialRequest, TrialResult
from pytest_procsafe._core.printable import printable
from pytest_procsafe._core.progress import progress
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.run_state import RunState

_UNCONFINED = (
    "it runs broken code, and this host has neither namespaces nor Landlock to confine that\n"
    "The cause: {}\n"
    "If the machine is disposable, as a CI container is, set procsafe_sandbox = off."
)


class SearchResult(NamedTuple):
    """A marker that works and where to put it, or else what the search learned."""

    key: AssertionKey
    marker: str | None = None
    put_on: str | None = None
    lesson: str = ""


def find_controls(
    run: RunState,
    catalog: Catalog,
    reached_by: Mapping[Assertion, Sequence[int]],
    server: ForkServer,
) -> None:
    """Adds a `SearchResult` to the run for each assertion, given the tests that may reach it."""
    confinement, obstacle = server.host
    if confinement is Confinement.NONE and obstacle:
        run.add_finding("the search", Verdict.COULD_NOT_GRADE, _UNCONFINED.format(obstacle))
        return
    searches = [AssertionSearch(assertion) for assertion in reached_by]
    by_tests = defaultdict(list)
    for search in searches:
        by_tests[tuple(reached_by[search.assertion])].append(search)
    timeout, targets = run.settings.control_timeout, run.settings.suggest_targets
    searcher = Searcher(catalog.sources, timeout, targets, confinement)
    jobs = [searcher.steps(group, cases) for cases, group in by_tests.items()]
    worker = getattr(run.config, "workerinput", {})
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    name = f"procsafe [{worker['workerid']}]" if worker else "procsafe"
    earlier_trials = server.started

    def state() -> str:
        found = f"{sum(bool(search.found) for search in searches)} of {len(searches)} assertions"
        return f"{name}: searching: controls for {found}, {server.started - earlier_trials} trials"

    # A worker's standard error is the only way that it has to the terminal.
    stream = sys.stderr if worker else sys.stdout
    print(file=stream, flush=True)
    if obstacle:
        print(f"{name}: the search has only Landlock, since {obstacle}", file=stream, flush=True)
    with progress(state, stream, in_place=stream.isatty() and not worker):
        _run_side_by_side(jobs, server, max(1, cores // worker.get("workercount", 1)))
    print(state(), file=stream, flush=True)
    for search in searches:
        run.add(_result(search, catalog))


def _run_side_by_side(jobs: Sequence[Steps], server: ForkServer, width: int) -> None:
    """`width` jobs at once, but never two trials that take turns."""
    waiting = deque(jobs)
    running: dict[int, tuple[Steps, TrialRequest]] = {}
    ready: list[tuple[Steps, TrialRequest]] = []

    def advance(job: Steps, result: TrialResult | None) -> None:
        with suppress(StopIteration):
            ready.append((job, next(job) if result is None else job.send(result)))

    while waiting or ready or running:
        while waiting and len(ready) + len(running) < width:
            advance(waiting.popleft(), None)
        for job, trial in [*ready]:
            if not (trial.takes_turns and any(other.takes_turns for _, other in running.values())):
                ready.remove((job, trial))
                running[server.start(trial)] = job, trial
        if running:
            ticket, result = server.next_result()
            advance(running.pop(ticket)[0], result)


def _result(search: AssertionSearch, catalog: Catalog) -> SearchResult:
    key = catalog.project.relative(search.assertion.key)
    if search.found is None:
        return SearchResult(key, lesson=printable(search.lesson))
    case, guess = search.found
    test = catalog.tests[case]
    candidates = catalog.candidates(test)
    after = next((candidates.name_of(a) for a in candidates.all if a.key == guess.after), None)
    marker = marker_text(guess.code, candidates.name_of(search.assertion), after, guess.when)
    place = parse_id(test.nodeid).function
    if function := catalog.function_of(test):
        place = f"{catalog.project.shown(function.source.path)}:{function.node.lineno}"
    return SearchResult(key, marker, printable(place))
