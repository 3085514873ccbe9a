"""The two hooks that users may implement, and three by which our features join the session."""

import pytest


@pytest.hookspec(firstresult=True)
def pytest_procsafe_may_outlive(pid: int, argv: list[str]) -> bool | None:
    """Return True for a process that is meant to outlive the run, and None for any other."""


@pytest.hookspec
def pytest_procsafe_redact(text: str) -> str | None:
    """Return `text` without your secrets. Each implementation is given the last one's result."""


@pytest.hookspec
def pytest_procsafe_report_ready(item: pytest.Item, report: pytest.TestReport) -> None:
    """Not public. A report is about to be logged. Called only after `start_grading`."""


@pytest.hookspec
def pytest_procsafe_session_over(session: pytest.Session) -> None:
    """Not public. Every fixture has been torn down: the last moment to add to the result."""


@pytest.hookspec
def pytest_procsafe_summary(terminal: pytest.TerminalReporter) -> None:
    """Not public. As `pytest_terminal_summary`, which pytest 8 leaves out under --no-summary."""
