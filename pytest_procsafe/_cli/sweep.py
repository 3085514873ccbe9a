"""`procsafe sweep`: a one-off clean-up of litter that has no `OWNER`."""

from __future__ import annotations

import argparse
import re
from pathlib import PurePosixPath
from typing import Any

from pytest_procsafe._cli.reap import add_listing_options
from pytest_procsafe._core.verdict import require
from pytest_procsafe._files import require_posix

_DESCRIPTION = """\
Remove old test directories that have no OWNER file. Without --apply this is a
dry run: read its list first. For scratch directories, use `procsafe reap`.

Nothing records who owns such litter, so the sweep refuses altogether while any
process matches --unless-running, or if processes are hidden from it. Make that
pattern broad. Processes outside this pid namespace cannot be seen: sweep a
directory that containers share from the host.

It takes only direct children of DIR that are your own directories, match
--match, hold one of the --contains paths, have no OWNER and are not in use.
It refuses / and your home directory."""

_EPILOG = """\
example (quote the patterns, or the shell expands them):
  procsafe sweep /tmp --match 'pg-test-*' --contains PG_VERSION 'data/*.conf' \\
      --unless-running 'pytest|postgres'

Exit code: 0, or 2 if it refused or an entry is could-not-grade."""

# The kernel's fixed number for the namespace that holds every process.
_HOST_NAMESPACE = "pid:[4026531836]"


def add_parser(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "sweep",
        help="remove old litter that has no OWNER, once",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("directory", metavar="DIR", type=_not_empty, help="where the litter is")
    parser.add_argument(
        "--match", metavar="GLOB", type=_name_glob, required=True, help="the directories' names"
    )
    parser.add_argument(
        "--contains",
        metavar="GLOB",
        type=_inner_glob,
        nargs="+",
        action="extend",
        required=True,
        help="paths inside a directory, any one of which marks it as litter",
    )
    parser.add_argument(
        "--unless-running",
        metavar="REGEX",
        type=_regex,
        action="append",
        required=True,
        help="searched for in every process's name and command line; may be repeated",
    )
    add_listing_options(parser)
    parser.set_defaults(handle=handle)


def _not_empty(text: str) -> str:
    # An unset shell variable must not come to mean the working directory.
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _name_glob(text: str) -> str:
    if "/" in _not_empty(text):
        raise argparse.ArgumentTypeError(f"{text!r} has a slash, but is matched against names")
    return text


def _inner_glob(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or set(path.parts) <= {"**"}:
        raise argparse.ArgumentTypeError(f"{text!r} names nothing inside a directory")
    if any("**" in part and part != "**" for part in path.parts):
        raise argparse.ArgumentTypeError(f"in {text!r}, ** must stand alone between slashes")
    return text


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def handle(arguments: argparse.Namespace) -> int:
    require_posix("procsafe sweep")
    from pytest_procsafe._cli.listing import go_through
    from pytest_procsafe._files.owner_file import pid_namespace
    from pytest_procsafe._files.sweep import LooksLikeLitter

    rule = LooksLikeLitter(
        arguments.directory, arguments.match, arguments.contains, arguments.unless_running
    )
    count, blockers = rule.processes.get()
    namespace = pid_namespace()
    checked = f"checked {count} other processes in pid namespace {namespace or '(none)'}"
    if namespace not in (None, _HOST_NAMESPACE):
        checked += " (those outside it cannot be seen)"
    require(not blockers, "\n  ".join([f"{checked}; refusing while these run:", *blockers]))
    if not arguments.json:
        print(f"{checked}: none matches")
    facts: dict[str, object] = {"pid_namespace": namespace, "processes_checked": count}
    return go_through(rule.directory, rule, arguments, rule.is_candidate, facts)
