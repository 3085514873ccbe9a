"""Sees a trial's effects on the world just before they happen. An audit hook is no sandbox."""

from __future__ import annotations

import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pytest_procsafe._core.unpatched import os

SPAWNS, CONNECTS = "starts a process", "connects"
SIGNALS, SIGNALS_GROUP, SIGNALS_ALL = "signals a process", "signals a group", "signals everything"
WRITES, DELETES = (f"{verb} outside its temporary directories" for verb in ("writes", "deletes"))
ALL = frozenset({SPAWNS, CONNECTS, SIGNALS, SIGNALS_GROUP, WRITES, DELETES})

_SPAWNING = {"subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn"}
_CONNECTING = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# For each event: where its paths are among the arguments, each with where its dir_fd is.
_FILE_EVENTS: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "procsafe.open": [(0, 1)],
    "sqlite3.connect": [(0, None)],
    "socket.bind": [(1, None)],
    "os.chmod": [(0, 2)],
    "os.chown": [(0, 3)],
    "os.link": [(0, 2), (1, 3)],
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.removexattr": [(0, None)],
    "os.rename": [(0, 2), (1, 3)],
    "os.rmdir": [(0, 1)],
    "os.setxattr": [(0, None)],
    "os.symlink": [(1, 2)],
    "os.truncate": [(0, None)],
    "os.utime": [(0, 3)],
    "shutil.rmtree": [(0, 1)],
}
_DELETING = {"os.remove", "os.rmdir", "shutil.rmtree"}
_ON_THE_LINK_ITSELF = {*_DELETING, "os.rename", "os.symlink", "os.mkdir"}


def watch(directory: Path, on_effect: Callable[[str, str], None]) -> None:
    """Make `directory` the temporary one, and report each effect's kind and detail from now on."""
    home = os.path.realpath(directory)
    tempfile.tempdir = os.environ["TMPDIR"] = home
    os.environ["PROCSAFE_ROOT"] = f"{home}/r"
    sys.dont_write_bytecode = True

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if effect := _effect(event, arguments, home):
            on_effect(*effect)

    sys.addaudithook(hear)
    # These raise no event of their own. multiprocessing spawns by the first.
    _announce(sys.modules.get("_posixsubprocess"), "fork_exec", lambda *_: on_effect(SPAWNS, ""))
    _announce(signal, "pidfd_send_signal", lambda *_, **__: on_effect(SIGNALS, ""))

    def opening(path: object, flags: int, *_: object, dir_fd: object = None, **__: object) -> None:
        if flags & _WRITING_FLAGS:
            hear("procsafe.open", (path, dir_fd))

    def making(path: object, *_: object, dir_fd: object = None, **__: object) -> None:
        opening(path, os.O_CREAT, dir_fd=dir_fd)

    # The event of the first leaves out its dir_fd, and the others have none.
    for name, tell in [("open", opening), ("mkfifo", making), ("mknod", making)]:
        _announce(sys.modules["os"], name, tell)


def _announce(module: object, name: str, tell: Callable[..., None]) -> None:
    if original := getattr(module, name, None):

        def announced(*args: object, **kwargs: object) -> object:
            tell(*args, **kwargs)
            return original(*args, **kwargs)

        setattr(module, name, announced)
        if original in os.supports_dir_fd:
            os.supports_dir_fd.add(announced)


def _effect(event: str, arguments: tuple[Any, ...], home: str) -> tuple[str, str] | None:
    if event in _FILE_EVENTS:
        if event == "open" and not arguments[2] & _WRITING_FLAGS:
            return None
        for place, base in _FILE_EVENTS[event]:
            path = _path(event, arguments[place], None if base is None else arguments[base])
            if path and not _is_harmless(event, path, home):
                return DELETES if event in _DELETING else WRITES, path
    elif event in _SPAWNING:
        return SPAWNS, event
    elif event in _CONNECTING and arguments[1] is not None:
        return CONNECTS, str(arguments[1])
    elif event in ("os.kill", "os.killpg") and arguments[1] != 0:
        # killpg(1) is kill(-1).
        pid = arguments[0] if event == "os.kill" else -arguments[0]
        return SIGNALS_ALL if pid == -1 else SIGNALS if pid > 1 else SIGNALS_GROUP, event
    return None


def _path(event: str, given: object, directory: int | None) -> str | None:
    if isinstance(given, int) and event not in ("open", "os.truncate"):
        given = f"/proc/self/fd/{given}"  # one that is open for reading is enough for chmod
    if not isinstance(given, str | bytes | os.PathLike):
        return None  # a descriptor, which was seen when it was opened, or a network address
    name = os.fsdecode(given)
    if event == "sqlite3.connect" and name.startswith("file:"):
        uri = urlsplit(name)
        name = "" if "mode=memory" in uri.query else unquote(uri.path)
    if "\0" in name or (event == "sqlite3.connect" and (not name or ":memory:" in name)):
        return None
    if directory is not None and directory >= 0:
        name = os.path.join(f"/proc/self/fd/{directory}", name)
    parent, last = os.path.split(name)
    if event in _ON_THE_LINK_ITSELF and last not in ("", ".", ".."):
        return str(os.path.join(os.path.realpath(parent), last))
    return str(os.path.realpath(name))


def _is_harmless(event: str, path: str, home: str) -> bool:
    return (
        f"{path}/".startswith(f"{home}/")
        or (event.endswith("open") and path == os.devnull)
        or (event == "os.mkdir" and os.path.isdir(path))
        or "/.hypothesis/" in f"{path}/"  # its caches; a trial has no database
    )
