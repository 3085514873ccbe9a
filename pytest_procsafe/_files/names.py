"""The names that we give to our directories."""

import re

from pytest_procsafe._core.unpatched import os, time

HALF_MADE = ".procsafe-new-"
HALF_REMOVED = ".procsafe-old-"

_RANDOM = "[0-9a-f]{8}"
_RESERVED = rf"\.procsafe-(?:new|old)-{_RANDOM}"
_RUN = rf"\d{{8}}-\d{{6}}-{_RANDOM}"

RESERVED_NAME = re.compile(_RESERVED)
RUN_NAME = re.compile(_RUN)
OURS_IN_ROOT = re.compile(f"{_RANDOM}|{_RESERVED}")
OURS_IN_EVIDENCE = re.compile(f"{_RUN}|{_RESERVED}")


def random_name() -> str:
    # Not from `random`, which suites seed.
    return os.urandom(4).hex()


def run_name() -> str:
    return time.strftime("%Y%m%d-%H%M%S-") + random_name()
