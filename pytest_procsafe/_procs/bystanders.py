"""Checks that a process which nobody should have touched is untouched."""

from __future__ import annotations

from pytest_procsafe._core.unpatched import signal
from pytest_procsafe._core.verdict import could_not_grade, fail
from pytest_procsafe._procs.starting import Started
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import signals, tree, waiting
from pytest_procsafe._tracking.owners import Site

_HANDLER_SECONDS = 0.05  # for one that catches TERM to act on it
_PROBE_SECONDS = 5.0


def _is_stopped(started: Started) -> bool:
    process = tree.look(started.leader.pid)
    return process is not None and process.state == "stopped"


def assert_untouched(started: Started, site: Site | None) -> None:
    __tracebackhide__ = True
    waiting.wait_gone([started.leader], _HANDLER_SECONDS)
    if not started.has_ended() and _is_stopped(started):
        _fail(started, site, "was suspended by a signal")
    # A fatal signal that is still on its way wins over STOP, however busy the machine.
    signals.send(started.leader, signal.SIGSTOP)
    waiting.poll(lambda: started.has_ended() or _is_stopped(started), _PROBE_SECONDS)
    if not started.has_ended():
        return
    if not 0 <= (started.returncode or 0) <= 128:
        _fail(started, site, leak_text.ending(started.returncode))
    could_not_grade(
        f"the bystander {started.transcript.command()} {leak_text.ending(started.returncode)}, "
        f"either by itself or on a signal that it caught\n{started.transcript.tail()}"
    )


def _fail(started: Started, site: Site | None, fate: str) -> None:
    __tracebackhide__ = True
    fail(
        f"the bystander {started.transcript.command()} (pid {started.leader.pid}) {fate}: "
        "something signalled a process that it had not started"
        + (f"\n  started at {site[0]}:{site[1]}" if site else "")
    )
