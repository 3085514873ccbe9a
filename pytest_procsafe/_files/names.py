"""The names that we give to our directories, and the patterns that match them."""

import sys

from pytest_procsafe._core.unpatched import os, time

HALF_MADE = ".procsafe-new-"
HALF_REMOVED = ".procsafe-old-"

_RANDOM = "[0-9a-f]{8}"
RESERVED_NAME = rf"\.procsafe-(?:new|old)-{_RANDOM}"
RUN_NAME = rf"\d{{8}}-\d{{6}}-{_RANDOM}"
OURS_IN_ROOT = f"{_RANDOM}|{RESERVED_NAME}"
OURS_IN_EVIDENCE = f"{RUN_NAME}|{RESERVED_NAME}"


def random_name() -> str:
    # Not from `random`, which suites seed.
    return os.urandom(4).hex()


def run_name() -> str:
    return time.strftime("%Y%m%d-%H%M%S-") + random_name()


def evidence_home(named: str, project: str) -> str:
    """`named`, unless a directory on the way to it is another user's: then ours is beside that."""
    if sys.platform == "win32":
        return named
    step = named
    # The project, and what is above it, has no place beside it that we could call ours.
    while not os.access(step, os.W_OK) and not f"{project}/".startswith(step.rstrip("/") + "/"):
        above = os.path.dirname(step)
        if os.access(step, os.F_OK) and os.access(above, os.W_OK):
            is_ours = os.stat(step).st_uid == os.geteuid()
            return named if is_ours else f"{step}-{os.geteuid()}{named[len(step) :]}"
        step = above
    return named
