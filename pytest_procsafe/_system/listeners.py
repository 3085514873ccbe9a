"""Finds the TCP sockets that listen, and who holds them. It connects to none."""

import _socket  # the module that neither gevent nor pytest-socket patches
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import linux

# From <linux/netlink.h>, <linux/sock_diag.h> and <linux/inet_diag.h>.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_A_DUMP = 0x301
_NLMSG_DONE = 3
_TCP_LISTEN = 10
_HEADER = struct.Struct("IHH8x")
_REQUEST = struct.Struct("BB2xI2s46x")
_ANSWER = struct.Struct("4x2s2x16s44xI")

_ADDRESS_BYTES = {_socket.AF_INET: 4, _socket.AF_INET6: 16}


class Listener(NamedTuple):
    host: str
    port: int
    inode: int


def in_our_network(port: int = 0) -> list[Listener] | None:
    """Everyone's, on this port or on any. None where there is no quick way to ask.

    /proc/net/tcp has them too, but to read it takes milliseconds on a host with much memory.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            return [each for family in _ADDRESS_BYTES for each in _ask_the_kernel(family, port)]
    return None


def _ask_the_kernel(family: int, port: int) -> Iterator[Listener]:
    request = _REQUEST.pack(family, _socket.IPPROTO_TCP, 1 << _TCP_LISTEN, port.to_bytes(2))
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST_A_DUMP)
    kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    try:
        kernel.send(header + request)
        while messages := memoryview(kernel.recv(2**16)):
            while messages:
                length, kind, _ = _HEADER.unpack_from(messages)
                body, messages = messages[_HEADER.size : length], messages[(length + 3) & ~3 :]
                if kind == _NLMSG_DONE and not any(body):
                    return
                if kind != _SOCK_DIAG_BY_FAMILY:
                    raise OSError("this kernel does not list its TCP sockets")
                its_port, address, inode = _ANSWER.unpack_from(body)
                host = _socket.inet_ntop(family, address[: _ADDRESS_BYTES[family]])
                yield Listener(host, int.from_bytes(its_port), inode)
    finally:
        kernel.close()


def of(pid: int) -> list[Listener]:
    """Those that a process holds. PermissionError if we may not see its descriptors."""
    if sys.platform != "linux":
        return _by_psutil(pid)
    with suppress(*linux.GONE):
        if sockets := {name for name in linux.open_files(pid) if name.startswith("socket:")}:
            its, ours = (os.stat(f"/proc/{each}/net/tcp").st_ino for each in (pid, "self"))
            everyones = in_our_network() if its == ours else None
            found = _in_the_network_of(pid) if everyones is None else everyones
            return [each for each in found if f"socket:[{each.inode}]" in sockets]
    return []


def _in_the_network_of(pid: int) -> Iterator[Listener]:
    for family, table in zip(_ADDRESS_BYTES, ("tcp", "tcp6"), strict=True):
        with suppress(*linux.GONE):
            for line in linux.read_bytes(f"/proc/{pid}/net/{table}").splitlines()[1:]:
                fields = line.decode().split()
                if int(fields[3], 16) == _TCP_LISTEN:
                    digits, port = fields[1].split(":")
                    # It prints an address as words, in the machine's own order of bytes.
                    words = [word for (word,) in struct.iter_unpack(">I", bytes.fromhex(digits))]
                    host = _socket.inet_ntop(family, struct.pack(f"{len(words)}I", *words))
                    yield Listener(host, int(port, 16), int(fields[9]))


def _by_psutil(pid: int) -> list[Listener]:
    import psutil

    try:
        sockets = psutil.Process(pid).net_connections("tcp")
    except psutil.NoSuchProcess:
        return []
    except psutil.AccessDenied:
        raise PermissionError(f"the sockets of process {pid} are hidden from this user") from None
    addresses = (each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
    return [Listener(address[0], address[1], 0) for address in addresses if address]
