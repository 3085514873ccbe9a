"""`procsafe doctor`: shows each detector going red on this host."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from pytest_procsafe._core.verdict import Verdict

_DESCRIPTION = """\
Plant one fault for each detector, in a scratch directory and in processes of
our own, show that it is caught, and clean up. Then list the kernel features
that procsafe can use, and what it does without each."""

_HOW_TO_ALLOW = """
To allow namespaces
  Ubuntu 24.04      sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
                    To keep it, put that setting in a file in /etc/sysctl.d.
  GitHub's runners  The same command, as a step before the tests.
  Docker            docker run {docker}
                    A container that runs only the tests needs none: set procsafe_sandbox = off."""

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
    confining = _ways_to_confine()
    for name, present, without in (*_kernel_features(), *confining):
        print(f"  has    {name}" if present else f"  LACKS  {name}: {without}")
    if not all(present for _, present, _ in confining[:2]):
        from pytest_procsafe._isolation.namespaces import DOCKER_OPTIONS

        print(_HOW_TO_ALLOW.format(docker=DOCKER_OPTIONS))
    return Verdict.worst(*(outcome.verdict for outcome in outcomes)).exit_code


def _ways_to_confine() -> list[tuple[str, bool, str]]:
    """The whole of each is tried, for a host may grant a namespace and refuse a later step."""
    if sys.platform != "linux":
        return []
    from pytest_procsafe._controls.trial.sandbox.sandbox import Sandbox
    from pytest_procsafe._isolation import landlock
    from pytest_procsafe._procs.procs import Procs

    python = [sys.executable, "-m", "pytest_procsafe"]
    with Procs() as procs:
        contained = procs.run([*python, "run", "--contain=network", sys.executable, "-c", ""])
    refused = (
        contained.stderr.strip().partition("\n")[0].removeprefix("procsafe: could-not-grade: ")
    )
    obstacle = Sandbox([], is_on=True).host.obstacle
    return [
        ("namespaces for containment", not contained.returncode, refused),
        ("namespaces for the sandbox", not obstacle, obstacle),
        ("Landlock", landlock.is_available(), "without namespaces the search is could-not-grade"),
    ]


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
