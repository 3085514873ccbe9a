"""A trial is one run of one test in a process of its own. These pass to and from that process."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Literal

from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.trial.recording import Recording

When = Literal["call", "setup"]


@dataclass(frozen=True)
class TrialRequest:
    """Which test to run, by its number in the catalog, and what to break in it."""

    test: int
    timeout: float
    # A declared control goes by its number, since its function may not be picklable.
    sabotage: int | Sabotage | None = None
    when: When = "call"
    after: AssertionKey | None = None
    # Only the search gives these: end at any other kind of effect; note the test's calls.
    allowed_effects: frozenset[str] | None = None
    is_recorded: bool = False


class TrialEnd(enum.Enum):
    PASSED = enum.auto()
    FAILED = enum.auto()
    SKIPPED = enum.auto()
    HUNG = enum.auto()
    CONFINED = enum.auto()  # ended at an effect on the world outside
    NOT_RUN = enum.auto()


@dataclass
class TrialResult:
    """How the test ended, and whether the sabotage had a part in that."""

    end: TrialEnd
    # What happened, as the end of a sentence, unless it passed.
    account: str = ""
    # The assertions whose own checks failed the test, and those whose failures were swallowed.
    failed: set[AssertionKey] = field(default_factory=set)
    swallowed: set[AssertionKey] = field(default_factory=set)
    sabotage_started: bool = False
    sabotage_used: bool = False
    seconds: float = 0.0
    recording: Recording | None = None
