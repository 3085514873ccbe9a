"""Learns how a process ended that is not our child, or whose status something else has taken."""

import struct
import sys
from contextlib import suppress

from pytest_procsafe._core.unpatched import fcntl, os
from pytest_procsafe._system import linux
from pytest_procsafe._system.process import Process

# From <linux/pidfd.h>: the first version of struct pidfd_info has a mask first, and a status last.
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 1 << 3
_PIDFD_INFO = struct.Struct("Q52xi")


def of_reaped(pidfd: int) -> int | None:
    """From Linux 6.15 on, if the descriptor was opened before the process was reaped."""
    with suppress(OSError):
        answer = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
        mask, status = _PIDFD_INFO.unpack(answer)
        if mask & _PIDFD_INFO_EXIT:
            return os.waitstatus_to_exitcode(status)
    return None


def of_zombie(process: Process) -> int | None:
    """For one whose parent never waits, as a container's first process may not."""
    if sys.platform == "linux":
        with suppress(OSError, IndexError):
            fields = linux.stat_fields(process.pid)
            state, start, wait_channel, status = fields[0], fields[19], fields[32], fields[49]
            # If we may not see them, both of the last two read as 0.
            is_shown = status != b"0" or wait_channel != b"0"
            if state == b"Z" and int(start) == process.start and is_shown:
                return os.waitstatus_to_exitcode(int(status))
    return None
