"""Reads what children print, in bounded memory, so that none of them ever blocks on a pipe."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import tree
from pytest_procsafe._tracking import spawns

KEPT_BYTES = 8 * 2**20  # of the beginning, and as much again of the end
_CHUNK = 2**16
_LARGEST_PIPE = 2**20
_TAIL_LINES = 20
_LONGEST_COMMAND = 300
_TRANSCRIPT_BYTES = 2**18


class Output:
    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.ended = False
        self.size = 0
        self.changed = threading.Event()
        self.awaited: re.Pattern[str] | None = None  # until it has matched
        self._recent = b""
        self._head = bytearray()
        self._tail = bytearray()
        self._lock = threading.Lock()
        self._follower: tuple[threading.Thread, int] | None = None

    def drain(self) -> None:
        """Take what is waiting, but no more than a pipe can hold: the writer may never pause."""
        with self._lock:
            enough = self.size + _LARGEST_PIPE
            while not self.ended and self.size < enough:
                try:
                    chunk = os.read(self.reader, _CHUNK)
                except BlockingIOError:
                    break
                self.ended = not chunk
                self.size += len(chunk)
                room = KEPT_BYTES - len(self._head)
                self._head += chunk[:room]
                self._tail += chunk[room:]
                del self._tail[:-KEPT_BYTES]
                if self.awaited:
                    self._search(self.awaited, chunk)

    def _search(self, awaited: re.Pattern[str], chunk: bytes) -> None:
        """As it passes: a flood may push it out of what is kept before anyone looks."""
        if len(self._recent) > _CHUNK:  # a match may span this much, in whole lines
            self._recent = self._recent[-_CHUNK:].partition(b"\n")[2] or self._recent[-_CHUNK:]
        self._recent += chunk
        if awaited.search(self._recent.decode(errors="replace")):
            self.awaited, self._recent = None, b""

    def follow(self) -> None:
        """Keep draining, in a thread, until `close`."""
        dismissed, dismiss = os.pipe()

        def work() -> None:
            while not self.ended and dismissed not in tree.readable([self.reader, dismissed], None):
                self.drain()
                self.changed.set()
            os.close(dismissed)

        thread = threading.Thread(target=work, name=spawns.THREAD_NAME, daemon=True)
        self._follower = thread, dismiss
        thread.start()

    def close(self) -> None:
        if self._follower:
            thread, dismiss = self._follower
            # A fork may hold this end too, so closing it would not be enough.
            with suppress(BrokenPipeError):
                os.write(dismiss, b"x")
            thread.join()
            os.close(dismiss)
        self.drain()
        with self._lock:
            self.ended = True
            os.close(self.reader)

    def text(self) -> str:
        self.drain()
        with self._lock:
            dropped = self.size - len(self._head) - len(self._tail)
            gap = f"\n[procsafe left out {dropped:,} bytes here]\n".encode() if dropped else b""
            return (self._head + gap + self._tail).decode(errors="replace")

    def last_lines(self, most_bytes: int) -> str:
        """Whole lines only, for half a secret would not be recognised."""
        self.drain()
        with self._lock:
            most_bytes = min(most_bytes, KEPT_BYTES)
            data = (self._head[-most_bytes:] + self._tail[-most_bytes:])[-most_bytes:]
            cut = self.size > most_bytes
        return (data.partition(b"\n")[2] if cut else data).decode(errors="replace")


class Transcript:
    """A child's output, as we may show and keep it."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str] | None, pid: int, *outputs: Output
    ) -> None:
        self._argv = argv
        self._env = env
        self._pid = pid
        self._outputs = outputs

    def command(self) -> str:
        return redact.command_line(self._argv, self._env)[:_LONGEST_COMMAND]

    def file_name(self) -> str:
        program = redact.command_line([os.path.basename(self._argv[0])], self._env)
        return re.sub(r"[^\w.-]", "_", program, flags=re.ASCII)[:40] + f"-{self._pid}.log"

    def _safe(self, text: str) -> str:
        text = redact.redact(text, redact.secrets_of(self._argv, self._env))
        return redact.escape(text.replace("\r\n", "\n"), keep="\n\t")

    def text(self) -> str:
        parts = (self._safe(output.last_lines(_TRANSCRIPT_BYTES)) for output in self._outputs)
        cut = any(output.size > _TRANSCRIPT_BYTES for output in self._outputs)
        return f"$ {self.command()}\n" + "[earlier output is left out]\n" * cut + "".join(parts)

    def tail(self) -> str:
        """To end a message with."""
        lines = [
            f"  | {line[:300]}"
            for output in self._outputs
            for line in self._safe(output.last_lines(_CHUNK)).splitlines()[-_TAIL_LINES:]
        ]
        if lines:
            return "\n".join(["Its output ended with:", *lines])
        size = sum(output.size for output in self._outputs)
        return (
            f"Its output, {size:,} bytes, ended in a very long line."
            if size
            else "It printed nothing."
        )
