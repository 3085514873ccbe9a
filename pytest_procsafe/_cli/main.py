"""The `procsafe` command. A subcommand imports what it needs only when it is chosen."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.verdict import CouldNotGrade, Verdict

_SUBCOMMANDS = ("run", "reap", "sweep", "merge", "doctor")  # each a module beside this one


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="procsafe",
        description="Keep track of the processes and directories that tests leave behind.",
        epilog="Exit code: 0 pass, 1 fail, 2 could-not-grade.",
        allow_abbrev=False,
    )
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    told = _version() if "--version" in argv[:1] else ""  # to look it up is slow
    parser.add_argument("--version", action="version", version=told)
    for name in argv[:1] if argv and argv[0] in _SUBCOMMANDS else _SUBCOMMANDS:
        # It sets `handle(arguments) -> exit code`.
        import_module(f"{__package__}.{name}").add_parser(subcommands)
    arguments = parser.parse_args(argv)
    try:
        code: int = arguments.handle(arguments)
    except (CouldNotGrade, OSError) as error:
        print("procsafe: could-not-grade:", escape(str(error), keep="\n"), file=sys.stderr)
        return Verdict.COULD_NOT_GRADE.exit_code
    return code


def _version() -> str:
    from importlib.metadata import version

    return f"procsafe {version('pytest-procsafe')}"
