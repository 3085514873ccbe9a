"""Keeps reading while the test does other things, so that no child blocks on a full pipe."""

import sys
from contextlib import suppress

from pytest_procsafe._core.unpatched import os, select, thread
from pytest_procsafe._procs.output.stream import Output


class Reader:
    """Drains all the outputs of one `Procs`. Its thread runs only while there are any."""

    def __init__(self) -> None:
        self._descriptors: dict[Output, int] = {}
        self._thread: _ReadingThread | None = None
        self._lock = thread.allocate_lock()

    def follow(self, output: Output) -> None:
        with self._lock:
            if (descriptor := output.descriptor) is not None:
                self._thread = self._thread or _ReadingThread()
                self._descriptors[output] = descriptor
                self._thread.add(descriptor, output)

    def unfollow(self, output: Output) -> None:
        """Before its descriptor is closed."""
        with self._lock:
            if self._thread and output in self._descriptors:
                self._thread.remove(self._descriptors.pop(output), output)
                if not self._descriptors:
                    self._thread.finish()
                    self._thread = None


class _ReadingThread:
    """A thread of the system's, also where gevent has patched `threading`."""

    def __init__(self) -> None:
        self._outputs: dict[int, Output] = {}
        # poll() goes through every child's pipe each time that one of them wakes it.
        self._poller = select.epoll() if sys.platform == "linux" else select.poll()
        self._woken, self._wake = os.pipe()
        self._poller.register(self._woken, select.POLLIN)
        self._is_wanted = True
        self._changing = thread.allocate_lock()
        self._running = thread.allocate_lock()
        self._running.acquire()
        thread.start_new_thread(self._work, ())

    def add(self, descriptor: int, output: Output) -> None:
        with self._changing:
            self._outputs[descriptor] = output
            self._poller.register(descriptor, select.POLLIN)
        os.write(self._wake, b"x")  # a poll that has begun does not see the change

    def remove(self, descriptor: int, output: Output) -> None:
        with self._changing, suppress(OSError):  # a test may have closed it
            if self._outputs.get(descriptor) is output:
                del self._outputs[descriptor]
                self._poller.unregister(descriptor)

    def finish(self) -> None:
        self._is_wanted = False
        os.write(self._wake, b"x")
        if not sys.is_finalizing():  # from then on, no other thread runs
            with self._running:
                os.close(self._woken)
                os.close(self._wake)

    def _work(self) -> None:
        # An OSError means that the test has closed our descriptors.
        try:
            with suppress(OSError):
                while self._is_wanted:
                    for descriptor, _ in self._poller.poll():
                        self._read(descriptor)
        finally:
            self._running.release()

    def _read(self, descriptor: int) -> None:
        if descriptor == self._woken:
            os.read(descriptor, 4096)
        elif output := self._outputs.get(descriptor):
            output.drain()
            if output.descriptor is None:
                self.remove(descriptor, output)
