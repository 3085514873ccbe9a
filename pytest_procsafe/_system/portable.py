"""What `linux` reads, for systems that have no /proc."""

from contextlib import suppress

import psutil

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._system.process import Process

_MICROSECONDS = 1_000_000


def unusable() -> str | None:
    return "processes cannot be watched on Windows" if os.name == "nt" else None


# psutil's start times move when the clock is set, but it still knows a process again.
_first_seen: dict[int, tuple[psutil.Process, int]] = {}


def _start_of(process: psutil.Process) -> int:
    if process.pid not in _first_seen or _first_seen[process.pid][0] != process:
        _first_seen[process.pid] = process, int(process.create_time() * _MICROSECONDS)
    return _first_seen[process.pid][1]


def _session_of(pid: int) -> int:
    with suppress(ProcessLookupError):  # macOS says that of a zombie
        return os.getsid(pid)
    return 0


def read(pid: int) -> Process | None:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            state = process.status()
            alive = state not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
            start, parent = _start_of(process), process.ppid()
            return Process(pid, start, parent, _session_of(pid), state, process.name(), alive)
    except psutil.NoSuchProcess:
        return None
    except psutil.AccessDenied:
        raise PermissionError(f"process {pid} is hidden from this user") from None


def census() -> dict[int, int]:
    """Not by `process_iter`, whose cache takes a reused pid for the process that had it before."""
    found = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            found[pid] = _start_of(psutil.Process(pid))
    for gone in _first_seen.keys() - found.keys():
        _first_seen.pop(gone, None)
    return found


def lists_children() -> bool:
    return False


def keep_last_pid_at_hand() -> None:
    """There is none."""


def last_pid() -> int | None:
    return None


def argv(pid: int) -> list[str]:
    with suppress(psutil.Error):
        return psutil.Process(pid).cmdline()
    return []


def environ(pid: int) -> dict[str, str]:
    with suppress(psutil.Error):
        return psutil.Process(pid).environ()
    return {}


def ignores(pid: int, number: int) -> bool:
    """psutil does not tell, so each process is given a handler's time."""
    return False


def catches(pid: int, number: int) -> bool:
    return False


def working_directory(pid: int) -> str | None:
    with suppress(psutil.Error):
        return psutil.Process(pid).cwd()
    return None


def tick() -> int:
    return int(time.time() * _MICROSECONDS)


def age(process: Process) -> float:
    return time.time() - process.start / _MICROSECONDS
