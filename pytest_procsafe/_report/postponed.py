"""The verdicts that must wait until the interpreter has gone."""

from bisect import bisect_left
from typing import NamedTuple

from pytest_procsafe._core.scope import Scope
from pytest_procsafe._report.leak import SHARED_SECONDS, Cause, Description, Leak, LeakStatus


class EndOfTest(NamedTuple):
    """All that was born before this, and after the one before, was born during its test."""

    moment: tuple[float, float]  # the clock, and the last pid, since one tick may hold many tests
    test: str
    status: LeakStatus  # that a leak of this test has


class Postponed:
    """The shared processes, and what it takes to say whose any other leftover is."""

    def __init__(self) -> None:
        self.shared: list[Leak] = []
        self.test_ends: list[EndOfTest] = []
        self.of_the_run: set[tuple[int, int]] = set()

    def _escaped(self, daemon: Description) -> Leak | None:
        """As a leak of the test during which it was born, if it was born during one."""
        born: tuple[float, float] = daemon.start, daemon.pid
        index = bisect_left(self.test_ends, born, key=lambda each: each.moment)
        if index == len(self.test_ends) or (daemon.pid, daemon.start) in self.of_the_run:
            return None
        _, test, status = self.test_ends[index]
        return Leak(Scope.FUNCTION, test, None, [], status, SHARED_SECONDS, True, Cause.ESCAPED)

    def sort_out(
        self, found: list[Description], otherwise: Leak, only_orphans: bool = False
    ) -> list[Leak]:
        """One leak for each owner among these trees. What is nobody else's is `otherwise`."""
        shared = {(each.pid, each.start): leak for leak in self.shared for each in leak.processes}
        leaks: dict[object, Leak] = {}
        for process in found:
            if process.depth == 0:
                escaped = self._escaped(process) if process.orphan or not only_orphans else None
                like = shared.get((process.pid, process.start)) or escaped or otherwise
                key = like.scope, like.test, like.fixture, like.cause
                leak = leaks.setdefault(key, like._replace(processes=[]))
            if leak.cause is Cause.ESCAPED:  # that line only started the tree that it has left
                process = process._replace(started_at=None, lines=[])
            leak.processes.append(process)
        return [*leaks.values()]
