"""`--procsafe-suggest`: tries guesses as trials until one shows an assertion failing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from pytest_procsafe._controls.search.guessing import Guess, Guesser
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.sources import Sources
from pytest_procsafe._controls.trial import effects
from pytest_procsafe._controls.trial.recording import Recording
from pytest_procsafe._controls.trial.trial import TrialEnd, TrialRequest, TrialResult

Steps = Generator[TrialRequest, TrialResult, None]

# Trials for one assertion: in the first case that reaches it, in each later one, and in all.
_FIRST_CASE, _LATER_CASE, _MOST_TRIALS = 20, 4, 32
_MOST_CASES = 50
# A trial counts as hung after so many times the test's own time, and a margin for a busy host.
_SLOWDOWN, _MARGIN_SECONDS = 10, 1.0


@dataclass(eq=False)
class AssertionSearch:
    """How the search for one assertion's control stands. `found` is a case and what broke it."""

    assertion: Assertion
    found: tuple[int, Guess] | None = None
    endings: Counter[TrialEnd] = field(default_factory=Counter)
    is_reached: bool = False
    is_swallowed: bool = False
    obstacle: str = ""

    @property
    def is_open(self) -> bool:
        return not (self.found or self.is_swallowed) and self.endings.total() < _MOST_TRIALS

    @property
    def lesson(self) -> str:
        if self.is_swallowed:
            return "it did fail, but that was swallowed, and the test stayed green."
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

    def steps(self, searches: Sequence[AssertionSearch], cases: Sequence[int]) -> Steps:
        """For assertions that the same tests reach."""
        for case in cases[:_MOST_CASES]:
            if not (waiting := [search for search in searches if search.is_open]):
                return
            allowed = effects.ALL if self.targets else frozenset()
            plain = yield TrialRequest(
                case, self.timeout, allowed_effects=allowed, is_recorded=True
            )
            if plain.end is TrialEnd.PASSED and plain.recording:
                yield from self._in_case(case, waiting, plain.recording, plain.seconds)
            elif plain.end is not TrialEnd.SKIPPED:
                for search in waiting:
                    search.obstacle = search.obstacle or _obstacle(plain)
                if plain.end is TrialEnd.HUNG:
                    return
        for search in searches:
            if len(cases) > _MOST_CASES and not (search.is_reached or search.obstacle):
                search.obstacle = f"the first {_MOST_CASES} cases never executed it."

    def _in_case(
        self, case: int, searches: list[AssertionSearch], recording: Recording, seconds: float
    ) -> Steps:
        timeout = min(self.timeout, _SLOWDOWN * seconds + _MARGIN_SECONDS)
        unbroken = TrialRequest(case, timeout, allowed_effects=frozenset(recording.effects))
        results: dict[Guess, TrialResult] = {}
        guessers = {}
        for search in searches:
            assertion = search.assertion
            if assertion.key not in recording.reached:
                continue
            function = self.sources[assertion.text.path].function_at(assertion.node.lineno)
            guesser = guessers[search] = Guesser(assertion, function, recording)
            guesses = [guess for guess in guesser.guesses() if self._may_try(guess, recording)]
            if recording.effects and not guesses:
                search.obstacle = _left_alone(next(iter(recording.effects.values())))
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
                _learn(search, case, guess, results[guess])
                if search.found or search.is_swallowed:
                    break
        # A trial that was made for one assertion may have failed another.
        for search, guesser in guessers.items():
            for guess, result in results.items():
                if guesser.is_fair(guess):
                    _learn(search, case, guess, result)
        # As for a control: the test must still pass after the trials that made it fail.
        if lucky := [search for search in searches if search.found]:
            again = yield replace(unbroken, timeout=self.timeout)
            for search in lucky if again.end is not TrialEnd.PASSED else ():
                search.found, search.obstacle = None, _obstacle(again)
                search.endings.clear()

    def _may_try(self, guess: Guess, recording: Recording) -> bool:
        target = guess.sabotage.target
        return not recording.effects or any(
            fnmatchcase(target, pattern) or target.startswith(f"{pattern}.")
            for pattern in self.targets
        )


def _learn(search: AssertionSearch, case: int, guess: Guess, result: TrialResult) -> None:
    if search.assertion.key in result.failed and result.sabotage_used and not search.found:
        search.found = case, guess
    if result.end is TrialEnd.PASSED and search.assertion.key in result.swallowed:
        search.is_swallowed = True


def _obstacle(result: TrialResult) -> str:
    if result.end is TrialEnd.CONFINED:
        return _left_alone(result.account)
    if result.end is TrialEnd.NOT_RUN:
        return f"{result.account}."
    return f"run on its own, with no sabotage, the test {result.account}."


def _left_alone(effect: str) -> str:
    return (
        f"left alone, because the test {effect}. "
        "Name the functions that are safe to break in procsafe_suggest_targets."
    )
