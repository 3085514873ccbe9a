"""The files as a trial sees them: read-only, but for a few places whose changes are thrown away.

Every directory is seen through an overlay. A read-only mount would not do: it still lets a
connection through to a Unix socket, and a write to a FIFO.
"""

from __future__ import annotations

import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pytest_procsafe._controls.trial.effects import Effect, EffectKind
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files.directory import is_within
from pytest_procsafe._isolation import namespaces
from pytest_procsafe._system import linux

# The view is put together here, where it hides nothing that a trial needs.
_STAGE = "/dev/pts"
_ROOT, _LAYERS, _EMPTY = (f"{_STAGE}/{name}" for name in ("root", "layers", "empty"))
_OF_THE_KERNEL = ("/proc", "/sys", "/dev")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}
# Root needs no capability to write to these.
_SETTINGS_IN_PROC = ("sys", "sysrq-trigger", "irq", "bus", "fs")
_MOST_WRITTEN = 2**30
_LARGEST_COPIED = 2**20


class FileView:
    """`build` is called once, in a mount namespace of which each trial then gets a copy."""

    def __init__(self, writable: Sequence[str], temporary: Sequence[str]) -> None:
        """Both are real paths of directories. Changes to either kind are thrown away."""
        self._mounts = namespaces.mount_points()
        self._temporary = temporary
        self._permanent = writable
        self.writable: list[str] = []
        for path in sorted({*writable, *temporary} - {"/"}):
            if os.access(path, os.W_OK) and not self._can_copy_up_to(path):
                self.writable.append(path)
        # The trial's own: where each overlay keeps its changes, and the files that were copied.
        self._layers: dict[str, str] = {}
        self._copied: list[str] = []

    def _can_copy_up_to(self, path: str) -> bool:
        """In a user namespace, an overlay cannot change what lies in another user's directory."""
        while path != "/" and path not in self.writable:
            status = os.stat(path)
            if os.geteuid() and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                return False
            path = os.path.dirname(path)
        return path != "/"

    def build(self) -> None:
        namespaces.mount("tmpfs", _STAGE)
        for path in (_ROOT, _LAYERS, _EMPTY):
            os.mkdir(path)
        namespaces.mount("tmpfs", _ROOT, "mode=755")
        os.umask(0o022)
        self._show_entries("/", is_writable=False)
        for path in (*_OF_THE_KERNEL, "/dev/pts", *self.writable):
            os.makedirs(_ROOT + path, exist_ok=True)
        namespaces.bind("/sys", f"{_ROOT}/sys")
        for name in _DEVICES:
            with suppress(FileNotFoundError):
                _bind_file(f"/dev/{name}")
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"{_ROOT}/dev/{name}")
        namespaces.make_read_only(_ROOT)

    def add_layers(self) -> None:
        """In process 1 of a trial, whose working directory is the view from then on."""
        namespaces.mount("tmpfs", _LAYERS, f"size={_MOST_WRITTEN}")
        for path in self.writable:
            self._show_directory(path, is_writable=True)
        namespaces.mount("devpts", f"{_ROOT}/dev/pts", "newinstance,ptmxmode=666")
        namespaces.mount_proc(f"{_ROOT}/proc")
        for name in _SETTINGS_IN_PROC if os.geteuid() == 0 else ():
            if os.access(path := f"{_ROOT}/proc/{name}", os.F_OK):
                namespaces.bind(path, path)
                namespaces.make_read_only(path)
        os.chdir(_ROOT)

    def _show_directory(self, path: str, is_writable: bool) -> None:
        # In a user namespace, the kernel refuses an overlay on a directory with a mount in it.
        has_mounts = any(each.path != path and is_within(each.path, path) for each in self._mounts)
        if has_mounts:
            if is_writable:
                namespaces.bind(self._new_layer(path), _ROOT + path)
                del self._layers[path]
            self._show_entries(path, is_writable)
            return
        # By a descriptor, since an option cannot hold every character that a path can.
        lower = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            layers = f":{_EMPTY}"
            if is_writable:
                upper = self._new_layer(path)
                os.mkdir(f"{upper}.work")
                layers = f",upperdir={upper},workdir={upper}.work,userxattr"
            namespaces.mount("overlay", _ROOT + path, f"lowerdir=/proc/self/fd/{lower}{layers}")
        finally:
            os.close(lower)

    def _new_layer(self, path: str) -> str:
        layer = self._layers[path] = f"{_LAYERS}/{len(os.listdir(_LAYERS))}"
        os.mkdir(layer)
        _copy_permissions(os.stat(path), layer)
        return layer

    def _show_entries(self, directory: str, is_writable: bool) -> None:
        """One by one. What cannot be shown safely, such as a socket, is left out."""
        waiting = {each.path for each in self._mounts if each.kind == "autofs"}
        waiting -= {each.path for each in self._mounts if each.kind != "autofs"}
        for name in self._names_in(directory):
            path = os.path.join(directory, name)
            if path not in _OF_THE_KERNEL:
                with suppress(OSError):
                    self._show_entry(path, is_writable, is_automount=path in waiting)

    def _names_in(self, directory: str) -> set[str]:
        try:
            return set(os.listdir(directory))
        except PermissionError:  # we may still pass through it
            known = [*self.writable, *(each.path for each in self._mounts)]
            below = [path for path in known if path != directory and is_within(path, directory)]
            return {os.path.relpath(path, directory).partition("/")[0] for path in below}

    def _show_entry(self, path: str, is_writable: bool, is_automount: bool) -> None:
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(_ROOT + path)
            _copy_permissions(status, _ROOT + path)
            # To open an automount point would mount it, and may wait for a server.
            show = self._show_entries if is_automount else self._show_directory
            show(path, is_writable)
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(path), _ROOT + path)
        elif stat.S_ISREG(status.st_mode) and is_writable and status.st_size <= _LARGEST_COPIED:
            content = linux.read_bytes(path)
            with open(_ROOT + path, "xb") as copy:
                copy.write(content)
            _copy_permissions(status, _ROOT + path)
            os.utime(_ROOT + path, ns=(status.st_atime_ns, status.st_mtime_ns))
            self._copied.append(path)
        elif stat.S_ISREG(status.st_mode):
            _bind_file(path)

    def changes(self) -> Iterator[Effect]:
        """In process 1, which sees both: what the trial did to files that are there outside."""
        touched = [*self._copied]
        for path, layer in self._layers.items():
            touched += _touched(path, layer)
        for path in touched:
            with suppress(OSError):
                if effect := self._change_to(path):
                    yield effect

    def _change_to(self, path: str) -> Effect | None:
        before = os.lstat(path)
        try:
            after = os.lstat(f".{path}")
        except FileNotFoundError:
            return Effect(EffectKind.DELETES, path)
        if (before.st_mode, before.st_uid) != (after.st_mode, after.st_uid):
            return Effect(EffectKind.WRITES, path, "its permissions")
        if stat.S_ISDIR(after.st_mode):  # it may have been removed and made again
            lost = set(os.listdir(path)) - set(os.listdir(f".{path}"))
            return Effect(EffectKind.DELETES, f"{path}/{min(lost)}") if lost else None
        if not (stat.S_ISREG(after.st_mode) or stat.S_ISLNK(after.st_mode)):
            return Effect(EffectKind.DELETES, path)
        old, new = (_content(each, after.st_mode) for each in (path, f".{path}"))
        if old == new:
            return None
        # What a test appends, or puts in a temporary file, may differ from run to run.
        nearest = max(
            (p for p in (*self._permanent, *self._temporary) if is_within(path, p)), key=len
        )
        may_vary = new.startswith(old) or nearest in self._temporary
        return Effect(EffectKind.WRITES, path, "" if may_vary else str(zlib.crc32(new)))


def _content(path: str, mode: int) -> bytes:
    return os.fsencode(os.readlink(path)) if stat.S_ISLNK(mode) else linux.read_bytes(path)


def _touched(directory: str, layer: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(layer) as entries:
        for entry in entries:
            path = f"{directory}/{entry.name}"
            if os.path.lexists(path):
                yield path
                if entry.is_dir(follow_symlinks=False):
                    yield from _touched(path, entry.path)


def _bind_file(path: str) -> None:
    os.stat(path)
    os.mknod(_ROOT + path)
    namespaces.bind(path, _ROOT + path)
    try:
        namespaces.make_read_only(_ROOT + path)
    except OSError as error:  # it must not pass for an entry that was left out
        raise RuntimeError(f"{path} would be writable: {error.strerror}") from None


def _copy_permissions(status: os.stat_result, path: str) -> None:
    with suppress(OSError):  # a user namespace knows only our own ids
        os.chown(path, status.st_uid, status.st_gid)
    os.chmod(path, stat.S_IMODE(status.st_mode))
