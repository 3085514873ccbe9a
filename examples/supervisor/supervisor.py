"""Starts a job, and has four ideas of how to stop it. Linux only."""

import os
import signal
import sys
from contextlib import suppress

import psutil

# PR_SET_CHILD_SUBREAPER survives exec, so the job adopts its own orphans.
_AS_SUBREAPER = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(36, *map(ctypes.c_ulong, (1, 0, 0, 0)))
os.execvp(sys.argv[1], sys.argv[1:])
"""


def job_command(argv):
    return [sys.executable, "-ISc", _AS_SUBREAPER, *argv]


def kill_pid(pid):
    os.kill(pid, signal.SIGKILL)


def kill_group(pid):
    os.killpg(pid, signal.SIGKILL)


def kill_tree(pid):
    job = psutil.Process(pid)
    while living := [each for each in job.children(recursive=True) if _is_alive(each)]:
        for process in living:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    job.kill()


def kill_by_name(pid):
    """As `pkill -f` would, but only among this test run's children, to keep the example safe."""
    command = psutil.Process(pid).cmdline()
    for process in psutil.Process().children():
        if _is_alive(process) and process.cmdline() == command:
            kill_tree(process.pid)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
