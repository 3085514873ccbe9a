"""Shows that long work is going on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from pytest_procsafe._core.unpatched import time

_REDRAW_SECONDS = 0.5
_LOG_SECONDS = 10.0


@contextmanager
def progress(state: Callable[[], str], stream: TextIO, in_place: bool) -> Iterator[None]:
    """Write `state()` and the time so far: on one line that is wiped at the end, or as a log."""
    began, done = time.monotonic(), threading.Event()

    # In a thread, since a single step of the work may take minutes.
    def show() -> None:
        while not done.wait(_REDRAW_SECONDS if in_place else _LOG_SECONDS):
            line = f"{state()}, {time.monotonic() - began:.0f} s"
            print(f"\r{line}" if in_place else f"{line}\n", end="", file=stream, flush=True)
        if in_place:
            print("\r\x1b[K", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
