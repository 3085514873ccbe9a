"""`procsafe run`: any command, under a keeper."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from pytest_procsafe._core import contain_option
from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.verdict import could_not_grade, require

if TYPE_CHECKING:
    from pwd import struct_passwd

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
        usage="%(prog)s [OPTION...] -- CMD...",
        description=_DESCRIPTION,
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option("--timeout", type=seconds, metavar="S", help="stop it all after so many seconds")
    option("--grace", type=grace, metavar="S", help="how long a process may outlast it (0.5)")
    option(
        "--may-outlive",
        action="append",
        default=[],
        metavar="GLOB",
        help="a command line that is meant to go on; may be repeated",
    )
    option("--warn", action="store_true", help="name and stop a leak, but do not fail")
    option("--scratch", action="store_true", help="give it a TMPDIR, which is removed if it passes")
    option(
        *contain_option.spellings("--contain"),
        action=contain_option.StoreKind,
        nargs=0,
        help="give it its own processes and /tmp; with `network`, also only its own loopback",
    )
    option("--user", help="run it as this user; only root can")
    option("--report", metavar="FILE", help="write the verdict and the leaks to FILE, as JSON")
    option("command", nargs=argparse.REMAINDER, metavar="CMD", help="with its arguments")
    parser.set_defaults(handle=handle, refuse=parser.error)


def seconds(text: str) -> float:
    if not grace(text):
        raise ValueError(text)
    return float(text)


def grace(text: str) -> float:
    if not float(text) >= 0:
        raise ValueError(text)
    return float(text)


def handle(arguments: argparse.Namespace) -> NoReturn:
    from pytest_procsafe._keeper import launch
    from pytest_procsafe._keeper.messages import Terms
    from pytest_procsafe._system import subreaper

    argv = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not argv:
        arguments.refuse("no command was given")
    if arguments.contain and argv[:2] in (["host", "--"], ["network", "--"]):
        arguments.refuse(f"write --contain={argv[0]}, without a space")
    report = None if arguments.report is None else os.path.abspath(arguments.report)
    if report:
        from pytest_procsafe._report import outputs

        outputs.void_earlier_report(report)
    if reason := subreaper.unavailable():
        could_not_grade(f"procsafe run needs a keeper, but {reason}")
    account = None if arguments.user is None else _account(arguments.user)
    terms = Terms(
        may_outlive=tuple(arguments.may_outlive), warn=arguments.warn, timeout=arguments.timeout
    )
    if arguments.grace is not None:
        terms = terms._replace(grace=arguments.grace)
    with ExitStack() as scratch:
        if arguments.scratch:
            from pytest_procsafe._scratch.scratch import owned_scratch

            made = owned_scratch(user=account.pw_uid if account else None)
            os.environ["TMPDIR"] = str(scratch.enter_context(made))

        def finish(returncode: int) -> None:
            if returncode == 0:
                scratch.close()
            elif arguments.scratch:
                kept = escape(os.environ["TMPDIR"])
                print(f"procsafe: its TMPDIR is kept until it is reaped: {kept}", file=sys.stderr)

        command = launch.Request(argv, terms, report)
        start = launch.run_command
        if arguments.contain:
            from pytest_procsafe._containment import command as contained

            shared = [os.environ["TMPDIR"]] if arguments.scratch else []
            start = partial(contained.run_command, arguments.contain == "network", shared)
        start(command, lambda: _become_user(account), finish)


def _account(user: str) -> struct_passwd:
    import pwd

    try:
        account = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, OverflowError):
        could_not_grade(f"--user: there is no user {user!r}")
    require(os.geteuid() in (0, account.pw_uid), f"--user: only root can become {user!r}")
    return account


def _become_user(account: struct_passwd | None) -> None:
    if account and account.pw_uid != os.geteuid():
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
        os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
