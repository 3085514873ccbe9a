"""Gives a lazily started process to a wider scope."""

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._tracking.resolve import ProcessLike, refuse_if_not_below_us, resolve
from pytest_procsafe._tracking.tracker import existing_tracker

_SCOPES = ("class", "module", "package", "session")


def hand_over(process: ProcessLike, scope: str = "session") -> None:
    """Say that `process` and its descendants may live until `scope` ends."""
    __tracebackhide__ = True
    if scope not in _SCOPES:
        raise ValueError(f"scope must be one of {', '.join(_SCOPES)}, not {scope!r}")
    refuse_if_not_below_us(process)
    found = resolve(process)
    tracker = existing_tracker()
    if found is None or not found.alive or tracker is None or tracker.guard is None:
        return
    for member in tracker.members(lambda claim: True):
        if member.process.identity == found.identity:
            if member.claim.owner.scope is Scope.PROCS:
                raise ValueError(
                    f"process {found.pid} belongs to a Procs, which will stop it: "
                    "start it with a Procs of the wider scope"
                )
            if member.claim.owner.scope is not Scope.OUTSIDE:
                spawn = member.claim.spawn if member.is_root else None
                tracker.transfer(found, tracker.guard.owner_for(Scope[scope.upper()]), spawn)
            return
    raise ValueError(f"process {found.pid} was not started by this run")
