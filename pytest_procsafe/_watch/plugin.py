"""The `watch_files` fixture."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from typing import TYPE_CHECKING

import pytest

from pytest_procsafe._files import require_posix
from pytest_procsafe._session.run_state import RUN

if TYPE_CHECKING:
    from pytest_procsafe._watch.watch import Watch


@pytest.fixture(scope="session")
def watch_files(pytestconfig: pytest.Config) -> Callable[..., Watch]:
    """watch_files(*roots, budget=200_000): see what is written under the roots from now on.

    The result has `.changes()` and `.assert_unchanged(ignore=globs)`.
    """
    from pytest_procsafe._files import names, root
    from pytest_procsafe._watch.watch import Watch

    def start(*roots: str | PathLike[str], budget: int = 200_000) -> Watch:
        __tracebackhide__ = True
        require_posix("watch_files")
        named = pytestconfig.stash[RUN].settings.artifacts
        evidence = names.evidence_home(named, str(pytestconfig.rootpath))
        ours = {root.location(): names.OURS_IN_ROOT, evidence: names.OURS_IN_EVIDENCE}
        return Watch(roots, budget, ours)

    return start
