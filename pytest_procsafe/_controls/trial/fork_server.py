"""Forks trials from a copy of the session as it was before any test ran.

So a trial inherits no cache, thread or connection from an ordinary test, and gives the same
result wherever it is scheduled. The copy is no child of pytest's, where a test could see it.
"""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any

from pytest_procsafe._controls.sabotages import live_code
from pytest_procsafe._controls.trial.link import Link
from pytest_procsafe._controls.trial.plugin import TrialPlugin
from pytest_procsafe._controls.trial.trial import (
    Confinement,
    TrialEnd,
    TrialHost,
    TrialRequest,
    TrialResult,
)
from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._core.verdict import CouldNotGrade
from pytest_procsafe._system import signals, subreaper, tree


class ForkServer:
    """pytest's end of the connection to the copy. Every trial that is started gets a result."""

    def __init__(self, plugin: TrialPlugin) -> None:
        self.started = 0
        self._waiting: list[int] = []
        self._link: Link | None = None
        self._lost = "the process that forks trials has died"
        if reason := subreaper.unavailable():
            self._lost = f"a trial needs a keeper, but {reason}"
            return
        self._link, far_end = Link.pair()
        # An xdist worker has a second thread, which the fork never uses.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            if (go_between := os.fork()) == 0:
                self._link.close()
                _become_server(far_end, plugin)
        far_end.close()
        with suppress(ChildProcessError):  # SIGCHLD may be ignored
            os.waitpid(go_between, 0)

    @cached_property
    def host(self) -> TrialHost:
        """The first thing that the copy says."""
        return self._receive() or TrialHost(Confinement.NONE, f"{self._lost}.")

    def _send(self, message: object) -> None:
        with suppress(OSError, EOFError):
            if self._link:
                self._link.send(message)

    def _receive(self) -> Any:
        """None once the copy has gone."""
        with suppress(OSError, EOFError):
            return self._link and self._link.receive()

    def start(self, trial: TrialRequest) -> int:
        """Returns the ticket with which its result will come."""
        self.started += 1
        self._waiting.append(self.started)
        self._send((self.started, trial))
        return self.started

    def next_result(self) -> tuple[int, TrialResult]:
        _ = self.host
        lost = self._waiting[0], TrialResult(TrialEnd.NOT_RUN, self._lost)
        ticket, result = self._receive() or lost
        self._waiting.remove(ticket)
        return ticket, result

    def run(self, trial: TrialRequest) -> TrialResult:
        self.start(trial)
        return self.next_result()[1]

    def close(self) -> None:
        """Returns when every trial has been stopped, and the copy has gone."""
        self._send(None)
        while self._receive():
            pass
        if self._link:
            self._link.close()


def _become_server(link: Link, plugin: TrialPlugin) -> None:
    try:
        if os.fork() == 0:
            os.setsid()  # out of reach of what a test sends to its group
            plugin.take_over_session()
            _serve(link, plugin)
    finally:
        signals.exit_now(0)


def _serve(link: Link, plugin: TrialPlugin) -> None:
    # Not at the top, for this module must import where trials cannot run.
    from pytest_procsafe._controls.trial.process import TrialProcess
    from pytest_procsafe._controls.trial.sandbox.memory import CHECK_SECONDS
    from pytest_procsafe._controls.trial.sandbox.sandbox import Sandbox

    live_code.freeze_the_heap()
    settings = plugin.run.settings
    sandbox = Sandbox([plugin.run.config.rootpath, settings.artifacts], settings.sandbox)
    link.send(sandbox.host)
    running: dict[TrialProcess, int] = {}
    next_check = 0.0
    try:
        while True:
            watched = [link.incoming, *(each.fileno() for each in running)]
            timeout = 0 if link.has_message else CHECK_SECONDS if running else None
            ready = tree.readable(watched, timeout)
            for each in [each for each in running if each.fileno() in ready]:
                link.send((running.pop(each), each.finish()))
            if time.monotonic() >= next_check:
                for each in running:
                    each.check_memory()
                next_check = time.monotonic() + CHECK_SECONDS
            if not (link.has_message or link.incoming in ready):
                continue
            if (request := link.receive()) is None:
                return
            ticket, trial = request
            unshared = [*link.descriptors, *(each.lifeline for each in running)]
            plugin.warm_up(trial)
            try:
                running[TrialProcess(trial, plugin, sandbox, unshared)] = ticket
            except (OSError, CouldNotGrade) as error:
                link.send((ticket, TrialResult(TrialEnd.NOT_RUN, f"no trial started: {error}")))
    finally:
        for each in running:
            each.kill()
            each.finish()
