"""Bounds a trial's memory from outside.

A resource limit would count what a JVM or a pool of threads merely reserves, and would count each
of the trial's processes apart.
"""

from __future__ import annotations

import re
from contextlib import suppress

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import linux, tree

GIB_ALLOWED = 1
CHECK_SECONDS = 0.05


def is_exceeded(keeper: int) -> bool:
    """By the processes below this one, beyond what they had from the fork server."""
    root = tree.look(keeper)
    pids = [each.pid for each in tree.walk(root, tree.children_reader())] if root else []
    allowed = GIB_ALLOWED * 2**30 + _resident(os.getpid())
    # The first sum is quick, but counts a page again for each fork that shares it.
    return sum(map(_resident, pids)) > allowed and sum(map(_share, pids)) > allowed


def _resident(pid: int) -> int:
    with suppress(OSError):
        return int(linux.read_bytes(f"/proc/{pid}/statm").split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _share(pid: int) -> int:
    with suppress(OSError):
        rollup = linux.read_bytes(f"/proc/{pid}/smaps_rollup")
        if sizes := re.findall(rb"(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", rollup):
            return sum(map(int, sizes)) * 1024
    return _resident(pid)
