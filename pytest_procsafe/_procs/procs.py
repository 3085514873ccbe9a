"""`Procs`: the way to start, check and stop processes in a test."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Self

from pytest_procsafe._core import verdict
from pytest_procsafe._core.scope import Scope
from pytest_procsafe._core.unpatched import os, signal
from pytest_procsafe._core.verdict import CouldNotGrade, could_not_grade, fail
from pytest_procsafe._keeper import channel
from pytest_procsafe._procs import bystanders, running
from pytest_procsafe._procs.arguments import Arguments, Argv, Path, Regex
from pytest_procsafe._procs.child import Child
from pytest_procsafe._procs.launch.command import Command
from pytest_procsafe._procs.launch.job import Workplace, stopping_steps
from pytest_procsafe._procs.launch.stopping import StopTerms
from pytest_procsafe._procs.launch.stranded import will_of_this_process
from pytest_procsafe._procs.output.reader import Reader
from pytest_procsafe._procs.output.transcript import Label, Transcript
from pytest_procsafe._procs.readiness import Readiness
from pytest_procsafe._procs.supervisor import Supervisor, supervisors
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import table, waiting
from pytest_procsafe._system.process import Process
from pytest_procsafe._tracking import describe, orphans, spawns, survivors
from pytest_procsafe._tracking.owners import DEFAULT_GRACE, Claim
from pytest_procsafe._tracking.resolve import ProcessLike, pid_of, resolve
from pytest_procsafe._tracking.tracker import shared_tracker

if TYPE_CHECKING:
    from pytest_procsafe._procs.ports import Ports
    from pytest_procsafe._procs.reporting import ChildrenPlugin

__tracebackhide__ = True

_LAUNCH_AND_EXIT = """
import os, signal, sys
os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ])
"""


class Procs:
    """Owns what it starts, and stops all of it, daemons included, when it closes."""

    def __init__(self, grace: float = DEFAULT_GRACE) -> None:
        self._grace = Arguments("Procs").seconds("grace", grace)
        if reason := table.unusable():
            could_not_grade(reason)
        self._tracker = shared_tracker(channel.nearest_keeper)
        self._plugin: ChildrenPlugin | None = None
        if verdict.sessions:  # outside pytest, there is no need to import it
            from pytest_procsafe._procs import reporting

            self._plugin = reporting.ChildrenPlugin.of_this_session()
        keeper = channel.nearest()
        is_looked_after = keeper or (self._plugin and self._plugin.is_in_a_trial)
        will = None if is_looked_after else will_of_this_process()
        self._place = Workplace(self._tracker, keeper, Reader(), will)
        self._children: list[Supervisor] = []
        self._closing_checks: list[Callable[[], None]] = []
        self._ports: Ports | None = None
        self._closed = False
        self._opened = self._tracker.open_epoch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, in_flight: BaseException | None, traceback: object) -> None:
        if in_flight is not None and not isinstance(in_flight, CouldNotGrade):
            for failure in self._take_failures():  # its likely cause, which must not replace it
                in_flight.add_note(failure)
                if self._plugin:  # the exception may yet be caught, or be a skip
                    self._plugin.unreported.append(failure)
        try:
            self.close()
        except CouldNotGrade:  # it is on record, and must not hide the block's own error
            if in_flight is None:
                raise

    def close(self) -> None:
        """Check bystanders and timeouts, stop the children, youngest first, and judge deaths."""
        was_closed, self._closed = self._closed, True
        if was_closed or os.getpid() != self._tracker.pid:  # a fork that unwinds does not own them
            return
        errors: list[BaseException] = []
        for step in self._closing_steps():
            try:
                step()
            except BaseException as error:
                errors.append(error)
        if errors:
            raise min(errors, key=lambda error: isinstance(error, CouldNotGrade))

    def _closing_steps(self) -> Iterator[Callable[[], object]]:
        yield from self._closing_checks
        # All before any is stopped, which may make another fail.
        jobs = [each.job for each in reversed(self._children) if each.prepare_to_stop()]
        yield from stopping_steps(self._tracker, jobs)
        yield self._fail_for_deaths
        yield self._let_go

    def _fail_for_deaths(self) -> None:
        if failures := self._take_failures():
            fail("\n\n".join(failures))

    def _take_failures(self) -> list[str]:
        return [text for each in self._children if each.is_ours for text in each.take_failures()]

    def _let_go(self) -> None:
        for child in self._children:
            child.close()
            self._finish(child.transcript)
        if self._ports:
            self._ports.release()
        self._tracker.close_epoch(self._opened)

    def _check_open(self, call: str) -> Arguments:
        if self._closed or os.getpid() != self._tracker.pid:
            raise RuntimeError(
                f"{call}(): this Procs is closed, or belongs to the parent of this fork"
            )
        return Arguments(call)

    # Starting

    def spawn(
        self,
        argv: Argv,
        *,
        name: str | None = None,
        ready_port: int | None = None,
        ready_url: str | None = None,
        ready_path: Path | None = None,
        ready_output: Regex | None = None,
        ready: Callable[[], object] | None = None,
        timeout: float | None = 30,
        daemonizes: bool = False,
        stop_signal: int = signal.SIGTERM,
        stop_timeout: float | None = 5,
        stdin: bool = False,
        tty: bool = False,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        group: str | int | None = None,
    ) -> Child:
        """Start a child, and wait for every sign of readiness that is given."""
        check = self._check_open("spawn")
        command = Command.of(check, argv, cwd, env, user, group)
        command = command._replace(stdin=check.flag("stdin", stdin), tty=check.flag("tty", tty))
        signs = Readiness.of(
            check, ready_port, ready_url, ready_path, ready_output, ready, daemonizes, timeout
        )
        terms = StopTerms(
            check.signal("stop_signal", stop_signal), check.seconds("stop_timeout", stop_timeout)
        )
        return Child(self._start(command, Label(command.argv, check.name(name)), signs, terms))

    def run(
        self,
        argv: Argv,
        *,
        input: str | bytes | None = None,
        timeout: float | None = 120,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        group: str | int | None = None,
    ) -> running.Result:
        """Run a command to its end. What it leaves running is listed and stopped."""
        check = self._check_open("run")
        command = Command.of(check, argv, cwd, env, user, group)
        if input is not None:
            command = command._replace(input=check.data("input", input))
        seconds = check.seconds("timeout", timeout)
        transcript = self._new_transcript(Label(command.argv), streams=2)
        try:
            result, checks = running.run(self._place, command, transcript, seconds, self._grace)
        finally:
            self._finish(transcript)
        self._closing_checks += checks
        return result

    def make_orphan(
        self,
        argv: Argv,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        group: str | int | None = None,
    ) -> Child:
        """Start a real orphan: its spawner has exited by the time this returns."""
        command = Command.of(self._check_open("make_orphan"), argv, cwd, env, user, group)
        launcher = command._replace(argv=[*orphans.PYTHON, _LAUNCH_AND_EXIT, *command.argv])
        signs = Readiness(daemonizes=True)
        return Child(self._start(launcher, Label(command.argv), signs, StopTerms()))

    def bystander(
        self,
        argv: Argv,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        group: str | int | None = None,
    ) -> Child:
        """Start a look-alike, which must be untouched when this `Procs` closes."""
        command = Command.of(self._check_open("bystander"), argv, cwd, env, user, group)
        child = self._start(command, Label(command.argv), Readiness(), StopTerms(seconds=0))
        child.was_asked()  # its own check says more
        site = spawns.calling_line(self._tracker.current.file)
        self._closing_checks.append(partial(bystanders.assert_untouched, child, site))
        return Child(child)

    def free_port(self) -> int:
        """A port that no other test, worker or run of this user is given until this closes."""
        self._check_open("free_port")
        from pytest_procsafe._procs import ports  # filelock takes 15 ms to import

        with self._tracker.lock:
            self._ports = self._ports or ports.Ports()
        return self._ports.take()

    def _start(
        self, command: Command, label: Label, signs: Readiness, terms: StopTerms
    ) -> Supervisor:
        transcript = self._new_transcript(label, streams=1)
        child = Supervisor(self._place, command, transcript, signs, terms)
        try:
            child.start()
        except BaseException:
            self._finish(transcript)
            raise
        self._children.append(child)
        return child

    def _new_transcript(self, label: Label, streams: int) -> Transcript:
        if self._plugin:
            return self._plugin.new_transcript(label, streams)
        return Transcript(label, streams, echo_to=None, will=None)

    def _finish(self, transcript: Transcript) -> None:
        if self._plugin:
            self._plugin.finish(transcript)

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
        """Nothing born since this opened still runs, but for the trees of living children."""
        self._check_open("assert_no_leaks")
        children = (each for each in supervisors() if each.born >= self._opened)
        abandoned = {each.job.owner for each in children if each.leader().has_ended()}

        def is_leak(claim: Claim) -> bool:
            return claim.owner in abandoned or self._unowned(claim)

        found = survivors.after_grace(self._tracker, is_leak, self._grace)
        root = str(verdict.sessions[-1].config.rootpath) if verdict.sessions else ""
        if left := describe.members(found, root):
            headline = f"{leak_text.count(left)} still running after {self._grace:g} s"
            fail(f"{headline}\n\n{leak_text.listing(left)}")

    def assert_no_zombies(self) -> None:
        """Nothing born since this opened has exited without being waited for."""
        self._check_open("assert_no_zombies")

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
            leaders = (each.leader().process for each in reversed(self._children))
            return next((each for each in leaders if each.pid == process), process)
        return process

    def assert_alive(self, process: ProcessLike) -> None:
        found = resolve(self._as_recorded(process))
        if found is None or not found.alive:
            fail(f"process {pid_of(process)} {'has exited' if found else 'is gone'}")

    def assert_gone(self, process: ProcessLike, within: float | None = None) -> None:
        """It ends within so many seconds (by default, the grace). A zombie has ended."""
        within = Arguments("assert_gone").seconds(
            "within", self._grace if within is None else within
        )
        found = resolve(self._as_recorded(process))
        children = [each for each in supervisors() if each.leader().process.pid == pid_of(process)]
        if found and not waiting.wait_gone([found], within):
            listing = leak_text.listing(describe.processes([found], {}))
            fail(f"process {found.pid} still runs after {within:g} s\n\n{listing}")
        for child in children:
            if child.job.leader.has_ended():
                child.was_asked()

    def assert_orphaned(self, process: ProcessLike) -> None:
        process = self._as_recorded(process)
        # Its spawner may be on its way out.
        if not waiting.poll(lambda: orphans.is_orphan(process), self._grace):
            self.assert_alive(process)
            fail(f"process {pid_of(process)} is no orphan: its spawner is alive")

    def orphans(self) -> list[Process]:
        """The live orphans born since this opened."""
        self._check_open("orphans")
        members = self._tracker.members(lambda claim: claim.orphan and self._born_since(claim))
        return survivors.alive([member for member in members if member.is_root])
