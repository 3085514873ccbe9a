"""One start of a command, under a mark of its own, by which all its descendants can be found."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import os, signal, time
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._keeper.channel import Channel
from pytest_procsafe._keeper.messages import StopRule
from pytest_procsafe._procs.launch.command import Command
from pytest_procsafe._procs.launch.leader import Leader
from pytest_procsafe._procs.launch.stopping import StopTerms
from pytest_procsafe._procs.launch.stranded import StopTree
from pytest_procsafe._procs.output.reader import Reader
from pytest_procsafe._procs.output.transcript import Transcript
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import shells, signals, table, tree, waiting
from pytest_procsafe._system.process import Process
from pytest_procsafe._system.will import Will
from pytest_procsafe._tracking import describe, survivors
from pytest_procsafe._tracking.owners import Member, Owner
from pytest_procsafe._tracking.tracker import Tracker

__tracebackhide__ = True

_SETTLING_SECONDS = 0.5


class Workplace(NamedTuple):
    """What all the jobs of one `Procs` share."""

    tracker: Tracker
    keeper: Channel | None
    reader: Reader
    will: Will | None


class Job:
    """A started command: its leader, the tree that grows from it, and its pipes or terminal."""

    def __init__(
        self,
        place: Workplace,
        command: Command,
        transcript: Transcript,
        terms: StopTerms,
        starter: Owner,
    ) -> None:
        self.outputs = transcript.outputs
        self.is_over = False  # we have stopped it, or have begun to
        self.under_its_shell: list[Leader] = []  # when it was asked to stop
        self._place = place
        self._terms = terms
        self._is_released = False
        self.owner = Owner(Scope.PROCS)
        self.owner.starter = starter
        tracker = place.tracker
        self._mark = tracker.issued.new(self.owner)
        if place.will:  # we may be killed before we learn its pid
            place.will.put(self, StopTree(None, self._mark, terms))
        try:
            popen, self.keyboard = command.start(
                self.outputs, self._mark, tracker.issued.variable(self._mark)
            )
        except BaseException as error:
            self._let_go()
            if not isinstance(error, OSError | KeyError):
                raise
            command.keep_its_secrets()
            hint = command.path_hint(error)
            could_not_grade(f"cannot start {transcript.label.command()}: {error}{hint}")
        # Only an ignored SIGCHLD lets a child vanish before we have reaped it.
        process = tree.look(popen.pid) or Process(popen.pid, 0, 0, 0, "", "", False)
        tracker.pin(process, self.owner)
        transcript.pid = transcript.pid or process.pid
        self.launcher = Leader(tracker, place.keeper, process, popen)
        self._lead_by(self.launcher)
        command.keep_its_secrets()  # while it starts up, and before any of its output is read

    def _lead_by(self, leader: Leader) -> None:
        self.leader = leader
        # For a run that is cancelled. A keeper does as the usual terms say without being told.
        if self._place.keeper:
            if self._terms != StopTerms():
                with suppress(OSError):
                    self._place.keeper.send(StopRule(leader.process, *self._terms))
        elif self._place.will:
            self._place.will.put(self, StopTree(leader.process, self._mark, self._terms))

    def read_in_the_background(self) -> None:
        for output in self.outputs:
            self._place.reader.follow(output)

    def close_keyboard(self) -> None:
        if self.keyboard is not None:
            os.close(self.keyboard)
            self.keyboard = None

    # Its tree

    def members(self) -> list[Member]:
        """The live ones, parents first."""
        if self._is_released or self._was_childless():
            return []
        found = survivors.now(self._place.tracker, [self.owner])
        return [each for each in found if each.process.alive]

    def explanation(self) -> str:
        """After a timeout: what its processes are waiting for, as paragraphs to append."""
        from pytest_procsafe._hangs.explanation import of_processes

        found = describe.members(self.members())
        return f"\n\n{of_processes(found)}\n" if found else ""

    def _was_childless(self) -> bool:
        """True is certain, and spares a search."""
        return table.last_pid() == self.launcher.process.pid and self.launcher.has_ended()

    def adopt_daemon(self, preferred: Process | None = None) -> None:
        """Once the launcher has exited: from now on, what it left is the leader."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while daemon := preferred or self._oldest_root():
            self._lead_by(Leader(self._place.tracker, self._place.keeper, daemon))
            # We may have caught it between its two forks, where it neither waits nor stays.
            _let_settle(daemon, deadline)
            if not self.leader.has_ended() or self.leader.returncode:
                return
            preferred = None

    def _oldest_root(self) -> Process | None:
        roots = [member.process for member in self.members() if member.is_root]
        return min(roots, key=lambda root: (root.start, root.pid), default=None)

    def wait(self, seconds: float) -> bool:
        """Until the leader's exit, not the pipes' end: a daemon may hold those for ever."""
        deadline = time.monotonic() + seconds
        leader = self.leader
        with waiting.exit_of(leader.process) as wait:
            while not leader.has_ended():
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                pipes = {fd: each for each in self.outputs if (fd := each.descriptor) is not None}
                for descriptor in pipes.keys() & wait(left, pipes):
                    pipes[descriptor].drain()
        return True

    # Stopping

    def record_tree(self) -> None:
        """Before the leader ends: its orphans may have lost both marks."""
        if not self.leader.has_ended():
            self._record(tree.walk(self.leader.process, tree.children_reader())[1:])

    def _record(self, descendants: list[Process]) -> None:
        tracker = self._place.tracker
        for process in descendants:
            if not tracker.issued.is_borne_by(process.pid) and not tracker.is_pinned(process):
                tracker.pin(process, self.owner)

    def stop_leader(self) -> float:
        """On its own terms. Returns the seconds that are left for the rest of its tree."""
        self.is_over = True
        self.record_tree()
        place, (number, seconds) = self._place, self._terms
        deadline = time.monotonic() + seconds
        running = shells.with_what_it_runs(self.leader.process)
        self.under_its_shell = [Leader(place.tracker, place.keeper, each) for each in running[1:]]
        asked = shells.whom_to_ask(running, number)
        parents = {each.parent for each in asked}
        held = [each for each in asked if each.pid in parents]
        # A shell is kept still until what it runs has ended. Alive, it would take that one's exit
        # status, and its death would hang up the terminal.
        for shell in held:
            signals.send(shell, signal.SIGSTOP)
            _let_settle(shell, time.monotonic() + _SETTLING_SECONDS)
        self._ask([each for each in asked if each.pid not in parents], deadline)
        for each in self.under_its_shell:
            each.has_ended()
        if any(table.catches(shell.pid, number) for shell in held):
            # It may have a trap, which may be what stops the others.
            deadline = max(deadline, time.monotonic() + seconds / 2)
        self._ask(held, deadline)
        self.leader.has_ended()
        return max(deadline - time.monotonic(), 0)

    def _ask(self, processes: list[Process], deadline: float) -> None:
        asked = [p for p in processes if signals.send(p, self._terms.signal, signal.SIGCONT)]
        waiting.wait_gone(asked, deadline - time.monotonic())

    def stop(self) -> None:
        seconds = 0.0
        try:
            seconds = self.stop_leader()
        finally:
            self.stop_tree(seconds)

    def stop_tree(self, seconds: float = signals.HANDLER_SECONDS) -> None:
        """All that is left, with so long for what handles TERM. Then we let go of everything."""
        self.is_over = True
        stuck = []
        try:
            if members := self.members():
                self._record([each.process for each in members if not each.is_root])
                stuck = signals.stop(lambda: survivors.alive(self.members()), seconds)
        finally:
            self.release()
        if stuck:
            could_not_grade(leak_text.unstoppable(describe.processes(stuck, {})))

    def release(self) -> None:
        """Once nothing of it runs."""
        if self._is_released:
            return
        self._is_released = True
        for leader in (self.launcher, self.leader, *self.under_its_shell):
            leader.has_ended()
            leader.close()
        self.close_keyboard()
        self._let_go()

    def _let_go(self) -> None:
        self._place.tracker.forget(self.owner)
        for output in self.outputs:
            self._place.reader.unfollow(output)
            output.detach()
        if self._place.will:
            self._place.will.revoke(self)


def stopping_steps(tracker: Tracker, jobs: list[Job]) -> Iterator[Callable[[], object]]:
    """To stop them in this order. Each step must be taken before the next is asked for.

    A search for one job's orphans lists all our children. So that many jobs take linear time,
    those that are a single process share one search, after the last of them has been stopped.
    """
    single = _single_processes(tracker, jobs) if len(jobs) > 1 else set()
    for job in jobs:
        yield job.stop_leader if job in single else job.stop
        if not job.leader.has_ended():
            yield partial(job.stop_tree, 0)
    still_single = _single_processes(tracker, single) if single else set()
    for job in single:
        yield job.release if job in still_single else job.stop_tree


def _single_processes(tracker: Tracker, jobs: Collection[Job]) -> set[Job]:
    leaders = {job.leader.process.pid for job in jobs}
    members = tracker.members([job.owner for job in jobs])
    have_more = {each.claim.owner for each in members if each.process.pid not in leaders}
    return {job for job in jobs if job.owner not in have_more}


def _let_settle(process: Process, deadline: float) -> None:
    while _is_busy(process) and time.monotonic() < deadline:
        waiting.wait_gone([process], 0.001)


def _is_busy(process: Process) -> bool:
    now = tree.look(process.pid)
    return bool(now and now.start == process.start and now.state in ("running", "in disk wait"))
