"""A trial is one run of one test in a process of its own. These pass to and from that process."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_procsafe._controls.sabotages.kinds import Sabotage
from pytest_procsafe._controls.source.assertions import AssertionKey
from pytest_procsafe._controls.trial.effects import Effect, EffectKind
from pytest_procsafe._controls.trial.recording import Recording

When = Literal["call", "setup"]


class Confinement(enum.Enum):
    NAMESPACES = enum.auto()  # the sandbox
    LANDLOCK = enum.auto()  # only for the search, whose trials then must end at other effects
    NONE = enum.auto()


class TrialHost(NamedTuple):
    """The best that trials can get here. `obstacle` says why not namespaces, if they are wanted."""

    confinement: Confinement
    obstacle: str = ""


class TrialSite(NamedTuple):
    """Where a trial finds itself. `directory` is empty, its own, and the same for its children."""

    directory: Path
    confinement: Confinement
    # The directories whose changes all of its processes see, and nobody else ever does.
    private: Sequence[str]


@dataclass(frozen=True)
class TrialRequest:
    """Which test to run, by its number in the catalog, and what to break in it."""

    test: int
    timeout: float
    # A declared control goes by its number, since its function may not be picklable.
    sabotage: int | Sabotage | None = None
    when: When = "call"
    after: AssertionKey | None = None
    # False lets it out, for its test cannot pass when it is confined.
    is_sandboxed: bool = True
    # Only the search gives these: note the effects; end at any of another kind; note the calls.
    is_for_search: bool = False
    allowed_effects: frozenset[EffectKind] | None = None
    is_recorded: bool = False
    notes_refusals: bool = False  # of writes, which takes tracing every function
    ready_within: float = float("inf")  # for a child's health check, whatever `spawn` is told
    # Run these tests of one module in a new pytest, with all their cases, rather than `test` here.
    in_a_new_pytest: Sequence[int] = ()
    takes_turns: bool = False  # it may need a port or a path that another trial would see
    is_idle: bool = False  # it is expected to wait out a time limit, and so needs no core


class TrialEnd(enum.Enum):
    PASSED = enum.auto()
    FAILED = enum.auto()
    SKIPPED = enum.auto()
    HUNG = enum.auto()
    CONFINED = enum.auto()  # ended at an effect on the world outside
    NOT_RUN = enum.auto()


class TrialProgress(NamedTuple):
    """How far a test's body has got."""

    last_passed: AssertionKey | None = None
    within: frozenset[AssertionKey] = frozenset()


@dataclass
class TrialResult:
    """How the test ended, and whether the sabotage had a part in that."""

    end: TrialEnd
    # What happened, as the end of a sentence, unless it passed.
    account: str = ""
    # The assertions whose own checks failed the test, and those whose failures were swallowed.
    failed: set[AssertionKey] = field(default_factory=set)
    swallowed: set[AssertionKey] = field(default_factory=set)
    passed_tests: set[int] = field(default_factory=set)  # in a new pytest
    sabotage_started: bool = False
    sabotage_used: bool = False
    reached_a_program: bool = False  # a Python one, whose effects nobody hears of
    is_outside: bool = False  # the project: its target is a library's, or the tests' own
    hung_at: TrialProgress | None = None  # only for the search, and not in a fixture's setup
    seconds: float = 0.0
    recording: Recording | None = None
    confinement: Confinement = Confinement.NONE
    effects: list[Effect] = field(default_factory=list)
