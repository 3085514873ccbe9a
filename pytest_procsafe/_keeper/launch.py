"""Runs another program under a keeper: the command of `procsafe run`, or an xdist worker."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_procsafe._core.redact import command_line
from pytest_procsafe._core.unpatched import os, signal
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper import channel as board
from pytest_procsafe._keeper import keeper
from pytest_procsafe._system import signals, table, tree


def become(argv: Sequence[str], notes: board.Board) -> NoReturn:
    """Replace the runner with `argv`, and tell it where its keeper is."""
    os.environ[board.VARIABLE] = notes.address
    # In the C locale, Python has changed this one for itself.
    os.environ.pop("LC_CTYPE", None)
    if (original := table.environ(os.getpid()).get("LC_CTYPE")) is not None:
        os.environ["LC_CTYPE"] = original
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(argv[0], list(argv))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        text = f"procsafe: could-not-grade: cannot start {command_line(argv[:1])}: {cause}\n"
        os.write(2, text.encode())
    signals.exit_now(Verdict.COULD_NOT_GRADE.exit_code)


def worker_interpreter(python: str | None, controller: board.Board) -> str:
    """What execnet should run in place of `python`. A worker cannot fork a keeper of its own."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    code = f"import sys; sys.path.append({home!r}); import {__name__} as m; m.run_worker()"
    # -S spares it site-packages' start-up hooks, such as coverage's.
    launcher = [sys.executable, "-S", "-P", "-c", code, controller.address]
    return f"{shlex.join(launcher)} {python or shlex.quote(sys.executable)}"


def run_worker() -> NoReturn:
    address, *argv = sys.argv[1:]
    controller = board.Board.open(address)
    front = tree.look(os.getpid())
    notes = keeper.go_under_keeper(upper=controller)
    if controller:
        controller.post("worker", [front, tree.look(notes.keeper)])
    become(argv, notes)
