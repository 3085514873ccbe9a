"""What `reap` and `sweep` share: going through entries, and printing a line for each."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from pytest_procsafe._core.progress import progress
from pytest_procsafe._core.redact import escape, redact
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._files import reaper, tree
from pytest_procsafe._files.liveness import ExaminedEntry, ReapRule
from pytest_procsafe._files.usage import mount_points

_WIDEST_ALIGNED_NAME = 60


class ListedEntry(NamedTuple):
    entry: ExaminedEntry
    size: int | None
    age: float


def go_through(
    parent: str,
    rule: ReapRule,
    arguments: argparse.Namespace,
    worth_measuring: Callable[[str], bool] = lambda name: True,
    facts: dict[str, object] | None = None,
) -> int:
    """Decide about each entry, act if told to, and print it all. Returns the exit code."""
    mounted = mount_points()
    rows: list[ListedEntry] = []
    interrupted = False
    paths = reaper.children(parent)
    display = progress(lambda: f"{len(rows)} of {len(paths)} entries", sys.stderr, in_place=True)
    try:
        with display if sys.stderr.isatty() else nullcontext():
            for entry in reaper.survey(paths, rule):
                path = entry.directory.path
                measured = worth_measuring(os.path.basename(path))
                size = tree.size(path, mounted) if measured else None
                outcome = reaper.carry_out(entry, rule) if arguments.apply else entry
                rows.append(ListedEntry(outcome, size, max(0, time.time() - entry.created)))
    except KeyboardInterrupt:
        interrupted = True
    graded = not interrupted and not any(row.entry.finding.could_not_grade for row in rows)
    verdict = Verdict.PASS if graded else Verdict.COULD_NOT_GRADE
    if arguments.json:
        head = {"format": 1, "verdict": str(verdict), "root": parent, "applied": arguments.apply}
        print(json.dumps(head | (facts or {}) | {"entries": list(map(_as_json, rows))}))
    else:
        text = "\n".join([*_table(rows), _totals(parent, rows, arguments.apply)])
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    if interrupted:
        print("procsafe: interrupted; run it again to finish", file=sys.stderr)
    return verdict.exit_code


def _test(entry: ExaminedEntry) -> str | None:
    owner = entry.finding.owner
    return redact(owner.test) if owner and owner.test else None


def _as_json(row: ListedEntry) -> dict[str, Any]:
    finding = row.entry.finding
    return {
        "path": row.entry.directory.path,
        "decision": finding.decision,
        "reason": finding.reason,
        "could_not_grade": finding.could_not_grade,
        "bytes": row.size,
        "age": round(row.age, 1),
        "test": _test(row.entry),
    }


def _table(rows: Sequence[ListedEntry]) -> Iterator[str]:
    names = [escape(os.path.basename(row.entry.directory.path)) for row in rows]
    width = max((len(name) for name in names if len(name) <= _WIDEST_ALIGNED_NAME), default=0)
    for name, (entry, size, age) in zip(names, rows, strict=True):
        reason = entry.finding.reason
        if entry.finding.could_not_grade:
            reason = f"could-not-grade: {reason}"
        if test := _test(entry):
            reason += f" ({test})"
        shown_size = "-" if size is None else tree.in_units(size)
        yield (
            f"{entry.finding.decision:5}  {name:{width}}  {shown_size:>8}  {_in_words(age):>7}"
            f"  {escape(reason)}"
        )


def _in_words(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def _totals(parent: str, rows: Sequence[ListedEntry], applied: bool) -> str:
    labels = ("reaped", "spared", "skipped") if applied else ("to reap", "to spare", "to skip")
    parts = []
    for decision, label in zip(("reap", "spare", "skip"), labels, strict=True):
        sizes = [row.size or 0 for row in rows if row.entry.finding.decision == decision]
        amount = f" ({tree.in_units(sum(sizes))})" if any(sizes) else ""
        parts.append(f"{len(sizes)} {label}{amount}")
    if ungraded := sum(row.entry.finding.could_not_grade for row in rows):
        parts.append(f"{ungraded} could-not-grade")
    totals = f"{escape(parent)}: {', '.join(parts)}"
    return totals if applied else f"{totals}\nDry run: nothing was removed. --apply removes."
