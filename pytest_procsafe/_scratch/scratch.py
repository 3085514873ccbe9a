"""`owned_scratch`, which can be imported on any system."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._files import require_posix

if TYPE_CHECKING:
    from pathlib import Path


@contextmanager
def owned_scratch(*, user: str | int | None = None) -> Iterator[Path]:
    """An empty private directory, removed when the block ends, or by the reaper if we die.

    Root can give it to `user`, a name or a uid, for a child that runs as that user.
    """
    __tracebackhide__ = True
    require_posix("owned_scratch")
    from pathlib import Path  # not a global, which an import under pyfakefs would leave fake

    from pytest_procsafe._scratch.directory import ScratchDirectory

    # pytest adds the phase, as in "test_a.py::test_x (setup)".
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    directory = ScratchDirectory(test or None, user)
    try:
        yield Path(directory.path)
    finally:
        if complaint := directory.remove():
            print("procsafe:", escape(complaint), file=sys.stderr)
