"""Runs a command to its end, and grades it."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_procsafe._core.unpatched import time
from pytest_procsafe._core.verdict import Verdict, could_not_grade, fail
from pytest_procsafe._procs import output
from pytest_procsafe._procs.starting import Argv, SpawnOptions, Started
from pytest_procsafe._procs.transcripts import Transcripts
from pytest_procsafe._report import leak_text
from pytest_procsafe._report.leak import Description
from pytest_procsafe._system import waiting
from pytest_procsafe._system.process import Identity
from pytest_procsafe._tracking import describe, survivors
from pytest_procsafe._tracking.tracker import Tracker


class Leaked(NamedTuple):
    """A process that outlived its command. It has been stopped."""

    pid: int
    command: str
    identity: Identity


@dataclass(frozen=True)
class Result:
    returncode: int | None  # None if something else in this process took the status
    # Out of the repr, which pytest prints: they are not redacted.
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)
    timed_out: bool
    leaked: list[Leaked]
    verdict: Verdict
    _ending: str = field(repr=False)
    _transcript: output.Transcript = field(repr=False, compare=False)

    @property
    def reason(self) -> str:
        return f"{self._transcript.command()} {self._ending}"

    def assert_passed(self) -> None:
        """Make the command's verdict the test's."""
        __tracebackhide__ = True
        if self.verdict is Verdict.FAIL:
            fail(f"{self.reason}\n{self._transcript.tail()}")
        if self.verdict is Verdict.COULD_NOT_GRADE:
            could_not_grade(f"{self.reason}\n{self._transcript.tail()}")


def run(
    tracker: Tracker,
    argv: Argv,
    spawn_options: SpawnOptions,
    input: str | bytes | None,
    timeout: float | None,
    grace: float,
    transcripts: Transcripts,
) -> Result:
    __tracebackhide__ = True
    with ExitStack() as files:
        stdin = None
        if input is not None:  # a file, so that a child which does not read it blocks nothing
            stdin = files.enter_context(tempfile.TemporaryFile())
            stdin.write(input.encode() if isinstance(input, str) else input)
            stdin.seek(0)
        started = Started(tracker, argv, spawn_options, stdin, streams=2)
    try:
        timed_out = not _read_until_exit(started, timeout)
        left = [] if timed_out else _survivors(started, grace)
    finally:
        transcripts.finish(started.transcript)
        started.stop_tree()

    returncode = started.returncode
    ending = f"timed out after {timeout:g} s" if timed_out else leak_text.ending(returncode)
    if left:
        ending += f" and left {leak_text.count(left)} running\n\n{leak_text.listing(left)}\n"
    if left or (returncode == 1 and not timed_out):
        verdict = Verdict.FAIL
    else:
        verdict = Verdict.PASS if returncode == 0 and not timed_out else Verdict.COULD_NOT_GRADE
    stdout, stderr = (each.text() for each in started.outputs)
    leaked = [Leaked(each.pid, each.command, (each.pid, each.start)) for each in left]
    return Result(
        returncode, stdout, stderr, timed_out, leaked, verdict, ending, started.transcript
    )


def _read_until_exit(started: Started, timeout: float | None) -> bool:
    """Until the child's exit, not the pipes' end: a daemon may hold those for ever."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    with waiting.exit_of(started.leader) as wait:
        while not started.has_ended():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            pipes = {each.reader: each for each in started.outputs if not each.ended}
            for reader in pipes.keys() & wait(left, pipes):
                pipes[reader].drain()
    return True


def _survivors(started: Started, grace: float) -> list[Description]:
    if started.was_childless() or not started.members():
        return []
    for each in started.outputs:
        each.follow()  # a survivor may only be finishing its output
    return describe.members(
        survivors.after_grace(started.tracker, started.owns, grace, collect=False)
    )
