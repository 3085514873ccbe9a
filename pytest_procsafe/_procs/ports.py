"""Hands out TCP ports that nobody else is given."""

import _socket
import errno
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from random import SystemRandom  # pytest-randomly gives every worker the same seed

from filelock import FileLock, Timeout

from pytest_procsafe._core.unpatched import os, thread
from pytest_procsafe._core.verdict import could_not_grade
from pytest_procsafe._system import linux

__tracebackhide__ = True

_BLOCK = 64  # ports for each lock, and so for each descriptor
_LOWEST = 10240  # below it are most services' own ports, and those that browsers refuse
_USUAL_EPHEMERAL = (49152, 65535)


class Ports:
    """Reserves blocks of ports, by locks that end with this process however it ends."""

    def __init__(self) -> None:
        self._locks = ExitStack()
        self._unused = self._reserved_ports()
        self._taking = thread.allocate_lock()

    def take(self) -> int:
        with self._taking:
            try:
                port = next(filter(_is_free, self._unused), None)
            except OSError as error:
                could_not_grade(f"free_port() cannot reserve a port: {error}")
        if port is None:
            could_not_grade("free_port() has no port left: each is in use or reserved")
        return port

    def release(self) -> None:
        self._locks.close()

    def _reserved_ports(self) -> Iterator[int]:
        directory = _lock_directory()
        for first in _blocks():
            with suppress(Timeout):
                self._locks.enter_context(
                    FileLock(f"{directory}/{first}", timeout=0, thread_local=False)
                )
                # At random, so that a client left over from the last test finds nobody.
                yield from SystemRandom().sample(range(first, first + _BLOCK), _BLOCK)


def _blocks() -> list[int]:
    """Last come those from which the kernel picks a port for `bind(0)`, and for each client."""
    low, high = _USUAL_EPHEMERAL
    with suppress(OSError, ValueError):
        low, high = map(int, linux.read_bytes("/proc/sys/net/ipv4/ip_local_port_range").split())
    firsts = [*range(_LOWEST, 2**16, _BLOCK)]
    start = os.geteuid() * 37 % len(firsts)  # users share no locks, so each begins elsewhere
    return sorted(firsts[start:] + firsts[:start], key=lambda first: low - _BLOCK < first <= high)


def _lock_directory() -> str:
    """Not under $TMPDIR, in which two runs may differ."""
    parent = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    path = f"{parent}/procsafe-ports-{os.geteuid()}"
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise OSError(f"{path} is not a directory that only this user can write")
    return path


def _is_free(port: int) -> bool:
    for family in (_socket.AF_INET, _socket.AF_INET6):
        for kind in (_socket.SOCK_STREAM, _socket.SOCK_DGRAM):
            try:
                with closing(_socket.socket(family, kind)) as probe:
                    probe.bind(("", port))
            except OSError as error:
                if error.errno in (errno.EADDRINUSE, errno.EACCES):
                    return False
                if family == _socket.AF_INET:  # a host need not have IPv6
                    raise
    return True
