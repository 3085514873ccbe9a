"""`--procsafe-suggest`: tries guesses as trials until one shows an assertion failing."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from pytest_procsafe._controls.search.guessing import Guess, Guesser
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.source.sources import Sources
from pytest_procsafe._controls.trial import effects
from pytest_procsafe._controls.trial.recording import Recording
from pytest_procsafe._controls.trial.trial import End, Result, Runner, Trial

Steps = Generator[Trial, Result, None]

# Trials for one assertion: in the first case that reaches it, in each later one, and in all.
_FIRST_CASE, _LATER_CASE, _MOST_TRIALS = 20, 4, 32
_MOST_CASES = 50
# A trial counts as hung after so many times the test's own time, and a margin for a busy host.
_SLOWDOWN, _MARGIN_SECONDS = 10, 1.0


@dataclass
class Quest:
    """The search for one assertion's control."""

    assertion: Assertion
    found: tuple[int, Guess] | None = None
    trials: int = 0
    endings: Counter[End] = field(default_factory=Counter)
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
        green, tried = self.endings[End.PASSED], self.endings.total()
        sabotages = f"{green} sabotage{'' if green == 1 else 's'}"
        parts = [f"it stayed green under each of {sabotages}"] if green else []
        if ended := self.endings[End.CONFINED]:
            parts.append(f"{ended} trials were ended before they could do harm")
        if others := tried - green - ended:
            parts.append(f"{others}{' more' if green else ' sabotages'} broke the test elsewhere")
        return "; ".join(parts) + "."


@dataclass
class Search:
    sources: Sources
    timeout: float
    # The functions that may be broken in a test which has effects.
    targets: Sequence[str]

    def steps(self, quests: Sequence[Quest], cases: Sequence[int]) -> Steps:
        """For assertions that the same tests reach."""
        for case in cases[:_MOST_CASES]:
            if not (waiting := [quest for quest in quests if quest.is_open]):
                return
            allowed = effects.ALL if self.targets else frozenset()
            waiting[0].trials += 1
            plain = yield Trial(case, self.timeout, followed=True, recorded=True, allowed=allowed)
            if plain.end is End.PASSED and plain.recording:
                yield from self._in_case(case, waiting, plain.recording, plain.seconds)
            elif plain.end is not End.SKIPPED:
                for quest in waiting:
                    quest.obstacle = quest.obstacle or _obstacle(plain)
                if plain.end is End.HUNG:
                    return
        for quest in quests:
            if len(cases) > _MOST_CASES and not quest.is_reached:
                quest.obstacle = (
                    quest.obstacle or f"the first {_MOST_CASES} cases never executed it."
                )

    def _in_case(
        self, case: int, quests: list[Quest], recording: Recording, seconds: float
    ) -> Steps:
        timeout = min(self.timeout, _SLOWDOWN * seconds + _MARGIN_SECONDS)
        unbroken = Trial(case, timeout, followed=True, allowed=frozenset(recording.effects))
        results: dict[Guess, Result] = {}
        guessers = {}
        for quest in quests:
            assertion = quest.assertion
            if assertion.key not in recording.reached:
                continue
            function = self.sources[assertion.text.path].function_at(assertion.node.lineno)
            guesser = guessers[assertion] = Guesser(assertion, function, recording)
            guesses = [guess for guess in guesser.guesses() if self._may_try(guess, recording)]
            if recording.effects and not guesses:
                quest.obstacle = _left_alone(next(iter(recording.effects.values())))
            budget = _LATER_CASE if quest.endings else _FIRST_CASE
            quest.is_reached = True
            for guess in guesses:
                if guess not in results:
                    if not budget:
                        continue
                    budget -= 1
                    quest.trials += 1
                    results[guess] = yield replace(
                        unbroken, sabotage=guess.sabotage, when=guess.when, after=guess.after
                    )
                quest.endings[results[guess].end] += 1
                _learn(quest, case, guess, results[guess])
                if quest.found or quest.is_swallowed:
                    break
        for quest in quests:
            for guess, result in results.items():
                if quest.assertion in guessers and guessers[quest.assertion].is_fair(guess):
                    _learn(quest, case, guess, result)
        # As for a control: the test must still pass after the trials that made it fail.
        if lucky := [quest for quest in quests if quest.found]:
            lucky[0].trials += 1
            again = yield replace(unbroken, timeout=self.timeout)
            for quest in lucky if again.end is not End.PASSED else ():
                quest.found, quest.obstacle = None, _obstacle(again)
                quest.endings.clear()

    def _may_try(self, guess: Guess, recording: Recording) -> bool:
        target = guess.sabotage.target
        return not recording.effects or any(
            fnmatchcase(target, pattern) or target.startswith(f"{pattern}.")
            for pattern in self.targets
        )


def _learn(quest: Quest, case: int, guess: Guess, result: Result) -> None:
    if quest.assertion.key in result.failed and result.used and not quest.found:
        quest.found = case, guess
    quest.is_swallowed |= result.end is End.PASSED and quest.assertion.key in result.swallowed


def _obstacle(result: Result) -> str:
    if result.end is End.CONFINED:
        return _left_alone(result.account)
    if result.end is End.NOT_RUN:
        return f"{result.account}."
    return f"run on its own, with no sabotage, the test {result.account}."


def _left_alone(effect: str) -> str:
    return (
        f"left alone, because the test {effect}. "
        "Name the functions that are safe to break in procsafe_suggest_targets."
    )


def drive(jobs: Sequence[Steps], runner: Runner, width: int, on_trial: Callable[[], None]) -> None:
    """Runs `width` jobs at once. Trials with effects take turns, since they may share a port."""
    waiting = deque(jobs)
    running: dict[int, tuple[Steps, Trial]] = {}
    ready: list[tuple[Steps, Trial]] = []

    def advance(job: Steps, result: Result | None) -> None:
        try:
            ready.append((job, next(job) if result is None else job.send(result)))
        except StopIteration:
            return

    while waiting or ready or running:
        while waiting and len(ready) + len(running) < width:
            advance(waiting.popleft(), None)
        for job, trial in [*ready]:
            if not (trial.allowed and any(other.allowed for _, other in running.values())):
                ready.remove((job, trial))
                running[runner.start(trial)] = job, trial
        if running:
            ticket, result = runner.next_result()
            advance(running.pop(ticket)[0], result)
            on_trial()
