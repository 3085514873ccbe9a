"""Waits for processes to end, by pidfd where there is one. It reaps nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._system import tree
from pytest_procsafe._system.process import Process

POLL_SECONDS = 0.005
# An exit wakes us; a process that turns out to be no leak in another way is noticed this late.
_RECHECK_SECONDS = 0.05


def wait_gone(processes: Iterable[Process], timeout: float) -> bool:
    """Whether all of them ended in time."""
    deadline = time.monotonic() + timeout
    for process in processes:
        pidfd = tree.open_pidfd(process.pid)
        try:
            while tree.still_alive(process):
                left = deadline - time.monotonic()
                if left <= 0:
                    return False
                if pidfd is None:
                    time.sleep(min(left, POLL_SECONDS))
                else:
                    tree.readable([pidfd], left)
        finally:
            if pidfd is not None:
                os.close(pidfd)
    return True


def wait_until_none(find: Callable[[], list[Process]], timeout: float) -> list[Process]:
    """What `find` still gives after `timeout`. It is asked again, for survivors may fork."""
    deadline = time.monotonic() + timeout
    while (found := find()) and (left := deadline - time.monotonic()) > 0:
        wait_gone(found, min(left, _RECHECK_SECONDS))
    return found


def poll(condition: Callable[[], bool], timeout: float) -> bool:
    """For what no event tells of. Whether `condition` came true in time."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
