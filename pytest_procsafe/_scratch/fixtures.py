"""The `scratch` and `artifacts` fixtures."""

from __future__ import annotations

from pathlib import Path

import pytest

from pytest_procsafe._scratch.plugin import EVIDENCE
from pytest_procsafe._session.run_state import RUN, Role


@pytest.fixture
def scratch(request: pytest.FixtureRequest) -> Path:
    """An empty private directory, with a path short enough for a Unix socket.

    It is removed after the test. If the test did not pass, its files are kept as evidence.
    """
    __tracebackhide__ = True
    if request.config.stash[RUN].role is Role.TRIAL:
        return _throwaway(request)
    return Path(request.config.stash[EVIDENCE].files_of(request.node.nodeid).scratch())


@pytest.fixture
def artifacts(request: pytest.FixtureRequest) -> Path:
    """An empty private directory whose files outlast the run, under `procsafe_artifacts`."""
    __tracebackhide__ = True
    if request.config.stash[RUN].role is Role.TRIAL:
        return _throwaway(request)
    return Path(request.config.stash[EVIDENCE].files_of(request.node.nodeid).artifacts())


def _throwaway(request: pytest.FixtureRequest) -> Path:
    """For a control's trial, which fails on purpose and leaves no evidence."""
    from pytest_procsafe._scratch.directory import ScratchDirectory

    directory = ScratchDirectory(request.node.nodeid)
    request.addfinalizer(directory.remove)
    return Path(directory.path)
