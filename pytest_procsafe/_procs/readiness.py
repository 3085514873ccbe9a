"""The signs that a server is ready. Each check returns what is still missing, or None."""

from __future__ import annotations

import re
from collections.abc import Callable

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import CouldNotGrade
from pytest_procsafe._procs.starting import Path, Started
from pytest_procsafe._system import table
from pytest_procsafe._system.process import Process

Check = Callable[[Started], str | None]


class Port:
    """By the child's descriptors. A connection could reach a stranger, or use up the server."""

    def __init__(self, port: int) -> None:
        if type(port) is not int or not 0 < port < 2**16:
            raise ValueError(f"ready_port must be a port number, not {port!r}")
        self._port = port
        self.listener: Process | None = None

    def __call__(self, started: Started) -> str | None:
        missing = f"nothing in its tree listens on port {self._port}"
        for member in started.members():
            try:
                if self._port in table.listening_ports(member.process.pid):
                    self.listener = member.process
                    return None
            except PermissionError:
                missing += f"; the sockets of process {member.process.pid} cannot be read"
        return missing


def path_written(path: Path, cwd: Path | None) -> Check:
    """To be called before the child starts: a file left by an earlier run is no sign."""
    full = os.path.join(cwd or "", path)

    def stamp() -> tuple[int, int] | None:
        try:
            status = os.stat(full)
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns

    stale = stamp()

    def check(_: Started) -> str | None:
        now = stamp()
        if now is None:
            return f"{full} does not exist"
        return f"{full} was there before, and has not changed" if now == stale else None

    return check


def output_matches(regex: re.Pattern[str]) -> Check:
    """The child's output must have been told to await it."""

    def check(started: Started) -> str | None:
        output = started.outputs[0]
        output.drain()
        return f"its output does not match {regex.pattern!r}" if output.awaited else None

    return check


def says_so(ready: Callable[[], object]) -> Check:
    def check(_: Started) -> str | None:
        try:
            return None if ready() else "ready() is false"
        except CouldNotGrade:
            raise
        except Exception as error:  # how a server that is not up yet answers
            return f"ready() raises {error!r}"

    return check
