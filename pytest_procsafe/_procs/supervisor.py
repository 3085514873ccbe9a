"""Keeps one child: starts it, stops it, and knows whether the test has noticed how it ended."""

from contextlib import ExitStack
from typing import NoReturn

from pytest_procsafe._core.unpatched import os, thread
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._procs import readiness
from pytest_procsafe._procs.launch.command import Command
from pytest_procsafe._procs.launch.job import Job, Workplace
from pytest_procsafe._procs.launch.leader import Leader
from pytest_procsafe._procs.launch.stopping import StopTerms, signals_named
from pytest_procsafe._procs.output.search import Search
from pytest_procsafe._procs.output.transcript import Transcript
from pytest_procsafe._procs.readiness import Readiness
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import tree

__tracebackhide__ = True

_CRASHES = signals_named("SEGV", "ABRT", "BUS", "ILL", "FPE")
_ASK_TO_END = signals_named("TERM", "INT", "QUIT", "KILL")
_UNNOTICED = ", and the test neither signalled it nor asked how it ended"
_BUFFERING = (
    "A program may buffer its output when that is no terminal. Try tty=True, "
    "or PYTHONUNBUFFERED=1 for Python."
)
_DETACHED = "If it puts itself in the background, as it seems to, pass daemonizes=True."
_PRINTED_LATE = "\nThe end of its output came only as it was being stopped."

# Of every open `Procs`, oldest first: one test's checks may speak of a wider fixture's child.
_open: dict["Supervisor", None] = {}


class Supervisor:
    """The side of a child that only `Procs` and the reports see. The test has a `Child`."""

    job: Job

    def __init__(
        self,
        place: Workplace,
        command: Command,
        transcript: Transcript,
        signs: Readiness,
        terms: StopTerms,
    ) -> None:
        self.command = command
        self.transcript = transcript
        self.port: int | None = None
        self.program = ""
        self.born = place.tracker.issued.latest
        self.obituary: str | None = None  # for later failures to mention, until it is restarted
        self._is_closed = False
        self._stopping = thread.RLock()  # a second thread's stop() must not return early
        self._place = place
        self._signs = signs
        self._terms = terms
        self._starter = place.tracker.current
        self._is_accounted_for = False  # how this job ends, or has ended, is no news
        self._is_being_stopped = False
        self._may_fork_again = False
        self._signals_sent: set[int] = set()
        self._failures: list[str] = []

    @property
    def is_ours(self) -> bool:
        """Not in a fork, where it is the parent's."""
        return os.getpid() == self._place.tracker.pid

    def refuse_in_a_fork(self) -> None:
        """It has neither the thread that reads the child's output, nor the record of its tree."""
        if not self.is_ours:
            raise RuntimeError(f"{self.transcript.label} belongs to the parent of this fork")

    def start(self) -> None:
        """Returns once it is ready. Whatever goes wrong, nothing of it is left running."""
        self.refuse_in_a_fork()
        if self._is_closed:
            raise RuntimeError("its Procs is closed")
        output, signs = self.transcript.outputs[0], self._signs
        search = Search(signs.output, output.position()) if signs.output else None
        wait = readiness.ReadinessWait(signs, self.command.cwd, search)
        self.job = Job(self._place, self.command, self.transcript, self._terms, self._starter)
        self.command = self.command.from_here()
        self._is_accounted_for, self._may_fork_again = True, False
        with ExitStack() as unless_ready:
            unless_ready.callback(self.job.stop)
            with ExitStack() as searching:
                if search:
                    searching.enter_context(output.searched_by(search))
                self.job.read_in_the_background()
                failure = wait.until_ready(self.job)
            if not failure:
                if signs.daemonizes:
                    self.job.adopt_daemon(wait.port.holder if wait.port else None)
                unless_ready.pop_all()
            else:
                if search and not search.match:
                    failure += self.buffering_hint(search.position)
                failure += self.daemon_hint()
                printed = output.position()
        if failure:
            failure += _PRINTED_LATE * (output.position() > printed)
            self.give_up(failure)
        self.port = wait.port.number if wait.port else None
        leader = self.job.leader.process
        self.program = (tree.look(leader.pid) or leader).name  # it has changed with each exec
        self.obituary, self._signals_sent, self._is_accounted_for = None, set(), False
        self._may_fork_again = signs.daemonizes and signs.has_no_sign
        _open[self] = None

    def leader(self) -> Leader:
        """Of a daemon that gives no sign of being ready, a clean exit may be one more fork."""
        job = self.job
        may_have_forked = self._may_fork_again and not job.is_over and not self._signals_sent
        if may_have_forked and job.leader.has_ended() and not job.leader.returncode:
            job.adopt_daemon()
        return job.leader

    def prepare_to_stop(self) -> bool:
        """Whether its job has yet to be stopped. From now on, only a crash is held against it."""
        if not self.job.is_over:
            self.note_death()
            self._is_accounted_for = True
            self._is_being_stopped = not self.leader().has_ended()
        return not self.job.is_over

    def stop(self) -> None:
        self.refuse_in_a_fork()
        with self._stopping:
            if self.prepare_to_stop():
                self.job.stop()
                self.note_death()

    def close(self) -> None:
        with self._stopping:
            self._is_closed = True
            del _open[self]

    # How it ended

    def ending(self) -> str:
        leader = self.job.leader
        if leader.returncode is None and leader is not self.job.launcher:
            return "has ended, and this system does not tell a daemon's exit status"
        return leak_text.ending(leader.returncode)

    def was_asked(self) -> None:
        """The test has asked how it ended, so to judge that is the test's business."""
        self._is_accounted_for = True

    def was_signalled(self, number: int) -> None:
        self._signals_sent.add(number)

    def was_told_to_end(self, number: int) -> bool:
        """By this signal, or by any that means so."""
        return not self._signals_sent.isdisjoint({number, self._terms.signal, *_ASK_TO_END})

    def outlived_a_test(self) -> None:
        """A signal to reload is no excuse for dying in a later test."""
        self._signals_sent &= _ASK_TO_END | {self._terms.signal}

    def note_death(self) -> None:
        """If it has died by itself, or has crashed on our signal."""
        if (self._is_accounted_for and not self._is_being_stopped) or not self.leader().has_ended():
            return
        returncode = self.job.leader.returncode or 0
        crashes = {-each for each in _CRASHES - self._signals_sent - {self._terms.signal}}
        if self._is_being_stopped:
            endings = {returncode, *(each.returncode or 0 for each in self.job.under_its_shell)}
            for crash in crashes & endings:
                self._note(f"{leak_text.ending(crash)} while it was being stopped")
        elif returncode and (returncode in crashes or not self._signals_sent):
            self._note(self.ending() + _UNNOTICED * (not self._signals_sent))
        self._is_accounted_for, self._is_being_stopped = True, False

    def _note(self, fate: str) -> None:
        who = f"{self.transcript.label} (pid {self.job.leader.process.pid})"
        self._failures.append(f"{who} {fate}")

    def failures(self) -> list[str]:
        """Those for which no test has failed yet."""
        self.note_death()
        return self._failures

    def take_failures(self) -> list[str]:
        """Each with the end of its output."""
        taken, self._failures = self.failures(), []
        return [self.with_output(each) for each in taken]

    # Messages

    def with_output(self, text: str) -> str:
        return f"{text}\n{self.transcript.tail()}"

    def message(self, what_happened: str) -> str:
        return self.with_output(f"{self.transcript.label} {what_happened}")

    def give_up(self, what_happened: str) -> NoReturn:
        could_not_grade(self.message(what_happened))

    def daemon_hint(self) -> str:
        """For a leader that has ended, and left a process in a session of its own."""
        launcher = self.job.launcher
        if self._signs.daemonizes or not launcher.has_ended():
            return ""
        sessions = {each.process.session for each in self.job.members()}
        return f"\n{_DETACHED}" if sessions - {launcher.process.pid} else ""

    def buffering_hint(self, since: int) -> str:
        """For output that has not come from a tree which still runs."""
        command = self.command
        is_python = os.path.basename(command.argv[0]).startswith("python")
        is_told = "PYTHONUNBUFFERED" in command.env or any(
            each[:1] == "-" and "u" in each and each[:2] != "--" for each in command.argv[1:3]
        )
        is_silent = self.transcript.outputs[0].position() <= since
        may_buffer = not is_told if is_python else is_silent
        return f"\n{_BUFFERING}" if may_buffer and not command.tty and self.job.members() else ""


def supervisors() -> list[Supervisor]:
    """Those of this process whose `Procs` is open."""
    return [each for each in [*_open] if each.is_ours]
