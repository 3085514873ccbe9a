"""The `procs` fixture."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_procsafe._session import settings

if TYPE_CHECKING:
    from pytest_procsafe._procs.procs import Procs


@pytest.fixture
def procs(pytestconfig: pytest.Config) -> Iterator[Procs]:
    """Starts, checks and stops processes. All that it starts is stopped after the test."""
    __tracebackhide__ = True
    from pytest_procsafe._procs.procs import Procs

    with Procs(settings.seconds(pytestconfig, "procsafe_grace")) as opened:
        yield opened


def pytest_runtest_logstart() -> None:
    if output := sys.modules.get("pytest_procsafe._procs.output"):
        output.finished.clear()  # an earlier test's children are no evidence for this one
