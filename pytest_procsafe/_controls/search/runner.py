"""Runs the searches side by side, and words what each of them found."""

from __future__ import annotations

import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_procsafe._controls.proof import Flaw, Proof
from pytest_procsafe._controls.sabotages.edits import FileEdit
from pytest_procsafe._controls.search.assertion_search import AssertionSearch
from pytest_procsafe._controls.search.project_files import ProjectFiles
from pytest_procsafe._controls.search.search import Searcher, Steps
from pytest_procsafe._controls.source.assertions import Assertion, AssertionKey
from pytest_procsafe._controls.source.catalog import Catalog
from pytest_procsafe._controls.source.naming import marker_text
from pytest_procsafe._controls.trial.fork_server import ForkServer
from pytest_procsafe._controls.trial.trial import Confinement, TrialEnd, TrialRequest, TrialResult
from pytest_procsafe._core import redact
from pytest_procsafe._core.progress import progress
from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.test_ids import parse_id
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._session.run_state import RunState

_SHARE_IF_IDLE = 1 / 8  # of a core
_UNCONFINED = (
    "it runs broken code, and this host has neither namespaces nor Landlock to confine that\n"
    "The cause: {}\n"
    "If the machine is disposable, as a CI container is, set procsafe_sandbox = off."
)


class SearchResult(NamedTuple):
    """What showed an assertion failing, and in which test. Or else what the search learned."""

    key: AssertionKey
    proof: Proof | None = None
    by: str = ""
    test: str = ""
    marker: str | None = None
    put_on: str | None = None
    lesson: str = ""
    flaw: Flaw | None = None
    is_hindered: bool = False  # it could not try, or could not trust what it saw
    stayed_green: bool = False
    starts_programs: bool = False


class PassesWithoutChange(NamedTuple):
    test: str


class SearchTask(NamedTuple):
    """Tests go by their numbers in the catalog."""

    reached_by: Mapping[Assertion, Sequence[int]]
    new_tests: Mapping[int, float]  # with the seconds that each takes
    undoing: Sequence[FileEdit]
    is_private: Callable[[Path], bool]


def search(run: RunState, catalog: Catalog, task: SearchTask, server: ForkServer) -> None:
    """Adds a `SearchResult` to the run for each assertion."""
    confinement, obstacle = server.host
    searches = [AssertionSearch(assertion) for assertion in task.reached_by]
    if confinement is Confinement.NONE and obstacle:
        for each in searches:
            run.add_finding("the search", Verdict.COULD_NOT_GRADE, _UNCONFINED.format(obstacle))
            each.obstacle = "nothing was tried, since this host cannot confine a trial."
            run.add(_result(each, catalog))
        return
    settings = run.settings
    searcher = Searcher(
        catalog.sources,
        ProjectFiles(catalog.project, task.undoing, task.is_private),
        settings.control_timeout,
        settings.suggest_targets,
        confinement,
        is_disposable=not settings.sandbox,
        wants_proofs=settings.prove,
        wants_markers=settings.suggest and not settings.prove,
    )
    by_tests = defaultdict(list)
    for each in searches:
        by_tests[tuple(task.reached_by[each.assertion])].append(each)
    jobs = [searcher.steps(group, cases) for cases, group in by_tests.items()]
    by_module: dict[Path, dict[int, float]] = defaultdict(dict)
    for case, seconds in task.new_tests.items():
        by_module[catalog.tests[case].path][case] = seconds

    def note(case: int) -> None:
        run.add(PassesWithoutChange(parse_id(catalog.tests[case].nodeid).function))

    jobs += (searcher.without_the_change(cases, note) for cases in by_module.values())
    worker = getattr(run.config, "workerinput", {})
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    name = f"procsafe [{worker['workerid']}]" if worker else "procsafe"
    earlier_trials, aim = server.started, "proofs" if settings.prove else "controls"

    def state() -> str:
        found = f"{sum(bool(each.found) for each in searches)} of {len(searches)} assertions"
        trials = server.started - earlier_trials
        return f"{name}: searching: {aim} for {found}, {trials} trial{'s' * (trials != 1)}"

    # A worker's standard error is the only way that it has to the terminal.
    stream = sys.stderr if worker else sys.stdout
    print(file=stream, flush=True)
    if obstacle:
        print(f"{name}: the search has only Landlock, since {obstacle}", file=stream, flush=True)
    with progress(state, stream, in_place=stream.isatty() and not worker):
        _run_side_by_side(jobs, server, max(1, cores // worker.get("workercount", 1)))
    print(state(), file=stream, flush=True)
    for each in searches:
        run.add(_result(each, catalog))


@dataclass
class _Batch:
    """The trials that a job is waiting for."""

    job: Steps
    size: int
    results: dict[int, TrialResult] = field(default_factory=dict)


def _run_side_by_side(jobs: Sequence[Steps], server: ForkServer, width: int) -> None:
    """`width` trials at once. Some take turns, for outside namespaces they may share a port."""
    waiting = deque(jobs)
    ready: deque[tuple[_Batch, int, TrialRequest]] = deque()
    running: dict[int, tuple[_Batch, int, TrialRequest]] = {}

    def advance(job: Steps, results: list[TrialResult] | None) -> None:
        try:
            trials = next(job) if results is None else job.send(results)
            while not trials:
                trials = job.send([])
        except StopIteration:
            return
        batch = _Batch(job, len(trials))
        ready.extend((batch, index, trial) for index, trial in enumerate(trials))

    while waiting or ready or running:
        is_taken = any(trial.takes_turns for *_, trial in running.values())
        load = sum(_SHARE_IF_IDLE if trial.is_idle else 1 for *_, trial in running.values())
        if load < width and ready and not (is_taken and ready[0][2].takes_turns):
            running[server.start(ready[0][2])] = ready[0]
            ready.popleft()
        elif load < width and waiting and not ready:
            advance(waiting.popleft(), None)
        else:
            ticket, result = server.next_result()
            batch, index, _ = running.pop(ticket)
            batch.results[index] = result
            if len(batch.results) == batch.size:
                advance(batch.job, [batch.results[each] for each in range(batch.size)])


def _result(search: AssertionSearch, catalog: Catalog) -> SearchResult:
    key = catalog.project.relative(search.assertion.key)
    if search.found is None:
        return SearchResult(
            key,
            lesson=printable(search.lesson),
            flaw=search.flaw,
            is_hindered=search.is_hindered,
            stayed_green=bool(search.endings[TrialEnd.PASSED]),
            starts_programs=search.starts_programs,
        )
    case, guess = search.found
    test = catalog.tests[case]
    candidates = catalog.candidates(test)
    earlier = next((each for each in candidates.all if each.key == guess.after), None)
    after = candidates.name_of(earlier) if earlier else None
    marker = marker_text(guess.code, candidates.name_of(search.assertion), after, guess.when)
    place = name = parse_id(test.nodeid).function
    if function := catalog.function_of(test):
        place = f"{catalog.project.shown(function.source.path)}:{function.node.lineno}"
    account = redact.redact(guess.account, redact.secrets_of())
    headline, *diff = account.split("\n")
    if account != guess.account:
        del diff[1:]  # a secret that is altered is no longer recognised
    headline += f", once line {earlier.node.lineno} had passed" if earlier else ""
    by = "\n".join([headline, *diff])
    return SearchResult(key, guess.proof, by, name, marker, printable(place))
