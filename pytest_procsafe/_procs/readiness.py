"""The signs that a child is ready, and the wait for them."""

import inspect
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._core.verdict import CouldNotGrade
from pytest_procsafe._procs.arguments import NO_AWAITING, Arguments, port_of
from pytest_procsafe._procs.launch.job import Job
from pytest_procsafe._procs.output.search import Search
from pytest_procsafe._report import leak_text
from pytest_procsafe._system import linux, listeners
from pytest_procsafe._system.listeners import Listener
from pytest_procsafe._system.process import Process

__tracebackhide__ = True

# What gives no sign of its own is asked again after a fiftieth of the time so far, within these.
_SHORTEST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05
_EMPTY_FILE_SECONDS = 1.0  # for which an empty file may be held open, and still be no mere flag

# For how long a child that is up may give wrong answers. The gate sets it where it has broken one.
patience = float("inf")
_STARTING_SECONDS = 1.0  # after which one that gives no other sign is taken to be up


class Readiness(NamedTuple):
    """What `spawn` was told to wait for."""

    port: int | None = None  # 0 is any
    path: str | None = None
    output: re.Pattern[str] | None = None
    url: str | None = None
    function: Callable[[], object] | None = None
    daemonizes: bool = False
    timeout: float = 30

    @classmethod
    def of(
        cls,
        check: Arguments,
        port: object,
        url: object,
        path: object,
        output: object,
        function: object,
        daemonizes: object,
        timeout: object,
    ) -> "Readiness":
        url = None if url is None else check.url("ready_url", url)
        if port is None and url:
            port = 0 if "{port}" in urlsplit(url).netloc else port_of(url)
        return cls(
            None if port is None else check.integer("ready_port", port, range(2**16), "a port"),
            None if path is None else check.text("ready_path", path) or ".",
            None if output is None else check.regex("ready_output", output),
            url,
            None if function is None else check.function("ready", function),
            check.flag("daemonizes", daemonizes),
            check.seconds("timeout", timeout),
        )

    @property
    def has_no_sign(self) -> bool:
        return all(each is None for each in (self.port, self.path, self.output, self.function))


class Sign:
    def missing(self, job: Job) -> str | None:
        """What is still missing, as the end of a sentence."""
        raise NotImplementedError

    def pause(self, job: Job, seconds: float) -> None:
        """No longer than this, and until it is worth asking again."""
        if job.launcher.has_ended():
            time.sleep(seconds)
        else:
            job.wait(seconds)


class ReadinessWait:
    """For one start. It is made beforehand, since what an earlier start left is no sign."""

    def __init__(self, readiness: Readiness, cwd: str | None, search: Search | None) -> None:
        self._readiness = readiness
        self.port = None if readiness.port is None else Port(readiness.port)
        signs = [
            self.port,
            readiness.path and _File(os.path.join(cwd or "", readiness.path)),
            search and _Printed(search),
            readiness.url and self.port and _Url(readiness.url, self.port, readiness.timeout),
            readiness.function and _Function(readiness.function),
            readiness.daemonizes and _Daemon(),
        ]
        self._signs = [each for each in signs if isinstance(each, Sign)]

    def until_ready(self, job: Job) -> str | None:
        """Returns what went wrong instead."""
        began, timeout = time.monotonic(), self._readiness.timeout
        up_since = began + _STARTING_SECONDS
        while self._signs:
            ending = self._ending(job)  # first, so that the signs show all that it did until then
            while self._signs and not (why := self._signs[0].missing(job)):
                del self._signs[0]
                up_since = time.monotonic()
            if not self._signs:
                break
            waited = time.monotonic() - began
            if isinstance(self._signs[0], _Url | _Function):
                timeout = min(timeout, up_since - began + patience)
            if ending or waited >= timeout:
                others = (each.missing(job) for each in self._signs[1:])
                fate = (
                    f"{ending} before it was ready" if ending else f"was not ready in {timeout:g} s"
                )
                missing = "; ".join(filter(None, [why, *others]))
                return f"{fate}: {missing}{'' if ending else job.explanation()}"
            self._signs[0].pause(job, min(max(waited / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE))
        return None

    def _ending(self, job: Job) -> str | None:
        launcher = job.launcher
        if not launcher.has_ended():
            return None
        if self._readiness.daemonizes and not launcher.returncode and job.members():
            return None
        return leak_text.ending(launcher.returncode)


def listeners_in(job: Job) -> tuple[dict[Listener, Process], str]:
    """Each with the first process that holds it; and a remark on those that we cannot read."""
    found: dict[Listener, Process] = {}
    remark = ""
    for process, _, _ in job.members():
        try:
            found = dict.fromkeys(listeners.of(process.pid), process) | found
        except PermissionError:
            remark += f"; the sockets of process {process.pid} cannot be read"
    return found, remark


class Port(Sign):
    """By the child's descriptors. A connection could reach a stranger, or use up the server."""

    def __init__(self, wanted: int) -> None:
        self.number = wanted
        self.holder: Process | None = None
        self._everyones: list[Listener] | None = None
        self._searched_at = 0.0
        self._why = ""

    def missing(self, job: Job) -> str | None:
        # The tree is searched when a listener appears; and now and then, for it may be handed one.
        before, self._everyones = self._everyones, listeners.in_our_network(self.number)
        is_unchanged = before is not None and before == self._everyones
        is_recent = time.monotonic() - self._searched_at < _LONGEST_PAUSE
        if is_unchanged and is_recent and not job.launcher.returncode:
            return self._why
        self._searched_at = time.monotonic()
        found, remark = listeners_in(job)
        if wanted := [each for each in found if self.number in (0, each.port)]:
            first = min(wanted, key=lambda each: each.port)
            self.number, self.holder = first.port, found[first]
            return None
        if found:
            ports = sorted({each.port for each in found})
            remark += f", only on {', '.join(map(str, ports))}"
        if self.number and self._everyones:
            remark += "; another process does"
        port = f"port {self.number}" if self.number else "a TCP port"
        self._why = f"nothing in its tree listens on {port}{remark}"
        return self._why

    def pause(self, job: Job, seconds: float) -> None:
        time.sleep(seconds if self._everyones is None else _SHORTEST_PAUSE)


class _Url(Sign):
    def __init__(self, url: str, port: Port, timeout: float) -> None:
        self._url = url
        self._port = port
        self._takes_any_port = not port.number and "{port}" in urlsplit(url).netloc
        self._began = time.monotonic()
        self._deadline = self._began + timeout

    def missing(self, job: Job) -> str | None:
        from pytest_procsafe._procs import health

        port = self._port
        if not port.holder:
            return f"{self._at(port.number)} was not asked"
        # Ever more patient: a first request may be lost, and a slow answer must get its chance.
        now = time.monotonic()
        seconds = max(min(max(now - self._began, 2), self._deadline - now), _LONGEST_PAUSE)
        found = listeners_in(job)[0]
        # A server may open a port for its peers or its metrics first.
        holders = {each.port: holder for each, holder in found.items() if self._takes_any_port}
        reasons = []
        for number, holder in sorted((holders or {port.number: port.holder}).items()):
            if not (why := health.why_not_healthy(self._at(number), [*found], seconds)):
                port.number, port.holder = number, holder
                return None
            reasons.append(f"{self._at(number)} {why}")
        return "; ".join(reasons)

    def _at(self, port: int) -> str:
        return self._url.replace("{port}", str(port))


class _File(Sign):
    def __init__(self, path: str) -> None:
        self._path = path
        self._stale = self._status()
        self._first_seen: float | None = None

    def _status(self) -> "os.stat_result | None":
        with suppress(OSError):
            return os.stat(self._path)
        return None

    def missing(self, job: Job) -> str | None:
        now, stale = self._status(), self._stale
        if now is None:
            return f"{self._path} does not exist"
        if stale and (now.st_ino, now.st_ctime_ns) == (stale.st_ino, stale.st_ctime_ns):
            return f"{self._path} was there before, and has not changed"
        if stat.S_ISSOCK(now.st_mode) and _is_about_to_listen(job, self._path):
            return f"nothing listens at {self._path}"
        if stat.S_ISREG(now.st_mode) and not now.st_size and self._awaits_its_content(job):
            return f"{self._path} is still empty"
        return None

    def _awaits_its_content(self, job: Job) -> bool:
        """A pid file is made first and written later. A flag is empty for good."""
        if re.search(r"(?<![a-z])pid(?:file)?$", self._path.lower()):
            return True
        self._first_seen = self._first_seen or time.monotonic()
        is_new = time.monotonic() - self._first_seen < _EMPTY_FILE_SECONDS
        return is_new and os.path.realpath(self._path) in _open_files(job)


def _open_files(job: Job) -> set[str]:
    found: set[str] = set()
    for member in job.members() if sys.platform == "linux" else ():
        with suppress(OSError):
            found |= linux.open_files(member.process.pid)
    return found


def _is_about_to_listen(job: Job, path: str) -> bool:
    """A Unix socket's path appears at bind(), and it refuses connections until listen()."""
    with suppress(OSError):
        # No flags, a stream, unconnected; then the inode, and the path as it was given.
        bound = rb" 00000000 0001 01 +(\d+) (?:.*/)?" + re.escape(os.fsencode(path).split(b"/")[-1])
        inodes = re.findall(bound + b"\n", linux.read_bytes("/proc/net/unix"))
        return any(f"socket:[{int(inode)}]" in _open_files(job) for inode in inodes)
    return False


class _Printed(Sign):
    def __init__(self, search: Search) -> None:
        self._search = search

    def missing(self, job: Job) -> str | None:
        job.outputs[0].drain()
        if self._search.match:
            return None
        return f"its output does not match {self._search.regex.pattern!r}"

    def pause(self, job: Job, seconds: float) -> None:
        if self._search.is_over and not self._search.match:
            super().pause(job, seconds)
        else:
            self._search.wait(seconds)


class _Function(Sign):
    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def missing(self, job: Job) -> str | None:
        try:
            answer = self._function()
            if not inspect.isawaitable(answer):
                return None if answer else "ready() is false"
        except CouldNotGrade:
            raise
        except Exception as error:  # how a server that is not up yet answers
            return f"ready() raises {error!r}"
        if inspect.iscoroutine(answer):
            answer.close()  # or Python would warn of it too
        raise TypeError(f"spawn(): ready {NO_AWAITING}")


class _Daemon(Sign):
    def missing(self, job: Job) -> str | None:
        has_left_one = job.launcher.has_ended() and not job.launcher.returncode and job.members()
        missing = "its launcher has not left a daemon, as daemonizes=True expects"
        return None if has_left_one else missing
