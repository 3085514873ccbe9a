"""The helper processes that multiprocessing, and its copies such as loky, keep until exit."""

import re

from pytest_procsafe._system import table

_HELPER = r"from [\w.]+\.(resource_tracker|semaphore_tracker|forkserver) import main\b"


def is_helper(child: int) -> bool:
    """Only for our own children: a fork server's look the same."""
    argv = table.argv(child)
    if "-c" not in argv[:-1]:
        return False
    return re.search(_HELPER, argv[argv.index("-c") + 1]) is not None
