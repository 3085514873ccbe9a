"""Removes what is old before the run is contained: from inside, nobody's use of it can be seen."""

from contextlib import suppress

from pytest_procsafe._containment import layout
from pytest_procsafe._core.unpatched import os


def reap_old_scratch() -> None:
    # Whoever asks for a scratch directory is told what is wrong with the root.
    with suppress(OSError):
        if os.listdir(location := layout.scratch_root()):
            from pytest_procsafe._files import reaper, root

            if not root.fault_of(location):
                reaper.reap_old(os.path.realpath(location))


def prune_evidence(home: str) -> list[str]:
    """Returns what to say of it."""
    with suppress(OSError):
        if len(os.listdir(home)) > 1:  # the newest always stays
            from pytest_procsafe._scratch.retention import prune

            return prune(home)
    return []
