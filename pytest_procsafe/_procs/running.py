"""Runs a command to its end, and grades it."""

from collections.abc import Callable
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
_UNASKED = "The test did not ask how it ended. If it is meant to time out, assert .timed_out."
_RESTART = "To restart a child, call child.restart()."


class Leaked(NamedTuple):
    """A process that outlived its command. It has been stopped."""

    pid: int
    command: str
    identity: Identity


class _GradedEnding(NamedTuple):
    returncode: int | None
    timed_out: bool
    verdict: Verdict
    words: str


class Result:
    """What `Procs.run` gives. It knows whether the test has asked how the command ended."""

    def __init__(
        self, outcome: _GradedEnding, leaked: list[Leaked], transcript: Transcript
    ) -> None:
        self.stdout, self.stderr = (each.text() for each in transcript.outputs)
        self.leaked = leaked
        self._outcome = outcome
        self._transcript = transcript
        self._was_asked = False

    def __repr__(self) -> str:
        """Without the output, which is not redacted: pytest prints this."""
        returncode, timed_out, verdict, _ = self._outcome
        return f"Result({returncode=}, {timed_out=}, leaked={self.leaked}, {verdict=})"

    def _ask(self) -> _GradedEnding:
        self._was_asked = True
        return self._outcome

    @property
    def returncode(self) -> int | None:
        """None if something else in this process took the status."""
        return self._ask().returncode

    @property
    def timed_out(self) -> bool:
        return self._ask().timed_out

    @property
    def verdict(self) -> Verdict:
        return self._ask().verdict

    @property
    def reason(self) -> str:
        return f"{self._transcript.label} {self._ask().words}"

    def assert_passed(self) -> None:
        """Make the command's verdict the test's."""
        if self.verdict is Verdict.FAIL:
            fail(f"{self.reason}\n{self._transcript.tail()}")
        if self.verdict is Verdict.COULD_NOT_GRADE:
            could_not_grade(f"{self.reason}\n{self._transcript.tail()}")

    def _require_asked(self) -> None:
        if not self._was_asked:
            could_not_grade(f"{self.reason}\n{_UNASKED}\n{self._transcript.tail()}")


def run(
    place: Workplace, command: Command, transcript: Transcript, timeout: float, grace: float
) -> tuple[Result, list[Callable[[], None]]]:
    """With the checks that are due when its `Procs` closes."""
    job = Job(place, command, transcript, StopTerms(), place.tracker.current)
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
    leaked = [Leaked(each.pid, each.command, (each.pid, each.start)) for each in left]
    result = Result(_GradedEnding(returncode, timed_out, verdict, ending), leaked, transcript)
    transcript.shorten()
    return result, [result._require_asked] if timed_out else []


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
