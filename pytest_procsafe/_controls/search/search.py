"""The one search: tries guesses as trials until one shows an assertion failing."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import islice

from pytest_procsafe._controls.proof import Proof
from pytest_procsafe._controls.search.assertion_search import AssertionSearch
from pytest_procsafe._controls.search.context import AssertionContext
from pytest_procsafe._controls.search.guess import Guess
from pytest_procsafe._controls.search.project_files import ProjectFile, ProjectFiles
from pytest_procsafe._controls.search.source_edits import EditGuesser, whole_change
from pytest_procsafe._controls.search.stubs import StubGuesser
from pytest_procsafe._controls.search.waits import has_a_timed_wait
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.source.sources import Sources
from pytest_procsafe._controls.trial.effects import Effect, EffectKind, first_harm
from pytest_procsafe._controls.trial.trial import (
    Confinement,
    TrialEnd,
    TrialProgress,
    TrialRequest,
    TrialResult,
)
from pytest_procsafe._core import redact

# Yields trials that may run side by side, and is sent their results.
Steps = Generator[list[TrialRequest], list[TrialResult], None]

# An assertion's trials of each kind: in the first case that reaches it, and in each later one.
_BUDGETS = {Proof.OLD_SOURCE: (6, 1), Proof.MUTANT: (16, 2), Proof.STUB: (20, 3)}
_MOST_TRIALS = 60
_MOST_SLOW = 2  # of each kind: those that hang, or need a new pytest
_MOST_CASES = 50
# A trial counts as hung after so many times the test's own time, and a margin for a busy host.
_SLOWDOWN, _MARGIN_SECONDS = 4, 2.0
# Many of a server's mutants spoil its health check. They fail sooner, and so are not counted slow.
_HEALTH_MARGIN_SECONDS = 0.5
_COST_OF_TRACING = 3  # times, for a test whose time was measured outside a trial
# How often a finding must be repeated, and the test pass without it, so that it is not luck.
_REPEATS, _REPEATS_IF_QUICK, _QUICK_SECONDS = 3, 6, 0.1
# Under Landlock: the effects that the kernel stops, and all that a test can be allowed.
_STOPPED = frozenset({EffectKind.WRITES})
_UNDER_LANDLOCK = frozenset(EffectKind) - {EffectKind.SIGNALS_ALL, EffectKind.CHANGES_ATTRIBUTES}
_UNSTEADY = "it failed under a sabotage, but not each time, so the test may be flaky."


@dataclass
class Searcher:
    """Decides which trials come next. It runs none: it yields them, and is sent the results."""

    sources: Sources
    files: ProjectFiles
    timeout: float
    # The functions that may be broken in a test which has effects.
    targets: Sequence[str]
    confinement: Confinement
    is_disposable: bool  # the machine, so that a test which cannot pass confined is let out
    wants_proofs: bool  # on which the gate's verdict rests
    wants_markers: bool  # which will run outside the sandbox too, and after this change
    need_the_change: set[int] = field(default_factory=set)  # cases, as far as the search has seen

    @property
    def changed(self) -> list[ProjectFile]:
        """Outside namespaces only Python can be edited, since that is done in memory."""
        edits_any = self.confinement is Confinement.NAMESPACES
        return [file for file in self.files.changed if file.is_python or edits_any]

    def steps(self, searches: Sequence[AssertionSearch], cases: Sequence[int]) -> Steps:
        """For assertions that the same tests reach."""
        has_passed = False
        for number, case in enumerate(cases):
            waiting = [search for search in searches if search.is_open]
            for search in waiting:
                search.is_cut_off |= number == _MOST_CASES or search.trials >= _MOST_TRIALS
                if number == _MOST_CASES and not (search.is_reached or search.obstacle):
                    search.obstacle = f"the first {_MOST_CASES} cases never executed it."
            waiting = [search for search in waiting if search.trials < _MOST_TRIALS]
            if not waiting or number == _MOST_CASES:
                return
            request = self.request(case, _UNDER_LANDLOCK if self.targets else frozenset())
            (plain,) = yield [replace(request, is_recorded=True)]
            is_hampered = plain.end not in (TrialEnd.PASSED, TrialEnd.SKIPPED)
            if is_hampered and self.is_disposable and plain.confinement is not Confinement.NONE:
                request = replace(request, is_sandboxed=False, allowed_effects=None)
                (plain,) = yield [replace(request, is_recorded=True)]
            if plain.end is TrialEnd.PASSED:
                has_passed = True
                if request.is_sandboxed:
                    request = self.request(case, frozenset(each.kind for each in plain.effects))
                yield from _CaseSearch(self, request, plain, waiting).steps()
            # A skipped case is no obstacle, unless all are: the test may skip only when confined.
            elif is_hampered or (case == cases[-1] and not has_passed):
                for search in waiting:
                    search.obstacle = search.obstacle or _obstacle(plain)
                if plain.end is TrialEnd.HUNG:
                    return

    def without_the_change(
        self, cases: Mapping[int, float], on_pass: Callable[[int], None]
    ) -> Steps:
        """Tells which tests of a module pass, in all their cases, with the whole change undone."""
        if self.targets or not self.changed or self.changed != self.files.changed:
            return
        undone = whole_change(self.changed).sabotage
        requests = [
            replace(
                self.request(case, frozenset()),
                sabotage=undone,
                when="setup",
                timeout=self.patience(_COST_OF_TRACING * seconds),
            )
            for case, seconds in cases.items()
            if case not in self.need_the_change
        ]
        # A fork is quick, but keeps what the new code has computed on import.
        results = zip(requests, (yield requests), strict=True)
        if passing := [each.test for each, result in results if result.end is TrialEnd.PASSED]:
            timeout = self.timeout * len(passing)
            (anew,) = yield [replace(requests[0], timeout=timeout, in_a_new_pytest=passing)]
            for case in anew.passed_tests:
                on_pass(case)

    def patience(self, seconds: float) -> float:
        """With a trial of a test that takes so long."""
        return min(self.timeout, _SLOWDOWN * seconds + _MARGIN_SECONDS)

    def request(self, case: int, kinds: frozenset[EffectKind]) -> TrialRequest:
        """Landlock confines little but writes, so there a trial ends at any other effect."""
        is_landlocked = self.confinement is Confinement.LANDLOCK
        kinds = _UNDER_LANDLOCK if self.is_disposable else kinds
        return TrialRequest(
            case,
            self.timeout,
            is_for_search=True,
            notes_refusals=self.wants_markers or bool(self.targets),
            allowed_effects=kinds | _STOPPED if is_landlocked else None,
            takes_turns=self.confinement is not Confinement.NAMESPACES and bool(kinds),
        )

    def is_named(self, guess: Guess) -> bool:
        return any(
            fnmatchcase(guess.target, pattern) or guess.target.startswith(f"{pattern}.")
            for pattern in self.targets
        )


class _CaseSearch:
    """The trials in one case of a test. Each counts for whichever assertion it fails."""

    def __init__(
        self,
        searcher: Searcher,
        unbroken: TrialRequest,
        plain: TrialResult,
        searches: list[AssertionSearch],
    ) -> None:
        assert plain.recording
        self._searcher = searcher
        self._plain = plain
        self._results: dict[Guess, TrialResult] = {}
        self._run_anew: set[Guess] = set()
        # The guesses that were cut off while an assertion's own time limit was running.
        self._awaited: dict[AssertionSearch, Guess] = {}
        self._repeated: dict[Guess, list[TrialResult]] = {}
        repeats = _REPEATS_IF_QUICK if plain.seconds < _QUICK_SECONDS else _REPEATS
        self._repeats = repeats if searcher.wants_proofs else 1
        self._unbroken = replace(
            unbroken,
            timeout=searcher.patience(plain.seconds),
            # It must run out before the trial does, however late in the test the child is started.
            ready_within=(_SLOWDOWN - 1) * plain.seconds + _HEALTH_MARGIN_SECONDS,
        )
        self._contexts: dict[AssertionSearch, AssertionContext] = {}
        self._guessers: dict[AssertionSearch, tuple[StubGuesser, EditGuesser]] = {}
        for search in searches:
            assertion = search.assertion
            is_reached = assertion.key in plain.recording.reached
            # A sabotage may yet lead the test to a tripwire, and even to its guard.
            if is_reached or assertion.is_tripwire:
                search.is_reached |= is_reached or not assertion.guard
                search.cases += 1
                function = searcher.sources[assertion.text.path].function_at(assertion.node.lineno)
                context = self._contexts[search] = AssertionContext(assertion, function, plain)
                search.starts_programs |= context.starts_programs
                self._guessers[search] = (
                    StubGuesser(context, searcher.files),
                    EditGuesser(context, searcher.files, searcher.changed),
                )

    def steps(self) -> Steps:
        proofs = [*_BUDGETS]
        if self._searcher.wants_markers:
            # A stub makes the marker that lasts. An edit may do harm in a child, unheard.
            spawns = any(each.kind is EffectKind.SPAWNS for each in self._plain.effects)
            proofs = [Proof.STUB] if spawns else [Proof.STUB, Proof.MUTANT]
        kinds = [{each: self._untried(each, proof) for each in self._guessers} for proof in proofs]
        while True:
            for queues in kinds:
                while batch := self._next_guesses(queues):
                    results = yield [*map(self._broken, batch)]
                    for guess, result in zip(batch, results, strict=True):
                        yield from self._weigh(guess, result)
            if self._awaited:
                yield from self._wait_out()
                continue
            found = [search for search in self._guessers if search.found]
            yield from self._confirm(found)
            if not any(search.is_open for search in found):
                return
            for guess, result in self._results.items():
                self._learn(guess, result)

    def _next_guesses(self, queues: dict[AssertionSearch, Iterator[Guess]]) -> list[Guess]:
        going = (queues[each] for each in queues if each.is_open and each not in self._awaited)
        return [*dict.fromkeys(guess for queue in going for guess in islice(queue, 1))]

    def _weigh(self, guess: Guess, result: TrialResult) -> Steps:
        if result.end is not TrialEnd.PASSED and guess == whole_change(self._searcher.changed):
            self._searcher.need_the_change.add(self._unbroken.test)
        if doubted := self._doubted(guess, result):
            (anew,) = yield [self._in_a_new_pytest(guess)]
            result = replace(result, end=anew.end, failed=result.failed - (doubted - anew.failed))
            self._run_anew.add(guess)
        self._learn(guess, result)

    def _wait_out(self) -> Steps:
        """All at once, and with their repeats, so that the time limits pass together."""
        guesses = [*dict.fromkeys(g for search, g in self._awaited.items() if search.is_open)]
        self._awaited.clear()
        trials = [replace(self._broken(guess), is_idle=True) for guess in guesses]
        results = yield [*map(self._unhurried, trials)] * (1 + self._repeats)
        for index, guess in enumerate(guesses):
            first, *self._repeated[guess] = results[index :: len(guesses)]
            yield from self._weigh(guess, first)

    def _unhurried(self, request: TrialRequest) -> TrialRequest:
        return replace(request, timeout=self._searcher.timeout, ready_within=float("inf"))

    def _doubted(self, guess: Guess, result: TrialResult) -> set[AssertionKey]:
        """A fork keeps what was computed on import, and so fails even `f() == SAVED_F`."""
        return result.failed & {
            search.assertion.key
            for search, context in self._contexts.items()
            if search.is_open and context.reads_an_import and not guess.sabotage.call
        }

    def _in_a_new_pytest(self, guess: Guess) -> TrialRequest:
        request = self._unhurried(self._broken(guess))
        return replace(request, in_a_new_pytest=[request.test])

    def _untried(self, search: AssertionSearch, proof: Proof) -> Iterator[Guess]:
        """Within the budget. Each has its result by the time that the next is asked for."""
        budget, slow = _BUDGETS[proof][search.cases > 1], 0
        whole = whole_change(self._searcher.changed)
        for guess in self._guesses(search, proof):
            if guess not in self._results:
                if not budget or slow >= _MOST_SLOW:
                    search.is_cut_off = True
                    return
                budget -= 1
                search.trials += 1
                yield guess
                slow += self._results[guess].end is TrialEnd.HUNG or guess in self._run_anew
            search.endings[self._results[guess].end] += 1
            # If the test passes with the whole change undone, it is no use to undo a part.
            is_pointless = proof is Proof.OLD_SOURCE and self._results[guess].end is TrialEnd.PASSED
            if is_pointless and guess == whole:
                return

    def _guesses(self, search: AssertionSearch, proof: Proof) -> Iterable[Guess]:
        stubs, edits = self._guessers[search]
        makers = {Proof.OLD_SOURCE: edits.undoings, Proof.MUTANT: edits.mutants}
        searcher, effects, secrets = self._searcher, self._plain.effects, redact.secrets_of()
        for guess in makers.get(proof, stubs.guesses)():
            if effects and searcher.targets and not searcher.is_named(guess):
                search.obstacle = search.obstacle or _left_alone(str(effects[0]))
            # A marker is printed as it is, and then committed.
            elif not searcher.wants_markers or redact.redact(guess.code, secrets) == guess.code:
                yield guess

    def _broken(self, guess: Guess) -> TrialRequest:
        return replace(self._unbroken, sabotage=guess.sabotage, when=guess.when, after=guess.after)

    def _learn(self, guess: Guess, result: TrialResult) -> None:
        self._results[guess] = result
        for search, (stubs, _) in self._guessers.items():
            key = search.assertion.key
            if not (search.is_open and (result.sabotage_used or result.hung_at)):
                continue
            if guess == search.fluke or not stubs.is_fair(guess):
                continue
            if guess not in self._repeated and self._is_worth_the_wait(search, result.hung_at):
                self._awaited[search] = guess
                search.waits += 1
            if key in result.failed:
                search.harm = self._harm(guess, result) if self._searcher.wants_markers else None
                search.found = None if search.harm else (self._unbroken.test, guess)
            search.is_swallowed = result.end is TrialEnd.PASSED and key in result.swallowed

    def _is_worth_the_wait(self, search: AssertionSearch, hung_at: TrialProgress | None) -> bool:
        if hung_at is None or search in self._awaited or search.waits == _MOST_SLOW:
            return False
        return self._contexts[search].is_next(hung_at) and has_a_timed_wait(
            search.assertion, self._searcher.sources, is_begun=bool(hung_at.within)
        )

    def _harm(self, guess: Guess, result: TrialResult) -> Effect | None:
        own = self._plain.effects
        # A named target is safe to break in whatever kinds of effect the test has.
        vouched = {each.kind for each in own} if self._searcher.is_named(guess) else set()
        if result.reached_a_program and not vouched:
            return Effect(EffectKind.SPAWNS, "in which the search cannot watch the broken code")
        return first_harm((each for each in result.effects if each.kind not in vouched), set(own))

    def _confirm(self, searches: list[AssertionSearch]) -> Steps:
        """As for a control, the test must still pass after the trials that made it fail."""
        found = {search: search.found[1] for search in searches if search.found}
        guesses = [each for each in dict.fromkeys(found.values()) if each not in self._repeated]
        trials = [*map(self._broken, guesses), self._unbroken] * self._repeats if found else []
        results = yield [*map(self._unhurried, trials)]
        size = len(guesses) + 1
        self._repeated.update((guess, results[n::size]) for n, guess in enumerate(guesses))
        red = [each for each in results[size - 1 :: size] if each.end is not TrialEnd.PASSED]
        for search, guess in found.items():
            again = self._repeated[guess]
            if red or any(search.assertion.key not in each.failed for each in again):
                # The sabotage may be what races. A second chance keeps luck under 1%.
                search.is_unsteady = bool(red or search.fluke)
                search.found, search.fluke = None, guess
                search.obstacle = _obstacle(red[0]) if red else _UNSTEADY


def _obstacle(result: TrialResult) -> str:
    if result.end is TrialEnd.CONFINED:
        return _left_alone(result.account)
    if result.end is TrialEnd.NOT_RUN:
        return f"{result.account}."
    where = "on its own" if result.confinement is Confinement.NONE else "on its own, confined"
    return f"run {where}, with no sabotage, the test {result.account}."


def _left_alone(effect: str) -> str:
    return (
        f"left alone, because the test {effect}. "
        "Name the functions that are safe to break in procsafe_suggest_targets."
    )
