"""What the host says of a directory's entries: who uses them, and what is mounted in them."""

import re
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._files import tree
from pytest_procsafe._files.directory import is_within
from pytest_procsafe._system import table
from pytest_procsafe._system.linux import GONE, OUR_MOUNTS, read_bytes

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
    source: str = ""


def mounts() -> list[Mount]:
    """Bind mounts too, which no device number gives away."""
    if sys.platform == "linux":
        rows = (line.split(b" ") for line in read_bytes("/proc/self/mounts").split(b"\n") if line)
        return [Mount(*map(_unescape, (*row[1:4], row[0]))) for row in rows]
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


class _Uses(NamedTuple):
    entries: dict[str, int]  # a pid for the name of each entry that is known to be used
    # A process may hide its descriptors even from its own user, as ssh-agent does. The kernel still
    # tells its command line, its locks, and the path of every bound socket.
    locks: dict[tuple[int, int], int]  # such a pid for a file's device and inode
    sockets: set[str]  # each one's path, or just its name if it was bound by a relative path


class DirectoryUsage:
    """Who uses each entry of `parent`, and what is mounted in it. `parent` has no symlinks."""

    def __init__(self, parent: str) -> None:
        self._prefix = parent.rstrip("/") + "/"
        self._uses = ExpiringAnswer(self._find_uses)
        self._mounts = ExpiringAnswer(self._find_mounts)

    def user_of(self, name: str) -> int | None:
        """The pid of a process that has something in the entry open, or works in it."""
        uses = self._uses.get()
        if name in uses.entries:
            return uses.entries[name]
        files = self._files_in(name) if uses.locks else ()
        holders = (uses.locks.get((status.st_dev, status.st_ino)) for _, status in files)
        return next(filter(None, holders), None)

    def bound_socket_in(self, name: str) -> str | None:
        bound = self._uses.get().sockets
        for path, status in self._files_in(name) if bound else ():
            if stat.S_ISSOCK(status.st_mode) and {path, os.path.basename(path)} & bound:
                return os.path.relpath(path, self._prefix + name)
        return None

    def _files_in(self, name: str) -> Iterator[tuple[str, os.stat_result]]:
        return iter(()) if self.mount_in(name) else tree.walk(self._prefix + name, ())

    def mount_in(self, name: str) -> str | None:
        return self._mounts.get()[2].get(name)

    def is_out_of_sight(self) -> bool:
        """Whether we are in a container or a trial, and the directory is still the host's."""
        own, proc, _ = self._mounts.get()
        return proc.source == OUR_MOUNTS != own.source

    def shared_file_system(self) -> str | None:
        """The file system's kind, if other kernels may be using it too."""
        kind = self._mounts.get()[0].kind
        return None if kind in _LOCAL_FILE_SYSTEMS else kind

    def _entry_of(self, path: str) -> str | None:
        if not path.startswith(self._prefix):
            return None
        return path[len(self._prefix) :].partition("/")[0]

    def _find_mounts(self) -> tuple[Mount, Mount, dict[str, str]]:
        """The directory's own, that of /proc, and one for each entry that has any in it."""
        every = mounts()
        inside = {name: mount.point for mount in every if (name := self._entry_of(mount.point))}
        return mount_of(self._prefix, every), mount_of("/proc", every), inside

    def _find_uses(self) -> _Uses:
        entries: dict[str, int] = {}
        us = os.getpid()
        sockets = _bound_sockets("self")
        unreadable = set()
        for pid in table.pids():
            try:
                used = list(_paths_used_by(pid, self._prefix))
            except PermissionError:
                unreadable.add(pid)
                used = [(path, False) for path in _paths_named_by(pid, self._prefix)]
            for path, is_descriptor in used:
                name = self._entry_of(sockets.get(path, path))
                # We hold an entry itself open in order to examine it.
                if name and not (pid == us and is_descriptor and path == self._prefix + name):
                    entries.setdefault(name, pid)
        for pid in _one_in_each_network(unreadable):
            sockets |= _bound_sockets(pid)
        return _Uses(entries, _locks_of(unreadable), set(self._that_may_be_here(sockets.values())))

    def _that_may_be_here(self, sockets: Iterable[str]) -> Iterator[str]:
        for path in set(sockets):
            if path.startswith("@"):  # it has no file
                continue
            if not path.startswith("/"):  # nothing tells from where
                yield os.path.basename(path)
            elif (resolved := os.path.realpath(path)).startswith(self._prefix):
                yield resolved


def _bound_sockets(pid: int | str) -> dict[str, str]:
    """The path of each Unix socket, by what /proc shows for a descriptor of it."""
    try:
        rows = [
            line.split(None, 7) for line in read_bytes(f"/proc/{pid}/net/unix").split(b"\n")[1:]
        ]
    except OSError:
        return {}
    return {f"socket:[{os.fsdecode(row[6])}]": os.fsdecode(row[7]) for row in rows if row[7:]}


def _one_in_each_network(pids: Collection[int]) -> Collection[int]:
    by_namespace = {}
    for pid in pids:
        with suppress(OSError):
            by_namespace[os.stat(f"/proc/{pid}/net/unix").st_ino] = pid
    return by_namespace.values()


def _locks_of(pids: Collection[int]) -> dict[tuple[int, int], int]:
    try:
        rows = re.findall(rb" (\d+) (\w+):(\w+):(\d+) ", read_bytes("/proc/locks"))
    except OSError:
        return {}
    return {
        (os.makedev(int(major, 16), int(minor, 16)), int(inode)): int(pid)
        for pid, major, minor, inode in rows
        if int(pid) in pids
    }


def _paths_named_by(pid: int, prefix: str) -> Iterator[str]:
    for argument in table.argv(pid):
        for rest in argument.split(prefix)[1:]:
            yield prefix + rest
            yield prefix + re.split(r"""[\s:,;"']""", rest)[0]  # as in a script or a list


def _living_thread(pid: int) -> int:
    """/proc shows nothing under a main thread that has exited, although the others go on."""
    try:
        os.readlink(f"/proc/{pid}/cwd")
    except FileNotFoundError:
        return max(map(int, {*os.listdir(f"/proc/{pid}/task")} - {str(pid)}), default=pid)
    except OSError:  # hidden, or too long a path
        pass
    return pid


def _paths_used_by(pid: int, prefix: str) -> Iterator[tuple[str, bool]]:
    """At least those that start with `prefix`, each with whether it is an open descriptor's."""
    if sys.platform == "linux":
        try:
            pid = _living_thread(pid)
            descriptors = os.listdir(f"/proc/{pid}/fd")
        except GONE:
            return
        for link in ("cwd", *(f"fd/{number}" for number in descriptors)):
            try:
                yield os.readlink(f"/proc/{pid}/{link}"), link != "cwd"
            except PermissionError:
                raise
            except OSError:  # closed meanwhile, or too long a path
                continue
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
