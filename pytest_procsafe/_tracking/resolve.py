"""Turns whatever users have for a process into a verified one."""

import subprocess
import sys
from typing import Protocol

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._system import table, tree
from pytest_procsafe._system.process import Process


class HasPid(Protocol):
    @property
    def pid(self) -> int | None: ...


ProcessLike = int | HasPid


def read(pid: int) -> Process | None:
    __tracebackhide__ = True
    if reason := table.unusable():
        could_not_grade(reason)
    try:
        return table.read(pid)
    except OSError as error:
        could_not_grade(f"process {pid} cannot be read: {error}")


def pid_of(process: object) -> int:
    __tracebackhide__ = True
    # By its real type: a mock claims the class that it imitates, and converts to the number 1.
    is_mock = type(process).__module__.partition(".")[0] in ("unittest", "mock")
    pid = process if type(process) is int else getattr(process, "pid", None)
    if is_mock or type(pid) is not int:
        raise TypeError(f"expected a pid, or a started process with a .pid, not {process!r}")
    if not 0 < pid < 2**31:
        raise ValueError(f"{pid} is not the pid of a process")
    return pid


def resolve(process: ProcessLike) -> Process | None:
    """The process as it is now, or None if it is gone, whoever has its pid."""
    __tracebackhide__ = True
    now = read(pid_of(process))
    if now is None:
        return None
    known = getattr(process, "identity", None)
    psutil = sys.modules.get("psutil")
    if isinstance(known, tuple):
        same = known == now.identity
    elif psutil and issubclass(type(process), psutil.Process):
        same = process.is_running()  # type: ignore[union-attr]
    elif issubclass(type(process), subprocess.Popen):
        same = getattr(process, "returncode", None) is None  # until reaped, the pid is its own
    else:
        same = True
    return now if same else None


def refuse_if_not_below_us(process: ProcessLike) -> None:
    __tracebackhide__ = True
    pid = pid_of(process)
    if pid in (1, os.getpid(), *tree.ancestors()):
        raise ValueError(f"pid {pid} is this process or above it, so it cannot be ours")
