"""The `positive_control` marker, and the options that run controls. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from pytest_procsafe._session import settings

MARKER = "positive_control"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("procsafe")
    group.addoption("--procsafe-controls", action="store_true", help="Run every positive control.")
    group.addoption(
        "--procsafe-gate",
        metavar="REF",
        help="Require each assertion that is new since the merge base with REF to be shown "
        "failing by a control. `all` in place of REF: every assertion.",
    )
    group.addoption(
        "--procsafe-suggest",
        action="store_true",
        help="With --procsafe-gate: search for a control for each assertion that has none.",
    )
    parser.addini(
        "procsafe_control_timeout",
        "Seconds after which one run of a control's test counts as hung (default: 60).",
        type="float",
        default=60.0,
    )
    parser.addini(
        "procsafe_gate_paths", "The directories that the gate covers (default: all).", type="args"
    )
    parser.addini(
        "procsafe_suggest_targets",
        "The functions that --procsafe-suggest may break in tests which spawn, signal, connect "
        "or write, as dotted names or globs. Without them it leaves such tests alone.",
        type="args",
    )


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


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f'{MARKER}(sabotage, fails=None, when="call", after=None): run the test once more with '
        "one thing broken on purpose, and require the assertion that `fails` names to fail.",
    )
    if not settings.seconds(config, "procsafe_control_timeout"):
        settings.refuse("procsafe_control_timeout", "more than 0 seconds", 0)
    gated = config.option.procsafe_gate is not None
    if config.option.procsafe_suggest and not gated:
        raise pytest.UsageError("--procsafe-suggest needs --procsafe-gate=REF, or =all")
    if (gated or config.option.procsafe_controls) and not config.getoption("setuponly", False):
        from pytest_procsafe._controls.gate.plugin import Gate

        config.pluginmanager.register(Gate(config), "procsafe-gate")


_NOT_RUN = pytest.StashKey[int]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Generator[None]:
    """Last of all, so that controls follow the tests that were selected, and come after them."""
    yield
    gate: Any = config.pluginmanager.get_plugin("procsafe-gate")
    if gate or any(MARKER in item.keywords for item in items):
        from pytest_procsafe._controls.items import ControlRun

        run = ControlRun(session, gate.in_order(items) if gate else items)
        wanted = gate.choose(run) if gate else []
        items += run.make_items(wanted)
        config.pluginmanager.register(run, "procsafe-controls")
        config.stash[_NOT_RUN] = 0 if gate else len(run.controls)
        getattr(config, "workeroutput", {})["procsafe_controls"] = config.stash[_NOT_RUN]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if count := getattr(node, "workeroutput", {}).get("procsafe_controls"):
        node.config.stash[_NOT_RUN] = count


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if count := config.stash.get(_NOT_RUN, 0):
        controls = "1 positive control was" if count == 1 else f"{count} positive controls were"
        terminalreporter.write_line(f"procsafe: {controls} not run (--procsafe-controls)")
