"""Lets a suite's `pytest_procsafe_redact` hooks filter all that we write."""

from __future__ import annotations

from collections.abc import Callable

import pytest


def pytest_plugin_registered(plugin: object, manager: pytest.PytestPluginManager) -> None:
    for hook in manager.hook.pytest_procsafe_redact.get_hookimpls():
        if hook.plugin is plugin:
            _install(hook.function)


def _install(hook: Callable[..., object]) -> None:
    """For good: the run's own leaks are described after pytest has cleaned up."""
    from pytest_procsafe._keeper import secrets

    def apply(text: str) -> str:
        result = hook(text)
        return text if result is None else str(result)

    secrets.add_filter(apply)
