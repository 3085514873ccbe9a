"""The run's one result. The exit code, the terminal, JSON and JUnit are all made from it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report.leak import Leak, LeakStatus, Shared, Zombie

THE_RUN = "the run"

_FAILING_STATUSES = (1, 6)  # pytest's for failed tests, and for too many warnings


class GradedTest(NamedTuple):
    test: str  # or a module that could not be collected
    verdict: Verdict | None  # None for a skip
    reason: str | None


class Finding(NamedTuple):
    """A fail or could-not-grade that is no test's own result."""

    title: str
    verdict: Verdict
    text: str
    shown: bool = False  # its feature prints it in the terminal, in a form of its own


Entry = GradedTest | Finding | Leak | Shared | Zombie


class ReportFiles(NamedTuple):
    """Where the result is to be written."""

    json: str | None = None
    junit: str | None = None
    earlier_junit: object = None  # `stamp` of the file as it was before this run

    @property
    def any(self) -> bool:
        return bool(self.json or self.junit)

    @property
    def has_junit(self) -> bool:
        """Whether this run has written that file by now."""
        return os.path.isfile(self.junit or "") and stamp(self.junit) != self.earlier_junit


def stamp(path: str | None) -> object:
    with suppress(OSError):
        return os.stat(path or "").st_mtime_ns
    return None


class RunReport:
    """Gathers entries, and decides the verdict and the exit code.

    The process that runs pytest keeps one. Its keeper builds another from the same entries, so
    that it can add to the result, or finish it if pytest dies.
    """

    def __init__(self, could_not_grade_exit: int = Verdict.COULD_NOT_GRADE.exit_code) -> None:
        self.could_not_grade_exit = could_not_grade_exit
        self.backend: str | None = None
        # For the setting that would excuse the leaks.
        self.known_leaks: frozenset[str] = frozenset()
        self.config_file: str | None = None
        self.tests: dict[str, GradedTest] = {}
        self.leaks: list[Leak] = []
        self.shared: list[Leak] = []
        self.zombies: list[Zombie] = []
        self.sections: dict[str, object] = {}  # features' own keys in the JSON report
        # How pytest or the command ended, unless the entries account for that.
        self.returncode = 0
        self.only_listed = False  # as by --collect-only, which exits 0 but has measured nothing
        self._findings: dict[Finding, None] = {}  # each xdist worker may find the same

    @classmethod
    def of(cls, entries: Iterable[Entry], returncode: int = 0) -> RunReport:
        report = cls()
        report.returncode = returncode
        for entry in entries:
            report.add(entry)
        return report

    def add(self, entry: Entry) -> None:
        match entry:
            case GradedTest():
                self._grade(entry)
            case Finding():
                self._findings[entry] = None
            case Zombie():
                self.zombies.append(entry)
            case Shared(leak):
                self.shared.append(leak)
            case Leak():
                self._add_leak(entry)

    def _grade(self, now: GradedTest) -> None:
        """A test's verdict never improves."""
        before = self.tests[now.test].verdict if now.test in self.tests else None
        if before is None or (now.verdict is not None and now.verdict.outranks(before)):
            self.tests[now.test] = now

    def _add_leak(self, leak: Leak) -> None:
        from pytest_procsafe._report import leak_text

        self.leaks.append(leak)
        if leak.failed_test:
            self.add(GradedTest(leak.failed_test, Verdict.FAIL, leak_text.headline(leak)))
        elif leak.status is LeakStatus.FAIL:
            self.add(Finding(leak_text.title(leak), Verdict.FAIL, leak_text.render(leak), True))

    def end_with(self, returncode: int, reason: str = "") -> None:
        """pytest's exit status, which the entries so far do not account for."""
        verdict = Verdict.FAIL if returncode in _FAILING_STATUSES else Verdict.COULD_NOT_GRADE
        ending = Finding(THE_RUN, verdict, reason or f"pytest exited with status {returncode}")
        if returncode and ending.verdict.outranks(self._verdict_of_entries()):
            self.add(ending)
        self.returncode = returncode or self.returncode

    def _verdict_of_entries(self) -> Verdict:
        verdicts = {each.verdict for each in self.tests.values()}
        verdicts.update(each.verdict for each in self._findings)
        return Verdict.worst(Verdict.PASS, *(each for each in verdicts if each is not None))

    @property
    def findings(self) -> list[Finding]:
        return [*self._findings]

    @property
    def verdict(self) -> Verdict:
        at_best = Verdict.COULD_NOT_GRADE if self.only_listed else Verdict.PASS
        return Verdict.worst(at_best, self._verdict_of_entries())

    def exit_code(self) -> int:
        verdict = self._verdict_of_entries()
        is_ungraded = verdict is Verdict.COULD_NOT_GRADE
        return self.returncode or (self.could_not_grade_exit if is_ungraded else verdict.exit_code)
