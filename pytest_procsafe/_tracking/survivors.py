"""Decides which processes have really outlasted their owner."""

import gc
import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._system import table, waiting
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import marks
from pytest_procsafe._tracking.owners import Member
from pytest_procsafe._tracking.tracker import Tracker, Wanted

_MOMENT_SECONDS = 0.02


def is_spared(process: Process, globs: Iterable[str]) -> bool:
    """Whether it may outlive the run: by its command line, or since it was found so before."""
    if marks.of(process.pid) == marks.MAY_OUTLIVE:
        return True
    return any(fnmatchcase(" ".join(table.argv(process.pid)), glob) for glob in globs)


def now(tracker: Tracker, wanted: Wanted) -> list[Member]:
    """The wanted processes, zombies included, once those that may outlive the run are set apart."""
    members = tracker.members(wanted)
    spared = [
        process
        for process, claim, is_root in members
        # What a `Procs` was asked to start, it stops.
        if process.alive
        and not (is_root and claim.pinned and claim.owner.scope is Scope.PROCS)
        and tracker.guard
        and tracker.guard.may_outlive(process)
    ]
    for process in spared:
        tracker.transfer(process, tracker.spared)
    return tracker.members(wanted) if spared else members


def alive(members: list[Member]) -> list[Process]:
    return [member.process for member in members if member.process.alive]


def _after(tracker: Tracker, wanted: Wanted, seconds: float) -> list[Member]:
    members: list[Member] = []

    def look() -> list[Process]:
        members[:] = now(tracker, wanted)
        return alive(members)

    waiting.wait_until_none(look, seconds)
    return members


def after_a_moment(tracker: Tracker, wanted: Wanted, grace: float) -> list[Member]:
    """Most are on their way out, and any look at a large heap takes longer than they do."""
    return _after(tracker, wanted, min(grace, _MOMENT_SECONDS))


def after_grace(
    tracker: Tracker, wanted: Wanted, grace: float, collect: bool = True
) -> list[Member]:
    """As `now`, after a fair chance to end. A clean run neither collects nor waits."""
    members = after_a_moment(tracker, wanted, grace)
    if not alive(members):
        return members
    if collect:
        _collect_garbage()
    return _after(tracker, wanted, grace)


def _collect_garbage() -> None:
    """An unreachable object may hold the pipe that keeps a child waiting."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)  # they would be of our making
        gc.collect()
