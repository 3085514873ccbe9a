"""The first and the last moment of the interpreter's exit at which our code can run."""

import atexit
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

_register = atexit.register  # before it is watched, or its arguments would be kept


def as_exit_begins(call: Callable[[], object]) -> None:
    """Before Python waits for any thread. The last to be given is called first."""
    vars(threading)["_register_atexit"](_only_here(call))


def after_exit_handlers(call: Callable[[], object]) -> None:
    """Even after those that are older than we are: `atexit` lets go of none until all have run."""
    _register(id, _WhenDropped(_only_here(call)))


def finalize(things: list[object], seconds: float) -> None:
    """Have each one's `__del__` called now, and not again when the interpreter drops it."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"procsafe: this has taken more than {seconds:g} s")

    with suppress(ImportError):
        import ctypes

        for thing in things:
            before = signal.signal(signal.SIGALRM, give_up)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(thing))
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)


class _WhenDropped:
    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call

    def __del__(self) -> None:
        self._call()


def _only_here(call: Callable[[], object]) -> Callable[[], object]:
    """And not in a fork."""
    getpid, pid = os.getpid, os.getpid()
    return lambda: getpid() == pid and call()
