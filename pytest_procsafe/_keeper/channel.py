"""Where the process that runs the tests leaves notes, for its keeper to read once it has gone."""

from __future__ import annotations

import json
import mmap
import tempfile
from contextlib import suppress
from typing import Any

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import table, tree

VARIABLE = "PROCSAFE_KEEPER"
# The file begins with the running test's id, overwritten through memory. Lines of JSON follow.
_SLOT = 4096


class Board:
    def __init__(self, descriptor: int, keeper: int) -> None:
        self.descriptor = descriptor
        self.keeper = keeper
        self.address = ""
        self._file = self._file_identity()
        self._slot = mmap.mmap(descriptor, _SLOT)

    @classmethod
    def create(cls) -> Board:
        import fcntl  # Windows has none

        with tempfile.TemporaryFile() as file:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)  # xdist's keepers write here too
            file.write(bytes(_SLOT))
            file.flush()
            return cls(os.dup(file.fileno()), keeper=0)

    def belongs_to_this_process(self) -> None:
        me = table.read(os.getpid())
        assert me
        self.keeper = me.pid
        self.address = f"{me.pid}:{me.start}:{self.descriptor}"

    @classmethod
    def open(cls, address: str) -> Board | None:
        """The board at `address`, if its keeper is alive and above us."""
        with suppress(OSError, ValueError):
            pid, start, descriptor = map(int, address.split(":"))
            keeper = table.read(pid) if pid in tree.ancestors() else None
            if keeper and keeper.start == start:
                board = cls(os.open(f"/proc/{pid}/fd/{descriptor}", os.O_RDWR | os.O_APPEND), pid)
                board.address = address
                return board
        return None

    def _file_identity(self) -> tuple[int, int]:
        status = os.fstat(self.descriptor)
        return status.st_dev, status.st_ino

    def set_running(self, test: str) -> None:
        text = test.encode(errors="replace")[: _SLOT - 1] + b"\0"
        self._slot[: len(text)] = text

    def running(self) -> str:
        return self._slot[:].partition(b"\0")[0].decode(errors="replace")

    def post(self, kind: str, value: object) -> None:
        # A test may have closed our descriptor, and its number may be a file of the test's now.
        if self._file_identity() != self._file:
            raise OSError("the keeper's descriptor was closed")
        os.write(self.descriptor, b"\n" + json.dumps([kind, value]).encode())

    def notes(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        size = os.fstat(self.descriptor).st_size
        for line in os.pread(self.descriptor, size, _SLOT).splitlines():
            with suppress(ValueError):  # a writer was killed in mid-line
                kind, value = json.loads(line)
                found.setdefault(kind, []).append(value)
        return found


# Set in the process that a keeper has forked.
inherited: Board | None = None


def nearest() -> Board | None:
    """The board of the keeper above this process, if there is one."""
    global inherited
    if inherited is None and VARIABLE in os.environ:
        inherited = Board.open(os.environ[VARIABLE])
    return inherited if inherited and inherited.keeper in tree.ancestors() else None


def nearest_keeper() -> int | None:
    board = nearest()
    return board.keeper if board else None
