"""Finds the roots of this process's trees: its children, and the orphans of its descendants."""

from collections.abc import Callable
from contextlib import suppress

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import table, tree

BearsOurMark = Callable[[int], bool]


class KeptOrphans:
    """Orphans go to the keeper, so the rest of the host need not be looked at."""

    def __init__(self, keeper: int, bears_our_mark: BearsOurMark) -> None:
        above = tree.ancestors()
        self._adopters = above[: above.index(keeper) + 1]
        self._our_line = {os.getpid(), *above}
        self._bears_our_mark = bears_our_mark

    def __call__(self, children: tree.Children) -> list[int]:
        found = [pid for adopter in self._adopters for pid in children(adopter)]
        # A keeper that is not our parent also adopts from our siblings.
        shared = len(self._adopters) > 1
        return [
            pid
            for pid in found
            if pid not in self._our_line and (not shared or self._bears_our_mark(pid))
        ]


class MarkedOrphans:
    """Without a keeper an orphan may be anywhere, and only its mark shows it to be ours."""

    def __init__(self, bears_our_mark: BearsOurMark) -> None:
        self._bears_our_mark = bears_our_mark
        self._strangers = set(table.census().items())
        self._ours: set[tuple[int, int]] = set()

    def __call__(self, children: tree.Children) -> list[int]:
        everyone = set(table.census().items())
        self._strangers &= everyone
        self._ours &= everyone
        newcomers = everyone - self._strangers - self._ours
        self._ours.update(entry for entry in newcomers if self._bears_our_mark(entry[0]))
        parents = {}
        for pid, _ in newcomers | self._ours:
            with suppress(PermissionError):
                process = table.read(pid)
                parents[pid] = process.parent if process else 0
        # What we have once seen below one of ours stays ours, though it drops the mark.
        ours = {os.getpid(), *(pid for pid, _ in self._ours)}
        while below := {pid for pid in parents if parents[pid] in ours} - ours:
            ours |= below
        for entry in newcomers:
            (self._ours if entry[0] in ours else self._strangers).add(entry)
        return [pid for pid in parents if pid in ours and parents[pid] not in ours]
