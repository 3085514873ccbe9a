"""pytest's hooks and fixtures, one feature a module. PYTEST_DONT_REWRITE"""

from importlib import import_module

import pytest

from pytest_procsafe._core import plain_imports

# Every run imports these, so they import the rest only when it is used.
_FEATURES = [
    "_session.results",
    "_session.grading",
    "_session.terminal",
    "_session.redaction",
    "_guard.options",
    "_scratch.plugin",
    "_scratch.fixtures",
    "_procs.plugin",
    "_controls.plugin",
]

plain_imports.install()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    """Not by `pytest_plugins`: for each name there, pytest searches every installed package."""
    for feature in _FEATURES:
        name = f"{__package__}.{feature}"
        if not pluginmanager.has_plugin(name):
            pluginmanager.register(import_module(name), name)
