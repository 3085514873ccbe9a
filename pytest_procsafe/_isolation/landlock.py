"""Landlock, by which any process can give up rights for itself and its descendants."""

import struct

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system.libc import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_CHANGE_DIRECTORIES = 0b11_1111_1111 << 4  # to remove, make and move each kind of entry
_MAKE_DEVICES = 1 << 6 | 1 << 11
_CONNECT_BY_PATH = 1 << 16
_CONNECT_TCP, _SEND_UDP = 1 << 1, 1 << 3
_ABSTRACT_SOCKETS, _SIGNALS = 1 << 0, 1 << 1
# Before this version (Linux 6.2), any file could still be truncated.
_OLDEST = 3


def _version() -> int:
    try:
        return call("asking for Landlock", "syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def is_available() -> bool:
    return _version() >= _OLDEST


def confine(directory: str, may_connect: bool) -> None:
    """Write only in `directory`. As far as this kernel can, signal and reach nobody outside."""
    version = _version()

    def since(first: int, rights: int) -> int:
        return rights if version >= first else 0

    files = _WRITE_FILE | _TRUNCATE | _CHANGE_DIRECTORIES
    network, scopes = 0, since(6, _SIGNALS)
    if not may_connect:
        files |= since(9, _CONNECT_BY_PATH)
        network = since(4, _CONNECT_TCP) | since(10, _SEND_UDP)
        scopes |= since(6, _ABSTRACT_SOCKETS)
    handled = struct.pack("3Q", files, network, scopes)
    ruleset = call("Landlock", "syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for path, rights in [(directory, files & ~_MAKE_DEVICES), (os.devnull, _WRITE_FILE)]:
            place = os.open(path, os.O_PATH)
            call("Landlock", "syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, place), 0)
            os.close(place)
        call("Landlock", "prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        call("Landlock", "syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
