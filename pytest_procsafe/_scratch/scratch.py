"""`owned_scratch`, which can be imported on any system."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.verdict import sessions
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

    from pytest_procsafe._scratch.directory import ScratchDirectory, running_test

    directory = ScratchDirectory(running_test(), user)
    try:
        with _logs_as_evidence(directory.path):
            yield Path(directory.path)
    finally:
        if complaint := directory.remove():
            print("procsafe:", escape(complaint), file=sys.stderr)


def _logs_as_evidence(directory: str) -> AbstractContextManager[None]:
    """Under the name of the user's function that asked for the directory."""
    frame = sys._getframe(2)
    while frame.f_globals.get("__name__") == "contextlib" and frame.f_back:
        frame = frame.f_back
    if not sessions or str(frame.f_globals.get("__name__")).startswith("pytest_procsafe."):
        return nullcontext()
    from pytest_procsafe._scratch.plugin import EVIDENCE

    evidence = sessions[-1].config.stash.get(EVIDENCE, None)
    name = frame.f_code.co_name.strip("<>")
    return evidence.keeping_logs_of(directory, name) if evidence else nullcontext()
