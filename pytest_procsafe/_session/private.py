"""Every use of a name that pytest keeps private."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import pluggy
import pytest
from _pytest.junitxml import xml_key
from _pytest.python import path_matches_patterns
from _pytest.runner import pytest_runtest_call, runtestprotocol

_MADE_FIXTURE = r"_(?:unittest|xunit)_(\w+?)_fixture_(.+)"


def started_from_command_line() -> bool:
    """Whether the innermost pytest is the program itself, and no call of `pytest.main()`."""
    frame = sys._getframe()
    while frame.f_code.co_name != "_prepareconfig" and frame.f_back:
        frame = frame.f_back
    while frame.f_globals.get("__name__") == "_pytest.config" and frame.f_back:
        if frame.f_code.co_name in ("console_main", "_console_main"):
            return True
        frame = frame.f_back
    return False


def started_from_a_test() -> bool:
    """Whether another pytest, in this process, has called the one that is starting."""
    return bool(_calls_of(runtestprotocol))


def _calls_of(function: Callable[..., object]) -> list[FrameType]:
    """Those that are under way in this thread."""
    stack = traceback.walk_stack(sys._getframe())
    return [frame for frame, _ in stack if frame.f_code is function.__code__]


def session_of(config: pytest.Config) -> Any:
    """None before there is one. It is made before any hook is given it."""
    return config.pluginmanager.get_plugin("session")


def is_within_the_call_of(item: pytest.Item) -> bool:
    return any(frame.f_locals["item"] is item for frame in _calls_of(pytest_runtest_call))


def add_to_last_failed(config: pytest.Config, tests: list[str]) -> None:
    """After the session, when pytest has stored its own."""
    if tests and (cache := getattr(config, "cache", None)):
        key = "cache/lastfailed"
        cache.set(key, cache.get(key, {}) | dict.fromkeys(tests, True))


def error_caught_by_unittest(item: object) -> BaseException | None:
    return next((each.value for each in getattr(item, "_excinfo", None) or ()), None)


def is_subtest(report: object) -> bool:
    return hasattr(report, "context")


def stopped_for_failures(session: pytest.Session) -> bool:
    """Under --stepwise, or xdist's --maxfail. Each calls that an interruption."""
    if distributor := session.config.pluginmanager.get_plugin("dsession"):
        return bool(0 < (distributor.maxfail or 0) <= distributor.countfailures)
    return bool(session.shouldstop and session.config.getoption("stepwise", False))


def name_of(fixture: pytest.FixtureDef[Any]) -> str:
    """pytest makes fixtures of `setUpClass` and its like, under names of its own."""
    made = fixture.argname[0] == "_" and re.fullmatch(_MADE_FIXTURE, fixture.argname)
    return f"{made[2]}.{made[1]}" if made else fixture.argname


class JUnitCases:
    """The test behind each case of pytest's JUnit file. A case's name may have been changed."""

    def __init__(self, writer: Any) -> None:
        self.path: str = writer.logfile
        self._cases = writer.node_reporters_ordered
        self.ids = [""] * len(self._cases)

    @classmethod
    def of(cls, config: pytest.Config) -> JUnitCases | None:
        writer = config.stash.get(xml_key, None)
        return cls(writer) if writer else None

    def note(self, test: str) -> None:
        """Just after one of its reports has been logged."""
        self.ids += [test] * (len(self._cases) - len(self.ids))


def terminal_width(terminal: pytest.TerminalReporter) -> int:
    return terminal._tw.fullwidth


def recolour(terminal: pytest.TerminalReporter) -> None:
    """After a change to `terminal.stats`."""
    terminal._set_main_color()


def write_failure(terminal: pytest.TerminalReporter, report: Any) -> None:
    """Its text, and the captured output that `--show-capture` asks for."""
    terminal._outrep_summary(report)


def matches_python_files(path: Path, patterns: list[str]) -> bool:
    return path_matches_patterns(path, patterns)


def tear_everything_down(session: pytest.Session) -> None:
    session._setupstate.teardown_exact(None)


def run_phases(item: pytest.Item) -> None:
    """Set-up, call and teardown of every scope, with nothing logged."""
    runtestprotocol(item, log=False, nextitem=None)


def fixture(item: Any, name: str) -> object:
    return item._request.getfixturevalue(name)


def silence(hook: pluggy.HookCaller) -> None:
    hook._hookimpls.clear()


def move_basetemp(config: pytest.Config, directory: Path) -> None:
    """Otherwise a fork that is first to ask for `tmp_path` would empty `--basetemp`."""
    if factory := getattr(config, "_tmp_path_factory", None):
        factory._basetemp = factory._given_basetemp = directory


def _descriptor_captures(config: pytest.Config) -> list[Any]:
    manager = config.pluginmanager.get_plugin("capturemanager")
    capturing = getattr(manager, "_global_capturing", None)
    captures = (getattr(capturing, name, None) for name in ("in_", "out", "err"))
    return [capture for capture in captures if hasattr(capture, "targetfd_save")]


def saved_standard_streams(config: pytest.Config) -> list[int]:
    """The descriptors in which capturing keeps the real ones."""
    return [capture.targetfd_save for capture in _descriptor_captures(config)]


def capture_apart(config: pytest.Config) -> None:
    """In a fork: stop sharing the files that captured output goes to."""
    for capture in _descriptor_captures(config):
        with tempfile.TemporaryFile() as file:
            os.dup2(file.fileno(), capture.tmpfile.fileno())


def doctest_failures(error: BaseException | None) -> list[BaseException]:
    """Those that pytest has gathered in `error`, if that is what it is."""
    gathered = type(error).__name__ == "MultipleDoctestFailures"
    return list(getattr(error, "failures", [])) if gathered else []


def raised_in_a_teardown(error: BaseException) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_code is pytest.FixtureDef.finish.__code__ for frame in frames)
