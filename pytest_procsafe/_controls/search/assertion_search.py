"""How the search for one assertion stands, and what it has learned."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from pytest_procsafe._controls.proof import Flaw
from pytest_procsafe._controls.search.guess import Guess
from pytest_procsafe._controls.source.assertions import Assertion
from pytest_procsafe._controls.trial.effects import Effect
from pytest_procsafe._controls.trial.trial import TrialEnd


@dataclass(eq=False)
class AssertionSearch:
    """It lasts through all the cases. `found` is a case and what broke it."""

    assertion: Assertion
    found: tuple[int, Guess] | None = None
    fluke: Guess | None = None  # it failed under this one, but not each time
    endings: Counter[TrialEnd] = field(default_factory=Counter)
    trials: int = 0
    cases: int = 0  # that came to it
    waits: int = 0  # the guesses that were given until the assertion's own time limit
    starts_programs: bool = False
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
        return bool(self.fluke or (self.obstacle and not self.endings))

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
        parts = [f"it stayed green under {_sabotages(green)}"] if green else []
        if ended := self.endings[TrialEnd.CONFINED]:
            parts.append(f"{_sabotages(ended)} had to be ended before doing harm")
        hung = self.endings[TrialEnd.HUNG]
        if others := tried - green - ended - hung:
            parts.append(f"{_sabotages(others)} broke the test elsewhere")
        if hung:
            parts.append(f"the test hung under {hung}")
        if self.is_cut_off:
            parts.append("its fixed budget of trials left others untried")
        return "; ".join(parts) + "."


def _sabotages(count: int) -> str:
    return "1 sabotage" if count == 1 else f"{count} sabotages"
