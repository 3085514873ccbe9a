"""Waits for processes to end, by pidfd where there is one. It reaps nothing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._system import tree
from pytest_procsafe._system.process import Process

POLL_SECONDS = 0.005
# An exit wakes us; a process that turns out to be no leak in another way is noticed this late.
_RECHECK_SECONDS = 0.05


@contextmanager
def exit_of(process: Process) -> Iterator[Callable[[float, Iterable[int]], list[int]]]:
    """Gives `wait(seconds, descriptors)`, which ends when it may have exited or one is readable."""
    pidfd = tree.open_pidfd(process.pid)

    def wait(seconds: float, descriptors: Iterable[int]) -> list[int]:
        if pidfd is None:
            return tree.readable(descriptors, min(seconds, POLL_SECONDS))
        return tree.readable([pidfd, *descriptors], seconds)

    try:
        yield wait
    finally:
        if pidfd is not None:
            os.close(pidfd)


def wait_gone(processes: Iterable[Process], timeout: float) -> bool:
    """Whether all of them ended in time."""
    deadline = time.monotonic() + timeout
    for process in processes:
        with exit_of(process) as wait:
            while tree.still_alive(process):
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                wait(left, ())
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
