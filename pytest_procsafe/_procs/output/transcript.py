"""A child's output as we may show and keep it: redacted, and in whole lines.

Half a line might hold half a secret, which nothing would recognise.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._procs.output.stream import Output
from pytest_procsafe._system.will import Will

_LONGEST_COMMAND = 300
_SHORTEST_PART = 5
_TAIL_LINES = 20
_SHOWN_BYTES = 2**16
_EVIDENCE_BYTES = 2**18
_LEFT_OUT = "[earlier output is left out]\n"


def _safe(data: bytes) -> str:
    # A secret of several lines may be cut between two of them.
    parts = (line for each in [*redact.kept_secrets] if "\n" in each for line in each.splitlines())
    secrets = redact.secrets_of() | {each for each in parts if len(each.strip()) >= _SHORTEST_PART}
    text = redact.redact(data.decode(errors="replace").replace("\r\n", "\n"), secrets)
    return redact.escape(text, keep="\n\t")


def _without_first_line(data: bytes) -> bytes:
    return data.partition(b"\n")[2]


def _last_lines(output: Output, most_bytes: int) -> bytes:
    data, end = output.last(most_bytes)
    return _without_first_line(data) if len(data) < end else data


class Label(NamedTuple):
    """What a child is called. Each use redacts it anew, for a secret may be declared late."""

    argv: Sequence[str]
    given_name: str | None = None

    def name(self) -> str:
        return redact.command_line([self.given_name or os.path.basename(self.argv[0])])

    def command(self) -> str:
        return redact.command_line(self.argv)[:_LONGEST_COMMAND]

    def __str__(self) -> str:
        return self.name() if self.given_name else self.command()


class Log(NamedTuple):
    """The end of a child's output, as a file of evidence."""

    label: Label
    pid: int
    streams: Sequence[bytes]
    is_cut: bool

    def file_name(self) -> str:
        name = re.sub(r"[^\w.-]", "_", self.label.name(), flags=re.ASCII)
        return f"{name[:40]}-{self.pid}.log"

    def text(self) -> str:
        return f"$ {self.label.command()}\n" + _LEFT_OUT * self.is_cut + _joined(self.streams)


def _joined(streams: Sequence[bytes]) -> str:
    return "".join(_safe(each).removesuffix("\n") + "\n" for each in streams if each)


class Transcript:
    """The outputs of one child or command: stdout and stderr as one, or apart."""

    def __init__(self, label: Label, streams: int, echo_to: int | None, will: Will | None) -> None:
        self.label = label
        self.pid = 0  # of its first start
        self.outputs = [Output() for _ in range(streams)]
        self._shown = [0] * streams
        self._spares: list[_SpareCopy] = []
        for output in self.outputs:
            if echo_to is not None:
                output.followers.append(_Echo(label, echo_to))
            if will:
                self._spares.append(_SpareCopy(self, will))
                output.followers.append(self._spares[-1])

    def close(self) -> None:
        for spare in self._spares:
            spare.discard()

    def size(self) -> int:
        return sum(output.position() for output in self.outputs)

    def log(self) -> Log:
        streams = [_last_lines(output, _EVIDENCE_BYTES) for output in self.outputs]
        is_cut = any(output.size > _EVIDENCE_BYTES for output in self.outputs)
        return Log(self.label, self.pid, streams, is_cut)

    def shorten(self) -> None:
        """To what a report or the evidence may want, once no more can come."""
        for output in self.outputs:
            output.keep_only_last(_EVIDENCE_BYTES)

    def pass_over(self) -> None:
        """What it has printed so far is not news."""
        self._shown = [output.position() for output in self.outputs]

    def news(self) -> str:
        """What it has printed since the last call, or since `pass_over`."""
        streams, is_cut = [], False
        for index, output in enumerate(self.outputs):
            data, end = output.last(_SHOWN_BYTES)
            fresh, self._shown[index] = end - self._shown[index], end
            if not fresh:
                continue
            start = data.rfind(b"\n", 0, max(len(data) - fresh, 0)) + 1
            begins_in_a_line = not start and len(data) < end
            streams.append(_without_first_line(data) if begins_in_a_line else data[start:])
            is_cut |= begins_in_a_line
        return _LEFT_OUT * is_cut + _joined(streams)

    def tail(self) -> str:
        """To end a message with."""
        lines = []
        for output in self.outputs:
            text = _safe(_last_lines(output, _SHOWN_BYTES))
            lines += [f"  | {line[:300]}" for line in text.splitlines()[-_TAIL_LINES:]]
        if lines:
            return "\n".join(["Its output ended with:", *lines])
        if size := self.size():
            return f"Its output, {size:,} bytes, ended in a very long line."
        return "It printed nothing."


class _Echo:
    """For `-s`: writes each line as it comes, under the child's name."""

    def __init__(self, label: Label, descriptor: int) -> None:
        self._label = label
        self._descriptor = descriptor
        self._unfinished = b""
        self._is_too_long = False
        self._context = b""  # written already, and may begin a secret that goes on: a private key

    def take(self, data: bytes) -> None:
        if self._is_too_long:
            self._is_too_long, data = b"\n" not in data, _without_first_line(data)
        lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        self._write(lines + newline)
        if len(self._unfinished) > _SHOWN_BYTES:
            self._unfinished, self._is_too_long = b"", True
            self._write(b"[a very long line is left out]")

    def end(self) -> None:
        self._write(self._unfinished)
        self._unfinished, self._is_too_long = b"", False

    def _write(self, data: bytes) -> None:
        if not data:
            return
        # Neither a closed stdout nor an error in the user's redaction hook may stop the reading.
        with suppress(Exception):
            name, lines = self._label.name(), self._safe_in_context(data).splitlines()
            text = "".join(f"{name} | {line}\n" for line in lines)
            unwritten = text.encode(errors="backslashreplace")
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]

    def _safe_in_context(self, data: bytes) -> str:
        whole = self._context + data
        written, text = _safe(self._context), _safe(whole)
        last_line = data[data.rfind(b"\n", 0, -1) + 1 :]
        self._context = last_line if text.endswith(_safe(last_line)) else whole[-_SHOWN_BYTES:]
        # A secret that has only grown adds nothing.
        same = sum(1 for _ in takewhile(bool, map(str.__eq__, written, text)))
        return text[same:]


class _SpareCopy:
    """Keeps the end of one stream in the will, where it outlasts this process."""

    def __init__(self, transcript: Transcript, will: Will) -> None:
        self._transcript = transcript
        self._will = will
        self._last = b""
        self._is_cut = False

    def take(self, data: bytes) -> None:
        self._is_cut |= len(self._last) + len(data) > _SHOWN_BYTES
        self._last = (self._last + data[-_SHOWN_BYTES:])[-_SHOWN_BYTES:]
        lines = _without_first_line(self._last) if self._is_cut else self._last
        label, pid = self._transcript.label, self._transcript.pid
        self._will.put(self, Log(label, pid, [lines], self._is_cut))

    def end(self) -> None:
        """The last words of a child that has ended are still evidence."""

    def discard(self) -> None:
        self._will.revoke(self)
