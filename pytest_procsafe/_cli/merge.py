"""`procsafe merge`: the gate's one verdict on a matrix."""

from __future__ import annotations

import argparse
from typing import Any

from pytest_procsafe._core.redact import printable
from pytest_procsafe._core.verdict import Verdict

_DESCRIPTION = """\
Give the gate's verdict on several jobs, each of which ran pytest with
--procsafe-gate=REF --procsafe-partial --procsafe-report=FILE.
Every new assertion must have been shown failing in some job."""


def add_parser(subcommands: Any) -> None:
    parser = subcommands.add_parser(
        "merge",
        help="give the gate's verdict from the reports of a matrix's jobs",
        description=_DESCRIPTION,
        epilog="Exit code: 0 pass, 1 fail, 2 could-not-grade.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("reports", nargs="+", metavar="FILE")
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> int:
    from pytest_procsafe._controls.gate import merging

    jobs = {path: merging.read_report(path) for path in arguments.reports}
    answer = merging.merge({path: each for path, (_, each) in jobs.items()}).by_the_policy()
    print(answer.headline, *(line for line, _ in answer.lines()), sep="\n")
    verdicts = [row.verdict for row in answer.rows if row.verdict is not None]
    for path, (own, _) in jobs.items():
        verdicts.append(own)
        if own is not Verdict.PASS:
            print(printable(f"The job of {path} has itself the verdict {own}."))
    verdict = Verdict.worst(*verdicts)
    print(f"procsafe: the verdict is {verdict}")
    return verdict.exit_code
