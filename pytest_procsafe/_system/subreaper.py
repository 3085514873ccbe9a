"""The calls into Linux's C library that a keeper needs."""

import sys

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import libc, linux, table

_SET_NAME = 15
_SET_CHILD_SUBREAPER = 36
_GET_CHILD_SUBREAPER = 37
_CLOSE_ON_EXEC = 1


def _prctl(option: int, argument: int) -> None:
    libc.call("prctl", "prctl", option, argument, 0, 0, 0)


def _is_one() -> bool:
    import ctypes

    answer = ctypes.c_int()
    _prctl(_GET_CHILD_SUBREAPER, ctypes.addressof(answer))
    return bool(answer.value)


def adopts_orphans() -> bool:
    """Whether this process does."""
    return os.getpid() == 1 or (not unavailable() and _is_one())


def become_one(is_one: bool = True) -> None:
    _prctl(_SET_CHILD_SUBREAPER, is_one)


def rename(name: str, command_line: str) -> None:
    """As `ps`, `pkill` and `killall` see this process."""
    import ctypes

    buffer = ctypes.create_string_buffer(name.encode())
    _prctl(_SET_NAME, ctypes.addressof(buffer))
    if place := linux.own_arguments():
        text = command_line.encode()[: len(place) - 1].ljust(len(place), b"\0")
        ctypes.memmove(place.start, text, len(place))


def file_in_memory() -> int:
    """A descriptor. Not every build of Python has `os.memfd_create`."""
    return libc.call("making a file in memory", "memfd_create", "procsafe", _CLOSE_ON_EXEC)


def unavailable() -> str | None:
    """Why there can be no keeper here, if there cannot."""
    if sys.platform != "linux":
        return "only Linux has subreapers"
    try:
        _prctl(_SET_CHILD_SUBREAPER, _is_one())  # changes nothing, but meets any refusal
    except (ImportError, OSError) as error:
        return f"prctl was refused ({error})"
    return table.unusable()
