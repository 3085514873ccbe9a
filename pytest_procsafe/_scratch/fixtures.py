"""The `scratch`, `artifacts` and `watch_files` fixtures."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_procsafe._files import require_posix
from pytest_procsafe._scratch.plugin import EVIDENCE
from pytest_procsafe._session.results import results

if TYPE_CHECKING:
    from os import PathLike

    from pytest_procsafe._watch.watch import Watch


@pytest.fixture
def scratch(request: pytest.FixtureRequest) -> Path:
    """An empty private directory, with a path short enough for a Unix socket.

    It is removed after the test. If the test did not pass, its files are kept as evidence.
    """
    __tracebackhide__ = True
    if results(request.config).silent:
        return _throwaway(request)
    return Path(request.config.stash[EVIDENCE].attempt_at(request.node.nodeid).scratch())


@pytest.fixture
def artifacts(request: pytest.FixtureRequest) -> Path:
    """An empty private directory whose files outlast the run, under `procsafe_artifacts`."""
    __tracebackhide__ = True
    if results(request.config).silent:
        return _throwaway(request)
    return Path(request.config.stash[EVIDENCE].attempt_at(request.node.nodeid).artifacts())


def _throwaway(request: pytest.FixtureRequest) -> Path:
    """For a control's trial, which fails on purpose and leaves no evidence."""
    from pytest_procsafe._scratch.scratch import owned_scratch

    stack = ExitStack()
    request.addfinalizer(stack.close)
    return stack.enter_context(owned_scratch())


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
        evidence = pytestconfig.stash[EVIDENCE].home
        ours = {root.location(): names.OURS_IN_ROOT, evidence: names.OURS_IN_EVIDENCE}
        return Watch(roots, budget, ours)

    return start
