"""The hooks that a conftest.py or another plugin may implement."""

from __future__ import annotations

import pytest


@pytest.hookspec(firstresult=True)
def pytest_procsafe_may_outlive(pid: int, argv: list[str]) -> bool | None:
    """Return True for a process that is meant to outlive the run, and None for any other."""


@pytest.hookspec
def pytest_procsafe_redact(text: str) -> str | None:
    """Return `text` without your secrets. Each implementation is given the last one's result."""


@pytest.hookspec
def pytest_procsafe_report_ready(item: pytest.Item, report: pytest.TestReport) -> None:
    """A phase's report has its final verdict and is about to be logged. Not a public hook."""
