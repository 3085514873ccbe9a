"""What the host says of a directory's entries: who uses them, and what is mounted in them."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._files.directory import is_within
from pytest_procsafe._system import table
from pytest_procsafe._system.linux import read_bytes

T = TypeVar("T")

# A file system that is not known to be local is taken to be shared, which only ever spares.
_LOCAL_FILE_SYSTEMS = {
    *("apfs", "bcachefs", "btrfs", "ecryptfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "ffs"),
    *("hfs", "jfs", "nilfs2", "ntfs3", "overlay", "ramfs", "reiserfs", "rootfs", "tmpfs"),
    *("ufs", "vfat", "xfs", "zfs"),
}


class Mount(NamedTuple):
    point: str
    kind: str
    options: str


def mounts() -> list[Mount]:
    """Bind mounts too, which no device number gives away."""
    if sys.platform == "linux":
        rows = (line.split(b" ") for line in read_bytes("/proc/self/mounts").split(b"\n") if line)
        return [Mount(*map(_unescape, row[1:4])) for row in rows]
    else:
        import psutil

        return [Mount(*partition[1:4]) for partition in psutil.disk_partitions(all=True)]


def mount_points() -> set[str]:
    return {mount.point for mount in mounts()}


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))


def mount_of(path: str, among: list[Mount]) -> Mount:
    """Of several on one point, the last hides the others."""
    above = [mount for mount in reversed(among) if is_within(path, mount.point)]
    return max(above, key=lambda mount: len(mount.point), default=Mount("/", "unknown", ""))


class ExpiringAnswer(Generic[T]):
    """An answer that is costly to get, and is got again once it is stale."""

    def __init__(self, look: Callable[[], T]) -> None:
        self._look = look
        self._stale_at = float("-inf")

    def get(self) -> T:
        began = time.monotonic()
        if began >= self._stale_at:
            self._answer = self._look()
            ended = time.monotonic()
            # On a crowded host, looking again must not become most of the work.
            self._stale_at = ended + max(1.0, 10 * (ended - began))
        return self._answer


class DirectoryUsage:
    """Who uses each entry of `parent`, and what is mounted in it. `parent` has no symlinks."""

    def __init__(self, parent: str) -> None:
        self._prefix = parent.rstrip("/") + "/"
        self._users = ExpiringAnswer(self._find_users)
        self._mounts = ExpiringAnswer(self._find_mounts)

    def user_of(self, name: str) -> int | None:
        """The pid of a process that has something in the entry open, or works in it."""
        return self._users.get().get(name)

    def mount_in(self, name: str) -> str | None:
        return self._mounts.get()[1].get(name)

    def shared_file_system(self) -> str | None:
        """The file system's kind, if other kernels may be using it too."""
        kind = self._mounts.get()[0].kind
        return None if kind in _LOCAL_FILE_SYSTEMS else kind

    def _entry_of(self, path: str) -> str | None:
        if not path.startswith(self._prefix):
            return None
        return path[len(self._prefix) :].partition("/")[0]

    def _find_mounts(self) -> tuple[Mount, dict[str, str]]:
        every = mounts()
        inside = {name: mount.point for mount in every if (name := self._entry_of(mount.point))}
        return mount_of(self._prefix, every), inside

    def _find_users(self) -> dict[str, int]:
        users: dict[str, int] = {}
        us = os.getpid()
        sockets = _bound_sockets()
        for pid in table.pids():
            for path, is_descriptor in _paths_used_by(pid, self._prefix):
                name = self._entry_of(sockets.get(path, path))
                # We hold an entry itself open in order to examine it.
                if name and not (pid == us and is_descriptor and path == self._prefix + name):
                    users.setdefault(name, pid)
        return users


Surroundings = DirectoryUsage  # as the controls still import it


def _bound_sockets() -> dict[str, str]:
    """The path of each Unix socket, by what /proc shows for a descriptor of it."""
    try:
        rows = [line.split(None, 7) for line in read_bytes("/proc/net/unix").split(b"\n")]
    except OSError:
        return {}
    return {f"socket:[{os.fsdecode(row[6])}]": os.fsdecode(row[7]) for row in rows if row[7:]}


def _paths_used_by(pid: int, prefix: str) -> Iterator[tuple[str, bool]]:
    """At least those that start with `prefix`, each with whether it is an open descriptor's."""
    if sys.platform == "linux":
        try:
            descriptors = os.listdir(f"/proc/{pid}/fd")
        except OSError:  # gone, or not ours to see
            return
        for link in ("cwd", *(f"fd/{number}" for number in descriptors)):
            with suppress(OSError):
                yield os.readlink(f"/proc/{pid}/{link}"), link != "cwd"
        # A running program, a loaded library or a mapped file needs no descriptor.
        with suppress(OSError):
            maps = read_bytes(f"/proc/{pid}/maps")
            for rest in maps.split(b" " + os.fsencode(prefix))[1:]:
                yield prefix + os.fsdecode(rest.partition(b"\n")[0]), False
    else:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(pid)
            yield process.cwd(), False
            yield process.exe(), False
            yield from ((file.path, True) for file in process.open_files())
