"""Looks for a regular expression in output that comes piece by piece."""

import codecs
import re

from pytest_procsafe._core.unpatched import thread

LONGEST_MATCH = 2**16


class Search:
    """Finds the first match after a position, and wakes the thread that waits for it."""

    def __init__(self, regex: re.Pattern[str], position: int) -> None:
        self.regex = regex
        self.position = position  # where the window begins; once there is a match, where that ends
        self.match: re.Match[str] | None = None
        self.missed = 0  # bytes that were dropped before we could look
        self.is_over = False
        # Otherwise CRLF is read as LF, for `$` does not match before a CR, and `.` takes it.
        self._asks_for_cr = "\r" in regex.pattern or r"\r" in re.findall(r"\\.", regex.pattern)
        self._window = b""
        self._before = ""  # the character before the window, so that `^` and `\b` stay true
        self._pending = thread.allocate_lock()  # gevent would make an Event one of its own
        self._pending.acquire()

    def follows(self, byte: int) -> None:
        self._before = chr(byte)

    def skip_to(self, position: int) -> None:
        if not self.is_over:
            self.missed = position - self.position - len(self._window)
            self.position, self._window, self._before = position, b"", "\0"

    def take(self, data: bytes) -> None:
        if self.is_over:
            return
        self._window += data
        lines = self._window
        if not self._asks_for_cr and b"\r" in lines:  # far quicker than a replace that finds none
            lines = lines.replace(b"\r\n", b"\n")
        # Escaped, so that each byte can be counted again. Half a character waits for its rest.
        text = self._before + codecs.utf_8_decode(lines, "surrogateescape", False)[0]
        if match := self.regex.search(text, len(self._before)):
            self.position += self._length_of(text[len(self._before) : match.end()])
            self.match = match
            self.end()
        elif (excess := len(self._window) - LONGEST_MATCH) > 0:
            self.follows(self._window[excess - 1])
            self.position += excess
            self._window = self._window[excess:]

    def _length_of(self, passed: str) -> int:
        """In the window, whose lines may each have a CR more."""
        rest = self._window.split(b"\n", passed.count("\n"))[-1]
        last_line = passed.rpartition("\n")[2].encode(errors="surrogateescape")
        return len(self._window) - len(rest) + len(last_line)

    def end(self) -> None:
        if not self.is_over:
            self.is_over = True
            self._pending.release()

    def wait(self, seconds: float) -> None:
        """Until it has matched, or the output has ended."""
        if self._pending.acquire(timeout=min(max(seconds, 0), 2**30)):
            self._pending.release()
