"""The run's one result. The exit code, the terminal, JSON and JUnit are all made from it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from pytest_procsafe._core.verdict import Verdict
from pytest_procsafe._report.leak import Leak, LeakStatus, Zombie

THE_RUN = "the run"

_ENDINGS = {
    1: (Verdict.FAIL, "a plugin failed it, as a threshold for coverage does"),
    2: (Verdict.COULD_NOT_GRADE, "it was interrupted"),
    3: (Verdict.COULD_NOT_GRADE, "pytest had an internal error"),
    4: (Verdict.COULD_NOT_GRADE, "pytest was used wrongly"),
    5: (Verdict.COULD_NOT_GRADE, "no test was collected"),
    6: (Verdict.FAIL, "it raised too many warnings"),
}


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


Entry = GradedTest | Finding | Leak | Zombie


class ReportFiles(NamedTuple):
    """Where the result is to be written."""

    json: str | None = None
    junit: str | None = None
    pytest_wrote_junit: bool = False

    @property
    def any(self) -> bool:
        return bool(self.json or self.junit)


class RunReport:
    """Gathers entries, and decides the verdict and the exit code.

    The process that runs pytest keeps one. Its keeper builds another from the same entries, so
    that it can add to the result, or finish it if pytest dies.
    """

    def __init__(self, could_not_grade_exit: int = Verdict.COULD_NOT_GRADE.exit_code) -> None:
        self.could_not_grade_exit = could_not_grade_exit
        self.backend: str | None = None
        self.tests: dict[str, GradedTest] = {}
        self.leaks: list[Leak] = []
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

    def end_with(self, returncode: int) -> None:
        """pytest's exit status, which the entries so far do not account for."""
        unknown = Verdict.COULD_NOT_GRADE, f"it ended with status {returncode}"
        ending = Finding(THE_RUN, *_ENDINGS.get(returncode, unknown))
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
