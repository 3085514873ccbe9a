"""The `positive_control` marker, and the options that run controls. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, NamedTuple

import pytest

from pytest_procsafe._session.run_state import RUN, RunState

MARKER = "positive_control"


class _Marker:
    """pytest takes a function that is a marker's only argument for the thing to be marked."""

    def with_args(self, *args: object, **kwargs: object) -> pytest.MarkDecorator:
        return pytest.MarkGenerator.__getattr__(pytest.mark, MARKER).with_args(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: object) -> Any:
        name = getattr(args[0], "__name__", "") if len(args) == 1 and not kwargs else ""
        if name.startswith(("test", "Test")):  # the marker was written without its parentheses
            return self.with_args()(*args)
        return self.with_args(*args, **kwargs)


setattr(pytest.mark, MARKER, _Marker())


def configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Controls(config.stash[RUN]), "procsafe-markers")


class _NotRun(NamedTuple):
    controls: int


class _Controls:
    """Loads the rest of this feature, for a run that has a marker or asks for it."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._gate = None
        is_asked_for = run.settings.controls or run.settings.gate is not None
        if is_asked_for and not run.config.getoption("setuponly", False):
            from pytest_procsafe._controls.gate.plugin import Gate

            self._gate = Gate(run)
            run.config.pluginmanager.register(self._gate, "procsafe-gate")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        """Last of all, so that controls follow the selected tests, and come after them."""
        yield
        gate = self._gate
        if gate or any(MARKER in item.keywords for item in items):
            from pytest_procsafe._controls.items import ControlRun

            controls = ControlRun(session, gate.in_order(items) if gate else items)
            items += controls.make_items(gate.choose(controls) if gate else [])
            session.config.pluginmanager.register(controls, "procsafe-controls")
            if controls.controls and not gate:
                self._run.add(_NotRun(len(controls.controls)))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for (count,) in self._run.notes(_NotRun)[:1]:  # each xdist worker says the same
            controls = "1 positive control was" if count == 1 else f"{count} positive controls were"
            terminalreporter.write_line(f"procsafe: {controls} not run (--procsafe-controls)")
