"""Linux's prctl calls that a keeper needs."""

import sys

from pytest_procsafe._core.unpatched import os, signal
from pytest_procsafe._system import table

_SET_PDEATHSIG = 1
_SET_CHILD_SUBREAPER = 36
_GET_CHILD_SUBREAPER = 37


def _prctl(option: int, argument: int) -> None:
    import ctypes

    arguments = map(ctypes.c_ulong, (argument, 0, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(option, *arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _is_one() -> bool:
    import ctypes

    answer = ctypes.c_int()
    _prctl(_GET_CHILD_SUBREAPER, ctypes.addressof(answer))
    return bool(answer.value)


def adopts_orphans() -> bool:
    """Whether this process does."""
    return os.getpid() == 1 or (not unavailable() and _is_one())


def become_one() -> None:
    _prctl(_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_SET_PDEATHSIG, signal.SIGKILL)


def unavailable() -> str | None:
    """Why there can be no keeper here, if there cannot."""
    if sys.platform != "linux":
        return "only Linux has subreapers"
    try:
        _prctl(_SET_CHILD_SUBREAPER, _is_one())  # changes nothing, but meets any refusal
    except (ImportError, OSError) as error:
        return f"prctl was refused ({error})"
    return table.unusable()
