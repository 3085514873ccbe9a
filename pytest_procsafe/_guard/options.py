"""The guard's options, and the switch: only `-p procsafe` loads the rest of it."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from pytest_procsafe._core import unpatched  # noqa: F401 (its copies must be taken before any test runs)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("procsafe").addoption(
        "--procsafe-leaks",
        choices=("fail", "warn"),
        help="With -p procsafe: whether a leaked process fails its test (default: fail).",
    )
    parser.addini("procsafe_leaks", "What a leak does: fail (default) or warn.", default="fail")
    parser.addini(
        "procsafe_grace",
        "Seconds that a process may outlast its owner (default: 0.5).",
        type="float",
        default=0.5,
    )
    parser.addini(
        "procsafe_stop",
        "When a leak is stopped: at the end of the run (default) or of the test.",
        default="run",
    )
    parser.addini(
        "procsafe_backend",
        "How orphans are found: auto (default), keeper or portable.",
        default="auto",
    )
    parser.addini(
        "procsafe_known_leaks",
        "Test ids and fixture names whose leaks are listed, but fail nothing.",
        type="linelist",
    )
    parser.addini(
        "procsafe_may_outlive",
        "Globs for the command lines of processes that are meant to outlive the run.",
        type="linelist",
    )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """Outermost, so that we fork before output is captured and before any conftest.py runs."""
    asked_for = "procsafe" in early_config.known_args_namespace.plugins
    if asked_for and not early_config.pluginmanager.is_blocked("procsafe"):
        from pytest_procsafe._guard import startup as guard_setup

        guard_setup.switch_on(early_config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "leaves_processes(reason): this test is known to leak. Its processes are listed, "
        "fail nothing, and are stopped when the run ends.",
    )
