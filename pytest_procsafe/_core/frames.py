"""Tells the user's code from the code around it."""

from functools import cache

from pytest_procsafe._core.unpatched import os

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_TEST_RUNNERS = {"_pytest", "pytest", "pluggy", "xdist", "execnet", "pytest_procsafe"}
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def _is_installed(file: str) -> bool:
    return any(directory in file for directory in _INSTALLED)


@cache
def runs_the_tests(file: str, module: str) -> bool:
    """Whether it is Python's own code, pytest's or ours."""
    return (
        module.partition(".")[0] in _TEST_RUNNERS
        or file.startswith("<")
        or (file.startswith(STANDARD_LIBRARY) and not _is_installed(file))
    )


@cache
def is_the_projects(file: str, module: str) -> bool:
    """Whether it is neither that, nor any other installed library."""
    return not (runs_the_tests(file, module) or _is_installed(file))
