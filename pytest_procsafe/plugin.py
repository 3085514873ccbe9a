"""The plugin: our options, markers and fixtures, and the way into each feature.

PYTEST_DONT_REWRITE
"""

from collections.abc import Generator

import pytest

from pytest_procsafe._controls import plugin as controls
from pytest_procsafe._procs.plugin import procs
from pytest_procsafe._scratch import plugin as evidence
from pytest_procsafe._scratch.fixtures import artifacts, scratch
from pytest_procsafe._session import hookspecs, settings
from pytest_procsafe._session import plugin as session
from pytest_procsafe._session.run_state import RUN
from pytest_procsafe._watch.plugin import watch_files

__all__ = ["artifacts", "procs", "scratch", "watch_files"]

_MARKERS = [
    "leaves_processes(reason): this test is known to leak. Its processes are listed, "
    "fail nothing, and are stopped when the run ends.",
    'positive_control(sabotage, fails=None, when="call", after=None): run the test once more with '
    "one thing broken on purpose, and require the assertion that `fails` names to fail.",
]


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.declare(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """Outermost, so that the guard forks before output is captured and any conftest.py runs."""
    options = early_config.known_args_namespace
    started = session.start(early_config, options)
    if "procsafe" in options.plugins and not early_config.pluginmanager.is_blocked("procsafe"):
        from pytest_procsafe._guard import startup

        startup.switch_on(early_config.stash[RUN])
    try:
        yield
    except (Exception, SystemExit) as error:
        # pytest wraps an error that comes from importing a conftest.py.
        if not started.gives_up_on(error.__cause__ or error):
            raise


def pytest_configure(config: pytest.Config) -> None:
    session.start(config, config.option)  # it is not yet, if a conftest.py has loaded us
    for line in _MARKERS:
        config.addinivalue_line("markers", line)
    evidence.configure(config)
    controls.configure(config)


def pytest_plugin_registered(plugin: object, manager: pytest.PytestPluginManager) -> None:
    for hook in manager.hook.pytest_procsafe_redact.get_hookimpls():
        if hook.plugin is plugin:
            from pytest_procsafe._keeper import secrets

            secrets.add_filter(hook.function)
