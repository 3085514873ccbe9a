"""What is to be done if this process dies before it can clean up, and the process that does it.

That process, the executor, is an idle shell which waits for the end of a pipe. It starts Python
only if the will is not empty by then. So we need no signal handler, which a test would see, which
would not run while the interpreter is stuck in C, and which KILL would pass by.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pickle import dumps, loads  # by name, out of reach of a test's mocks
from typing import ClassVar, NamedTuple, Self

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os, subprocess, thread

_SLOT = 2**20  # each entry has one to itself, in a sparse file
_LENGTH_BYTES = 4
# The will is its descriptor 1, and the pipe its 3. The first shell leaves the second an orphan.
_EXECUTOR = (
    "read _ || exit; exec 3<&0; "
    '(trap "" HUP INT TERM; read _ <&3; [ -s /dev/fd/1 ] && exec "$@") & echo $! >&1'
)
_CARRY_OUT = "from pytest_procsafe._system import will; will.carry_out()"


class Duty:
    """An entry that asks for something to be done. Other entries are there for a duty to read."""

    order: ClassVar[int]

    @classmethod
    def carry_out(cls, duties: Sequence[Self], entries: Sequence[object]) -> None:
        """All of this kind at once, in the executor."""
        raise NotImplementedError


class Secrets(NamedTuple):
    values: frozenset[str]
    are_complete: bool  # they are not if a hook hides more, which dies with this process


def anonymous_file() -> int:
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            return os.memfd_create("procsafe")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Will:
    """Entries by key, in a nameless file. To write one takes microseconds, and never raises."""

    def __init__(self, environment: dict[str, str], prepare: Callable[[int], None]) -> None:
        """Starts the executor, which keeps our stderr. `prepare` first gets its parent's pid."""
        self._pid = os.getpid()
        self._slots: dict[object, int] = {}
        self._free: list[int] = []
        self._lock = thread.allocate_lock()
        self._file = anonymous_file()
        self._inode = os.fstat(self._file).st_ino
        its_end, self._lifeline = os.pipe()
        home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        try:
            parent = subprocess.Popen(
                ["/bin/sh", "-c", _EXECUTOR, "procsafe", sys.executable, "-SPc", _CARRY_OUT],
                stdin=its_end,
                stdout=self._file,
                cwd="/",
                env=environment | {"PYTHONPATH": os.pathsep.join([*map(str, sys.path), home])},
                start_new_session=True,
            )
            prepare(parent.pid)
            os.write(self._lifeline, b"\n")
            parent.wait()
            self.executor = int(os.pread(self._file, 32, 0))
            os.ftruncate(self._file, 0)
        except BaseException:
            self._let_go()
            raise
        finally:
            os.close(its_end)
        os.register_at_fork(after_in_child=self._let_go)

    def _let_go(self) -> None:
        """A fork that held the pipe would keep the executor waiting."""
        if self._holds_its_file():
            os.close(self._lifeline)
            os.close(self._file)
        self._file = -1

    def _holds_its_file(self) -> bool:
        """A test may have closed our descriptors, and their numbers may be its own files' now."""
        try:
            return os.fstat(self._file).st_ino == self._inode
        except OSError:
            return False

    def put(self, key: object, entry: object) -> None:
        if self._holds_its_file():
            with self._lock:
                if not self._slots:
                    self._write(0, _secrets())
                if key not in self._slots:
                    self._slots[key] = self._free.pop() if self._free else len(self._slots) + 1
                self._write(self._slots[key], entry)

    def revoke(self, key: object) -> None:
        if key in self._slots and self._holds_its_file():
            with self._lock:
                self._free.append(self._slots.pop(key))
                self._write(self._free[-1], None)
                if not self._slots:
                    self._free.clear()
                    os.ftruncate(self._file, 0)

    def renew_secrets(self) -> None:
        if self._holds_its_file():
            with self._lock:
                if self._slots:
                    self._write(0, _secrets())

    def _write(self, slot: int, entry: object) -> None:
        data = dumps(entry)
        data = data if len(data) <= _SLOT - _LENGTH_BYTES else b""
        with suppress(OSError):
            os.pwrite(self._file, len(data).to_bytes(_LENGTH_BYTES) + data, slot * _SLOT)


def _secrets() -> Secrets:
    return Secrets(frozenset(redact.kept_secrets), are_complete=not redact.filters)


# By pid. None where the executor could not be started.
made: dict[int, Will | None] = {}


def note_secrets() -> None:
    """After a secret or a hook has been added."""
    if will := made.get(os.getpid()):
        will.renew_secrets()


def carry_out() -> None:
    entries = []
    for start in range(0, os.fstat(1).st_size, _SLOT):
        length = int.from_bytes(os.pread(1, _LENGTH_BYTES, start))
        with suppress(Exception):  # it was too big, or the writer died in the middle of it
            entries.append(loads(os.pread(1, length, start + _LENGTH_BYTES)))
    for secrets in (each for each in entries if isinstance(each, Secrets)):
        redact.kept_secrets.update(secrets.values)
    duties = [each for each in entries if isinstance(each, Duty)]
    for kind in sorted({type(each) for each in duties}, key=lambda kind: kind.order):
        with suppress(Exception):  # the next duty is owed all the same
            kind.carry_out([each for each in duties if type(each) is kind], entries)
