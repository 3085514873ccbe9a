"""`procsafe doctor`: shows each detector going red on this host."""

from __future__ import annotations

import argparse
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
    from pytest_procsafe._cli import faults, features

    outcomes = faults.plant_all()
    word_width = max(len(_WORDS[outcome.verdict]) for outcome in outcomes)
    print("Planted faults")
    for outcome in outcomes:
        print(f"  {_WORDS[outcome.verdict]:{word_width}}  {outcome.fault:24}  {outcome.seen}")
    print("\nThis host")
    for name, present, without in features.survey():
        print(f"  has    {name}" if present else f"  LACKS  {name}: {without}")
    return Verdict.worst(*(outcome.verdict for outcome in outcomes)).exit_code
