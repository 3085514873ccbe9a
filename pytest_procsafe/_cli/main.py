"""The `procsafe` command. Each module here is one subcommand."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.verdict import CouldNotGrade, Verdict

# Each has `add_parser(subcommands)`, which sets the default `handle(arguments) -> exit code`.
_SUBCOMMANDS = ["run", "reap", "sweep", "doctor"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="procsafe",
        description="Keep track of the processes and directories that tests leave behind.",
        epilog="Exit code: 0 pass, 1 fail, 2 could-not-grade.",
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _SUBCOMMANDS:
        import_module(f"{__package__}.{name}").add_parser(subcommands)
    arguments = parser.parse_args(argv)
    try:
        code: int = arguments.handle(arguments)
    except (CouldNotGrade, OSError) as error:
        print("procsafe: could-not-grade:", escape(str(error), keep="\n"), file=sys.stderr)
        return Verdict.COULD_NOT_GRADE.exit_code
    return code
