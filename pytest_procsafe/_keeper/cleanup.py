"""What the keeper does once the runner has gone: judge what is left, stop it, and say so."""

from __future__ import annotations

import shutil
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_procsafe._core import redact
from pytest_procsafe._core.unpatched import os, signal
from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._keeper.channel import Board
from pytest_procsafe._report import leak_text
from pytest_procsafe._report import run_report as report
from pytest_procsafe._system import signals, table, waiting
from pytest_procsafe._system.process import Identity, Process
from pytest_procsafe._tracking import describe, marks
from pytest_procsafe._tracking.describe import Described, Leak
from pytest_procsafe._tracking.owners import DEFAULT_GRACE

if TYPE_CHECKING:
    from pytest_procsafe._keeper.keeper import Keeper

# For a resource tracker, or a worker's keeper, to finish its own clean-up.
_CLEAN_UP_SECONDS = 5.0


class Terms(NamedTuple):
    """The run's settings, as far as they matter after it."""

    grace: float = DEFAULT_GRACE
    may_outlive: tuple[str, ...] = ()
    warn: bool = False
    could_not_grade_exit: int = 2
    report: str | None = None
    junit: str | None = None


class Aftermath(NamedTuple):
    leaks: list[Leak]
    could_not_grade: list[str]

    def findings(self) -> list[report.Finding]:
        return [
            *(
                report.Finding("the run", Verdict.COULD_NOT_GRADE, why)
                for why in self.could_not_grade
            ),
            *(
                report.Finding(leak_text.title(leak), Verdict.FAIL, leak_text.render(leak))
                for leak in self.leaks
                if leak["status"] == "fail"
            ),
        ]


def conclude(keeper: Keeper, board: Board, timed_out: bool, upper: Board | None) -> int:
    """Returns the run's return code. An xdist worker's keeper tells `upper`, the controller's."""
    _end_workers(board)
    notes = board.notes()
    terms = Terms(**notes.get("terms", [{}])[-1])
    redact.kept_secrets.update(notes.get("secret", []))
    returncode = keeper.returncode or 0
    session = notes.get("session", [None])[-1]
    cut_short = timed_out or returncode < 0 or session == "began"

    aftermath = _clear_up(keeper, notes, terms, board.running() or None, cut_short)
    if timed_out:
        aftermath.could_not_grade.insert(0, "the command timed out")
    elif cut_short and session:
        who = "an xdist worker" if upper else "pytest"
        when = f"while running {board.running()}" if board.running() else "outside any test"
        aftermath.could_not_grade.insert(
            0, redact.escape(f"{who} {leak_text.ending(returncode)} {when}")
        )
    for leaks, reasons in notes.get("aftermath", []):
        aftermath.leaks.extend(leaks)
        aftermath.could_not_grade.extend(reasons)
    if upper:
        upper.post("aftermath", aftermath)
        return returncode

    announce(aftermath, terms)
    if timed_out:
        return Verdict.COULD_NOT_GRADE.exit_code
    return exit_code(aftermath, terms, returncode, graded=session == "could-not-grade")


def exit_code(aftermath: Aftermath, terms: Terms, returncode: int, graded: bool) -> int:
    """`graded`: the return code is our own could-not-grade, which a fail outranks."""
    if any(leak["status"] == "fail" for leak in aftermath.leaks):
        return 1 if returncode == 0 or (graded and returncode > 0) else returncode
    return returncode or (terms.could_not_grade_exit if aftermath.could_not_grade else 0)


def _end_workers(board: Board) -> None:
    """Leave each xdist worker to its own keeper, which knows its test and its secrets."""
    workers = [[Process(*each) for each in pair] for pair in board.notes().get("worker", [])]
    for front, _ in workers:
        signals.send(front, signal.SIGKILL)
    waiting.wait_gone([keeper for _, keeper in workers], _CLEAN_UP_SECONDS)


def _clear_up(
    keeper: Keeper, notes: dict[str, list[Any]], terms: Terms, running: str | None, cut_short: bool
) -> Aftermath:
    helpers = [Process(*each) for each in notes.get("helper", [])]
    spared: set[Identity] = {(pid, start) for pid, start in notes.get("spared", [])}
    blamed: set[Identity] = {
        (pid, start) for batch in notes.get("blamed", []) for pid, start in batch
    }
    helping = {helper.identity for helper in helpers}

    def is_spared(process: Process) -> bool:
        return (
            process.identity in spared
            or marks.of(process.pid) == marks.MAY_OUTLIVE
            or table.matches(process.pid, terms.may_outlive)
        )

    def left() -> list[Process]:
        return [each for each in keeper.remaining(is_spared) if each.identity not in helping]

    def unreported() -> list[Process]:
        return [each for each in left() if each.identity not in blamed]

    processes = waiting.wait_until_none(unreported, 0 if cut_short else terms.grace)
    found = _describe(processes, notes)
    for process, described in zip(processes, found, strict=True):
        described["orphan"] = process.parent == os.getpid() and process.pid != keeper.runner
    signals.stop(left)
    # A helper ends by itself once the last process that holds its pipe has.
    waiting.wait_gone(helpers, _CLEAN_UP_SECONDS)
    stuck = signals.stop(lambda: keeper.remaining(is_spared))
    stuck = [each for each in stuck if each.identity not in blamed]

    aftermath = Aftermath([], [leak_text.unstoppable(_describe(stuck, notes))] if stuck else [])
    if found:
        aftermath.leaks.append(
            Leak(
                scope="function" if running else "run" if "session" in notes else "command",
                test=running,
                fixture=None,
                processes=found,
                status="cut short" if cut_short else "warn" if terms.warn else "fail",
                grace=terms.grace,
                stopped=True,
            )
        )
    return aftermath


def _describe(found: list[Process], notes: dict[str, list[Any]]) -> list[Described]:
    by_runner = {
        (each["pid"], each["start"]): each for batch in notes.get("described", []) for each in batch
    }
    described = describe.processes(found, {})
    for process, each in zip(found, described, strict=True):
        if earlier := by_runner.get(process.identity):
            each["command"] = earlier["command"]
            each["started_at"], each["source"] = earlier["started_at"], earlier["source"]
        elif (
            "redact hook" in notes
        ):  # it went with the interpreter, so show nothing that it might hide
            each["command"] = redact.escape(f"{process.name} {redact.HIDDEN}")
    return described


def announce(aftermath: Aftermath, terms: Terms) -> None:
    """On stderr, and in the files that the run has written."""
    if not aftermath.leaks and not aftermath.could_not_grade:
        return
    width = shutil.get_terminal_size().columns
    paragraphs = [f"procsafe: could-not-grade: {why}" for why in aftermath.could_not_grade]
    paragraphs += [
        f" {leak_text.title(leak)} ".center(width, "_") + "\n" + leak_text.render(leak, width)
        for leak in aftermath.leaks
    ]
    findings = aftermath.findings()
    try:
        if terms.report:
            rows = [row for leak in aftermath.leaks for row in describe.report_rows(leak)]
            report.amend(terms.report, findings, rows)
        if terms.junit and findings:
            from pytest_procsafe._report import junit

            junit.amend(terms.junit, findings)
    except (OSError, ValueError, SyntaxError) as error:
        paragraphs.append(f"procsafe: could not add this to the run's reports: {error}")
    with suppress(OSError), open(2, "w", encoding="utf-8", closefd=False) as stderr:
        stderr.write("\n" + "\n".join(paragraphs) + "\n")
