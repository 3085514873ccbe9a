"""Prunes the evidence of finished runs."""

from __future__ import annotations

import re

from pytest_procsafe._core.unpatched import os, time
from pytest_procsafe._files import reaper, tree
from pytest_procsafe._files.liveness import DAY, OwnerIsGone, ReapFinding
from pytest_procsafe._files.names import OURS_IN_EVIDENCE
from pytest_procsafe._files.owner_file import OwnerRecord
from pytest_procsafe._files.usage import DirectoryUsage, mount_points
from pytest_procsafe._scratch.evidence import FINISHED

MOST_BYTES = 64 * 10**6


class _RunIsOver(OwnerIsGone):
    def about_owner(self, owner: OwnerRecord, descriptor: int) -> ReapFinding:
        # Its process may live on, as after pytest.main(), or may have been on another host.
        if os.access(FINISHED, os.F_OK, dir_fd=descriptor):
            return ReapFinding("reap", "finished")
        return super().about_owner(owner, descriptor)


def prune(home: str, current: str | None = None) -> None:
    """Remove finished runs, oldest first, until none is past a day and all fit in `MOST_BYTES`.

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
        return
    runs.sort(key=lambda entry: entry.created, reverse=True)
    mounted = mount_points()
    total = 0
    for entry in runs:
        if total <= MOST_BYTES:
            total += tree.size(entry.directory.path, mounted, enough=MOST_BYTES) or 0
        if entry is not runs[0] and (total > MOST_BYTES or time.time() - entry.created > DAY):
            reaper.carry_out(entry, rule)
