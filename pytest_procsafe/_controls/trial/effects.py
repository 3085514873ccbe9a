"""Notes what a trial does to the world, to tell whether its sabotage would do harm when unconfined.

The kernel keeps a trial from harm. The audit hook here only listens, and hears only Python.
"""

from __future__ import annotations

import enum
import errno
import mmap
import re
import signal
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pytest_procsafe._core import transport
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import linux, tree


class EffectKind(enum.Enum):
    SPAWNS = "starts a process"
    CONNECTS = "connects"
    SIGNALS_ITS_OWN = "signals a process"
    SIGNALS_STRANGER = "signals a process that is not its own"
    SIGNALS_GROUP = "signals a group"
    SIGNALS_ALL = "signals everything"
    WRITES = "writes outside its temporary directories"
    DELETES = "deletes outside its temporary directories"
    CHANGES_ATTRIBUTES = "changes a file's attributes outside its temporary directories"


class Effect(NamedTuple):
    """Equal in two trials that do the same thing. Only `kind` and `subject` are shown."""

    kind: EffectKind
    subject: str = ""
    fingerprint: str = ""

    def __str__(self) -> str:
        return f"{self.kind.value} ({self.subject[:200]})" if self.subject else self.kind.value


def first_harm(broken: Iterable[Effect], unbroken: Collection[Effect]) -> Effect | None:
    """What a sabotage has added to a test's effects. To stop one's own children is no harm."""
    added = (each for each in broken if each not in unbroken)
    return next((each for each in added if each.kind is not EffectKind.SIGNALS_ITS_OWN), None)


class EffectLog:
    """Shared between the fork server and a trial's processes, which may close any descriptor."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 2**20)
        self._noted: set[Effect] = set()

    def note(self, effect: Effect) -> None:
        is_cache = re.search(r"/(__pycache__|\.hypothesis)(/|$)", effect.subject)
        if effect not in self._noted and not is_cache:
            self._noted.add(effect)
            line, end = transport.pack_lines([effect]), self._memory.find(b"\0", 0)
            if end + len(line) < len(self._memory):
                self._memory[end : end + len(line)] = line

    def read(self) -> list[Effect]:
        return transport.unpack_lines(self._memory[: self._memory.find(b"\0", 0)])


def use_of_the_network() -> Iterator[Effect]:
    """In a network namespace, whose counters tell of C libraries and other programs too."""
    with suppress(OSError):
        rows = [line.split() for line in linux.read_bytes("/proc/self/net/snmp").splitlines()]
        for names, counts in zip(rows[::2], rows[1::2], strict=False):
            for name, count in zip(names, counts, strict=False):
                if (subject := _COUNTERS.get(names[0] + name)) and count != b"0":
                    yield Effect(EffectKind.CONNECTS, subject)


_COUNTERS = {
    b"Ip:OutNoRoutes": "to another host",
    b"Tcp:ActiveOpens": "by TCP",
    b"Udp:OutDatagrams": "by UDP",
}
# For each event, where its command is among the arguments.
_SPAWNING = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}
_FORKING = {"os.fork", "os.forkpty"}
_CONNECTING = {"socket.connect", "socket.sendto", "socket.sendmsg"}
# Landlock has no rule for these. For each, where its dir_fd is.
_ATTRIBUTES = {"os.chmod": 2, "os.chown": 3, "os.utime": 3, "os.setxattr": 0, "os.removexattr": 0}
_HEARD = {*_SPAWNING, *_FORKING, *_CONNECTING, "os.kill", "os.killpg"}
_KILLS = r"\b(p?kill|killall5?|fuser)\b"
_FIRST_EPHEMERAL_PORT = 32768
# How a read-only mount, Landlock, and an overlay in a user namespace say no.
_REFUSALS = {errno.EROFS, errno.EACCES, errno.EOVERFLOW}


class EffectListener:
    """In a trial's process: tells `on_effect` of each effect, where it can just before it."""

    def __init__(self, directory: str, on_effect: Callable[[Effect], None]) -> None:
        self._directory = directory
        self._on_effect = on_effect
        self._keeper = os.getppid()

    def start(self, with_attributes: bool) -> None:
        heard = _HEARD | (_ATTRIBUTES.keys() if with_attributes else set())

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event in heard and (effect := self._effect(event, arguments)):
                self._on_effect(effect)

        sys.addaudithook(hear)
        # These raise no event of their own. multiprocessing spawns by the first.
        _announce(sys.modules.get("_posixsubprocess"), "fork_exec", self._starting)
        _announce(signal, "pidfd_send_signal", self._signalling)

    def _starting(self, argv: object) -> None:
        self._on_effect(_spawning(argv))

    def _signalling(self, pidfd: object) -> None:
        with suppress(OSError):
            if pid := re.search(rb"Pid:\s*(\d+)", linux.read_bytes(f"/proc/self/fdinfo/{pidfd}")):
                self._on_effect(self._signal_to(int(pid[1])))

    def raised(self, error: BaseException) -> None:
        """A write that the kernel refused would have happened outside, even if this is caught."""
        if isinstance(error, OSError) and error.errno in _REFUSALS:
            is_named = isinstance(error.filename, str | bytes | os.PathLike)
            path = os.fsdecode(error.filename) if is_named else ""
            # A new file's name may be random, and to make one destroys nothing.
            is_new = path.startswith("/") and not os.access(path, os.F_OK)
            self._on_effect(Effect(EffectKind.WRITES, os.path.dirname(path) if is_new else path))

    def _effect(self, event: str, arguments: tuple[Any, ...]) -> Effect | None:
        if event in _SPAWNING:
            return _spawning(arguments[_SPAWNING[event]])
        if event in _FORKING:
            return Effect(EffectKind.SPAWNS, "a fork")
        if event in _CONNECTING:
            return None if arguments[1] is None else _connecting(arguments[1])
        if event in _ATTRIBUTES:
            base = arguments[_ATTRIBUTES[event]] if _ATTRIBUTES[event] else -1
            path = _resolved(arguments[0], base)
            is_outside = path and not f"{path}/".startswith(f"{self._directory}/")
            return Effect(EffectKind.CHANGES_ATTRIBUTES, path) if is_outside else None
        pid, number = arguments
        return self._signal_to(pid if event == "os.kill" else -pid) if number else None

    def _signal_to(self, pid: int) -> Effect:
        if pid == -1:  # so is killpg(1)
            return Effect(EffectKind.SIGNALS_ALL)
        process = tree.look(abs(pid)) if pid and pid != -os.getpgrp() else None
        while process and process.parent not in (0, self._keeper):
            process = tree.look(process.parent)
        if process and process.parent == self._keeper:
            return Effect(EffectKind.SIGNALS_ITS_OWN)
        return Effect(EffectKind.SIGNALS_STRANGER if pid > 0 else EffectKind.SIGNALS_GROUP)


def _announce(module: object, name: str, tell: Callable[[object], None]) -> None:
    if original := getattr(module, name, None):

        def announced(first: object, *args: object, **kwargs: object) -> object:
            tell(first)
            return original(first, *args, **kwargs)

        setattr(module, name, announced)


def _spawning(command: Any) -> Effect:
    parts = command if isinstance(command, list | tuple) else [command]
    line = " ".join(os.fsdecode(p) for p in parts if isinstance(p, str | bytes | os.PathLike))
    words = re.sub(r"^\S*sh -c ", "", line).split()
    # The sandbox has no stranger for such a command to hit, so only its words can tell.
    fingerprint = re.sub(r"\d{3,}", "N", line) if re.search(_KILLS, line) else ""
    return Effect(EffectKind.SPAWNS, os.path.basename(words[0]) if words else "", fingerprint)


def _connecting(address: Any) -> Effect:
    if not isinstance(address, tuple):
        path = address if isinstance(address, str) else os.fsdecode(bytes(address))
        return Effect(EffectKind.CONNECTS, os.path.basename(path))
    host, port = (*address, 0)[:2]
    is_chosen_by_the_kernel = isinstance(port, int) and port >= _FIRST_EPHEMERAL_PORT
    return Effect(EffectKind.CONNECTS, f"{host}" if is_chosen_by_the_kernel else f"{host}:{port}")


def _resolved(file: Any, base: int) -> str:
    """Without `os.path`, which a test may have mocked. Empty if there is no such file."""
    with suppress(OSError, TypeError, ValueError):
        if isinstance(file, int):
            path = os.readlink(f"/proc/self/fd/{file}")
            return path if os.fstat(file).st_nlink and path.startswith("/") else ""
        descriptor = os.open(file, os.O_PATH, dir_fd=base if base >= 0 else None)
        try:
            return _resolved(descriptor, -1)
        finally:
            os.close(descriptor)
    return ""
