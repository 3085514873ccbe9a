"""The `procs` fixture."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from pytest_procsafe._session.run_state import RUN

if TYPE_CHECKING:
    from pytest_procsafe._procs.procs import Procs


@pytest.fixture
def procs(pytestconfig: pytest.Config) -> Iterator[Procs]:
    """Starts, checks and stops processes. All that it starts is stopped after the test."""
    __tracebackhide__ = True
    from pytest_procsafe._procs.procs import Procs

    with Procs(pytestconfig.stash[RUN].settings.grace) as opened:
        yield opened
