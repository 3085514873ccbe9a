"""Calls the C library. `ctypes` is loaded on first use, since a Python may be built without it."""

from functools import cache
from typing import Any

from pytest_procsafe._core.unpatched import os


@cache
def library() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def call(what: str, function: str, *arguments: int | str | bytes | None) -> int:
    """A function that sets errno. `what` names it in the error."""
    import ctypes

    converted = [
        ctypes.c_long(each) if isinstance(each, int) else each and os.fsencode(each)
        for each in arguments
    ]
    if (result := int(getattr(library(), function)(*converted))) < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return result
