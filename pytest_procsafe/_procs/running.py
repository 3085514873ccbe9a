"""Runs a command to its end, and grades it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_procsafe._core.verdict import Verdict, could_not_grade, fail
from pytest_procsafe._procs.launch.command import Command
from pytest_procsafe._procs.launch.job import Job, Workplace
from pytest_procsafe._procs.launch.stopping import StopTerms
from pytest_procsafe._procs.output.transcript import Transcript
from pytest_procsafe._procs.supervisor import supervisors
from pytest_procsafe._report import leak_text
from pytest_procsafe._system.process import Identity
from pytest_procsafe._tracking import describe, survivors
from pytest_procsafe._tracking.owners import Member

__tracebackhide__ = True

_STOPPED = "run() has stopped what was left"
_RESTART = "To restart a child, call child.restart()."


class Leaked(NamedTuple):
    """A process that outlived its command. It has been stopped."""

    pid: int
    command: str
    identity: Identity


@dataclass(frozen=True)
class Result:
    """What `Procs.run` gives."""

    returncode: int | None  # None if something else in this process took the status
    # Out of the repr, which pytest prints: they are not redacted.
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)
    timed_out: bool
    leaked: list[Leaked]
    verdict: Verdict
    _ending: str = field(repr=False)
    _transcript: Transcript = field(repr=False, compare=False)

    @property
    def reason(self) -> str:
        return f"{self._transcript.label} {self._ending}"

    def assert_passed(self) -> None:
        """Make the command's verdict the test's."""
        if self.verdict is Verdict.FAIL:
            fail(f"{self.reason}\n{self._transcript.tail()}")
        if self.verdict is Verdict.COULD_NOT_GRADE:
            could_not_grade(f"{self.reason}\n{self._transcript.tail()}")


def run(
    place: Workplace, command: Command, transcript: Transcript, timeout: float, grace: float
) -> Result:
    job = Job(place, command, transcript, StopTerms(), place.tracker.current.width)
    members: list[Member] = []
    try:
        timed_out = not job.wait(timeout)
        why = job.explanation() if timed_out else ""
        if job.members():
            job.read_in_the_background()  # or a full pipe would keep them from ending
            if not timed_out:
                members = survivors.after_grace(place.tracker, [job.owner], grace, collect=False)
        left = describe.members(members) if members else []
    finally:
        job.stop_tree()

    returncode = job.leader.returncode
    ending = f"timed out after {timeout:g} s{why}" if timed_out else leak_text.ending(returncode)
    if left:
        ending += f" and left {leak_text.count(left)} running\n\n{leak_text.listing(left)}\n"
        ending += f"\n{_advice(members, transcript)}"
    if left or (returncode == 1 and not timed_out):
        verdict = Verdict.FAIL
    else:
        verdict = Verdict.PASS if returncode == 0 and not timed_out else Verdict.COULD_NOT_GRADE
    stdout, stderr = (each.text() for each in job.outputs)
    transcript.shorten()
    leaked = [Leaked(each.pid, each.command, (each.pid, each.start)) for each in left]
    return Result(returncode, stdout, stderr, timed_out, leaked, verdict, ending, transcript)


def _advice(left: list[Member], transcript: Transcript) -> str:
    """A command such as `pg_ctl restart` ends a child, and leaves a successor that is not ours."""
    programs = {member.process.name for member in left}
    for child in supervisors():
        if not child.job.is_over and child.leader().has_ended() and child.program in programs:
            child.obituary = (
                f"{child.transcript.label} was ended by `{transcript.label.command()}`, and run() "
                f"stopped its successor. {_RESTART}"
            )
            return f"{_STOPPED}, which seems to be a new {child.transcript.label}. {_RESTART}"
    return f"{_STOPPED}. To keep a daemon, use spawn(daemonizes=True)."
