"""Finds the roots of this process's trees: its children, and the orphans of its descendants."""

from collections.abc import Callable
from contextlib import suppress

from pytest_procsafe._core.unpatched import os
from pytest_procsafe._system import table, tree

BearsOurMark = Callable[[int], bool]

_MOST_CENSUSES = 20  # at one look, on a host where strangers come and go all the time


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
        for _ in range(_MOST_CENSUSES):
            roots, has_lost_one = self._take_census()
            # It may have been ours, and have left a child that the census came too early for.
            if not has_lost_one:
                break
        return roots

    def _take_census(self) -> tuple[list[int], bool]:
        """With whether a newcomer had gone before it could be read."""
        everyone = set(table.census().items())
        self._strangers &= everyone
        self._ours &= everyone
        newcomers = everyone - self._strangers - self._ours
        self._ours.update(entry for entry in newcomers if self._bears_our_mark(entry[0]))
        parents, gone = {}, set()
        for entry in newcomers | self._ours:
            with suppress(PermissionError):
                process = table.read(entry[0])
                parents[entry[0]] = process.parent if process else 0
                if process is None:
                    gone.add(entry)
        # What we have once seen below one of ours stays ours, though it drops the mark.
        ours = {os.getpid(), *(pid for pid, _ in self._ours)}
        while below := {pid for pid in parents if parents[pid] in ours} - ours:
            ours |= below
        for entry in newcomers:
            (self._ours if entry[0] in ours else self._strangers).add(entry)
        roots = [pid for pid in parents if pid in ours and parents[pid] not in ours]
        return roots, bool(gone - self._ours)
