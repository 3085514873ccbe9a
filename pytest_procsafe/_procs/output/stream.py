"""Holds what a child prints, in bounded memory."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from pytest_procsafe._core.unpatched import os, thread
from pytest_procsafe._procs.output.search import Search

KEPT_BYTES = 8 * 2**20  # of the beginning, and as much again of the end
_CHUNK = 2**16
_LARGEST_PIPE = 2**20


class Follower(Protocol):
    """Is given the output as it comes, in whichever thread reads it."""

    def take(self, data: bytes) -> None: ...

    def end(self) -> None:
        """No more will come, unless the child is started again."""


class Output:
    """One stream of a child, across its restarts. A position in it counts all bytes so far."""

    def __init__(self) -> None:
        self.size = 0
        self.descriptor: int | None = None  # while more may come
        self._attached: int | None = None
        self._is_terminal = False
        self.followers: list[Follower] = []
        self._head = bytearray()
        self._tail = bytearray()
        self._lock = thread.allocate_lock()
        self._pid = os.getpid()

    def attach(self, descriptor: int, is_terminal: bool = False) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = self._attached = descriptor
        self._is_terminal = is_terminal

    def detach(self) -> None:
        self.drain()
        with self._lock:
            self._end()
            if self._attached is not None:
                os.close(self._attached)
                self._attached = None

    def _end(self) -> None:
        if self.descriptor is not None:
            self.descriptor = None
            for follower in self.followers:
                follower.end()

    def drain(self) -> None:
        """Take what is waiting, but no more than a pipe can hold: the writer may never pause."""
        if os.getpid() != self._pid:  # a fork would take it away from its parent
            self._lock, self.descriptor = thread.allocate_lock(), None
        with self._lock:
            chunks, size, is_over = [], 0, False
            while self.descriptor is not None and size < _LARGEST_PIPE and not is_over:
                try:
                    chunks.append(os.read(self.descriptor, _CHUNK))
                except BlockingIOError:
                    break
                except OSError as error:  # a terminal ends so, or a test has closed the descriptor
                    if error.errno not in (errno.EIO, errno.EBADF):
                        raise
                    chunks.append(b"")
                size += len(chunks[-1])
                is_over = not chunks[-1]
            if size:
                self._add(b"".join(chunks))
            if is_over:
                self._end()

    def _add(self, data: bytes) -> None:
        if self._is_terminal:
            data = data.replace(b"\r\n", b"\n")
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-KEPT_BYTES]
        self.size += len(data)
        for follower in self.followers:
            follower.take(data)

    def position(self) -> int:
        """Of the end of all that has been printed until now."""
        self.drain()
        return self.size

    @property
    def _dropped(self) -> int:
        return self.size - len(self._head) - len(self._tail)

    def _kept_from(self, position: int) -> list[bytes]:
        """One piece, or the two around what was dropped."""
        head = bytes(self._head[position:])
        tail = bytes(self._tail[max(position - self.size + len(self._tail), 0) :])
        is_whole = len(head) + len(tail) == self.size - position
        return [head + tail] if is_whole else [head, tail]

    @contextmanager
    def searched_by(self, search: Search) -> Iterator[None]:
        """What is kept, then the rest as it passes: a flood may push it out before anyone looks."""
        self.drain()
        with self._lock:
            start = search.position
            head, *tail = self._kept_from(max(start - 1, 0))
            if start and head:
                search.follows(head[0])
            search.take(head[1:] if start else head)
            if tail:
                search.skip_to(self.size - len(tail[0]))
                search.take(tail[0])
            if self.descriptor is None:
                search.end()
            self.followers.append(search)
        try:
            yield
        finally:
            with self._lock:
                self.followers.remove(search)

    def text(self) -> str:
        self.drain()
        with self._lock:
            gap = f"\n[procsafe left out {self._dropped:,} bytes here]\n".encode()
            return gap.join(self._kept_from(0)).decode(errors="replace")

    def keep_only_last(self, most_bytes: int) -> None:
        if self.size > most_bytes:
            self._head, self._tail = bytearray(), bytearray(self.last(most_bytes)[0])

    def last(self, most_bytes: int) -> tuple[bytes, int]:
        """The last bytes, and the position at which they end."""
        self.drain()
        with self._lock:
            return self._kept_from(max(self.size - most_bytes, 0))[-1], self.size
