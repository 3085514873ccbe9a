"""`procsafe run`: any command, under a keeper."""

import argparse
import os
from contextlib import ExitStack
from typing import Any, NoReturn

from pytest_procsafe._core.verdict import could_not_grade

_DESCRIPTION = """\
Run a command under a keeper, which adopts its orphans. However the command
ends, whatever it left running is named on stderr and stopped. The command
keeps its terminal and its signals."""

_EXIT_CODES = """\
Exit code: the command's own; but 1 if it exited 0 and left a process running,
and 2 if it could not start or timed out."""


def add_parser(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "run",
        help="run a command, then name and stop what it left running",
        usage="%(prog)s [--timeout S] [--scratch] -- CMD...",
        description=_DESCRIPTION,
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--timeout", type=seconds, metavar="S", help="stop it all after so many seconds"
    )
    parser.add_argument(
        "--scratch", action="store_true", help="give it a TMPDIR that is removed afterwards"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="CMD", help="with arguments")
    parser.set_defaults(handle=handle, refuse=parser.error)


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise ValueError(text)
    return float(text)


def handle(arguments: argparse.Namespace) -> NoReturn:
    from pytest_procsafe._keeper import launch
    from pytest_procsafe._system import subreaper

    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        arguments.refuse("no command was given")
    if reason := subreaper.unavailable():
        could_not_grade(f"procsafe run needs a keeper, but {reason}")
    with ExitStack() as scratch:
        if arguments.scratch:
            from pytest_procsafe._scratch.scratch import owned_scratch

            os.environ["TMPDIR"] = str(scratch.enter_context(owned_scratch()))
        launch.run_command(command, arguments.timeout, scratch)
