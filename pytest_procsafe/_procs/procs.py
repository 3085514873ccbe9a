"""`Procs`: the way to start, check and stop processes in a test."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Self, Unpack

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import os, signal
from pytest_procsafe._core.verdict import CouldNotGrade, could_not_grade, fail
from pytest_procsafe._keeper import channel
from pytest_procsafe._procs import bystanders, readiness, running
from pytest_procsafe._procs.child import Child
from pytest_procsafe._procs.starting import Argv, Path, SpawnOptions, Started, checked
from pytest_procsafe._procs.transcripts import Transcripts
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import table, waiting
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import describe, orphans, spawns, survivors
from pytest_procsafe._tracking.owners import DEFAULT_GRACE, Claim
from pytest_procsafe._tracking.resolve import ProcessLike, pid_of, resolve
from pytest_procsafe._tracking.tracker import shared_tracker

_LAUNCH_AND_EXIT = """
import os, signal, sys
os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ])
"""


class Procs:
    """Owns what it starts, and stops all of it, daemons included, when it closes."""

    def __init__(self, grace: float = DEFAULT_GRACE) -> None:
        __tracebackhide__ = True
        if reason := table.unusable():
            could_not_grade(reason)
        self._grace = grace
        self._tracker = shared_tracker(channel.nearest_keeper)
        self._transcripts = Transcripts.of_this_session()
        self._children: list[Child] = []
        self._closed = False
        self._opened = self._tracker.open_epoch()
        self._closing: list[Callable[[], object]] = [
            partial(self._tracker.close_epoch, self._opened)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, in_flight: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        try:
            self.close()
        except CouldNotGrade:  # it is on record, and must not hide the block's own error
            if in_flight is None:
                raise

    def close(self) -> None:
        """Stop the children, youngest first, and check the bystanders."""
        __tracebackhide__ = True
        self._closed = True
        errors = []
        # A fork that unwinds does not own them.
        while self._closing and os.getpid() == self._tracker.pid:
            try:
                self._closing.pop()()
            except BaseException as error:
                errors.append(error)
        if errors:
            raise min(errors, key=lambda error: isinstance(error, CouldNotGrade))

    # Starting

    def spawn(
        self,
        argv: Argv,
        *,
        ready_port: int | None = None,
        ready_path: Path | None = None,
        ready_output: str | re.Pattern[str] | None = None,
        ready: Callable[[], object] | None = None,
        timeout: float = 30,
        daemonizes: bool = False,
        stop_signal: int = signal.SIGTERM,
        stop_timeout: float = 5,
        **spawn_options: Unpack[SpawnOptions],
    ) -> Child:
        """Start a child, and wait for every sign of readiness that is given."""
        __tracebackhide__ = True
        self._check_open()
        checks: list[readiness.Check] = []
        if ready_port is not None:
            checks.append(readiness.Port(ready_port))
        if ready_path is not None:
            checks.append(readiness.path_written(ready_path, spawn_options.get("cwd")))
        if isinstance(ready_output, str):
            ready_output = re.compile(ready_output, re.MULTILINE)
        if ready_output is not None:
            checks.append(readiness.output_matches(ready_output))
        if ready is not None:
            checks.append(readiness.says_so(ready))
        stop_signal = signal.Signals(stop_signal)
        started = Started(self._tracker, argv, spawn_options)
        started.outputs[0].awaited = ready_output
        child = Child(started, stop_signal, stop_timeout)
        self._children.append(child)
        self._transcripts.running.add(started.transcript)
        self._closing += [partial(self._transcripts.finish, started.transcript), child.stop]
        child._await_ready(checks, daemonizes, timeout)
        return child

    def run(
        self,
        argv: Argv,
        *,
        input: str | bytes | None = None,
        timeout: float | None = 120,
        **spawn_options: Unpack[SpawnOptions],
    ) -> running.Result:
        """Run a command to its end. What it leaves running is listed and stopped."""
        __tracebackhide__ = True
        self._check_open()
        return running.run(
            self._tracker, argv, spawn_options, input, timeout, self._grace, self._transcripts
        )

    def make_orphan(self, argv: Argv, **spawn_options: Unpack[SpawnOptions]) -> Child:
        """Start a real orphan: its spawner has exited by the time this returns."""
        __tracebackhide__ = True
        launcher = [*orphans.PYTHON, _LAUNCH_AND_EXIT, *checked(argv)]
        return self.spawn(launcher, daemonizes=True, **spawn_options)

    def bystander(self, argv: Argv, **spawn_options: Unpack[SpawnOptions]) -> Child:
        """Start a look-alike, which must be untouched when this `Procs` closes."""
        __tracebackhide__ = True
        child = self.spawn(argv, stop_timeout=0, **spawn_options)

        site = spawns.calling_line(self._tracker.current.file)

        def check() -> None:
            __tracebackhide__ = True
            if not child._stopped:
                bystanders.assert_untouched(child._started, site)

        self._closing.append(check)
        return child

    def _check_open(self) -> None:
        __tracebackhide__ = True
        if self._closed or os.getpid() != self._tracker.pid:
            raise RuntimeError("this Procs is closed, or belongs to the parent of this fork")

    # Checking

    def _born_since(self, claim: Claim) -> bool:
        tracker = self._tracker
        a_wider_owners = claim.guessed and claim.owner.width > tracker.current.width
        return (
            claim.born >= self._opened
            and claim.owner not in (tracker.spared, tracker.helpers)
            and not a_wider_owners
        )

    def _unowned(self, claim: Claim) -> bool:
        return self._born_since(claim) and not claim.pinned and claim.owner.scope is not Scope.PROCS

    def assert_no_leaks(self) -> None:
        """Nothing born since this opened still runs, but for what a `Procs` started."""
        __tracebackhide__ = True
        self._check_open()
        found = survivors.after_grace(self._tracker, self._unowned, self._grace)
        if left := describe.members(found, os.getcwd()):
            headline = f"{leak_text.count(left)} still running after {self._grace:g} s"
            fail(f"{headline}\n\n{leak_text.listing(left)}")

    def assert_no_zombies(self) -> None:
        """Nothing born since this opened has exited without being waited for."""
        __tracebackhide__ = True
        self._check_open()

        def zombies() -> list[Process]:
            members = self._tracker.members(self._unowned)
            return [member.process for member in members if not member.process.alive]

        # Their parents may be about to wait.
        if not waiting.poll(lambda: not zombies(), self._grace) and (found := zombies()):
            left = describe.processes(found, {})
            headline = f"{leak_text.count(left)} exited, but nobody waited"
            fail(f"{headline}\n\n{leak_text.listing(left)}")

    def _as_recorded(self, process: ProcessLike) -> ProcessLike:
        """A bare pid that is a child's stands for that child, whoever has the pid by now."""
        if type(process) is int:
            return next((each for each in reversed(self._children) if each.pid == process), process)
        return process

    def assert_alive(self, process: ProcessLike) -> None:
        __tracebackhide__ = True
        found = resolve(self._as_recorded(process))
        if found is None or not found.alive:
            fail(f"process {pid_of(process)} {'has exited' if found else 'is gone'}")

    def assert_gone(self, process: ProcessLike, within: float | None = None) -> None:
        """It ends within so many seconds (by default, the grace). A zombie has ended."""
        __tracebackhide__ = True
        within = self._grace if within is None else within
        found = resolve(self._as_recorded(process))
        if found and not waiting.wait_gone([found], within):
            listing = leak_text.listing(describe.processes([found], {}))
            fail(f"process {found.pid} still runs after {within:g} s\n\n{listing}")

    def assert_orphaned(self, process: ProcessLike) -> None:
        __tracebackhide__ = True
        process = self._as_recorded(process)
        # Its spawner may be on its way out.
        if not waiting.poll(lambda: orphans.is_orphan(process), self._grace):
            self.assert_alive(process)
            fail(f"process {pid_of(process)} is no orphan: its spawner is alive")

    def orphans(self) -> list[Process]:
        """The live orphans born since this opened."""
        __tracebackhide__ = True
        self._check_open()
        members = self._tracker.members(lambda claim: claim.orphan and self._born_since(claim))
        return survivors.alive([member for member in members if member.is_root])
