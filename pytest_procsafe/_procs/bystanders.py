"""Checks that a process which nobody should have touched is untouched."""

from pytest_procsafe._core.unpatched import signal
from pytest_procsafe._core.verdict import could_not_grade, fail
from pytest_procsafe._procs.supervisor import Supervisor
from pytest_procsafe._system import signals, tree, waiting
from pytest_procsafe._tracking.owners import Site

__tracebackhide__ = True

_HANDLER_SECONDS = 0.05  # for one that catches TERM to act on it
_PROBE_SECONDS = 5.0


def assert_untouched(bystander: Supervisor, site: Site | None) -> None:
    if bystander.job.is_over:
        return
    leader = bystander.job.leader

    def is_stopped() -> bool:
        process = tree.look(leader.process.pid)
        return process is not None and process.state == "stopped"

    if not bystander.job.wait(_HANDLER_SECONDS) and is_stopped():
        _fail(bystander, site, "was suspended by a signal")
    # A fatal signal that is still on its way wins over STOP, however busy the machine.
    signals.send(leader.process, signal.SIGSTOP)
    waiting.poll(lambda: leader.has_ended() or is_stopped(), _PROBE_SECONDS)
    if not leader.has_ended():
        return
    if not 0 <= (leader.returncode or 0) <= 128:
        _fail(bystander, site, bystander.ending())
    cause = "either by itself or on a signal that it caught"
    could_not_grade("the bystander " + bystander.message(f"{bystander.ending()}, {cause}"))


def _fail(bystander: Supervisor, site: Site | None, fate: str) -> None:
    fail(
        f"the bystander {bystander.transcript.label} (pid {bystander.job.leader.process.pid}) "
        f"{fate}: something signalled a process that it had not started"
        + (f"\n  started at {site[0]}:{site[1]}" if site else "")
    )
