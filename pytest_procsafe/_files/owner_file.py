"""The `OWNER` file: which process a directory belongs to."""

import json
import stat
import sys
from functools import lru_cache
from typing import NamedTuple

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._files.directory import read_file, write_file
from pytest_procsafe._system import table
from pytest_procsafe._system.linux import read_bytes

FILE_NAME = "OWNER"
FORMAT = 1
_LARGEST_FILE = 65536
_LONGEST_TEST_ID = 1000


class OwnerRecord(NamedTuple):
    """What an `OWNER` file says. docs/reference.md gives the format."""

    pid: int
    start: float
    boot_id: str | None
    pid_namespace: str | None
    host: str
    uid: int
    test: str | None
    created: float

    @property
    def is_from_here(self) -> bool:
        """Whether its pid means here what it meant to its writer."""
        same_boot = self.boot_id is not None and self.boot_id == boot_id()
        return same_boot and self.pid_namespace == pid_namespace() and not table.unusable()

    @property
    def is_from_another_kernel(self) -> bool:
        """An earlier boot of this machine cannot have written it since this one began."""
        ours = boot_id()
        return bool(ours and self.boot_id) and self.boot_id != ours and self.created > _boot_time()

    @property
    def may_be_from_here(self) -> bool:
        """Nothing that it records says otherwise. That is enough to spare, but not to condemn."""
        same_boot = self.boot_id in (None, boot_id())
        return same_boot and self.pid_namespace in (None, pid_namespace()) and not table.unusable()


class UnreadableOwnerFile(Exception):
    """There is an `OWNER`, but it says nothing that this release can rely on."""


_TEXT_OR_NULL = (str, type(None))
_TYPES: dict[str, tuple[type, ...]] = {
    "pid": (int,),
    "start": (int, float),
    "boot_id": _TEXT_OR_NULL,
    "pid_namespace": (*_TEXT_OR_NULL, int),
    "host": (str,),
    "uid": (int,),
    "test": _TEXT_OR_NULL,
    "created": (int, float),
}


@lru_cache
def boot_id() -> str | None:
    if sys.platform == "linux":
        try:
            return read_bytes("/proc/sys/kernel/random/boot_id").decode().strip()
        except OSError:
            return None
    else:
        return f"{os.uname().nodename} {_boot_time():.0f}"


def _boot_time() -> float:
    if sys.platform == "linux":
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    else:
        import psutil

        return psutil.boot_time()


def pid_namespace() -> str | None:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return None


@lru_cache(maxsize=1)
def _start_of(pid: int) -> tuple[int, str | None]:
    """With the boot that it counts from. Without one, only the lock speaks for the owner."""
    process = None if table.unusable() else table.read(pid)
    return (process.start, boot_id()) if process else (0, None)


def this_process(test: str | None) -> OwnerRecord:
    pid = os.getpid()
    start, boot = _start_of(pid)
    return OwnerRecord(
        pid=pid,
        start=start,
        boot_id=boot,
        pid_namespace=pid_namespace(),
        host=os.uname().nodename,
        uid=os.geteuid(),
        test=test and test[:_LONGEST_TEST_ID],
        created=round(time.time(), 3),
    )


def write(directory: str, owner: OwnerRecord) -> None:
    """Only in a directory that still has a reserved name, where nobody reads it."""
    write_file(f"{directory}/{FILE_NAME}", _encoded(owner))


def rewrite(directory: str, owner: OwnerRecord) -> None:
    """Only under the lock, which speaks for us to whoever reads it meanwhile."""
    descriptor = os.open(f"{directory}/{FILE_NAME}", os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        # Padded, not truncated: in one step, so that it is whole whenever we are killed.
        os.write(descriptor, _encoded(owner).ljust(os.fstat(descriptor).st_size))
    finally:
        os.close(descriptor)


def _encoded(owner: OwnerRecord) -> bytes:
    return (json.dumps({"format": FORMAT, **owner._asdict()}) + "\n").encode()


def read(directory_descriptor: int) -> OwnerRecord | None:
    """The directory's record, or None if it has no `OWNER`."""
    try:
        content = _content(directory_descriptor)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UnreadableOwnerFile(f"OWNER cannot be read: {error.strerror}") from None
    return parse(content)


def _content(directory_descriptor: int) -> bytes:
    status = os.lstat(FILE_NAME, dir_fd=directory_descriptor)
    if stat.S_ISLNK(status.st_mode):
        raise UnreadableOwnerFile("OWNER is a symlink")
    if not stat.S_ISREG(status.st_mode):
        raise UnreadableOwnerFile("OWNER is not a regular file")
    if status.st_size > _LARGEST_FILE:
        raise UnreadableOwnerFile(f"OWNER is larger than {_LARGEST_FILE} bytes")
    return read_file(FILE_NAME, 0, _LARGEST_FILE, directory_descriptor)


def parse(content: bytes) -> OwnerRecord:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        raise UnreadableOwnerFile("OWNER is not valid JSON") from None
    version = record.get("format") if isinstance(record, dict) else None
    if type(version) is not int or version < 1:
        raise UnreadableOwnerFile("OWNER names no format")
    if version > FORMAT:
        raise UnreadableOwnerFile("OWNER is of a newer format")
    for key, types in _TYPES.items():
        if key not in record or type(record[key]) not in types:
            raise UnreadableOwnerFile(f"OWNER has no valid {key!r}")
    for key, lowest, limit in (("pid", 1, 2**31), ("created", 0, 2**63)):
        if not lowest <= record[key] < limit:
            raise UnreadableOwnerFile(f"OWNER has no valid {key!r}")
    # Another writer's spelling of this boot or namespace must not pass for a different one.
    record["boot_id"] = record["boot_id"] and record["boot_id"].strip()
    if record["pid_namespace"] is not None:
        namespace = str(record["pid_namespace"]).strip()
        record["pid_namespace"] = f"pid:[{namespace}]" if namespace.isdigit() else namespace
    return OwnerRecord(*(record[key] for key in OwnerRecord._fields))
