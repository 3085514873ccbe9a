"""Runs a function in a forked process, under a keeper that stops whatever it leaves."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core.unpatched import os, signal
from pytest_procsafe._core.verdict import CouldNotGrade
from pytest_procsafe._keeper.keeper import Keeper, fork_keeper, undisturbed
from pytest_procsafe._system import signals, subreaper
from pytest_procsafe._tracking.tracker import shared_tracker


class Outcome(NamedTuple):
    data: bytes | None  # None unless the function returned
    returncode: int
    timed_out: bool


# Every keeper's lifeline, which no other fork may hold: its closing tells the keeper to stop.
_lifelines: set[int] = set()


def _close_lifelines() -> None:
    while _lifelines:
        os.close(_lifelines.pop())


class Isolated:
    def __init__(self, work: Callable[[], bytes], timeout: float) -> None:
        if reason := subreaper.unavailable():
            raise CouldNotGrade(f"a trial needs a keeper, but {reason}")
        # A file, so that neither a large result nor a daemon that inherits it can block anyone.
        self._data = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

        def keep(keeper: Keeper) -> bytes:
            _close_lifelines()
            keeper.wait(timeout)
            signals.stop(keeper.remaining)
            keeper.remaining()  # reaps the runner, if it was stopped just now
            return b"%d %d" % (keeper.returncode or 0, keeper.timed_out)

        parent = os.getpid()
        try:
            # An xdist worker has a second thread, which the fork never uses.
            with undisturbed(), warnings.catch_warnings(action="ignore"):
                link = fork_keeper(keep)
            if link is None:
                self._run(work)
        finally:
            if os.getpid() != parent:
                signals.exit_now(1)
        assert link
        self._keeper, self._lifeline, self._result = link
        _lifelines.add(self._lifeline)

    def _run(self, work: Callable[[], bytes]) -> None:
        _close_lifelines()
        shared_tracker(os.getppid)
        runner = os.getpid()
        data = work()
        if os.getpid() == runner:  # not a fork that the work let fall through
            self._data.write(b"+" + data)
            signals.exit_now(0)

    def fileno(self) -> int:
        """Readable when it is over."""
        return self._result

    def kill(self) -> None:
        """Have the keeper end it now. `finish` is still needed."""
        with suppress(BrokenPipeError):
            os.write(self._lifeline, bytes([signal.SIGKILL, False]))

    def finish(self) -> Outcome:
        try:
            answer = os.read(self._result, 64).split()
        finally:
            _lifelines.remove(self._lifeline)
            os.close(self._lifeline)
            os.close(self._result)
            os.waitpid(self._keeper, 0)
        with self._data:
            self._data.seek(0)
            data = self._data.read()
        returncode, timed_out = map(int, answer) if answer else (1, False)
        complete = data and returncode == 0 and not timed_out
        return Outcome(data[1:] if complete else None, returncode, bool(timed_out))
