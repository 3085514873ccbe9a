"""Cuts what a trial has from before its fork off from the real files, pipes and sockets.

No mount and no rule of Landlock applies to a descriptor or a mapping that is already there.
"""

from __future__ import annotations

import _socket
import ctypes
import mmap
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core.unpatched import fcntl, os, select
from pytest_procsafe._system import linux, subreaper

# To open a file for writing makes an overlay copy it, in every trial.
_LARGEST_COPIED = 2**26
_MAP_FIXED = 0x10
_SHARED_MAPPING = re.compile(rb"^(\w+)-(\w+) r([w-]).s (\w+) \S+ \d+ *(.*)$", re.MULTILINE)

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long


class _SharedMapping(NamedTuple):
    address: int
    size: int
    is_writable: bool
    offset: int
    path: str


class InheritedFiles:
    """Made in the fork server, before it maps anything to share with its trials."""

    def __init__(self) -> None:
        lines = _SHARED_MAPPING.findall(linux.read_bytes("/proc/self/maps"))
        self._far_ends: list[int] = []
        self._mappings = [
            _SharedMapping(
                int(start, 16),
                int(end, 16) - int(start, 16),
                mode == b"w",
                int(offset, 16),
                os.fsdecode(path),
            )
            for start, end, mode, offset, path in lines
        ]

    @staticmethod
    def names() -> dict[int, str]:
        """Of the open descriptors. To be asked while paths still mean what they did."""
        found = {}
        for number in os.listdir("/proc/self/fd"):
            with suppress(FileNotFoundError):  # the listing's own
                found[int(number)] = os.readlink(f"/proc/self/fd/{number}")
        return found

    def cut_off(self, names: dict[int, str], kept: Collection[int]) -> None:
        """Once confined: each now leads to the trial's view of its file, a copy, or nothing."""
        for mapping in self._mappings:
            _map_again(mapping)
        flags = {n: fcntl.fcntl(n, fcntl.F_GETFL) for n in names if n not in kept}
        pipes = {names[n]: os.pipe() for n in flags if _is_read_here(names[n], flags[n])}
        # An epoll last, for it is to watch what the others have become.
        for number in sorted(flags, key=lambda n: names[n] == "anon_inode:[eventpoll]"):
            if names[number] in pipes:
                other = os.dup(pipes[names[number]][flags[number] & os.O_ACCMODE != os.O_RDONLY])
            elif stat.S_IFMT(os.fstat(number).st_mode) in (stat.S_IFSOCK, stat.S_IFIFO):
                other = self._dead_end()
            else:
                other = _stand_in(number, names[number], flags[number])
            with suppress(OSError):  # O_PATH has no such flags
                fcntl.fcntl(other, fcntl.F_SETFL, flags[number] & (os.O_APPEND | os.O_NONBLOCK))
            os.dup2(other, number, inheritable=os.get_inheritable(number))
            os.close(other)
        for end in (end for pipe in pipes.values() for end in pipe):
            os.close(end)

    def _dead_end(self) -> int:
        """A socket that has nothing more to say, and keeps what it is sent."""
        near, far = _socket.socketpair()
        far.shutdown(_socket.SHUT_WR)
        far.setblocking(False)
        self._far_ends.append(far.detach())
        return int(near.detach())

    def was_sent_anything(self) -> bool:
        for far_end in self._far_ends:
            with suppress(OSError):
                if os.read(far_end, 1):
                    return True
        return False


def _is_read_here(name: str, flags: int) -> bool:
    return name.startswith("pipe:") and flags & os.O_ACCMODE == os.O_RDONLY


def _stand_in(number: int, name: str, flags: int) -> int:
    mode = os.fstat(number).st_mode
    with suppress(OSError):
        if name == "anon_inode:[eventfd]":
            return os.eventfd(0)
        if name == "anon_inode:[eventpoll]":
            return _epoll_like(number)
        if stat.S_ISDIR(mode) or name in ("/dev/zero", "/dev/random", "/dev/urandom"):
            return os.open(name, flags & os.O_PATH)
        if stat.S_ISREG(mode):
            other = _same_file(number, name, flags)
            with suppress(OSError):
                os.lseek(other, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
            return other
    return os.open(os.devnull, os.O_RDWR)


def _same_file(number: int, name: str, flags: int) -> int:
    status = os.fstat(number)
    if status.st_size > _LARGEST_COPIED:
        return os.open(name, os.O_RDONLY)
    if status.st_nlink:
        with suppress(OSError):
            return os.open(name, flags & (os.O_ACCMODE | os.O_PATH))
    copy = subreaper.file_in_memory()
    with suppress(OSError):  # it may be open only for writing
        os.write(copy, os.pread(number, status.st_size, 0))
    return copy


def _epoll_like(number: int) -> int:
    watched = linux.read_bytes(f"/proc/self/fdinfo/{number}")
    with select.epoll() as epoll:
        for descriptor, events in re.findall(rb"tfd: *(\d+) events: *(\w+)", watched):
            with suppress(OSError):
                epoll.register(int(descriptor), int(events, 16))
        return os.dup(epoll.fileno())


def _map_again(mapping: _SharedMapping) -> None:
    """Also a read-only one, through which a library expects to see what it writes to the file."""
    address, size, is_writable, offset, path = mapping
    protection = mmap.PROT_READ | mmap.PROT_WRITE * is_writable
    fixed = mmap.MAP_SHARED | _MAP_FIXED
    with suppress(OSError):
        if stat.S_ISREG(os.stat(path).st_mode):
            file = os.open(path, os.O_RDWR if is_writable else os.O_RDONLY)
            mapped = _mmap(address, size, protection, fixed, file, offset)
            os.close(file)
            if mapped == address:
                return
    if is_writable:
        copy = subreaper.file_in_memory()
        # The kernel stops at the end of the mapped file, where a read of ours would get SIGBUS.
        with suppress(OSError):
            os.write(copy, (ctypes.c_char * min(size, _LARGEST_COPIED)).from_address(address))
        os.ftruncate(copy, size)
        if _mmap(address, size, protection, fixed, copy, 0) != address:
            raise OSError(ctypes.get_errno(), f"the mapping of {path} cannot be replaced")
        os.close(copy)
