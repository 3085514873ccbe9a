"""The `procsafe` entry point. PYTEST_DONT_REWRITE

pytest refuses one module under two names. This one is only ever `procsafe`, which leaves
`pytest_procsafe` and `pytest_procsafe.plugin` free for `-p` and `pytest_plugins`.
"""

import pytest

from pytest_procsafe import plugin


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    """Not by `pytest_plugins`: for each name there, pytest searches every installed package."""
    if not pluginmanager.has_plugin(plugin.__name__):
        pluginmanager.register(plugin, plugin.__name__)
