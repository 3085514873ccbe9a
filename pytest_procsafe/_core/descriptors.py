"""A few descriptors in reserve, so that we can go on while a test has used up all the others."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pytest_procsafe._core.unpatched import os

_RESERVE = 4

_reserved: dict[int, int] = {}  # each with the inode of its pipe


def reserve() -> None:
    with suppress(OSError):
        while len(_reserved) < _RESERVE:
            _reserved.update((each, os.fstat(each).st_ino) for each in os.pipe())


@contextmanager
def room() -> Iterator[None]:
    """Frees the reserve if it is needed, and takes it back before the test can notice."""
    try:
        for descriptor in os.pipe() if _reserved else ():
            os.close(descriptor)
    except OSError:
        _release()
    else:
        yield
        return
    try:
        yield
    finally:
        reserve()


def _release() -> None:
    while _reserved:
        descriptor, inode = _reserved.popitem()
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:  # else a test has closed it, and this is its
                os.close(descriptor)
