"""Every use of a name that pytest keeps private."""

from __future__ import annotations

import sys
from typing import Any

import pytest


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
