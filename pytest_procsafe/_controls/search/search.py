"""`--procsafe-suggest`: tries guesses as trials until one shows an assertion failing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from pytest_procsafe._controls.search.guessing import Guess, Guesser
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.sources import Sources
from pytest_procsafe._controls.trial.effects import Effect, EffectKind, first_harm
from pytest_procsafe._controls.trial.recording import Recording
from pytest_procsafe._controls.trial.trial import Confinement, TrialEnd, TrialRequest, TrialResult

Steps = Generator[TrialRequest, TrialResult, None]

# Trials for one assertion: in the first case that reaches it, in each later one, and in all.
_FIRST_CASE, _LATER_CASE, _MOST_TRIALS = 20, 4, 32
_MOST_CASES = 50
# A trial counts as hung after so many times the test's own time, and a margin for a busy host.
_SLOWDOWN, _MARGIN_SECONDS = 10, 1.0
# Under Landlock: the effects that the kernel stops, and those that a test with targets may have.
_STOPPED = frozenset({EffectKind.WRITES})
_WITH_TARGETS = frozenset(EffectKind) - {EffectKind.SIGNALS_ALL, EffectKind.CHANGES_ATTRIBUTES}


@dataclass(eq=False)
class AssertionSearch:
    """How the search for one assertion's control stands. `found` is a case and what broke it."""

    assertion: Assertion
    found: tuple[int, Guess] | None = None
    endings: Counter[TrialEnd] = field(default_factory=Counter)
    is_reached: bool = False
    is_swallowed: bool = False
    obstacle: str = ""
    # What a sabotage did that showed it failing, and so cannot be suggested.
    harm: Effect | None = None

    @property
    def is_open(self) -> bool:
        return not (self.found or self.is_swallowed) and self.endings.total() < _MOST_TRIALS

    @property
    def lesson(self) -> str:
        if self.is_swallowed:
            return "it did fail, but that was swallowed, and the test stayed green."
        if self.harm:
            return f"a sabotage made it fail, but would do harm as a marker: it {self.harm}."
        if self.obstacle and not self.endings:
            return self.obstacle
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
        return "; ".join(parts) + "."


@dataclass
class Searcher:
    """Decides which trial comes next. It runs none: it yields each, and is sent the result."""

    sources: Sources
    timeout: float
    # The functions that may be broken in a test which has effects.
    targets: Sequence[str]
    confinement: Confinement

    def steps(self, searches: Sequence[AssertionSearch], cases: Sequence[int]) -> Steps:
        """For assertions that the same tests reach."""
        for case in cases[:_MOST_CASES]:
            if not (waiting := [search for search in searches if search.is_open]):
                return
            plain = yield self._request(case, self._kinds_that_may_occur(), is_recorded=True)
            if plain.end is TrialEnd.PASSED and plain.recording:
                yield from self._in_case(case, waiting, plain.recording, plain)
            elif plain.end is not TrialEnd.SKIPPED:
                for search in waiting:
                    search.obstacle = search.obstacle or _obstacle(plain)
                if plain.end is TrialEnd.HUNG:
                    return
        for search in searches:
            if len(cases) > _MOST_CASES and not (search.is_reached or search.obstacle):
                search.obstacle = f"the first {_MOST_CASES} cases never executed it."

    def _kinds_that_may_occur(self) -> frozenset[EffectKind]:
        is_taken = self.targets or self.confinement is not Confinement.LANDLOCK
        return _WITH_TARGETS if is_taken else frozenset()

    def _request(
        self, case: int, kinds: frozenset[EffectKind], is_recorded: bool = False
    ) -> TrialRequest:
        """Landlock confines little but writes, so a trial ends at any other kind of effect."""
        return TrialRequest(
            case,
            self.timeout,
            is_for_search=True,
            allowed_effects=kinds | _STOPPED if self.confinement is Confinement.LANDLOCK else None,
            is_recorded=is_recorded,
            # Unconfined, even one with no effect that we hear of may write to a fixed path.
            takes_turns=self.confinement is Confinement.NONE
            or (self.confinement is Confinement.LANDLOCK and bool(kinds)),
        )

    def _in_case(
        self, case: int, searches: list[AssertionSearch], recording: Recording, plain: TrialResult
    ) -> Steps:
        timeout = min(self.timeout, _SLOWDOWN * plain.seconds + _MARGIN_SECONDS)
        kinds = frozenset(effect.kind for effect in plain.effects)
        unbroken = replace(self._request(case, kinds), timeout=timeout)
        results: dict[Guess, TrialResult] = {}
        guessers = {}
        for search in searches:
            assertion = search.assertion
            if assertion.key not in recording.reached:
                continue
            function = self.sources[assertion.text.path].function_at(assertion.node.lineno)
            guesser = guessers[search] = Guesser(assertion, function, recording)
            guesses = guesser.guesses()
            if plain.effects and self.targets:
                guesses = [guess for guess in guesses if self._is_named(guess)]
                search.obstacle = search.obstacle if guesses else _left_alone(str(plain.effects[0]))
            budget = _LATER_CASE if search.endings else _FIRST_CASE
            search.is_reached = True
            for guess in guesses:
                if guess not in results:
                    if not budget:
                        continue
                    budget -= 1
                    results[guess] = yield replace(
                        unbroken, sabotage=guess.sabotage, when=guess.when, after=guess.after
                    )
                search.endings[results[guess].end] += 1
                self._learn(search, case, guess, results[guess], plain)
                if search.found or search.is_swallowed:
                    break
        # A trial that was made for one assertion may have failed another.
        for search, guesser in guessers.items():
            for guess, result in results.items():
                if guesser.is_fair(guess):
                    self._learn(search, case, guess, result, plain)
        # As for a control: the test must still pass after the trials that made it fail.
        if lucky := [search for search in searches if search.found]:
            again = yield replace(unbroken, timeout=self.timeout)
            for search in lucky if again.end is not TrialEnd.PASSED else ():
                search.found, search.obstacle = None, _obstacle(again)
                search.endings.clear()

    def _is_named(self, guess: Guess) -> bool:
        target = guess.sabotage.target
        return any(
            fnmatchcase(target, pattern) or target.startswith(f"{pattern}.")
            for pattern in self.targets
        )

    def _learn(
        self,
        search: AssertionSearch,
        case: int,
        guess: Guess,
        result: TrialResult,
        plain: TrialResult,
    ) -> None:
        if search.assertion.key in result.failed and result.sabotage_used and not search.found:
            # A named target is safe to break in whatever kinds of effect the test has.
            vouched = {each.kind for each in plain.effects} if self._is_named(guess) else set()
            effects = (each for each in result.effects if each.kind not in vouched)
            search.harm = first_harm(effects, set(plain.effects))
            search.found = None if search.harm else (case, guess)
        if result.end is TrialEnd.PASSED and search.assertion.key in result.swallowed:
            search.is_swallowed = True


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
