"""A child that runs beside the test: a server, an orphan or a bystander."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from signal import SIGTERM
from typing import NoReturn

from pytest_procsafe._core.unpatched import os, select, time
from pytest_procsafe._core.verdict import CouldNotGrade, fail
from pytest_procsafe._procs import readiness
from pytest_procsafe._procs.arguments import Arguments, Regex
from pytest_procsafe._procs.output.search import Search
from pytest_procsafe._procs.output.stream import Output
from pytest_procsafe._procs.supervisor import Supervisor
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import signals, waiting
from pytest_procsafe._system.process import Identity, Process
from pytest_procsafe._tracking import describe, survivors

__tracebackhide__ = True

_SEND_SECONDS = 10
_EXITING_SECONDS = 0.05  # from the end of a process's output to its exit status
_KEYS_THAT_SIGNAL = {b"\x03": 2, b"\x1c": 3}  # Ctrl-C is INT, and Ctrl-\ is QUIT


@dataclass(frozen=True)
class Mark:
    """A place in one child's output."""

    position: int
    output: Output = field(repr=False)


class Child:
    """What `Procs.spawn` gives: a process, and the tree that grows from it."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._output = supervisor.transcript.outputs[0]
        self._matched_until = 0

    def __repr__(self) -> str:
        supervisor = self._supervisor
        return f"<Child {supervisor.job.leader.process.pid}: {supervisor.transcript.label}>"

    @property
    def pid(self) -> int:
        """With `daemonizes=True`, the daemon's."""
        return self._supervisor.leader().process.pid

    @property
    def identity(self) -> Identity:
        return self._supervisor.leader().process.identity

    @property
    def port(self) -> int:
        """The TCP port that it was ready on, or else the only one that its tree listens on."""
        supervisor = self._supervisor
        if supervisor.port is None:
            ports = {each.port for each in readiness.listeners_in(supervisor.job)[0]}
            if len(ports) != 1:
                listed = ", ".join(map(str, sorted(ports))) or "no TCP port"
                supervisor.give_up(f"listens on {listed}: give spawn() a ready_port")
            supervisor.port = ports.pop()
        return supervisor.port

    def descendants(self) -> list[Process]:
        """The other live processes of its tree, parents first, orphans included."""
        leader = self.identity
        found = survivors.alive(self._supervisor.job.members())
        return [each for each in found if each.identity != leader]

    def require_alive(self) -> None:
        """Could-not-grade, with its output, if it has ended."""
        supervisor = self._supervisor
        if supervisor.leader().has_ended():
            supervisor.was_asked()
            supervisor.give_up("was stopped" if supervisor.job.is_over else supervisor.ending())

    def _fail(self, what_happened: str) -> NoReturn:
        fail(self._supervisor.message(what_happened + self._supervisor.daemon_hint()))

    def _fail_for_its_end(self, when: str) -> NoReturn:
        self._supervisor.was_asked()
        self._fail(f"{self._supervisor.ending()} {when}")

    # Output and input

    @property
    def output(self) -> str:
        """Its stdout and stderr so far, as one text."""
        return self._output.text()

    def mark(self) -> Mark:
        """The end of its output so far, for `assert_output(since=...)`."""
        return Mark(self._output.position(), self._output)

    def assert_output(
        self, regex: Regex, *, since: Mark | None = None, within: float | None = 10
    ) -> re.Match[str]:
        """Wait for output that matches, after `since` or else after the last match."""
        check, supervisor = Arguments("assert_output"), self._supervisor
        pattern, seconds = check.regex("regex", regex), check.seconds("within", within)
        if since is not None and not (isinstance(since, Mark) and since.output is self._output):
            check.refuse("since", "must come from this child's mark()", TypeError)
        supervisor.refuse_in_a_fork()
        start = self._matched_until if since is None else since.position
        with self._output.searched_by(search := Search(pattern, start)):
            search.wait(seconds)
            self._output.drain()
        if search.match:
            self._matched_until = search.position
            return search.match
        wanted = f"matches {pattern.pattern!r}"
        if search.missed:
            supervisor.give_up(
                f"printed nothing that {wanted} in what was kept, but {search.missed:,} bytes had "
                "been left out before this call. Call it earlier, or give it a later mark()"
            )
        after = f", after the {'mark' if since else 'last match'}" if start else ""
        if supervisor.job.wait(_EXITING_SECONDS if search.is_over else 0):
            self._fail_for_its_end(f"before it printed anything that {wanted}{after}")
        if search.is_over:
            self._fail(f"closed its output before it printed anything that {wanted}{after}")
        hint = supervisor.buffering_hint(start)
        why = supervisor.job.explanation()
        self._fail(f"printed nothing that {wanted} within {seconds:g} s{after}{hint}{why}")

    def send(self, text: str | bytes) -> None:
        """Type this at its terminal, or write it to its stdin. No newline is added."""
        check, supervisor = Arguments("send"), self._supervisor
        data = check.data("text", text)
        if not (supervisor.command.stdin or supervisor.command.tty):
            check.refuse("the child", "reads from /dev/null: spawn it with stdin=True or tty=True")
        if supervisor.leader().has_ended():
            self._fail_for_its_end("before send()")
        if (keyboard := supervisor.job.keyboard) is None:
            check.refuse("the child's stdin", "was closed by close_stdin()")
        for key, number in _KEYS_THAT_SIGNAL.items():
            if supervisor.command.tty and key in data:
                supervisor.was_signalled(number)
        room = select.poll()
        room.register(keyboard, select.POLLOUT)
        unsent = memoryview(data)
        while unsent:
            if not room.poll(_SEND_SECONDS * 1000):
                self._fail(f"has not read its input for {_SEND_SECONDS} s")
            try:
                unsent = unsent[os.write(keyboard, unsent) :]
            except OSError:
                self._fail("has closed its input")

    def close_stdin(self) -> None:
        """The end of its input. On a terminal, that is Ctrl-D."""
        if not self._supervisor.command.tty:
            self._supervisor.job.close_keyboard()
        elif not self._supervisor.leader().has_ended():
            self.send("\x04\x04")  # in mid-line, the first only hands the line over

    # Signalling and ending

    def signal(self, number: int) -> None:
        """Send a signal to the leader alone. If that has ended, nobody gets it."""
        number, supervisor = Arguments("signal").signal("number", number), self._supervisor
        if not (leader := supervisor.leader()).has_ended():
            supervisor.was_signalled(number)
            supervisor.job.record_tree()
            if not signals.send(leader.process, number):
                supervisor.give_up("is not ours to signal")

    @property
    def returncode(self) -> int | None:
        """None while it runs. Minus the signal's number, if one killed it."""
        return self._known_returncode() if self._supervisor.leader().has_ended() else None

    def _known_returncode(self) -> int:
        supervisor = self._supervisor
        supervisor.was_asked()
        if (returncode := supervisor.job.leader.returncode) is None:
            supervisor.give_up(supervisor.ending())
        return returncode

    def wait(self, timeout: float | None = 120) -> int:
        """Its return code. A timeout stops the whole tree."""
        seconds, supervisor = Arguments("wait").seconds("timeout", timeout), self._supervisor
        deadline = time.monotonic() + seconds
        while not supervisor.leader().has_ended():
            if not supervisor.job.wait(deadline - time.monotonic()):
                why = supervisor.job.explanation()
                supervisor.stop()
                supervisor.give_up(f"was still running after {seconds:g} s{why}")
        return self._known_returncode()

    def stop(self) -> int | None:
        """Stop it, then all that is left of its tree. Returns its return code, if known."""
        self._supervisor.was_asked()
        self._supervisor.stop()
        return self._supervisor.job.leader.returncode

    def assert_stops(
        self, signal: int = SIGTERM, within: float | None = 5, returncode: int = 0
    ) -> None:
        """Signal the leader. It must end with `returncode`, and its whole tree be gone in time."""
        check, supervisor = Arguments("assert_stops"), self._supervisor
        number, seconds = check.signal("signal", signal), check.seconds("within", within)
        check.integer("returncode", returncode, range(-128, 256), "an exit status, or -signal")
        supervisor.refuse_in_a_fork()
        job = supervisor.job
        try:
            if supervisor.leader().has_ended() and not supervisor.was_told_to_end(number):
                self._fail_for_its_end("before assert_stops() signalled it")
            deadline = time.monotonic() + seconds
            self.signal(number)
            supervisor.was_asked()
            has_ended = job.wait(seconds)
            if has_ended and self._known_returncode() != returncode:
                self._fail(
                    f"{supervisor.ending()}, where the return code {returncode} was expected"
                )
            waiting.wait_until_none(
                lambda: survivors.alive(job.members()), deadline - time.monotonic()
            )
            if left := describe.members(job.members()):
                fate = f"left {leak_text.count(left)} running" if has_ended else "was still running"
                self._fail(f"{fate} {seconds:g} s after the signal{job.explanation()}")
        finally:
            job.stop_tree(seconds=0)

    def restart(self) -> None:
        """Stop it if it runs, start it as before, and wait until it is ready."""
        with self.stopped():
            pass

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """It is down for the block, and ready again afterwards, even if the block fails."""
        supervisor = self._supervisor
        supervisor.stop()  # without asking how it ended, so a restart hides no death
        try:
            yield
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException:
            with suppress(CouldNotGrade):  # it is on record, and must not hide the block's error
                self._start_again()
            raise
        self._start_again()

    def _start_again(self) -> None:
        if self._supervisor.job.is_over:  # the block may have restarted it
            self._supervisor.start()
