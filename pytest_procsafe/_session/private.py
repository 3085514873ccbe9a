"""Every use of a name that pytest keeps private."""

from __future__ import annotations

import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import pluggy
import pytest
from _pytest.python import path_matches_patterns
from _pytest.runner import runtestprotocol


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
