"""Forks trials from a copy of the session as it was before any test ran.

So a trial inherits no cache, thread or connection from an ordinary test, and gives the same
result wherever it is scheduled. The copy is no child of pytest's, where a test could see it.
"""

from __future__ import annotations

import gc
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait

from pytest_procsafe._controls.trial.plugin import TrialPlugin
from pytest_procsafe._controls.trial.trial import TrialEnd, TrialRequest, TrialResult
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import CouldNotGrade
from pytest_procsafe._system import signals, subreaper


class ForkServer:
    """pytest's end of the connection to the copy. Every trial that is started gets a result."""

    def __init__(self, plugin: TrialPlugin) -> None:
        self.started = 0
        self._waiting: list[int] = []
        self._connection, far_end = Pipe()
        self._lost = "the process that forks trials has died"
        with far_end:
            if reason := subreaper.unavailable():
                self._lost = f"a trial needs a keeper, but {reason}"
                self._connection.close()
                return
            # An xdist worker has a second thread, which the fork never uses.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                if (go_between := os.fork()) == 0:
                    self._connection.close()
                    _become_server(far_end, plugin)
        with suppress(ChildProcessError):  # SIGCHLD may be ignored
            os.waitpid(go_between, 0)

    def start(self, trial: TrialRequest) -> int:
        """Returns the ticket with which its result will come."""
        self.started += 1
        self._waiting.append(self.started)
        with suppress(OSError):
            self._connection.send((self.started, trial))
        return self.started

    def next_result(self) -> tuple[int, TrialResult]:
        ticket, result = self._waiting[0], TrialResult(TrialEnd.NOT_RUN, self._lost)
        with suppress(OSError, EOFError):
            ticket, result = self._connection.recv()
        self._waiting.remove(ticket)
        return ticket, result

    def run(self, trial: TrialRequest) -> TrialResult:
        self.start(trial)
        return self.next_result()[1]

    def close(self) -> None:
        """Returns when every trial has been stopped, and the copy has gone."""
        with self._connection, suppress(OSError, EOFError):
            self._connection.send(None)
            while True:
                self._connection.recv()


def _become_server(connection: Connection, plugin: TrialPlugin) -> None:
    try:
        if os.fork() == 0:
            os.setsid()  # out of reach of what a test sends to its group
            plugin.take_over_session()
            gc.freeze()  # or each trial's collector would copy the whole heap, page by page
            _serve(connection, plugin)
    finally:
        signals.exit_now(0)


def _serve(connection: Connection, plugin: TrialPlugin) -> None:
    # Not at the top, for this module must import where trials cannot run.
    from pytest_procsafe._controls.trial.process import TrialProcess

    running: dict[TrialProcess, int] = {}
    try:
        while True:
            for ready in wait([connection, *running]):  # type: ignore[list-item]
                if isinstance(ready, TrialProcess):
                    connection.send((running.pop(ready), ready.finish()))
                    continue
                if (request := connection.recv()) is None:
                    return
                ticket, trial = request
                unshared = [connection.fileno(), *(each.lifeline for each in running)]
                try:
                    running[TrialProcess(trial, plugin, unshared)] = ticket
                except (OSError, CouldNotGrade) as error:
                    result = TrialResult(TrialEnd.NOT_RUN, f"no trial started: {error}")
                    connection.send((ticket, result))
    finally:
        for each in running:
            each.kill()
            each.finish()
