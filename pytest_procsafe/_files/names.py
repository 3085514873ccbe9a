"""The names that we give to our directories, and the patterns that match them."""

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
