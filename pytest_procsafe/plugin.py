"""The plugin: our options, markers and fixtures, and the way into each feature.

PYTEST_DONT_REWRITE
"""

import argparse
from collections.abc import Generator

import pytest

from pytest_procsafe._controls import plugin as controls
from pytest_procsafe._procs.plugin import procs
from pytest_procsafe._scratch import plugin as evidence
from pytest_procsafe._scratch.plugin import artifacts, scratch
from pytest_procsafe._session import hookspecs, settings
from pytest_procsafe._session import plugin as session
from pytest_procsafe._session.run_state import RUN, void_report_early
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


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    settings.declare(parser)
    void_report_early(pluginmanager.get_plugin("pytestconfig"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """Outermost, so that the guard forks before output is captured and any conftest.py runs."""
    options = early_config.known_args_namespace
    started = session.start(early_config, options)
    _switch_guard_on(early_config, options, is_late=False)
    try:
        yield
    except (Exception, SystemExit) as error:
        # pytest wraps an error that comes from importing a conftest.py.
        if not started.gives_up_on(error.__cause__ or error):
            raise
    finally:
        started.pause()


def _switch_guard_on(config: pytest.Config, options: argparse.Namespace, is_late: bool) -> None:
    # With a space, if it came as one word: `addopts = ["-p procsafe"]`.
    is_asked_for = (
        options.procsafe_leaks
        or options.procsafe_timeout
        or "procsafe" in map(str.strip, options.plugins)
    )
    run = config.stash[RUN]
    if run.is_guarded or config.pluginmanager.is_blocked("procsafe"):
        return
    if run.settings.contain:
        from pytest_procsafe._containment import plugin as containment

        containment.switch_on(run, options, is_late)
    elif is_asked_for:
        from pytest_procsafe._guard import startup

        startup.switch_on(run, is_late)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    started = session.start(config, config.option)  # not yet, if a conftest.py has loaded us
    _switch_guard_on(config, config.option, is_late=True)
    started.configure()
    for line in _MARKERS:
        config.addinivalue_line("markers", line)
    evidence.configure(config)
    controls.configure(config)


def pytest_plugin_registered(plugin: object, manager: pytest.PytestPluginManager) -> None:
    for hook in manager.hook.pytest_procsafe_redact.get_hookimpls():
        if hook.plugin is plugin:
            from pytest_procsafe._keeper import secrets

            secrets.add_filter(hook.function)
