"""Sees what was created, modified or deleted under some roots."""

from __future__ import annotations

import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import partial
from typing import TYPE_CHECKING

from pytest_procsafe._core.redact import escape
from pytest_procsafe._core.unpatched import os
from pytest_procsafe._core.verdict import fail, require
from pytest_procsafe._watch.snapshot import Snapshot

if TYPE_CHECKING:
    from pathlib import Path

_MOST_LINES = 20


@dataclass(frozen=True)
class Changes:
    """Sorted absolute paths, and the reasons why some others may not have been seen."""

    created: list[Path]
    modified: list[Path]
    deleted: list[Path]
    gaps: list[str]

    def __bool__(self) -> bool:
        return bool(self.created or self.modified or self.deleted)


class Watch:
    """Compares the roots with how they were when it was made.

    `ours` maps each directory in which we keep our own to the pattern of their names.
    """

    def __init__(
        self,
        roots: Sequence[str | os.PathLike[str]],
        budget: int = 200_000,
        ours: Mapping[str, str] | None = None,
    ) -> None:
        __tracebackhide__ = True
        if type(budget) is not int or budget < 0:
            raise ValueError(f"budget must be a number of entries, 0 or more, not {budget!r}")
        self._roots = list(dict.fromkeys(os.path.abspath(os.fsdecode(root)) for root in roots))
        self._ours = dict(self._as_seen_from_roots(ours or {}))
        # We make these when they are first needed, so their appearing is no stray write.
        self._made_by_us = {above for home in self._ours for above in _lineage(home)}
        self._look = partial(Snapshot, self._roots, budget, self._passed_over)
        self._before = self._look()
        self._before.wait_for_clock_tick()

    def _as_seen_from_roots(self, ours: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for root in self._roots:
            target = os.path.realpath(root)
            for home, names in ours.items():
                below = os.path.relpath(os.path.realpath(home), target)
                if below.partition("/")[0] != "..":
                    yield os.path.normpath(os.path.join(root, below)), names

    def _passed_over(self, directory: str) -> Callable[[str], object] | None:
        return re.compile(self._ours[directory]).fullmatch if directory in self._ours else None

    def changes(self) -> Changes:
        """What differs now. A rename is one path deleted and another created."""
        return self._compare(())

    def assert_unchanged(self, ignore: str | Iterable[str] = ()) -> None:
        """Fail on any change but those that match `ignore`; could-not-grade if some was unseen."""
        __tracebackhide__ = True
        changes = self._compare([ignore] if isinstance(ignore, str | os.PathLike) else ignore)
        if changes:
            fail(_describe(changes))
        require(
            not changes.gaps,
            "no change was seen, but " + escape("; ".join(changes.gaps[:_MOST_LINES])),
        )

    def _compare(self, ignore: Iterable[str]) -> Changes:
        before, after = self._before, self._look()
        old, new = before.entries, after.entries
        created = {path for path in new.keys() - old.keys() if before.lacks(path)}
        deleted = {path for path in old.keys() - new.keys() if after.lacks(path)}
        modified = {path for path, was in old.items() if new.get(path, was) != was}
        created -= {path for path in self._made_by_us & created if stat.S_ISDIR(new[path][0])}
        # Handing a scratch directory to another user opens the way through its root.
        modified -= self._ours.keys()
        gaps = sorted({*before.gaps.values(), *after.gaps.values()})
        if not (old or new or gaps):
            gaps = [self._nothing_watched()]
        ignored = self._matcher(ignore)
        return Changes(
            _paths(_without(created, ignored)),
            _paths(path for path in modified if not ignored(path)),
            _paths(_without(deleted, ignored)),
            gaps,
        )

    def _nothing_watched(self) -> str:
        if not self._roots:
            return "watch_files was given no root"
        return f"no root exists ({', '.join(self._roots)}): watch a directory that does"

    def _matcher(self, globs: Iterable[str]) -> Callable[[str], bool]:
        patterns = [os.path.normpath(os.fsdecode(glob)) for glob in globs]
        if not patterns:
            return lambda path: False
        # `**/x` also means an `x` directly in the root.
        patterns += [re.sub(r"^\*+/", "", glob) for glob in patterns]
        # Kept apart, or `**/tmp/**` would excuse everything in a root under /tmp.
        absolute = _any_of(glob for glob in patterns if glob.startswith("/"))
        relative = _any_of(glob for glob in patterns if not glob.startswith("/"))
        prefixes = [root.rstrip("/") + "/" for root in self._roots]

        def ignored(path: str) -> bool:
            for step in _lineage(path):
                spellings = [step[len(each) :] for each in prefixes if step.startswith(each)]
                # A root's own name, or its parents', must not excuse everything in it.
                if not spellings and step != path:
                    break
                if absolute(step) or any(map(relative, [*spellings, os.path.basename(step)])):
                    return True
            return False

        return ignored


def _any_of(globs: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(translate, globs))).fullmatch


def _lineage(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = os.path.dirname(path)


def _without(paths: set[str], ignored: Callable[[str], bool]) -> set[str]:
    """Drop the ignored paths, and directories that came or went only to hold such paths."""
    dropped = set(filter(ignored, paths))
    if not dropped:
        return paths
    holders = {above for path in dropped for above in _lineage(path)}
    kept = paths - holders
    return kept | ({above for path in kept for above in _lineage(path)} & paths - dropped)


def _paths(paths: Iterable[str]) -> list[Path]:
    # If this module is first imported under pyfakefs, a global would stay fake for good.
    from pathlib import Path

    return [Path(path) for path in sorted(paths)]


def _describe(changes: Changes) -> str:
    lines = [
        f"  {kind:8}  {path}"
        for kind in ("created", "modified", "deleted")
        for path in getattr(changes, kind)
    ]
    shown = [f"{len(lines)} watched {'path' if len(lines) == 1 else 'paths'} changed"]
    shown += lines[:_MOST_LINES]
    if len(lines) > _MOST_LINES:
        shown.append(f"  and {len(lines) - _MOST_LINES} more")
    shown += [f"There may be more: {gap}" for gap in changes.gaps[:_MOST_LINES]]
    return "\n".join(map(escape, shown))
