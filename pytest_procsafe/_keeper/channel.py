"""The way to a keeper: a file to which the processes below it append messages.

Not a pipe, so that no sender ever waits, and a message stays whole whoever is killed.
"""

from __future__ import annotations

import mmap
import struct
from contextlib import suppress

from pytest_procsafe._core import transport
from pytest_procsafe._core.unpatched import fcntl, os
from pytest_procsafe._keeper.messages import KeeperMessage, Late, Progress
from pytest_procsafe._report.run_report import Entry, ReportFiles, RunReport
from pytest_procsafe._system import subreaper, table, tree, waiting
from pytest_procsafe._system.process import Process

VARIABLE = "PROCSAFE_KEEPER"
# The file begins with what is overwritten through memory. The messages follow, one a line.
_TEST_SIZE = 4096  # the running test's id
_TIMER, _TIMER_AT = struct.Struct("d"), _TEST_SIZE  # when pytest-timeout will fire
_EXPLANATION, _EXPLANATION_AT = struct.Struct("16384sd"), _TIMER_AT + _TIMER.size  # and for which
_EXIT, _EXITS_AT = struct.Struct("iqi"), _EXPLANATION_AT + _EXPLANATION.size  # of the last orphans
_EXITS = 4093
_MESSAGES = _EXITS_AT + _EXITS * _EXIT.size


class Channel:
    """One process's end of it."""

    def __init__(self, descriptor: int, keeper: int = 0, address: str = "") -> None:
        self.keeper = keeper
        self.address = address  # by which a program that we start can open it
        self._descriptor = descriptor
        self._file = self._file_identity()
        self._memory = mmap.mmap(descriptor, _MESSAGES)
        self._received = _MESSAGES

    @classmethod
    def create(cls) -> Channel:
        descriptor = subreaper.file_in_memory()
        os.ftruncate(descriptor, _MESSAGES)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
        return cls(descriptor)

    def leads_to(self, keeper: int) -> None:
        process = table.read(keeper)
        assert process
        self.keeper = keeper
        self.address = f"{keeper}:{process.start}:{self._descriptor}"

    @classmethod
    def open(cls, address: str) -> Channel | None:
        """The channel at `address`, if its keeper is alive and above us."""
        with suppress(OSError, ValueError):
            pid, start, descriptor = map(int, address.split(":"))
            keeper = table.read(pid) if pid in tree.ancestors() else None
            if keeper and keeper.start == start:
                flags = os.O_RDWR | os.O_APPEND
                return cls(os.open(f"/proc/{pid}/fd/{descriptor}", flags), pid, address)
        return None

    def _file_identity(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_dev, status.st_ino

    def fileno(self) -> int:
        return self._descriptor

    def set_running(self, test: str) -> None:
        text = test.encode(errors="replace")[: _TEST_SIZE - 1] + b"\0"
        self._memory[: len(text)] = text

    def running(self) -> str | None:
        return self._memory[:_TEST_SIZE].partition(b"\0")[0].decode(errors="replace") or None

    def set_timer(self, due: float) -> None:
        """On the monotonic clock; 0 for none."""
        _TIMER.pack_into(self._memory, _TIMER_AT, due)

    def timer(self) -> float:
        return float(_TIMER.unpack_from(self._memory, _TIMER_AT)[0])

    def set_explanation(self, timer: float, text: str) -> None:
        _EXPLANATION.pack_into(self._memory, _EXPLANATION_AT, text.encode(), timer)

    def explanation(self, timer: float) -> str:
        text, of_timer = _EXPLANATION.unpack_from(self._memory, _EXPLANATION_AT)
        return str(text.rstrip(b"\0").decode(errors="ignore")) if timer == of_timer > 0 else ""

    def note_exit(self, orphan: Process, returncode: int) -> None:
        _EXIT.pack_into(self._memory, _place_of(orphan), *orphan.identity, returncode)

    def exit_status(self, orphan: Process) -> int | None:
        """The return code of one that has ended, if the keeper was the one to reap it."""

        def is_reaped() -> bool:
            now = tree.look(orphan.pid)
            return now is None or (now.identity, now.parent) != (orphan.identity, self.keeper)

        waiting.poll(is_reaped, 5)
        pid, start, returncode = _EXIT.unpack_from(self._memory, _place_of(orphan))
        return int(returncode) if (pid, start) == orphan.identity else None

    def send(self, *messages: KeeperMessage) -> None:
        # A test may have closed our descriptor, and its number may be a file of the test's now.
        if self._file_identity() != self._file:
            raise OSError("the keeper's descriptor was closed")
        os.write(self._descriptor, transport.pack_lines(messages))

    def tell_progress(
        self, report: RunReport, files: ReportFiles, is_final: bool, has_graded_junit: bool = False
    ) -> None:
        self.send(Progress(report, files, is_final, has_graded_junit))

    def forward(self, entries: list[Entry]) -> None:
        self.send(Late(entries))

    def unread(self) -> bytes:
        size = os.fstat(self._descriptor).st_size - self._received
        return os.pread(self._descriptor, size, self._received)

    def receive(self) -> list[KeeperMessage]:
        """Those that have come since the last call."""
        whole_lines = self.unread().rpartition(b"\n")[0]
        self._received += len(whole_lines)
        return transport.unpack_lines(whole_lines)


def _place_of(orphan: Process) -> int:
    return _EXITS_AT + orphan.pid % _EXITS * _EXIT.size


# Set in the process that a keeper has forked.
inherited: Channel | None = None


def nearest() -> Channel | None:
    """The channel to the keeper above this process, if there is one."""
    global inherited
    if inherited is None and VARIABLE in os.environ:
        inherited = Channel.open(os.environ[VARIABLE])
    return inherited if inherited and inherited.keeper in tree.ancestors() else None


def nearest_keeper() -> int | None:
    channel = nearest()
    return channel.keeper if channel else None


def tell_keeper(message: KeeperMessage) -> None:
    """If there is one."""
    if channel := nearest():
        channel.send(message)
