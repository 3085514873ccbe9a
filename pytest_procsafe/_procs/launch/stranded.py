"""Sees to it that a child does not outlive a test process which dies without cleaning up.

A child has a session of its own, so the signal that ends our process group does not reach it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from pytest_procsafe._core.unpatched import os, thread, time
from pytest_procsafe._keeper import channel
from pytest_procsafe._keeper.messages import Helper
from pytest_procsafe._procs.launch.stopping import StopTerms
from pytest_procsafe._system import signals, table, tree, waiting, will
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import marks, spawns
from pytest_procsafe._tracking.tracker import existing_tracker, shared_tracker

_making = thread.allocate_lock()


def will_of_this_process() -> will.Will | None:
    """Made at the first call. None where there is no shell, or where our death ends everything."""
    with _making:
        if (pid := os.getpid()) not in will.made:
            will.made[pid] = None
            with suppress(OSError, ValueError):
                will.made[pid] = _make_will() if pid != 1 else None
        return will.made[pid]


def _make_will() -> will.Will:
    environment = {name: value for name, value in os.environ.items() if name != marks.VARIABLE}
    # We must not wear this mark even for a moment: a keeper that looked then would spare us.
    with spawns.marked_by_caller():
        made = will.Will(environment, lambda pid: marks.give(pid, marks.MAY_OUTLIVE))
    if executor := tree.look(made.executor):
        keeper = channel.nearest()
        if tracker := shared_tracker(channel.nearest_keeper) if keeper else existing_tracker():
            tracker.pin(executor, tracker.helpers)
        if keeper:
            keeper.send(Helper(executor))  # so that the run does not end before it has
    return made


@dataclass
class StopTree(will.Duty):
    """Only without a keeper, which would do it."""

    leader: Process | None  # None while it is being started
    mark: int
    terms: StopTerms

    order = 2

    @classmethod
    def carry_out(cls, duties: Sequence[Self], entries: Sequence[object]) -> None:
        leaders = [duty.leader for duty in duties if duty.leader]
        marked = _Marked({duty.mark for duty in duties}, leaders)
        marked.processes()  # while the leaders still show which processes are below them
        began = time.monotonic()
        asked = [
            signals.ask_to_stop(duty.leader, duty.terms.signal) if duty.leader else []
            for duty in duties
        ]
        deadlines = [began + duty.terms.seconds for duty in duties]
        for processes, deadline in zip(asked, deadlines, strict=True):
            waiting.wait_gone(processes, deadline - time.monotonic())
        signals.stop(marked.processes, max(deadlines) - time.monotonic())


class _Marked:
    """Finds trees by their marks, with no tracker to ask."""

    def __init__(self, wanted: set[int], leaders: list[Process]) -> None:
        self._wanted = wanted
        self._known = {each.identity: each for each in leaders}

    def processes(self) -> list[Process]:
        for pid in table.pids():
            if (process := tree.look(pid)) and self._bears_one(pid):
                self._known[process.identity] = process
        children = tree.children_reader()
        self._known = {
            each.identity: each
            for root in filter(tree.still_alive, self._known.values())
            for each in tree.walk(root, children, _may_outlive)
            if each.alive
        }
        return [*self._known.values()]

    def _bears_one(self, pid: int) -> bool:
        if (worn := marks.of(pid)) == marks.MAY_OUTLIVE:
            return False
        return worn in self._wanted or not self._wanted.isdisjoint(marks.in_environment(pid))


def _may_outlive(process: Process) -> bool:
    return marks.of(process.pid) == marks.MAY_OUTLIVE
