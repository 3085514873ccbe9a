"""Linux's namespaces and mounts. Each call changes only the process that makes it."""

import _socket
import ctypes
import errno
import re
import struct
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core.unpatched import fcntl, os, signal
from pytest_procsafe._system import linux
from pytest_procsafe._system.libc import call, library

MOUNTS, IPC, USERS, PIDS, NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000

_NO_SETUID, _NO_DEVICES, _NO_PROGRAMS = 2, 4, 8
_BIND, _MOVE, _RECURSIVE, _SLAVE = 0x1000, 0x2000, 0x4000, 0x80000
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE = 442, -100, 0x8000
_SET_PARENT_DEATH_SIGNAL, _DROP_FROM_BOUNDING_SET, _CAPABILITIES_V3 = 1, 24, 0x20080522
_SET_INTERFACE_FLAGS, _UP_AND_LOOPBACK = 0x8914, 0x49
_SETTINGS_THAT_FORBID = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
]
DOCKER_OPTIONS = " ".join(
    f"--security-opt {each}=unconfined" for each in ("seccomp", "apparmor", "systempaths")
)


def own_mounts() -> bool:
    """Leave the host's mounts. Returns whether that took a user namespace, as all but root need.

    The uid stays, but until `keep_capabilities` the process may mount as root could.
    """
    user, group, needs_one = os.geteuid(), os.getegid(), False
    try:
        unshare(MOUNTS)
    except PermissionError:
        needs_one = True
        unshare(USERS | MOUNTS)
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"{user} {user} 1")
        _write("/proc/self/gid_map", f"{group} {group} 1")
    # Or our mounts would appear on the host. The host's later ones still reach us.
    call("making the mounts private", "mount", None, "/", None, _RECURSIVE | _SLAVE, None)
    return needs_one


def unshare(kinds: int) -> None:
    """With PIDS, the next child is process 1 of the new namespace, which ends when it does."""
    call("making a namespace", "unshare", kinds)
    if kinds & NETWORK:
        any_socket = _socket.socket(_socket.AF_UNIX)
        try:
            request = struct.pack("16sH22x", b"lo", _UP_AND_LOOPBACK)
            fcntl.ioctl(any_socket.fileno(), _SET_INTERFACE_FLAGS, request)
        finally:
            any_socket.close()


def join(descriptor: int) -> None:
    call("joining a namespace", "setns", descriptor, 0)


def die_with_parent() -> None:
    """For process 1, which no other signal than KILL from outside can end."""
    call("prctl", "prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def number_pids_from(pid: int) -> None:
    """In process 1, after `mount_proc`. Code that tells a fork by its pid needs a new one."""
    with suppress(OSError):  # a kernel may be built without it
        _write("/proc/sys/kernel/ns_last_pid", str(pid - 1))


def _write(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    except OSError as error:
        raise OSError(error.errno, f"writing {path}: {error.strerror}") from None
    finally:
        os.close(descriptor)


def mount(kind: str, target: str, options: str = "") -> None:
    flags = 0 if kind == "devpts" else _NO_DEVICES
    call(f"mounting {kind}", "mount", linux.OUR_MOUNTS, target, kind, flags, options or None)


def mount_proc(target: str) -> None:
    flags = _NO_SETUID | _NO_DEVICES | _NO_PROGRAMS
    call("mounting /proc", "mount", linux.OUR_MOUNTS, target, "proc", flags, None)


def bind(source: str, target: str) -> None:
    """With the mounts that lie in it."""
    call(f"mounting on {target}", "mount", source, target, None, _BIND | _RECURSIVE, None)


def make_read_only(target: str) -> None:
    """A mount, and those in it. This needs Linux 5.12."""
    change = struct.pack("4Q", 1, 0, 0, 0)
    arguments = _MOUNT_SETATTR, _AT_CWD, target, _AT_RECURSIVE, change, len(change)
    call("making a mount read-only", "syscall", *arguments)


def switch_root() -> None:
    """To the mount that is the working directory. Other processes keep the root that they have."""
    # After a plain chroot, the kernel would refuse user namespaces to the programs inside.
    call("moving the root", "mount", ".", "/", None, _MOVE, None)
    os.chroot(".")


class MountPoint(NamedTuple):
    path: str
    kind: str


def mount_points() -> list[MountPoint]:
    found = []
    for line in linux.read_bytes("/proc/self/mounts").splitlines():
        _, path, kind, *_ = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)
        found.append(MountPoint(os.fsdecode(path), os.fsdecode(kind)))
    return found


def keep_capabilities(kept: int) -> None:
    """Give up all but the capabilities in this mask, also for the programs that we start."""
    for number in range(int(linux.read_bytes("/proc/sys/kernel/cap_last_cap")) + 1):
        if not kept >> number & 1:
            call("dropping a capability", "prctl", _DROP_FROM_BOUNDING_SET, number, 0, 0, 0)
    header, sets = struct.pack("Ii", _CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)()
    library().capget(header, sets)
    low, high = sets[1] & kept, sets[4] & kept >> 32
    call("dropping capabilities", "capset", header, struct.pack("6I", low, low, 0, high, high, 0))


def explain(error: OSError) -> str:
    """Why the namespaces could not be set up, and how to allow them on this kind of host."""
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"namespaces cannot be used here ({cause}). {_remedy(error)}"


def _remedy(error: OSError) -> str:
    is_container = any(os.access(mark, os.F_OK) for mark in ("/.dockerenv", "/run/.containerenv"))
    steps = [f"start the container with `{DOCKER_OPTIONS}`"] if is_container else []
    for name, forbidding, allowing in _SETTINGS_THAT_FORBID:
        with suppress(OSError):
            if (
                linux.read_bytes(f"/proc/sys/{name.replace('.', '/')}").strip().decode()
                == forbidding
            ):
                steps.append(f"run `sudo sysctl -w {name}={allowing}` on the host")
    if steps:
        return f"To allow them, {', and '.join(steps)}."
    if error.errno in (errno.ENOSYS, errno.ENODEV, errno.EINVAL):
        return "They need Linux 5.12 or later, with user namespaces and overlayfs."
    return "A seccomp filter or a security module may forbid them: see `procsafe doctor`."
