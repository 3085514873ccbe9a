"""What `procfs` reads, for systems that have no /proc."""

from contextlib import suppress

import psutil

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._system.process import Process

_MICROSECONDS = 1_000_000


def unusable() -> str | None:
    return "processes cannot be watched on Windows" if os.name == "nt" else None


def read(pid: int) -> Process | None:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            state = process.status()
            return Process(
                pid,
                start=int(process.create_time() * _MICROSECONDS),
                parent=process.ppid(),
                session=os.getsid(pid) if os.name == "posix" else 0,
                state=state,
                name=process.name(),
                alive=state not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD),
            )
    except (psutil.NoSuchProcess, ProcessLookupError):
        return None
    except psutil.AccessDenied:
        raise PermissionError(f"process {pid} is hidden from this user") from None


def census() -> dict[int, int]:
    everyone = psutil.process_iter(["create_time"], ad_value=0)
    return {process.pid: int(process.info["create_time"] * _MICROSECONDS) for process in everyone}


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


def age(process: Process) -> float:
    return time.time() - process.start / _MICROSECONDS


def listening_ports(pid: int) -> list[int]:
    try:
        sockets = psutil.Process(pid).net_connections("tcp")
    except psutil.NoSuchProcess:
        return []
    except psutil.AccessDenied:
        raise PermissionError(f"the sockets of process {pid} are hidden from this user") from None
    return sorted({each.laddr[1] for each in sockets if each.status == psutil.CONN_LISTEN})
