"""Runs a command on a pseudo-terminal, and types at it."""

import os
import select
import subprocess
import sys
import time
from contextlib import contextmanager

_LOG_IN = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, screen, process):
        self._screen = screen
        self._unread = ""
        self.process = process

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def expect(self, text):
        """Returns what came before it."""
        deadline = time.monotonic() + 60
        while text not in self._unread:
            ready = select.select([self._screen], [], [], max(deadline - time.monotonic(), 0))[0]
            assert ready, f"no {text!r} in {self._unread!r}"
            self._unread += os.read(self._screen, 4096).decode(errors="replace")
        before, _, self._unread = self._unread.partition(text)
        return before


@contextmanager
def on_terminal(suite, argv):
    screen, device = os.openpty()
    env = suite.env | {"TERM": "dumb", "PS1": "prompt> ", "HISTFILE": os.devnull}
    process = subprocess.Popen(
        [sys.executable, "-ISc", _LOG_IN, *argv], stdin=device, cwd=suite.path, env=env
    )
    try:
        yield Terminal(screen, process)
    finally:
        os.close(screen)
        os.close(device)
        process.kill()
        process.wait()
