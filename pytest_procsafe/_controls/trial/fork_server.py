"""Forks trials from a copy of the session as it was before any test ran.

So a trial inherits no cache, thread or connection from an ordinary test, and gives the same
result wherever it is scheduled. The copy is no child of pytest's, where a test could see it.
"""

from __future__ import annotations

import gc
import itertools
import mmap
import pickle
import signal
import traceback
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

from pytest_procsafe._controls.trial.trial import End, Result, Trial
from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._core.verdict import CouldNotGrade

# Runs a trial in this process, given its temporary directory and a way to end it early.
Perform = Callable[[Trial, Path, Callable[[Result], None]], Result]


class Nursery:
    def __init__(self, perform: Perform, prepare: Callable[[], None]) -> None:
        """`prepare` is called once, in the copy."""
        self._tickets = itertools.count()
        self._waiting: deque[int] = deque()
        self._connection: Connection | None = None
        self._lost = "the process that forks trials has died"
        if reason := _unavailable():
            self._lost = f"a trial needs a keeper, but {reason}"
            return
        self._connection, far_end = Pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            # An xdist worker has a second thread, which the fork never uses.
            go_between = os.fork()
            if go_between == 0:
                self._connection.close()
                _become_server(far_end, perform, prepare)
        far_end.close()
        with suppress(ChildProcessError):  # SIGCHLD may be ignored
            os.waitpid(go_between, 0)

    def start(self, trial: Trial) -> int:
        self._waiting.append(next(self._tickets))
        if self._connection:
            with suppress(OSError):
                self._connection.send((self._waiting[-1], trial))
        return self._waiting[-1]

    def next_result(self) -> tuple[int, Result]:
        ticket, result = self._waiting[0], Result(End.NOT_RUN, self._lost)
        if self._connection:
            with suppress(OSError, EOFError):
                ticket, result = self._connection.recv()
        self._waiting.remove(ticket)
        return ticket, result

    def close(self) -> None:
        """Returns when every trial has been stopped, and the copy has gone."""
        if self._connection:
            with self._connection, suppress(OSError, EOFError):
                self._connection.send(None)
                while True:
                    self._connection.recv()


def _unavailable() -> str | None:
    from pytest_procsafe._system import subreaper

    return subreaper.unavailable()


def _become_server(connection: Connection, perform: Perform, prepare: Callable[[], None]) -> None:
    from pytest_procsafe._system.signals import exit_now

    try:
        if os.fork() == 0:
            os.setsid()  # out of reach of what a test sends to its group
            prepare()
            gc.freeze()  # or each trial's collector would copy the whole heap, page by page
            _serve(connection, perform)
    finally:
        exit_now(0)


def _serve(connection: Connection, perform: Perform) -> None:
    running: dict[_Running, int] = {}
    try:
        while True:
            for ready in wait([connection, *running]):  # type: ignore[list-item]
                if isinstance(ready, _Running):
                    connection.send((running.pop(ready), ready.finish()))
                    continue
                if (request := connection.recv()) is None:
                    return
                ticket, trial = request
                try:
                    running[_Running(trial, perform, connection)] = ticket
                except (OSError, CouldNotGrade) as error:
                    connection.send((ticket, Result(End.NOT_RUN, f"no trial started: {error}")))
    finally:
        for each in running:
            each.isolated.kill()
            each.finish()


class _Running:
    def __init__(self, trial: Trial, perform: Perform, connection: Connection) -> None:
        from pytest_procsafe._controls.trial.isolated import Isolated
        from pytest_procsafe._scratch.scratch import owned_scratch
        from pytest_procsafe._system.signals import exit_now

        self._timeout = trial.timeout
        # Shared with the trial: its pid, and its result if it has to end on the spot.
        self._pid, self._last_words = mmap.mmap(-1, 8), mmap.mmap(-1, 2**16)

        def end_early(result: Result) -> None:
            self._last_words.write(pickle.dumps(result))
            exit_now(1)

        def work() -> bytes:
            connection.close()
            os.setpgid(0, 0)  # a sabotaged pid of 0 means "my group"
            self._pid.write(os.getpid().to_bytes(8))
            began = time.monotonic()
            try:
                result = perform(trial, directory, end_early)
            except BaseException as error:
                cause = "".join(traceback.format_exception_only(error)).strip()
                result = Result(End.FAILED, f"crashed with {cause}")
            result.seconds = time.monotonic() - began
            return pickle.dumps(result)

        with ExitStack() as stack:
            directory = stack.enter_context(owned_scratch())
            self.isolated = Isolated(work, trial.timeout)
            self._cleanup = stack.pop_all()

    def fileno(self) -> int:
        return self.isolated.fileno()

    def finish(self) -> Result:
        with self._cleanup:
            data, returncode, timed_out = self.isolated.finish()
        if data is None:
            _reap_scratch_of(int.from_bytes(self._pid[:]))
        if self._last_words[0]:  # even if a child said them, and the test went on
            data = self._last_words[:]
        if data is not None:
            result: Result = pickle.loads(data)
            return result
        if timed_out:
            return Result(End.HUNG, f"hung, and was cut off after {self._timeout:.3g} s")
        if -returncode in signal.Signals.__members__.values():
            return Result(
                End.FAILED, f"crashed: it was killed by {signal.Signals(-returncode).name}"
            )
        return Result(End.FAILED, f"crashed: its process exited with {returncode}")


def _reap_scratch_of(pid: int) -> None:
    """A trial that was cut off ran no teardown, and what it left is evidence of nothing."""
    from pytest_procsafe._files import reaper, root
    from pytest_procsafe._files.liveness import OwnerIsGone
    from pytest_procsafe._files.usage import Surroundings

    parent = root.location()
    here = Surroundings(parent)
    rule = OwnerIsGone(here)
    for entry in reaper.survey(reaper.children(parent), rule):
        if entry.finding.owner and entry.finding.owner.pid == pid:
            reaper.carry_out(entry, rule)
