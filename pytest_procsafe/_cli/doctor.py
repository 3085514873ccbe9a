"""`procsafe doctor`: shows each detector going red on this host."""

from __future__ import annotations

import argparse
import os
from typing import Any

from pytest_procsafe._core.verdict import Verdict

_DESCRIPTION = """\
Plant one fault for each detector, in a scratch directory and in processes of
our own, show that it is caught, and clean up. Then list the kernel features
that procsafe can use, and what it does without each."""

_WORDS = {
    Verdict.PASS: "caught",
    Verdict.FAIL: "MISSED",
    Verdict.COULD_NOT_GRADE: "could-not-grade",
}


def add_parser(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "doctor",
        help="plant a fault for each detector, and see it caught on this host",
        description=_DESCRIPTION,
        epilog="Exit code: 0 all were caught, 1 one was missed, 2 one could not be planted.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> int:
    from pytest_procsafe._cli import faults

    outcomes = faults.plant_all()
    word_width = max(len(_WORDS[outcome.verdict]) for outcome in outcomes)
    print("Planted faults")
    for outcome in outcomes:
        print(f"  {_WORDS[outcome.verdict]:{word_width}}  {outcome.fault:24}  {outcome.seen}")
    print("\nThis host")
    for name, present, without in _kernel_features():
        print(f"  has    {name}" if present else f"  LACKS  {name}: {without}")
    return Verdict.worst(*(outcome.verdict for outcome in outcomes)).exit_code


def _kernel_features() -> list[tuple[str, bool, str]]:
    """Each one's name, whether this host has it, and what we do without it."""
    from pytest_procsafe._files.sweep import why_processes_are_hidden
    from pytest_procsafe._system import subreaper, table, tree
    from pytest_procsafe._tracking import marks

    no_keeper = subreaper.unavailable()
    pidfd = tree.open_pidfd(os.getpid())
    if pidfd is not None:
        os.close(pidfd)
    hidden = why_processes_are_hidden()
    return [
        ("subreapers", not no_keeper, f"{no_keeper}, so the portable backend is used"),
        ("pidfds", pidfd is not None, "signals go by pid and start time, and waiting polls"),
        ("lists of children", table.lists_children(), "looking reads every process on the host"),
        ("the last pid", table.last_pid() is not None, "we look after every test"),
        ("inherited marks", marks.in_limit, "an orphan's owner may have to be guessed"),
        ("sight of other users' processes", not hidden, f"{hidden}, so procsafe sweep refuses"),
    ]
