"""Reads Linux's /proc. psutil would walk the whole host, and a test's mocks would reach it."""

from contextlib import suppress
from functools import cache

from pytest_procsafe._core import unpatched
from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._system.process import Process

GONE = (FileNotFoundError, ProcessLookupError)
# The source of each mount that we make. Unlike a variable, no program inside can lose it.
OUR_MOUNTS = "procsafe"
_STATES = {b"R": "running", b"D": "in disk wait", b"T": "stopped", b"t": "traced", b"Z": "zombie"}
_EXEC_MILLISECONDS = 1000


def read_bytes(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # To the end: /proc gives a page at a time, however large the buffer.
        chunks = []
        while chunk := os.read(descriptor, 65536):
            chunks.append(chunk)
        return b"".join(chunks)
    finally:
        os.close(descriptor)


def unusable() -> str | None:
    """Why the pids in /proc cannot be trusted, if they cannot."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            return None
    return "/proc is missing, or belongs to another pid namespace"


def read(pid: int) -> Process | None:
    """None if the process is gone; PermissionError if it is there but hidden from us."""
    try:
        stat = read_bytes(f"/proc/{pid}/stat")
    except GONE:
        try:
            os.getsid(pid)  # needs no permission, so it sees through hidepid
        except ProcessLookupError:
            return None
        raise PermissionError(f"process {pid} is hidden from this user") from None
    # The name is free text and may hold parentheses; nothing after it does.
    name, _, rest = stat.partition(b"(")[2].rpartition(b")")
    fields = rest.split()
    # A zombie with threads has lost only its main one.
    alive = fields[0] not in b"ZX" or int(fields[17]) > 1
    state = _STATES.get(fields[0], "sleeping") if fields[0] != b"Z" or not alive else "running"
    start, parent, session = int(fields[19]), int(fields[1]), int(fields[3])
    return Process(pid, start, parent, session, state, os.fsdecode(name), alive)


def census() -> dict[int, int]:
    """Every visible pid, with a number that changes when the pid goes to another process."""
    with os.scandir("/proc") as entries:
        return {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}


@cache
def lists_children() -> bool:
    return os.access("/proc/thread-self/children", os.R_OK)


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(*GONE, PermissionError):
        # The main thread last: it inherits the children of a thread that ends meanwhile.
        for thread in reversed(os.listdir(f"/proc/{pid}/task")):
            with suppress(*GONE):
                found += map(int, read_bytes(f"/proc/{pid}/task/{thread}/children").split())
    return found


@cache
def _counts_births() -> bool:
    # Containers may mount an imitation over this file.
    with suppress(OSError):
        return os.stat("/proc/loadavg").st_dev == os.stat("/proc/self").st_dev
    return False


_loadavg: list[int] = []  # a descriptor, if one is kept


def keep_last_pid_at_hand() -> None:
    """For a caller that asks in every test: opening the file costs more than reading it."""
    if not _loadavg and _counts_births():
        _loadavg.append(os.open("/proc/loadavg", os.O_RDONLY))


def last_pid() -> int | None:
    """The pid given out last, if known. While it stays the same, nothing is born."""
    if _loadavg:
        try:
            _, _, _, tasks, pid = os.pread(_loadavg[0], 128, 0).split()
            if b"/" in tasks:
                return int(pid) or None  # gVisor always says 0
        except (OSError, ValueError):
            pass
        _loadavg.clear()  # a test has closed it, and the number may be another file's by now
    return int(read_bytes("/proc/loadavg").split()[-1]) or None if _counts_births() else None


def _strings(pid: int, name: str) -> list[str]:
    with suppress(*GONE, PermissionError):
        for _ in range(_EXEC_MILLISECONDS):
            if data := read_bytes(f"/proc/{pid}/{name}"):
                return os.fsdecode(data.rstrip(b"\0")).split("\0")
            if _really_has_none(pid, name):
                break
            time.sleep(0.001)
    return []


def stat_fields(pid: int) -> list[bytes]:
    """Those after the name, which is free text and may hold parentheses."""
    return read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _really_has_none(pid: int, name: str) -> bool:
    """Arguments and environment also read as empty in the middle of an exec."""
    fields = stat_fields(pid)
    has_memory, is_loaded = fields[20] != b"0", fields[23] != b"0"
    if not is_loaded and stat_fields(os.getpid())[23] == b"0":
        return True  # gVisor says that of every process
    start, end = fields[45:47] if name == "cmdline" else fields[47:49]
    return not has_memory or (is_loaded and start == end)


def argv(pid: int) -> list[str]:
    return _strings(pid, "cmdline")


def environ(pid: int) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in _strings(pid, "environ"))


def _is_in_mask(pid: int, field: int, number: int) -> bool:
    with suppress(*GONE, PermissionError):
        return bool(int(stat_fields(pid)[field]) >> number - 1 & 1)
    return False


def ignores(pid: int, number: int) -> bool:
    return _is_in_mask(pid, 30, number)


def catches(pid: int, number: int) -> bool:
    return _is_in_mask(pid, 31, number)


def working_directory(pid: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/cwd")
    return None


def tick() -> int:
    """The `start` of a process that is born now."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def age(process: Process) -> float:
    return (tick() - process.start) / os.sysconf("SC_CLK_TCK")


def own_arguments() -> range:
    """The addresses from which /proc reads this process's command line."""
    return range(*map(int, stat_fields(os.getpid())[45:47]))


def own_descriptors() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/fd")]


def open_files(pid: int) -> set[str]:
    """The paths behind its descriptors, and names such as `socket:[12]`."""
    links = [f"/proc/{pid}/fd/{descriptor}" for descriptor in os.listdir(f"/proc/{pid}/fd")]
    found = set()
    try:
        for link in links:
            with suppress(*GONE):
                found.add(os.readlink(link))
    except PermissionError:
        # Root without CAP_SYS_PTRACE, as in Docker, can read them only as their owner.
        owner = os.stat(f"/proc/{pid}/fd")
        if os.geteuid() != 0 or owner.st_uid == 0:
            raise
        asked = unpatched.subprocess.run(
            ["readlink", *links], user=owner.st_uid, group=owner.st_gid, capture_output=True
        )
        return set(os.fsdecode(asked.stdout).splitlines())
    return found
