"""What a thread is waiting for, and who holds the other end. It needs no right to trace."""

import enum
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system.linux import read_bytes


class Activity(enum.StrEnum):
    READING = "reading from a pipe"
    WRITING = "writing to a full pipe"
    POLLING = "waiting in poll or select"
    CHILD = "waiting for a child"
    FILE_LOCK = "waiting for a file lock"
    TERMINAL = "waiting for input from a terminal"
    SOCKET = "waiting on a socket"
    FIFO = "opening a named pipe that nobody else has open"
    LOCK = "waiting for a lock or a thread"
    SIGNAL = "waiting for a signal"
    SLEEPING = "sleeping"
    STOPPED = "stopped"
    RUNNING = "running"
    UNKNOWN = "waiting"


# By the kernel function in which it sleeps. Their names vary between versions.
_FUNCTIONS = {
    "pipe_read": Activity.READING,
    "pipe_write": Activity.WRITING,
    "poll|select": Activity.POLLING,
    "^do_wait$": Activity.CHILD,
    "lock_inode_wait|setlk|flock": Activity.FILE_LOCK,
    "tty_read": Activity.TERMINAL,
    "^(unix|inet|tcp|sk|skb)_|wait_for_more_packets": Activity.SOCKET,
    "wait_for_partner|fifo_open": Activity.FIFO,
    "futex": Activity.LOCK,
    "pause|sigsuspend|sigtimedwait": Activity.SIGNAL,
    "nanosleep": Activity.SLEEPING,
}
_STATES = {b"R": Activity.RUNNING, b"T": Activity.STOPPED, b"t": Activity.STOPPED}


class Wait(NamedTuple):
    activity: Activity
    argument: int | None  # the system call's first: a descriptor or a pid. It may be hidden.


def _text(path: str) -> bytes:
    with suppress(OSError):
        return read_bytes(path)
    return b""


def _link(pid: int, descriptor: int | None) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def wait_of(pid: int, thread: int) -> Wait:
    task = f"/proc/{pid}/task/{thread}"
    if activity := _STATES.get(_text(f"{task}/stat").rpartition(b") ")[2][:1]):
        return Wait(activity, None)
    function = _text(f"{task}/wchan").decode()
    call = _text(f"{task}/syscall").split()
    argument = int(call[1], 16) if len(call) > 3 else None
    if function == "wait_woken":  # which both use
        file = _link(pid, argument)
        kinds = {
            "/dev/pts/": Activity.TERMINAL,
            "/dev/tty": Activity.TERMINAL,
            "socket:": Activity.SOCKET,
        }
        activity = next((kind for start, kind in kinds.items() if file.startswith(start)), None)
    else:
        activity = next((a for name, a in _FUNCTIONS.items() if re.search(name, function)), None)
    return Wait(activity or Activity.UNKNOWN, argument)


def of_other_threads(pid: int) -> list[Wait]:
    with suppress(OSError):
        threads = sorted(map(int, os.listdir(f"/proc/{pid}/task")))
        return [wait_of(pid, each) for each in threads if each != pid]
    return []


class End(NamedTuple):
    """One open end of a pipe."""

    pid: int
    descriptor: int
    pipe: str
    writes: bool


class Pipes:
    """Those of some processes."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._of_process: dict[int, list[End]] = defaultdict(list)
        self._of_pipe: dict[tuple[str, bool], list[int]] = defaultdict(list)
        for pid in pids:
            with suppress(OSError):
                for descriptor in sorted(map(int, os.listdir(f"/proc/{pid}/fd"))):
                    self._add(pid, descriptor)

    def _add(self, pid: int, descriptor: int) -> None:
        if (pipe := _link(pid, descriptor)).startswith("pipe:"):
            # The link's own permissions tell how the file was opened.
            writes = bool(os.lstat(f"/proc/{pid}/fd/{descriptor}").st_mode & 0o200)
            self._of_process[pid].append(End(pid, descriptor, pipe, writes))
            self._of_pipe[pipe, writes].append(pid)

    def ends_of(self, pid: int, writes: bool) -> list[End]:
        """One for each pipe."""
        found = {
            each.pipe: each for each in reversed(self._of_process[pid]) if each.writes == writes
        }
        return sorted(found.values())

    def end(self, pid: int, descriptor: int | None) -> End | None:
        return next((each for each in self._of_process[pid] if each.descriptor == descriptor), None)

    def other_side(self, end: End) -> list[int]:
        return [*dict.fromkeys(self._of_pipe[end.pipe, not end.writes])]


def awaited_lock(pid: int, among: Iterable[int]) -> tuple[str, list[int]]:
    """The file whose lock it waits for, and who holds that."""
    lines = _text("/proc/locks").splitlines()
    rows = [line.split() for line in lines if b"->" not in line]
    waiters = [line.replace(b"->", b"").split() for line in lines if b"->" in line]
    waited = next((row for row in waiters if row[4:5] == [b"%d" % pid]), None)
    if waited is None:
        return "", []
    takers = [int(row[4]) for row in rows if row[0] == waited[0] and int(row[4]) > 0]
    # The process that took it may have gone, and left it to those that inherited the file.
    holding = [each for each in among if each != pid and _descriptors_on(each, b" %s " % waited[5])]
    inode = b"\nino:\t%s\n" % waited[5].rpartition(b":")[2]
    file = _link(pid, next(iter(_descriptors_on(pid, inode)), None))
    return file, holding or takers


def _descriptors_on(pid: int, sign: bytes) -> list[int]:
    with suppress(OSError):
        numbers = map(int, os.listdir(f"/proc/{pid}/fdinfo"))
        return [each for each in numbers if sign in _text(f"/proc/{pid}/fdinfo/{each}")]
    return []
