"""The one search: tries guesses as trials until one shows an assertion failing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import islice

from pytest_procsafe._controls.proof import Flaw, Proof
from pytest_procsafe._controls.search.context import AssertionContext
from pytest_procsafe._controls.search.guess import Guess
from pytest_procsafe._controls.search.project_files import ProjectFile, ProjectFiles
from pytest_procsafe._controls.search.source_edits import EditGuesser, whole_change
from pytest_procsafe._controls.search.stubs import StubGuesser
from pytest_procsafe._controls.source.assertions import Assertion, AssertionKey
from pytest_procsafe._controls.source.sources import Sources
from pytest_procsafe._controls.trial.effects import Effect, EffectKind, first_harm
from pytest_procsafe._controls.trial.trial import Confinement, TrialEnd, TrialRequest, TrialResult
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
# How often a finding must be repeated, and the test pass without it, so that it is not luck.
_REPEATS, _REPEATS_IF_QUICK, _QUICK_SECONDS = 3, 6, 0.1
# Under Landlock: the effects that the kernel stops, and all that a test can be allowed.
_STOPPED = frozenset({EffectKind.WRITES})
_UNDER_LANDLOCK = frozenset(EffectKind) - {EffectKind.SIGNALS_ALL, EffectKind.CHANGES_ATTRIBUTES}
_UNSTEADY = "it failed under a sabotage, but not each time, so the test may be flaky."


@dataclass(eq=False)
class AssertionSearch:
    """How the search for one assertion stands. `found` is a case and what broke it."""

    assertion: Assertion
    found: tuple[int, Guess] | None = None
    endings: Counter[TrialEnd] = field(default_factory=Counter)
    trials: int = 0
    cases: int = 0  # that came to it
    is_reached: bool = False
    is_swallowed: bool = False
    is_unsteady: bool = False
    is_cut_off: bool = False
    obstacle: str = ""  # to trying anything
    # What a sabotage did that showed it failing, and so cannot be suggested.
    harm: Effect | None = None

    @property
    def is_open(self) -> bool:
        return not (self.found or self.is_swallowed or self.is_unsteady)

    @property
    def is_hindered(self) -> bool:
        return self.is_unsteady or bool(self.obstacle and not self.endings)

    @property
    def flaw(self) -> Flaw | None:
        if self.is_swallowed:
            return Flaw.SWALLOWED
        return None if self.is_reached or self.obstacle else Flaw.NEVER_EXECUTED

    @property
    def lesson(self) -> str:
        if self.is_swallowed:
            return "it did fail, but that was swallowed, and the test stayed green."
        if self.is_hindered:
            return self.obstacle
        if self.harm:
            return f"a sabotage made it fail, but would do harm as a marker: it {self.harm}."
        if not self.is_reached:
            return "it was never executed."
        if not self.endings:
            return "the test calls none of the project's functions before it."
        green, tried = self.endings[TrialEnd.PASSED], self.endings.total()
        sabotages = f"{green} sabotage{'' if green == 1 else 's'}"
        parts = [f"it stayed green under each of {sabotages}"] if green else []
        if ended := self.endings[TrialEnd.CONFINED]:
            parts.append(f"{ended} trials were ended before they could do harm")
        if others := tried - green - ended:
            parts.append(f"{others}{' more' if green else ' sabotages'} broke the test elsewhere")
        if self.is_cut_off:
            parts.append("its budget of trials left others untried")
        return "; ".join(parts) + "."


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

    def without_the_change(self, cases: Sequence[int], on_pass: Callable[[int], None]) -> Steps:
        """Tells which tests of a module pass, in all their cases, with the whole change undone."""
        if self.targets or not self.changed or self.changed != self.files.changed:
            return
        undone = whole_change(self.changed).sabotage
        requests = [
            replace(self.request(case, frozenset()), sabotage=undone, when="setup")
            for case in cases
        ]
        # A fork is quick, but keeps what the new code has computed on import.
        results = zip(cases, (yield requests), strict=True)
        if passing := [case for case, result in results if result.end is TrialEnd.PASSED]:
            timeout = self.timeout * len(passing)
            (anew,) = yield [replace(requests[0], timeout=timeout, in_a_new_pytest=passing)]
            for case in anew.passed_tests:
                on_pass(case)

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
        timeout = min(searcher.timeout, _SLOWDOWN * plain.seconds + _MARGIN_SECONDS)
        self._unbroken = replace(unbroken, timeout=timeout)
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
        for proof in proofs:
            queues = [self._untried(search, proof) for search in self._guessers]
            while batch := [*dict.fromkeys(g for queue in queues for g in islice(queue, 1))]:
                results = yield [*map(self._broken, batch)]
                for guess, result in zip(batch, results, strict=True):
                    if doubted := self._doubted(guess, result):
                        (anew,) = yield [self._in_a_new_pytest(guess)]
                        failed = result.failed - (doubted - anew.failed)
                        result = replace(result, end=anew.end, failed=failed)
                        self._run_anew.add(guess)
                    self._learn(guess, result)
        yield from self._confirm()

    def _doubted(self, guess: Guess, result: TrialResult) -> set[AssertionKey]:
        """A fork keeps what was computed on import, and so fails even `f() == SAVED_F`."""
        return result.failed & {
            search.assertion.key
            for search, context in self._contexts.items()
            if search.is_open and context.reads_an_import and not guess.sabotage.call
        }

    def _in_a_new_pytest(self, guess: Guess) -> TrialRequest:
        request, timeout = self._broken(guess), self._searcher.timeout
        return replace(request, timeout=timeout, in_a_new_pytest=[request.test])

    def _untried(self, search: AssertionSearch, proof: Proof) -> Iterator[Guess]:
        """Within the budget. Each has its result by the time that the next is asked for."""
        budget, slow = _BUDGETS[proof][search.cases > 1], 0
        whole = whole_change(self._searcher.changed)
        for guess in self._guesses(search, proof) if search.is_open else ():
            if guess not in self._results:
                if not budget or slow >= _MOST_SLOW:
                    search.is_cut_off = True
                    return
                budget -= 1
                search.trials += 1
                yield guess
            search.endings[self._results[guess].end] += 1
            slow += self._results[guess].end is TrialEnd.HUNG or guess in self._run_anew
            # If the test passes with the whole change undone, it is no use to undo a part.
            is_pointless = proof is Proof.OLD_SOURCE and self._results[guess].end is TrialEnd.PASSED
            if not search.is_open or (is_pointless and guess == whole):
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
            if not (search.is_open and result.sabotage_used and stubs.is_fair(guess)):
                continue
            if key in result.failed:
                search.harm = self._harm(guess, result) if self._searcher.wants_markers else None
                search.found = None if search.harm else (self._unbroken.test, guess)
            search.is_swallowed = result.end is TrialEnd.PASSED and key in result.swallowed

    def _harm(self, guess: Guess, result: TrialResult) -> Effect | None:
        own = self._plain.effects
        # A named target is safe to break in whatever kinds of effect the test has.
        vouched = {each.kind for each in own} if self._searcher.is_named(guess) else set()
        if result.reached_a_program and not vouched:
            return Effect(EffectKind.SPAWNS, "in which the search cannot watch the broken code")
        return first_harm((each for each in result.effects if each.kind not in vouched), set(own))

    def _confirm(self) -> Steps:
        """As for a control, the test must still pass after the trials that made it fail."""
        found = {search: search.found[1] for search in self._guessers if search.found}
        guesses = [*dict.fromkeys(found.values())]
        repeats = _REPEATS_IF_QUICK if self._plain.seconds < _QUICK_SECONDS else _REPEATS
        repeats = repeats if self._searcher.wants_proofs else 1
        trials = [*map(self._broken, guesses), self._unbroken] * repeats if found else []
        results = yield [replace(each, timeout=self._searcher.timeout) for each in trials]
        size = len(guesses) + 1
        red = [each for each in results[size - 1 :: size] if each.end is not TrialEnd.PASSED]
        for search, guess in found.items():
            again = results[guesses.index(guess) :: size]
            if red or any(search.assertion.key not in each.failed for each in again):
                search.found, search.is_unsteady = None, True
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
