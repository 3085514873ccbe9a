"""The `positive_control` marker. Every run imports this, and nothing more until it is used."""

from __future__ import annotations

import inspect
import linecache
import re
import sys
from collections.abc import Generator
from typing import Any, NamedTuple

import pytest

from pytest_procsafe._controls import CASE_PREFIX, MARKER
from pytest_procsafe._session.run_state import RUN, RunState


class _Marker:
    """pytest takes a function that is a marker's only argument for the thing to be marked."""

    def with_args(self, *args: object, **kwargs: object) -> pytest.MarkDecorator:
        return pytest.MarkGenerator.__getattr__(pytest.mark, MARKER).with_args(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: object) -> Any:
        # Without its parentheses the marker is given the test, which only that line can reveal.
        caller = sys._getframe(1)
        line = linecache.getline(caller.f_globals.get("__file__", ""), caller.f_lineno)
        if re.fullmatch(r"\s*@[\w.]+\s*(#.*)?\s*", line):
            return self.with_args()(*args)
        if args and inspect.isfunction(args[0]) and inspect.isgeneratorfunction(args[0]):
            vars(args[0])["__test__"] = False  # whatever its name, a generator is no test
        return self.with_args(*args, **kwargs)


setattr(pytest.mark, MARKER, _Marker())


def configure(config: pytest.Config) -> None:
    run = config.stash[RUN]
    names_one = any(CASE_PREFIX in argument for argument in config.args)
    is_asked_for = run.settings.controls or run.settings.gate is not None or names_one
    if is_asked_for and not config.getoption("setuponly", False):
        from pytest_procsafe._controls.gate.plugin import GatePlugin
        from pytest_procsafe._controls.gate.selection import ControlSelection

        config.pluginmanager.register(GatePlugin(run), "procsafe-gate")
        if names_one:
            config.pluginmanager.register(ControlSelection(config), "procsafe-selection")
    else:
        config.pluginmanager.register(_MarkerCheck(run), "procsafe-markers")


class _ControlsNotRun(NamedTuple):
    controls: int


class _MarkerCheck:
    """In a run that asks for no controls: reports the wrong markers, and counts the others."""

    def __init__(self, run: RunState) -> None:
        self._run = run

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        yield
        if any(MARKER in item.keywords for item in items):
            from pytest_procsafe._controls.items import ControlsPlugin

            plugin = ControlsPlugin(session, items)
            items += plugin.make_items()
            if plugin.controls:
                self._run.add(_ControlsNotRun(len(plugin.controls)))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for (count,) in self._run.notes(_ControlsNotRun)[:1]:  # each xdist worker says the same
            controls = "1 positive control was" if count == 1 else f"{count} positive controls were"
            terminalreporter.write_line(f"procsafe: {controls} not run (--procsafe-controls)")
