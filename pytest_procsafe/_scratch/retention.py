"""Prunes the evidence of finished runs."""

import re

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._files import reaper, tree
from pytest_procsafe._files.liveness import DAY, OwnerIsGone, ReapFinding
from pytest_procsafe._files.names import OURS_IN_EVIDENCE
from pytest_procsafe._files.owner_file import OwnerRecord
from pytest_procsafe._files.usage import DirectoryUsage, mount_points
from pytest_procsafe._scratch.evidence import FINISHED, listed

MOST_BYTES = 64 * 10**6
# Someone may be about to open the path that a recent run printed.
MOST_BYTES_IF_RECENT = 10**9
_RECENT_SECONDS = 3600


class _RunIsOver(OwnerIsGone):
    def about_owner(self, owner: OwnerRecord, descriptor: int) -> ReapFinding:
        # Its process may live on, as after pytest.main(), or may have been on another host.
        if os.access(FINISHED, os.F_OK, dir_fd=descriptor):
            return ReapFinding("reap", "finished")
        return super().about_owner(owner, descriptor)


def prune(home: str, current: str | None = None) -> list[str]:
    """Remove finished runs, oldest first, until none is past a day and all fit, and say which.

    The newest stays whatever its age and size. `current` counts as finished, and stays too.
    """
    rule = _RunIsOver(DirectoryUsage(home))
    # A run that its user renamed is no longer ours to prune.
    paths = reaper.children(home)
    ours = [path for path in paths if re.fullmatch(OURS_IN_EVIDENCE, os.path.basename(path))]
    runs = []
    for entry in reaper.survey(ours, rule.by_record):
        if entry.finding.owner is None:
            reaper.carry_out(entry, rule)
        elif entry.finding.decision == "reap" or entry.directory.path == current:
            runs.append(entry)
    if len(runs) < 2:
        return []
    runs.sort(key=lambda entry: entry.created, reverse=True)
    mounted = mount_points()
    total, pruned = 0, []
    for entry in runs:
        path = entry.directory.path
        room = MOST_BYTES_IF_RECENT if _ended_recently(path) else MOST_BYTES
        if total <= MOST_BYTES_IF_RECENT:
            total += tree.size(path, mounted, enough=MOST_BYTES_IF_RECENT) or 0
        is_due = entry is not runs[0] and (total > room or time.time() - entry.created > DAY)
        if is_due and reaper.carry_out(entry, rule).finding.decision == "reap":
            pruned.append(os.path.basename(path))
    return listed("removed the evidence of earlier runs", pruned)


def _ended_recently(run: str) -> bool:
    """Its directory last changed when it got `FINISHED`, or its last test's evidence."""
    try:
        return time.time() - os.lstat(run).st_mtime < _RECENT_SECONDS
    except FileNotFoundError:
        return False
