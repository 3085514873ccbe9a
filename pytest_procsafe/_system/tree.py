"""Walks up and down the tree of processes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from pytest_procsafe._core.unpatched import os, select
from pytest_procsafe._system import linux, table
from pytest_procsafe._system.process import Process

Children = Callable[[int], list[int]]


def open_pidfd(pid: int) -> int | None:
    """A descriptor that stays with this process and turns readable when it ends, if we can."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):  # an old Python or kernel, a seccomp filter, or it is gone
        return None


def readable(descriptors: Iterable[int], timeout: float | None) -> list[int]:
    poller = select.poll()  # select() refuses descriptors past 1023
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    milliseconds = None if timeout is None else min(max(timeout, 0), 3600) * 1000
    return [descriptor for descriptor, _ in poller.poll(milliseconds)]


def look(pid: int) -> Process | None:
    """Read a process that we know to be in our tree, even one that `hidepid` hides."""
    try:
        return table.read(pid)
    except PermissionError:
        alive = True
        if (pidfd := open_pidfd(pid)) is not None:
            alive = not readable([pidfd], 0)
            os.close(pidfd)
        return Process(pid, 0, 0, 0, "hidden", "(hidden)", alive)


def still_alive(process: Process) -> bool:
    now = look(process.pid)
    return now is not None and now.start == process.start and now.alive


def children_reader() -> Children:
    """A way to list children, good for one pass over the tree."""
    if table.lists_children():
        return linux.children
    by_parent = defaultdict(list)
    for pid in table.pids():
        with suppress(PermissionError):
            if process := table.read(pid):
                by_parent[process.parent].append(pid)
    return by_parent.__getitem__


def walk(
    root: Process, children: Children, skip: Callable[[Process], bool] = lambda _: False
) -> list[Process]:
    """`root` and its descendants, parents first, less the branches that `skip` picks."""
    found = []
    waiting = [root]
    while waiting:
        parent = waiting.pop()
        found.append(parent)
        for pid in reversed(children(parent.pid)):
            child = look(pid)
            # Another parent: it was orphaned since the listing, or the pid is a stranger's now.
            if child and child.parent in (parent.pid, 0) and not skip(child):
                waiting.append(child)
    return found


def ancestors() -> list[int]:
    """Our parent, its parent and so on, as far as we may see."""
    found = []
    pid = os.getppid()
    while pid > 0 and pid not in found:
        found.append(pid)
        process = look(pid)
        pid = process.parent if process else 0
    return found
