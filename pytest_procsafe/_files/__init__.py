"""Directories that record their owner: making them, judging them and removing them."""

import sys

from pytest_procsafe._core.verdict import require


def require_posix(feature: str) -> None:
    __tracebackhide__ = True
    require(sys.platform != "win32", f"{feature} does not work on Windows")
