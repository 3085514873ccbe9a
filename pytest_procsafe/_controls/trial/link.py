"""Objects to and from the fork server. By pipes, since gevent and eventlet patch sockets."""

from __future__ import annotations

import pickle
from typing import Any

from pytest_procsafe._core.unpatched import os, select

_HEADER = 8


class Link:
    """One process's end."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.descriptors = self.incoming, self._outgoing = incoming, outgoing
        os.set_blocking(outgoing, False)
        self._received = bytearray()

    @classmethod
    def pair(cls) -> tuple[Link, Link]:
        there, back = os.pipe(), os.pipe()
        return cls(back[0], there[1]), cls(there[0], back[1])

    def send(self, message: object) -> None:
        """It reads meanwhile, or two ends that both send much would wait for each other."""
        data = pickle.dumps(message)
        left = memoryview(len(data).to_bytes(_HEADER) + data)
        poller = select.poll()
        poller.register(self.incoming, select.POLLIN)
        poller.register(self._outgoing, select.POLLOUT)
        while left:
            for descriptor, _ in poller.poll():
                if descriptor == self.incoming:
                    self._read()
                else:
                    left = left[os.write(descriptor, left) :]

    def _read(self) -> None:
        if not (data := os.read(self.incoming, 2**16)):
            raise EOFError
        self._received += data

    @property
    def has_message(self) -> bool:
        """Whether a whole one has been read already, so that `incoming` would not tell of it."""
        return len(self._received) >= self._end_of_first()

    def _end_of_first(self) -> int:
        return _HEADER + int.from_bytes(self._received[:_HEADER])

    def receive(self) -> Any:
        while not self.has_message:
            self._read()
        end = self._end_of_first()
        message = pickle.loads(self._received[_HEADER:end])
        del self._received[:end]
        return message

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
