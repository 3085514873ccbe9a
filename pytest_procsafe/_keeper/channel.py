"""The way to a keeper: a file to which the processes below it append messages.

Not a pipe, so that no sender ever waits, and a message stays whole whoever is killed.
"""

from __future__ import annotations

import mmap
import tempfile
from contextlib import suppress

from pytest_procsafe._core import transport
from pytest_procsafe._core.unpatched import fcntl, os
from pytest_procsafe._keeper.messages import KeeperMessage, Late, Progress
from pytest_procsafe._report.run_report import Entry, ReportFiles, RunReport
from pytest_procsafe._system import table, tree

VARIABLE = "PROCSAFE_KEEPER"
# The file begins with the running test's id, overwritten through memory. A line a message follows.
_SLOT = 4096


class Channel:
    """One process's end of it."""

    def __init__(self, descriptor: int, keeper: int = 0, address: str = "") -> None:
        self.keeper = keeper
        self.address = address  # by which a program that we start can open it
        self._descriptor = descriptor
        self._file = self._file_identity()
        self._slot = mmap.mmap(descriptor, _SLOT)
        self._received = _SLOT

    @classmethod
    def create(cls) -> Channel:
        with tempfile.TemporaryFile() as file:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
            file.write(bytes(_SLOT))
            file.flush()
            return cls(os.dup(file.fileno()))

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

    def set_running(self, test: str) -> None:
        text = test.encode(errors="replace")[: _SLOT - 1] + b"\0"
        self._slot[: len(text)] = text

    def running(self) -> str | None:
        return self._slot[:].partition(b"\0")[0].decode(errors="replace") or None

    def send(self, *messages: KeeperMessage) -> None:
        # A test may have closed our descriptor, and its number may be a file of the test's now.
        if self._file_identity() != self._file:
            raise OSError("the keeper's descriptor was closed")
        # A newline before each too, in case another sender was killed in mid-line.
        os.write(self._descriptor, "".join(f"\n{transport.pack(m)}\n" for m in messages).encode())

    def finish(self, report: RunReport, files: ReportFiles) -> None:
        self.send(Progress(report, files, is_final=True))

    def forward(self, entries: list[Entry]) -> None:
        self.send(Late(entries))

    def receive(self) -> list[KeeperMessage]:
        """Those that have come since the last call."""
        waiting = os.fstat(self._descriptor).st_size - self._received
        whole_lines = os.pread(self._descriptor, waiting, self._received).rpartition(b"\n")[0]
        self._received += len(whole_lines)
        messages = []
        for line in whole_lines.split():
            with suppress(Exception):  # it was cut off, or comes from another version of ours
                messages.append(transport.unpack(line.decode()))
        return messages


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
