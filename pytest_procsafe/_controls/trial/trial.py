"""A trial is one run of one test in a process of its own. These pass to and from that process."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.source.assertions import Key

if TYPE_CHECKING:
    from pytest_procsafe._controls.trial.recording import Recording


@dataclass(frozen=True)
class Trial:
    test: int
    timeout: float
    # A declared control goes by its number, since its function may not be picklable.
    sabotage: int | Sabotage | None = None
    when: str = "call"
    after: Key | None = None
    # For the search: follow the assertions; note the calls; end at any effect but these.
    followed: bool = False
    recorded: bool = False
    allowed: frozenset[str] | None = None


class End(enum.Enum):
    PASSED = enum.auto()
    FAILED = enum.auto()
    SKIPPED = enum.auto()
    HUNG = enum.auto()
    CONFINED = enum.auto()  # ended at an effect on the world outside
    NOT_RUN = enum.auto()


@dataclass
class Result:
    end: End
    # What happened, as the end of a sentence, unless it passed.
    account: str = ""
    # The assertions whose own checks failed the test, and those whose failures were swallowed.
    failed: set[Key] = field(default_factory=set)
    swallowed: set[Key] = field(default_factory=set)
    started: bool = False
    used: bool = False
    seconds: float = 0.0
    recording: Recording | None = None


class Runner(Protocol):
    def start(self, trial: Trial) -> int:
        """Returns a ticket."""

    def next_result(self) -> tuple[int, Result]:
        """Waits for any trial that was started."""


def run(runner: Runner, trial: Trial) -> Result:
    runner.start(trial)
    return runner.next_result()[1]
