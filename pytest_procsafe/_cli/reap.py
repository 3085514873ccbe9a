"""`procsafe reap`: removes scratch directories whose owners are gone."""

from __future__ import annotations

import argparse
from contextlib import suppress
from typing import Any

from pytest_procsafe._files import require_posix

_DESCRIPTION = """\
Remove the scratch directories whose owners are gone. Without --apply this is a
dry run. It is safe while tests are running, and signals no process.

It looks only in the root: $PROCSAFE_ROOT, else procsafe-<uid> in the temporary
directory. Each entry there gets a line: decision, name, size, age and reason.

  reap   its owner is gone, its lock is free, and no process is using it
  spare  it is locked, owned or in use, or that could not be told
  skip   it has no OWNER file, so it is not ours

Age plays no part: a run that crashed a second ago loses its directories, so
look at them first if you need them."""


def add_parser(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "reap",
        help="remove scratch directories whose owners are gone",
        description=_DESCRIPTION,
        epilog="Exit code: 0, or 2 if the root was refused or an entry is could-not-grade.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_listing_options(parser)
    parser.set_defaults(handle=handle)


def add_listing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--apply", action="store_true", help="remove, rather than only list")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def handle(arguments: argparse.Namespace) -> int:
    require_posix("procsafe reap")
    from pytest_procsafe._cli.listing import go_through
    from pytest_procsafe._files import root
    from pytest_procsafe._files.liveness import OwnerIsGone
    from pytest_procsafe._files.usage import DirectoryUsage

    parent = root.location()
    with suppress(FileNotFoundError):
        root.check(parent)
    return go_through(parent, OwnerIsGone(DirectoryUsage(parent)), arguments)
